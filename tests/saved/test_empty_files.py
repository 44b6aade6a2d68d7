"""A file that a failed command left empty is called that, whichever reader meets it."""

import json

import pytest
from starlette.responses import Response

from a2a_gateway.client import GatewayAuth
from a2a_gateway.config.tls_files import TlsFileError, certificates_in
from a2a_gateway.jose.keys import generate_pem, load_private_key
from tests.harness.agents import plain_card
from tests.harness.gateway import cli
from tests.harness.paper import checkout

BLANKS = {"nothing": b"", "white space": b" \r\n\t\n", "a mark": b"\xef\xbb\xbf", "UTF-16": "\r\n".encode("utf-16")}
COMMANDS = [
    "call store --skill records.list --client alice --secret-file EMPTY",
    "call store --skill records.list --client alice --key EMPTY",
    "mcp --client alice --secret-file EMPTY",
    "card sign EMPTY --key KEY",
    "card sign CARD --key EMPTY",
    "card verify EMPTY --keys PUBLIC",
    "card verify CARD --keys EMPTY",
    "client add never --key EMPTY",
    "client add never --cert EMPTY",
    "client add never --card EMPTY --card-keys PUBLIC",
    "issuer add never ISSUER --audience gateway --keys EMPTY",
    "issuer add never ISSUER --audience gateway --ca-file EMPTY",
    "issuer add never ISSUER --client-id gateway --secret-file EMPTY",
    "audit verify --against EMPTY",
    "audit verify-proof EMPTY --keys PUBLIC",
]


@pytest.fixture(params=BLANKS.values(), ids=BLANKS)
def blank(request):
    return request.param


@pytest.fixture
def files(tmp_path, blank):
    pem = generate_pem()
    public = json.dumps(load_private_key(pem).public.as_jwk()).encode()
    contents = {"EMPTY": blank, "KEY": pem, "PUBLIC": public, "CARD": json.dumps(plain_card()).encode()}
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
        (tmp_path / name).chmod(0o600)
    return {name: tmp_path / name for name in contents}


def test_a_command_says_that_its_file_is_empty(gateway, files, issuer):
    given = files | {"ISSUER": issuer.url}
    for command in COMMANDS:
        refused = gateway.cli(*(given.get(word, word) for word in command.split()))
        assert (refused.code > 0, "is empty" in refused.err) == (True, True), (command, refused.err)
    assert gateway.cli("card", "sign", files["CARD"], "--key", files["KEY"]).code == 0


def test_an_empty_trust_file_is_a_mistake(tmp_path, blank):
    assert cli("-C", checkout(tmp_path), "policy", "check").code == 0
    (tmp_path / "policy/trust.toml").write_bytes(blank)
    refused = cli("-C", tmp_path, "policy", "check")
    assert (refused.code, "policy/trust.toml: the file is empty" in refused.err) == (78, True), refused.err


def test_an_empty_tls_file_is_named(files):
    with pytest.raises(TlsFileError, match="EMPTY cannot be used: it is empty"):
        certificates_in(files["EMPTY"])


def test_an_empty_card_or_key_set_that_is_served_is_called_empty(gateway, files, blank, own_agent):
    own_agent.card, url = Response(blank), f"{own_agent.url}.well-known/agent-card.json"
    assert "the card is empty" in gateway.cli("agent", "add", "never", own_agent.url, "--keys", files["PUBLIC"]).err
    assert "it is empty" in gateway.cli("issuer", "add", "never", url, "--audience", "a", "--keys-url", url).err


def test_the_helper_refuses_an_empty_secret():
    assert GatewayAuth("https://gateway.example", client_id="a", secret="s")
    with pytest.raises(ValueError, match="the secret is empty"):
        GatewayAuth("https://gateway.example", client_id="a", secret="\n")
