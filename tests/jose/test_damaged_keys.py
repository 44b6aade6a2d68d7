import base64
import json

import pytest

from a2a_gateway.jose.certificates import certificate_from_text
from a2a_gateway.jose.keys import KeyFormatError, generate_pem, load_private_key, load_public_keys
from a2a_gateway.jose.pem import PemBlock
from tests.fuzz.running import hang_guard
from tests.fuzz.test_keys import BLOCKS, JWKS


def pem(label, der):
    return PemBlock(label, base64.b64encode(der).decode()).encode()


@pytest.mark.parametrize(
    ("block", "old", "new"),
    [(BLOCKS[0], "a003020102", "a00302010a"), (BLOCKS[1], "06032b6570", "06032b6571")],
    ids=["no such X.509 version", "an Ed25519 key named Ed448"],
)
def test_a_block_that_the_library_fails_on_in_its_own_way_is_damaged(block, old, new):
    label, der = block
    assert load_public_keys(pem(label, der))
    with pytest.raises(KeyFormatError, match="block is damaged"):
        load_public_keys(pem(label, der.replace(bytes.fromhex(old), bytes.fromhex(new), 1)))


def test_the_halves_of_an_ed25519_jwk_must_fit():
    other = load_private_key(generate_pem("Ed25519")).public.as_jwk()
    assert load_private_key(json.dumps(JWKS[1])).public.as_jwk()["x"] == JWKS[1]["x"]
    with pytest.raises(KeyFormatError, match="not the public half"):
        load_private_key(json.dumps(JWKS[1] | {"x": other["x"]}))


def test_begin_lines_without_an_end_are_passed_over_once():
    with hang_guard(), pytest.raises(KeyFormatError, match=r"not an X\.509 certificate"):
        certificate_from_text("-----BEGIN CERTIFICATE-----" * 20_000)
