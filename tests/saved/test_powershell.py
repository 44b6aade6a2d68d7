"""JSON in the forms that Windows PowerShell's ConvertTo-Json gives it."""

import json

import pytest

from a2a_gateway.jose.keys import KeyFormatError, generate_pem, load_public_keys
from tests.harness.gateway import cli

SKILL = {"id": "a", "name": "Café", "tags": ["x", "y"], "examples": ["@{name=1}"]}
CARD = {"name": "Zoë's <agent> & co", "description": "@{a=b}", "skills": [SKILL]} | {
    "capabilities": {"extensions": [{"uri": "urn:x"}]},
    "securitySchemes": {
        "o": {"oauth2SecurityScheme": {"flows": {"clientCredentials": {"tokenUrl": "https://a.example"}}}}
    },
}


def convert_to_json(value, path):
    text = json.dumps(value, indent=4, separators=(",", ":  "), ensure_ascii=False)
    text = text.translate({ord(each): f"\\u{ord(each):04x}" for each in "'<>&"})
    path.write_bytes(f"{text}\n".replace("\n", "\r\n").encode("utf-16"))
    return path


@pytest.fixture
def key(tmp_path):
    (path := tmp_path / "ma clé.pem").write_bytes(generate_pem())
    path.chmod(0o600)
    return path


def test_a_card_keeps_its_meaning_and_its_signature(tmp_path, key):
    signed = cli("card", "sign", convert_to_json(CARD, tmp_path / "my card.json"), "--key", key).json
    again = convert_to_json(signed, tmp_path / "signed.json")
    assert cli("card", "verify", again, "--keys", key, "--json").json["card"] == CARD


@pytest.mark.parametrize(
    ("lost", "place"),
    [
        ({"skills": [SKILL | {"tags": "x y"}]}, '"/skills/0/tags" must be a list'),
        ({"skills": ["@{id=a; tags=System.Object[]}"]}, '"/skills/0" is a string'),
        ({"capabilities": {"extensions": ["System.Collections.Hashtable"]}}, "/capabilities/extensions/0"),
        ({"securitySchemes": {"o": {"oauth2SecurityScheme": "@{flows=}"}}}, "/securitySchemes/o/oauth2SecurityScheme"),
    ],
)
def test_a_card_cut_off_by_the_default_depth_is_not_signed_and_is_explained(tmp_path, key, lost, place):
    signed = cli("card", "sign", convert_to_json(CARD, tmp_path / "card.json"), "--key", key).json
    cut = convert_to_json(signed | lost, tmp_path / "cut.json")
    refused = cli("card", "sign", cut, "--key", key)
    assert (refused.code, place in refused.err, "-Depth 100" in refused.err) == (1, True, True)
    refused = cli("card", "verify", cut, "--keys", key)
    assert (refused.code, "changed after signing" in refused.err) == (1, True)


def test_a_key_set_cut_off_by_the_default_depth_is_explained(key):
    jwk = load_public_keys(key.read_bytes())[0].as_jwk()
    with pytest.raises(KeyFormatError, match="-Depth 100"):
        load_public_keys(json.dumps({"keys": [jwk | {"key_ops": "verify"}]}))
