import functools
import os
from unittest import mock

import pytest
import trustme
import uvicorn

from a2a_gateway.cards import sign_card
from tests.harness.agents import ScriptedAgent, plain_card
from tests.harness.gateway import reason_of


@pytest.mark.parametrize(
    ("certified_name", "is_trusted", "is_served"),
    [("127.0.0.1", True, True), ("127.0.0.1", False, False), ("other.example", True, False)],
)
def test_an_agent_is_called_only_under_a_trusted_certificate_for_its_name(
    stopped, tmp_path, certified_name, is_trusted, is_served
):
    authority, chain, trusted = trustme.CA(), tmp_path / "agent.pem", tmp_path / "trusted.pem"
    authority.issue_cert(certified_name).private_key_and_cert_chain_pem.write_to_path(chain)
    (authority if is_trusted else trustme.CA()).cert_pem.write_to_path(trusted)
    with_tls = functools.partial(uvicorn.Config, ssl_certfile=chain)
    with mock.patch.object(uvicorn, "Config", with_tls), ScriptedAgent() as agent:
        agent.url = agent.url.replace("http", "https")
        agent.card = sign_card(plain_card(agent.url), agent.key)
        caller, name = stopped.add_client("--group", "users"), stopped.add_agent(agent, "--offline")
        stopped.start(env=os.environ | {"SSL_CERT_FILE": str(trusted)})
        response = caller.send(name)
    if is_served:
        assert "result" in response.json()
    else:
        assert (reason_of(response), agent.card_fetches, agent.calls) == ("UPSTREAM_UNAVAILABLE", 0, [])
        assert "certificate" in stopped.record_of(response)["cause"]
