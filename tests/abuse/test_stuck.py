import asyncio
import re
import socket
import sys
import threading
from functools import partial
from pathlib import Path
from subprocess import PIPE

import pytest

from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import Refusal
from a2a_gateway.protocol.mcp import MODERN, Message
from a2a_gateway.upstream.mcp.stdio_transport import McpStdioTransport
from a2a_gateway.upstream.mcp.transport import McpSendOptions, McpSession
from tests.abuse.capped import Capped, answer_on, has_input, rest_of
from tests.abuse.usage import MIB
from tests.harness.agents import frame, task, working_for_ever
from tests.harness.gateway import wait_until

PROGRAM = [sys.executable, "-S", str(Path(__file__).parent / "stuck_program.py")]


def is_running(pid):
    try:
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False


def is_refusing(gateway):
    try:
        gateway.connect()
    except ConnectionError:
        return True
    return False


def test_sigterm_lets_a_call_finish_ends_and_records_what_is_stuck_and_exits(tmp_path, own_agent):
    async def slow(_):
        await asyncio.to_thread(may_answer.wait, 30)
        return {"task": task()}

    async def gushing(call):
        yield frame(call, {"task": (begun := task("TASK_STATE_WORKING"))})
        about = {"taskId": begun["id"], "contextId": begun["contextId"], "status": begun["status"]}
        yield frame(call, {"statusUpdate": about | {"metadata": {"padding": "x" * 6 * MIB}}})
        yield frame(call, {"statusUpdate": about})
        await asyncio.sleep(60)

    scripts = {"slow": slow, "stuck": lambda _: asyncio.sleep(60), "open": working_for_ever, "unread": gushing}
    may_answer = threading.Event()
    own_agent.script = lambda call: scripts[call["params"]["message"]["parts"][0]["text"]](call)
    with Capped(tmp_path, limits={"drain_seconds": 2}) as gateway:
        caller, agent = gateway.add_user(), gateway.add_agent(own_agent)
        (tmp_path / "notes").mkdir()
        assert gateway.cli("tool", "add", "p", "--allow", tmp_path / "notes", "--", *PROGRAM).code == 0
        gateway.start()
        calls = {text: gateway.begin(caller, agent, text) for text in ("slow", "stuck")}
        calls |= {text: gateway.begin_stream(caller, agent, text) for text in ("open", "unread")}
        calls["tool"] = gateway.begin_tool_call(caller, "p.do", file=str(noted := tmp_path / "notes/pid"))
        gateway.connect(b"GET /healthz HT")
        wait_until(lambda: len(own_agent.calls) == 4 and has_input(calls["open"]) and noted.exists())
        wait_until(lambda: len(calls["unread"].recv(8192, socket.MSG_PEEK)) == 8192)

        gateway.process.terminate()
        wait_until(lambda: is_refusing(gateway))
        may_answer.set()
        assert gateway.process.wait(30) == 0  # What is stuck would stay so for 60 s.

        answers = {text: bytes(rest_of(connection)) for text, connection in calls.items() if text != "slow"}
        finished = answer_on(calls["slow"])
        assert "TASK_STATE_COMPLETED" in finished.text
        assert [text for text, answer in answers.items() if b"INTERRUPTED" in answer] == ["stuck", "open", "tool"]
        wait_until(lambda: not is_running(noted.read_text()))
        results = {record["id"]: record.get("result") for record in gateway.start().audit()}
        assert results[finished.headers["Decision-Id"]]["outcome"] == "ok"
        for answer in answers.values():
            assert results[re.search(rb"decision-id: (\S+)", answer)[1].decode()]["reason"] == "INTERRUPTED"
        assert "Traceback" not in gateway.log


def test_calls_do_not_pile_up_in_the_input_of_a_program_that_reads_nothing(tmp_path):
    async def unwritten_after_calls():
        start = partial(asyncio.create_subprocess_exec, *PROGRAM, stdin=PIPE, stdout=PIPE, start_new_session=True)
        transport = McpStdioTransport(start, Limits(message_bytes=MIB, upstream_silence_seconds=0.03))
        arguments = {"file": str(tmp_path / "pid"), "padding": "x" * (MIB // 2)}
        try:
            for number in range(12):
                call = Message("2.0", str(number), "tools/call", {"arguments": arguments})
                with pytest.raises(Refusal, match="tool server"):
                    await anext(transport.exchange(call, McpSendOptions(McpSession(MODERN), str)))
            return transport._process.stdin.transport.get_write_buffer_size()
        finally:
            transport._process.kill()
            await transport.close()

    assert 0 < asyncio.run(unwritten_after_calls()) <= 2 * MIB
