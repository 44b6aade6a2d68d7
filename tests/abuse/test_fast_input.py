"""Input that is already in the gateway's buffers does not keep the event loop from other callers."""

import asyncio
import itertools
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from a2a_gateway.net.time_slice import TimeSlice
from tests.abuse.capped import Capped, answer_on, head, rest_of
from tests.benchmarks.proxy import flood
from tests.benchmarks.proxy.contestants import upstream_in
from tests.harness.gateway import envelope, message

EVENTS = 6000


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with Capped(tmp_path_factory.mktemp("fast")) as own, upstream_in(own.home, "flood").start() as source:
        own.caller = own.add_user()
        own.add_agent(source, name="flood")
        assert own.cli("tool", "add", "http", source.url).code == 0
        assert own.cli("tool", "add", "stdio", "--", sys.executable, flood.__file__).code == 0
        yield own.start()
        assert "Traceback" not in own.log


def request(gateway, path, body, **headers):
    content = json.dumps(body).encode()
    return (
        head(path, gateway.caller.headers | headers | {"Content-Length": len(content), "Connection": "close"}) + content
    )


def stream(gateway, text):
    return request(gateway, "/agents/flood", envelope("SendStreamingMessage", {"message": message(text)}))


def tool_call(gateway, name, count):
    params = {"name": name, "arguments": {"count": count}, "_meta": {"progressToken": 1}}
    return request(gateway, "/mcp", envelope("tools/call", params), **{"MCP-Protocol-Version": "2025-11-25"})


@pytest.mark.parametrize(
    ("asking", "ending"),
    [
        (lambda gateway: stream(gateway, f"chunks {EVENTS}"), b"TASK_STATE_COMPLETED"),
        (lambda gateway: stream(gateway, f"comments {EVENTS}"), b"TASK_STATE_COMPLETED"),
        (lambda gateway: tool_call(gateway, "http.count", 2 * EVENTS), b"counted"),
        (lambda gateway: tool_call(gateway, "stdio.count", 4 * EVENTS), b"counted"),
    ],
    ids=["events", "comments", "progress-over-http", "progress-over-stdio"],
)
def test_others_are_answered_again_and_again_during_one_fast_stream(gateway, asking, ending):
    connection, answered = gateway.connect(asking(gateway)), 0
    assert connection.recv(12) == b"HTTP/1.1 200"
    with ThreadPoolExecutor(1) as reader:
        rest = reader.submit(rest_of, connection)
        while not rest.done():
            answered += gateway.http.get("/healthz").is_success
    assert ending in rest.result()[-2000:]
    assert answered >= 10


@pytest.mark.parametrize("is_known", [True, False], ids=["caller", "stranger"])
def test_a_body_in_tiny_chunks_is_read_whole_and_its_connection_serves_again(gateway, is_known):
    put = {"skill": "records.put", "input": {"collection": "notes", "key": "k", "value": (text := "a word " * 15_000)}}
    body = json.dumps(envelope("SendMessage", {"message": message(parts=[{"data": put}])})).encode()
    headers = (gateway.caller.headers if is_known else {}) | {"Transfer-Encoding": "chunked"}
    chunks = b"".join(b"1\r\n%c\r\n" % byte for byte in body)
    connection = gateway.connect(head("/agents/store", headers) + chunks + b"0\r\n\r\n")
    assert answer_on(connection).status == (200 if is_known else 401)
    connection.sendall(b"GET /healthz HTTP/1.1\r\n\r\n")
    assert answer_on(connection).status == 200
    assert not is_known or gateway.caller.skill("records.get", collection="notes", key="k")["value"] == text


@pytest.fixture
def clock(monkeypatch):
    """The seconds that time slices go by, which only the test moves."""
    seconds = [0.0]
    monkeypatch.setattr("a2a_gateway.net.time_slice.time", SimpleNamespace(monotonic=lambda: seconds[0]))
    return seconds


def test_an_owners_loops_share_one_slice_and_another_owner_does_not_wait_for_them(clock):
    steps = []

    async def loop(owner):
        time_slice = TimeSlice(owner)
        for _ in range(30):
            await time_slice.pause_if_spent()
            steps.append(owner)
            clock[0] += 0.0011

    async def loops():
        running = asyncio.gather(*(loop("many") for _ in range(20)), loop("one"))
        while not running.done():
            steps.append("iteration")
            await asyncio.sleep(0)

    asyncio.run(loops())
    assert max(len(list(run)) for name, run in itertools.groupby(steps) if name == "many") <= 2
    assert "one" not in steps[-200:]


def test_a_loop_keeps_a_part_of_a_busy_event_loop(clock):
    async def steps_beside_busy_iterations():
        time_slice, steps = TimeSlice("one"), 0

        async def busy():
            for _ in range(20):
                clock[0] += 0.04
                await asyncio.sleep(0)

        other_work = asyncio.create_task(busy())
        while not other_work.done():
            await time_slice.pause_if_spent()
            clock[0], steps = clock[0] + 0.0011, steps + 1
        return steps

    assert 180 <= asyncio.run(steps_beside_busy_iterations()) <= 220
