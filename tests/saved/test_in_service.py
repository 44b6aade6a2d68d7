import ssl

import httpx
import pytest
import trustme
from starlette.responses import RedirectResponse

from a2a_gateway.audit.signed_notes import AuditCheckpoint, CheckpointError, sign_checkpoint, verify_checkpoint
from a2a_gateway.jose.jws import sign_jwt
from a2a_gateway.jose.keys import generate_pem, load_private_key


def test_the_listener_serves_from_a_file_that_powershell_saved(stopped):
    authority, path = trustme.CA(), stopped.home / "ma clé.pem"
    pem = authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.bytes().decode()
    path.write_text(pem.replace("\n", "\r\n\r\n"), encoding="utf-16")
    path.chmod(0o600)
    stopped.configure(tls=dict.fromkeys(("cert_file", "key_file", "client_ca_file"), path.name))
    trusting = ssl.create_default_context(cadata=authority.cert_pem.bytes().decode())
    stopped.http.close()
    stopped.http = httpx.Client(base_url=stopped.url.replace("http", "https"), verify=trusting, trust_env=False)
    assert stopped.start().cli("status", "--json").json["url"].startswith("https:")


@pytest.mark.parametrize("code_page", ["cp437", "cp850", "cp1252", "ascii"])
def test_a_checkpoint_that_went_through_a_consoles_code_page_is_explained(code_page):
    key, checkpoint = load_private_key(generate_pem("Ed25519")), AuditCheckpoint("a2a-gateway/e", 3, bytes(32))
    note = sign_checkpoint(checkpoint, key).replace("\n", "\r\n")
    assert verify_checkpoint(note, [key.public]) == checkpoint
    with pytest.raises(CheckpointError, match="a code page has garbled it"):
        verify_checkpoint(note.encode().decode(code_page, "replace"), [key.public])


def test_a_key_file_whose_accents_are_apart_is_explained(stopped, own_agent):
    name = stopped.add_agent(own_agent)
    (stopped.home / f"keys/trusted/{name}.json").rename(stopped.home / "keys/trusted/cle\u0301.json")
    stopped.edit_trust("agents", name, keys="clé.json")
    assert "accents are encoded in another way" in stopped.cli("policy", "check").err


def test_an_issuer_registered_with_a_slash_too_many_is_explained(gateway, issuer, tmp_path):
    (keys := tmp_path / "keys.pem").write_bytes(pem := generate_pem())
    options = "--audience", "a", "--algorithm", "ES256", "--keys", keys, "--offline"
    assert gateway.cli("issuer", "add", "slashed", f"{issuer.url}/", *options).code == 0
    token = sign_jwt({"iss": issuer.url, "aud": "a", "sub": "s"}, load_private_key(pem), "at+jwt")
    refused = gateway.http.post("/agents/store/", headers={"Authorization": f"Bearer {token}"}, json={})
    gateway.cli("issuer", "remove", "slashed")
    assert (refused.status_code, "differ in a last slash" in str(gateway.record_of(refused))) == (401, True)


def test_a_tool_server_that_redirects_to_its_last_slash_is_explained(stopped, own_agent):
    own_agent.script = lambda _: RedirectResponse("/mcp/")
    assert "last slash" in stopped.cli("tool", "add", "t", own_agent.url).err
