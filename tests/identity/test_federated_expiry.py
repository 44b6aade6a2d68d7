"""A stream that an outside issuer's token began ends when that token expires, on default settings."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from starlette.responses import StreamingResponse

from tests.harness.agents import ScriptedAgent, task
from tests.harness.gateway import Gateway, result_of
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


def test_one_answer_outlasts_the_token_and_a_tools_stream_does_not(gateway, own_agent, tool_server):
    async def progressing(token):
        for step in range(100):
            params = {"progressToken": token, "progress": step}
            yield f"data: {json.dumps({'jsonrpc': '2.0', 'method': 'notifications/progress', 'params': params})}\n\n"
            await asyncio.sleep(0.2)

    def script(params):
        if params["arguments"]:
            return StreamingResponse(progressing(params["_meta"]["progressToken"]), media_type="text/event-stream")
        return asyncio.sleep(5, text_result())

    agent, tool = gateway.add_agent(own_agent), f"{tool_server.register(gateway)}.echo"
    own_agent.script, tool_server.script = lambda _: asyncio.sleep(5, {"task": task()}), script
    brief = outsider(gateway, 4)
    with ThreadPoolExecutor(3) as pool:
        sent, called = pool.submit(brief.send, agent), pool.submit(call_tool, brief, tool)
        streamed = pool.submit(call_tool, brief, tool, {"slowly": True}, _meta={"progressToken": 1})
    assert ("task" in result_of(sent.result()), refusal_of(called.result())) == (True, None)
    first, *_, last = streamed.result().text.strip().split("\n\n")
    assert ("notifications/progress" in first, "INVALID_TOKEN" in last) == (True, True)
