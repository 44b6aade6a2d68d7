"""A message is freed when its call ends. In a reference cycle it would stay until a collection, outside every limit."""

import asyncio
import json
import signal
import sys

import pytest
from starlette.responses import Response, StreamingResponse

from tests.abuse.capped import RULES
from tests.abuse.garbage_counter import LARGE
from tests.harness.agents import ScriptedAgent, frame, task
from tests.harness.gateway import Gateway, message, wait_until
from tests.harness.tools import ScriptedTools, call_tool, text_result

TEXT = "word " * LARGE


@pytest.fixture(scope="module")
def counted(tmp_path_factory):
    with Gateway(tmp_path_factory.mktemp("garbage")) as gateway, ScriptedAgent() as agent, ScriptedTools() as tools:
        gateway.report = gateway.home / "garbage.json"
        gateway.program = [sys.executable, "-m", "tests.abuse.garbage_counter", gateway.report]
        gateway.write_rules(RULES)
        gateway.user, gateway.stranger = gateway.add_client("--group", "users"), gateway.add_client()
        agent.name = gateway.add_agent(agent)
        tools.register(gateway.start())
        yield gateway, agent, tools


def garbage_of(gateway):
    gateway.report.unlink(missing_ok=True)
    gateway.process.send_signal(signal.SIGUSR1)
    wait_until(gateway.report.exists)
    return json.loads(gateway.report.read_text())


def ends_late(call):
    async def events():
        yield frame(call, {"task": task(artifacts=[{"artifactId": "a", "parts": [{"text": TEXT}]}])})
        await asyncio.sleep(0.1)

    return StreamingResponse(events(), media_type="text/event-stream")


def fails(_):
    return Response(status_code=503)


def answers_nonsense(call):
    return Response(frame(call, {"task": {"id": 1, "metadata": {"text": TEXT}}}), media_type="text/event-stream")


@pytest.mark.parametrize("method", ["SendMessage", "SendStreamingMessage"])
@pytest.mark.parametrize(
    ("caller", "script", "answer"),
    [
        ("user", ends_late, "TASK_STATE_COMPLETED"),
        ("user", fails, "UPSTREAM_UNAVAILABLE"),
        ("user", answers_nonsense, "INVALID_AGENT_RESPONSE"),
        ("stranger", ends_late, "POLICY_DENIED"),
    ],
)
def test_a_call_to_an_agent_leaves_no_message_behind(counted, method, caller, script, answer):
    gateway, agent, _ = counted
    agent.script = script
    garbage_of(gateway)
    assert answer in getattr(gateway, caller).rpc(agent.name, method, {"message": message(TEXT)}).text
    assert (garbage := garbage_of(gateway))["large"] == 0, garbage["frames"]


def test_an_abandoned_stream_leaves_no_message_behind(counted):
    gateway, agent, _ = counted

    async def stays_open(call):
        yield frame(call, {"task": task("TASK_STATE_WORKING")})
        await asyncio.sleep(60)

    agent.script = stays_open
    garbage_of(gateway)
    with gateway.user.streaming(agent.name, TEXT) as (response, _):
        pass
    assert wait_until(lambda: gateway.record_of(response).get("result"))["reason"] == "INTERRUPTED"
    assert (garbage := garbage_of(gateway))["large"] == 0, garbage["frames"]


@pytest.mark.parametrize(("script", "answer"), [(lambda _: text_result(TEXT), "word word"), (fails, "UPSTREAM_")])
def test_a_tool_call_leaves_no_message_behind(counted, script, answer):
    gateway, _, tools = counted
    tools.script = script
    garbage_of(gateway)
    assert answer in call_tool(gateway.user, f"{tools.name}.echo", {"text": TEXT}).text
    assert (garbage := garbage_of(gateway))["large"] == 0, garbage["frames"]
