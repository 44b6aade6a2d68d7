import base64
import json
from pathlib import Path

import jwt
import pytest
import rfc8785
from a2a.client.card_resolver import parse_agent_card
from a2a.utils.signing import create_signature_verifier
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from hypothesis import given
from hypothesis import strategies as st

from a2a_gateway import cards
from a2a_gateway.cards import CardError, load_private_key, load_public_keys, sign_card, verify_card
from a2a_gateway.cards.versions import undo_legacy_conversion
from a2a_gateway.jose.keys import generate_pem
from tests.harness.agents import plain_card

SAMPLES = sorted((Path(__file__).parent / "signed").glob("*.json"))
PEM = generate_pem()
KEY = load_private_key(PEM, kid="k")


def encoded(value):
    return base64.urlsafe_b64encode(json.dumps(value).encode()).rstrip(b"=").decode()


def signed_by_pyjwt(card, payload=None, key=PEM, algorithm="ES256", **header):
    token = jwt.api_jws.encode(payload or rfc8785.dumps(card), key, algorithm, header)
    protected, _, signature = token.split(".")
    return card | {"signatures": [{"protected": protected, "signature": signature}]}


def test_the_samples_are_all_there():
    assert len(SAMPLES) == 33


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.stem)
def test_a_card_signed_by_a_real_sdk_gets_its_verdict_and_payload(path):
    sample = json.loads(path.read_text())
    served, keys = json.dumps(sample["card"]).encode(), load_public_keys(json.dumps(sample["jwks"]))
    if sample["expect"] == "invalid":
        with pytest.raises(CardError, match=r"not signed|no trusted key signed"):
            verify_card(served, keys)
        return
    verified = verify_card(served, keys)
    assert verified.payload.decode() == sample["signed_payload"]
    assert verified.card == json.loads(sample["signed_payload"])
    assert (verified.form, list(verified.unsigned)) == (sample["form"], sample["unsigned_paths"])


@pytest.mark.parametrize(
    ("generate", "algorithm"),
    [
        (lambda: ec.generate_private_key(ec.SECP256R1()), "ES256"),
        (lambda: ec.generate_private_key(ec.SECP384R1()), "ES384"),
        (lambda: rsa.generate_private_key(65537, 2048), "RS256"),
        (lambda: rsa.generate_private_key(65537, 2048), "PS256"),
        (ed25519.Ed25519PrivateKey.generate, "EdDSA"),
    ],
)
def test_what_we_sign_verifies_here_whole_and_in_the_sdk(generate, algorithm):
    native = generate()
    pem = native.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    card = plain_card(vendor={"tier": "gold"}, description="Caf\u00e9 \U0001f9fe", iconUrl="")
    signed = sign_card(card, load_private_key(pem, algorithm=algorithm))

    verified = verify_card(signed, load_public_keys(pem))
    assert (verified.card, verified.unsigned) == (card, ())
    create_signature_verifier(lambda *_: native.public_key(), [algorithm])(parse_agent_card(signed))


def test_ed25519_is_accepted_under_its_own_name():
    key = load_private_key(generate_pem("Ed25519"), algorithm="Ed25519")
    assert verify_card(sign_card(plain_card(), key), [key.public]).kid == key.kid


json_values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**53) + 1, 2**53 - 1) | st.text(max_size=8),
    lambda children: st.lists(children, max_size=3) | st.dictionaries(st.text(max_size=4), children, max_size=3),
    max_leaves=8,
)


@given(json_values, json_values)
def test_nothing_added_after_signing_is_trusted(params, addition):
    card = plain_card(capabilities={"extensions": [{"uri": "urn:x", "params": {"p": params}}]})
    signed = sign_card(card, KEY)
    assert verify_card(signed, [KEY.public]).card == card

    verified = verify_card(signed | {"a/b~c": addition}, [KEY.public])
    assert "a/b~c" not in verified.card
    assert "/a~1b~0c" in verified.unsigned


def test_a_spec_signer_is_recognised_when_its_server_leaves_out_empty_required_fields():
    whole = plain_card(description="", skills=[])
    served = {name: value for name, value in whole.items() if value}
    verified = verify_card(signed_by_pyjwt(served, rfc8785.dumps(whole), kid="k"), [KEY.public])
    assert (verified.form, verified.card) == ("spec", whole)


