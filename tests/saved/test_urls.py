import pytest

from a2a_gateway.cli._shared.remote import remote_for
from a2a_gateway.config.home import Home


@pytest.mark.parametrize("ending", ["", "/", "/.well-known/agent-card.json"])
def test_an_agents_url_may_end_in_a_slash_or_its_card(stopped, own_agent, ending):
    (keys := stopped.home / "its clé.json").write_text(own_agent.public_jwk)
    url = own_agent.url.rstrip("/") + ending
    assert stopped.cli("card", "verify", url, "--keys", keys).code == 0
    assert stopped.cli("agent", "add", "a", url, "--keys", keys).code == 0


@pytest.mark.parametrize("ending", ["", "/", "/mcp", "/mcp/", "/mcp/crm", "/mcp/_search/", "/mcp/mcp"])
def test_a_gateways_url_may_end_in_a_slash_or_its_mcp_path(tmp_path, monkeypatch, ending):
    monkeypatch.setenv("A2A_GATEWAY_CLIENT_SECRET", "secret")
    remote = remote_for(Home(tmp_path), "bot", f"https://gateway.example/a2a{ending}", None, None, None)
    assert (remote.url, remote.mcp_path) == ("https://gateway.example/a2a", ending.rstrip("/") or "/mcp")
