import json
import random

import jwt
import pytest
import trustme
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from joserfc.jwk import ECKey, RSAKey
from joserfc.util import urlsafe_b64decode

from a2a_gateway.jose.jws import SignatureError, _decode, sign_jwt, verify_jwt
from a2a_gateway.jose.keys import KeyFormatError, load_private_key, load_public_keys

KEY = ECKey.generate_key("P-256")
PUBLIC_PEM, JWK = KEY.as_pem(private=False).decode(), KEY.as_dict(private=False)


def pem_of(native, encryption=None):
    encryption = encryption or serialization.NoEncryption()
    return native.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption)


@pytest.mark.parametrize(
    "content",
    [
        PUBLIC_PEM,
        "Our signing key:\r\n\r\n" + PUBLIC_PEM.replace("\n", "\r\n\r\n  ") + "Regards",
        PUBLIC_PEM.encode("utf-16"),
        KEY.as_pem(private=True),
        json.dumps(JWK),
        json.dumps(KEY.as_dict(private=True)).encode("utf-8-sig"),
        json.dumps({"keys": [{"kty": "oct", "k": "AAAA"}, JWK | {"use": "enc"}, JWK | {"key_ops": ["verify"]}]}),
    ],
)
def test_every_spelling_gives_the_same_public_key_and_no_private_part(content):
    [key] = load_public_keys(content)
    assert key.thumbprint == KEY.thumbprint()
    assert key.as_jwk() == JWK | {"alg": "ES256", "use": "sig"}


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("", "empty"),
        (PUBLIC_PEM[:80], "whole BEGIN and END"),
        (PUBLIC_PEM.replace("MF", "XX"), "damaged"),
        (KEY.as_der(private=False), "converted to PEM"),
        ('{"keys": []}', "at least one key"),
        ('{"name": "a card"}', 'no "kty"'),
        (json.dumps(JWK | {"x": "AAAA"}), "incomplete or damaged"),
        (json.dumps(JWK | {"kty": "OKP"}), "incomplete or damaged"),
        (json.dumps(JWK | {"kid": 1}), "must be strings"),
        (json.dumps(JWK | {"alg": "HS256"}), "can be used with ES256"),
        ('{"kty": "oct", "k": "AAAA"}', "not supported"),
        (pem_of(ec.generate_private_key(ec.SECP256K1())), "not supported"),
        (pem_of(rsa.generate_private_key(65537, 1024)), "1024 bits"),
        (pem_of(KEY.private_key, serialization.BestAvailableEncryption(b"password")), "encrypted"),
    ],
    ids=range(14),
)
def test_an_unusable_key_is_refused_with_the_reason(content, complaint):
    with pytest.raises(KeyFormatError, match=complaint):
        load_public_keys(content)


def test_a_chain_pins_its_first_certificate_and_not_the_issuer():
    authority = trustme.CA()
    leaf = authority.issue_cert("agent.example")
    [key] = load_public_keys(leaf.cert_chain_pems[0].bytes() + authority.cert_pem.bytes())
    assert key.thumbprint == load_private_key(leaf.private_key_pem.bytes()).public.thumbprint


def test_a_key_that_names_its_algorithm_verifies_no_other():
    private = RSAKey.generate_key(2048)
    token = sign_jwt({"a": 1}, load_private_key(private.as_pem(private=True), algorithm="PS256"), "JWT")
    jwk = private.as_dict(private=False)
    assert verify_jwt(token, load_public_keys(json.dumps(jwk)))[1] == {"a": 1}
    with pytest.raises(SignatureError, match="is for RS256"):
        verify_jwt(token, load_public_keys(json.dumps(jwk | {"alg": "RS256"})))


def test_signing_needs_exactly_one_private_key():
    jwks = json.dumps({"keys": [ECKey.generate_key("P-256").as_dict(private=True, kid=kid) for kid in "ab"]})
    assert load_private_key(jwks, kid="b").kid == "b"
    with pytest.raises(KeyFormatError, match="2 private keys"):
        load_private_key(jwks)
    with pytest.raises(KeyFormatError, match="only public keys"):
        load_private_key(PUBLIC_PEM)


@pytest.mark.parametrize("curve", ["P-256", "P-384", "P-521"])
def test_another_library_verifies_what_an_ec_key_signs(curve):
    """Half of P-521's numbers begin with a zero byte, which must be kept."""
    pair = ECKey.generate_key(curve)
    key = load_private_key(pair.as_pem(private=True))
    for number in range(12):
        claims = {"text": "ÿ?>" * number}
        assert jwt.decode(sign_jwt(claims, key, "JWT"), pair.public_key, [key.algorithm]) == claims


def test_a_segment_is_base64url_exactly_if_joserfc_takes_it():
    def outcome(decode, *arguments):
        try:
            return decode(*arguments)
        except ValueError:
            return None

    chooser = random.Random(1)
    texts = ["".join(chooser.choices("AQgw9-_" * 5 + "+/= \n.é", k=chooser.randrange(9))) for _ in range(3000)]
    ours = [outcome(_decode, text, "payload") for text in texts]
    assert ours == [outcome(urlsafe_b64decode, text.encode()) for text in texts]
    assert 500 < ours.count(None) < 2500