def test_a_large_whole_number_as_javascript_writes_it_verifies():
    signed = signed_by_pyjwt(plain_card(big=1e20), kid="k")
    assert verify_card(signed | {"big": 10**20}, [KEY.public]).form == "raw"


def test_a_large_double_is_not_reported_as_unsigned_but_digits_beyond_a_double_are():
    signed = sign_card(plain_card(big=2.0**64), KEY)
    assert verify_card(signed, [KEY.public]).unsigned == ()
    assert verify_card(signed | {"big": 2**64 + 1}, [KEY.public]).unsigned == ("/big",)
    assert verify_card(signed | {"big": 2.0**65}, [KEY.public]).unsigned == ("/big",)


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda card: signed_by_pyjwt(card), 'no "kid"'),
        (lambda card: signed_by_pyjwt(card, kid="other"), "not among the trusted keys"),
        (lambda card: signed_by_pyjwt(card, kid="k", crit=["x"], x=1), "JWS extension"),
        (lambda card: signed_by_pyjwt(card, key=b"s" * 32, algorithm="HS256", kid="k"), "is not one of"),
        (lambda card: signed_by_pyjwt(card, key=generate_pem("P-384"), algorithm="ES384", kid="k"), "is for ES256"),
        (lambda card: signed_by_pyjwt(card, key=generate_pem(), kid="k", jku="https://x.example"), "does not match"),
        (lambda card: card | {"signatures": [{"protected": encoded({"kid": "k"}), "signature": ""}]}, 'no "alg"'),
        (lambda card: card | {"signatures": [{"protected": "é", "signature": ""}]}, "not base64url"),
        (lambda card: card | {"signatures": [7]}, "both strings"),
        (lambda card: card | {"signatures": {}}, "not a list"),
        (lambda card: card | {"signatures": sign_card(card, KEY)["signatures"] * 9}, "card_signatures"),
        (lambda card: card | {"description": "x" * 600_000}, "card_bytes"),
        (lambda card: '{"name": "Other", ' + json.dumps(sign_card(card, KEY))[1:], "appears twice"),
        (lambda card: b"[" * 100_000, "nests deeper"),
        (lambda card: b"[]", "not a JSON object"),
    ],
)
def test_a_bad_card_is_refused_with_the_reason(make, complaint):
    assert verify_card(signed_by_pyjwt(plain_card(), kid="k"), [KEY.public]).kid == "k"
    with pytest.raises(CardError, match=complaint):
        verify_card(make(plain_card()), [KEY.public])


@given(st.sampled_from(list(plain_card())), json_values)
def test_a_field_of_any_shape_gives_a_card_error_and_nothing_else(field, value):
    signed = sign_card(plain_card(), KEY)
    try:
        trusted = verify_card(signed | {field: value}, [KEY.public]).card
    except CardError:
        return
    assert trusted == plain_card()


def test_signing_again_replaces_this_keys_signature_and_keeps_others():
    other = load_private_key(generate_pem())
    signed = sign_card(sign_card(sign_card(plain_card(), KEY), other), KEY)
    assert len(signed["signatures"]) == 2
    assert verify_card(signed, [other.public]).kid == other.kid


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_card_saved_on_windows_verifies(encoding):
    text = json.dumps(sign_card(plain_card(), KEY), indent=1).replace("\n", "\r\n")
    assert verify_card(text.encode(encoding), [KEY.public]).card == plain_card()


def test_the_public_api_is_exactly_this():
    assert set(cards.__all__) == {
        *("sign_card", "verify_card", "VerifiedCard", "CardError"),
        *("load_private_key", "load_public_keys", "PrivateKey", "PublicKey", "KeyFormatError"),
    }


def test_many_values_under_a_long_name_are_refused_before_each_gets_its_path_spelt_out():
    def padded(name):
        def card(values):
            return plain_card(capabilities={"extensions": [{"uri": "urn:x", "params": {name: {"a": 1} | values}}]})

        return card(dict.fromkeys(map(str, range(1000)), "")) | {"signatures": sign_card(card({}), KEY)["signatures"]}

    short, long = padded("n" * 200), padded("n" * 10_000)
    assert len(verify_card(short, [KEY.public]).unsigned) == 1000
    assert undo_legacy_conversion(short) is not short
    with pytest.raises(CardError, match="too many values under long names"):
        verify_card(long, [KEY.public])
    assert undo_legacy_conversion(long) is long
