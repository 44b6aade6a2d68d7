"""What an outside issuer's token began ends when that token expires, on default settings."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness.agents import ScriptedAgent, task
from tests.harness.gateway import Gateway, reason_of, result_of
from tests.harness.oauth import EXCHANGE, ScriptedIssuer, claims_of, holding
from tests.harness.streams import open_stream
from tests.harness.tools import call_tool, refusal_of, text_result

RULES = """permit (principal, action, resource) unless { resource is Gateway };
permit (principal, action == Action::"ActOnBehalf", resource);"""


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with (
        Gateway(tmp_path_factory.mktemp("expiry"), limits={"upstream_token_seconds": 3}) as own,
        ScriptedIssuer() as own.issuer,
        ScriptedAgent() as own.planner,
    ):
        own.write_rules(RULES)
        own.issuer.register(own, "--audience", "gateway")
        own.actor = own.add_client()
        own.add_agent(own.planner, "--client", own.actor.name, name="planner")
        yield own.start()
        assert "Traceback" not in own.log


def outsider(gateway, seconds):
    return holding(gateway, gateway.issuer.token(exp=int(time.time()) + seconds))


def acting_for(gateway, caller, target):
    assert result_of(caller.send("planner"))
    received = gateway.planner.headers[-1]["Authorization"].split()[1]
    exchanged = gateway.actor.ask_for_token(**EXCHANGE, subject_token=received, audience=target)
    return holding(gateway, exchanged.json()["access_token"])


@pytest.mark.parametrize("is_delegated", [False, True])
def test_a_stream_ends_with_the_outside_token_and_not_before(gateway, own_agent, is_delegated):
    with ScriptedAgent() as other:
        names = [gateway.add_agent(agent) for agent in (other, own_agent)]
        lasting, brief = outsider(gateway, 300), outsider(gateway, 4)
        if is_delegated:
            lasting, brief = acting_for(gateway, lasting, names[0]), acting_for(gateway, brief, names[1])
        with open_stream(lasting, other, names[0]) as control, open_stream(brief, own_agent, names[1]) as stream:
            assert stream.ending() == "INVALID_TOKEN"
            assert time.time() >= claims_of(brief.token)["exp"]
            # A delegated token's own, shorter life ends nothing.
            assert (time.time() >= claims_of(lasting.token)["exp"], control.finish()) == (is_delegated, None)


def test_a_call_that_waits_on_an_agent_or_a_tool_ends_too_and_not_with_a_401(gateway, own_agent, tool_server):
    agent, tool = gateway.add_agent(own_agent), f"{tool_server.register(gateway)}.echo"
    brief = outsider(gateway, 3)
    assert (brief.send(agent).status_code, refusal_of(call_tool(brief, tool))) == (200, None)
    own_agent.script = lambda _: asyncio.sleep(5, {"task": task()})
    tool_server.script = lambda _: asyncio.sleep(5, text_result())
    with ThreadPoolExecutor(2) as pool:
        sent, called = (each.result() for each in (pool.submit(brief.send, agent), pool.submit(call_tool, brief, tool)))
    assert (reason_of(sent), refusal_of(called)) == ("UPSTREAM_TIMEOUT", "UPSTREAM_TIMEOUT")
    assert all("token expired" in each.text and each.status_code != 401 for each in (sent, called))
