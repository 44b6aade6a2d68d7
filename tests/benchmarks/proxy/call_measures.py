"""What one caller's streams, refusals and abandoned calls do to the bystander."""

import asyncio
import signal
import sys
import time
from contextlib import suppress
from functools import partial

import msgspec

from tests.benchmarks.proxy import flood, load
from tests.benchmarks.proxy.bystander import bystander
from tests.benchmarks.proxy.contestants import AGENT_PATH, SMALL, baseline_in, upstream_in
from tests.benchmarks.proxy.report import spread

_EVENTS, _STREAMS, _ABANDONED_CALLS = 30_000, 200, 700
_ANY_UPSTREAM = (
    "permit (principal is Client, action, resource is Agent);\npermit (principal is Client, action, resource is Tool);"
)


async def _cli(firm, *arguments):
    """The command line runs an event loop of its own."""
    return (await asyncio.to_thread(firm.cli, *arguments[:2], "--json", *arguments[2:])).json


async def _read_to_end(server, content, expected):
    """Returns the answer, which must have `expected` near its end."""
    reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
    writer.write(content.replace(b"\r\n", b"\r\nConnection: close\r\n", 1))
    answer = await reader.read()
    writer.close()
    assert expected in answer[-2000:], answer[-2000:]
    return answer


def _tool_call(login, name, count):
    params = {"name": name, "arguments": {"count": count}, "_meta": {"progressToken": 1}}
    return load.rpc_request("/mcp", f"{login}MCP-Protocol-Version: 2025-11-25\r\n", "tools/call", params)


def _in_one_byte_chunks(content):
    head, _, body = content.partition(b"\r\n\r\n")
    chunks = b"".join(b"1\r\n%c\r\n" % byte for byte in body)
    return head.rpartition(b"\r\n")[0] + b"\r\nTransfer-Encoding: chunked\r\n\r\n" + chunks + b"0\r\n\r\n"


async def events(field):
    """The agent has written the whole stream at once, so a proxy never waits for it."""
    with (
        field.new_firm("events") as firm,
        upstream_in(firm.home, "flood").start() as source,
        baseline_in(firm.home, source).start() as baseline,
    ):
        firm.write_rules(_ANY_UPSTREAM, "any")
        await asyncio.to_thread(firm.add_agent, source, name="flood")
        ways = {
            "baseline": (baseline, "/events", ""),
            "gateway": (firm, "/agents/flood/", firm.start().bearer_of("c0")),
            "baseline, copying bytes in bulk": (baseline, "/bytes", ""),
        }
        rates = {name: [] for name in ways}
        for _ in range(field.rounds):
            for name, way in ways.items():
                rates[name].append(await _events_a_second(*way))
    print(f"\nOne stream of {_EVENTS:,} events, in events a second")
    for name, each in rates.items():
        print(f"{name:<36}{spread(each)}")
    shares = [ours / theirs for ours, theirs in zip(rates["gateway"], rates["baseline"], strict=True)]
    field.targets.at_least("events of one stream, of the baseline's rate", shares, 0.4)


async def _events_a_second(server, path, login):
    content = load.request(path, login, {"text": f"chunks {_EVENTS}"}, "SendStreamingMessage")
    began = time.perf_counter()
    answer = await _read_to_end(server, content, b"TASK_STATE_COMPLETED")
    seconds = time.perf_counter() - began
    # The lines that frame the HTTP chunks may fall inside an event.
    assert b"".join(answer.partition(b"\r\n\r\n")[2].split(b"\r\n")[1::2]).count(b'"artifactUpdate"') == _EVENTS
    return _EVENTS / seconds


async def fast_streams(field):
    with field.new_firm("fast-streams") as firm, upstream_in(firm.home, "flood").start() as source:
        firm.write_rules(_ANY_UPSTREAM, "any")
        await asyncio.to_thread(firm.add_agent, source, name="flood")
        await _cli(firm, "tool", "add", "http", source.url)
        await _cli(firm, "tool", "add", "stdio", "--", sys.executable, flood.__file__)
        login, ended = firm.start().add_default_client("reader"), b"TASK_STATE_COMPLETED"

        def stream(text):
            return load.request("/agents/flood/", login, {"text": text}, "SendStreamingMessage")

        await _read_to_end(firm, _tool_call(login, "stdio.count", 1), b"counted")
        upload = _in_one_byte_chunks(load.request(AGENT_PATH, login, {"text": load.prose(60_000)}))
        for title, requests, expected in (
            ("a stream of 30,000 events", [stream(f"chunks {_EVENTS}")], ended),
            ("200 streams of 150", [stream(f"chunks {_EVENTS // _STREAMS}") for _ in range(_STREAMS)], ended),
            ("3 million comments", [stream(f"comments {_EVENTS}")], ended),
            ("progress over HTTP", [_tool_call(login, "http.count", _EVENTS)], b"counted"),
            ("progress over stdio", [_tool_call(login, "stdio.count", 3 * _EVENTS)], b"counted"),
            ("bodies in 1-byte chunks", [upload] * 32, ended),
        ):
            async with bystander(firm) as calls:
                began = time.perf_counter()
                await asyncio.gather(*(_read_to_end(firm, each, expected) for each in requests))
                seconds = time.perf_counter() - began
            print(f"\n{title}, in {seconds:.1f} s: {calls}")
            assert not calls.failures
            field.targets.at_most(f"longest call, of the time of {title}", [calls.longest_seconds / seconds], 0.1)


async def _keep_calling(firm, content, seconds, statuses):
    connection, ends_at = await load.Connection.to(firm.port), time.perf_counter() + seconds
    while time.perf_counter() < ends_at:
        with suppress(RuntimeError):
            await connection.ask(content)
        statuses.append(connection.status)
    connection.transport.close()


async def locked_caller(field):
    with field.new_firm("locked") as firm:
        content, statuses = load.request(AGENT_PATH, firm.start().add_default_client("locked"), SMALL), []
        await _cli(firm, "lock", "add", "client:locked", "--reason", "a benchmark")
        async with bystander(firm) as calls:
            await load.together(partial(_keep_calling, firm, content, 10, statuses), 8)
        records = await _cli(firm, "audit", "tail", "-n", 10_000, "--principal", "locked")
    records = [each for each in records if each["outcome"] in ("deny", "counted")]
    accounted = sum(each["details"]["total"] if each["kind"] == "summary" else 1 for each in records)
    size = sum(len(msgspec.json.encode(each)) for each in records)
    print(f"\na locked client's {len(statuses)} calls in 10 s left {len(records)} records, of {size} bytes: {calls}")
    assert set(statuses) == {403}
    assert not calls.failures
    field.targets.at_most("audit records of a locked client's calls in 10 s", [len(records)], 62)
    field.targets.at_most("its calls that are neither recorded nor counted", [len(statuses) - accounted], 0)


async def _give_up_on(firm, content, delay):
    await asyncio.sleep(delay)
    connection = await load.Connection.to(firm.port)
    with suppress(TimeoutError, RuntimeError):
        await asyncio.wait_for(connection.ask(content), 0.5)
    connection.transport.close()


async def hung_agent(field):
    """The other agent is a stopped process. The caller keeps under its rate."""
    with field.new_firm("hung") as firm, upstream_in(firm.home).start() as hung:
        firm.write_rules(_ANY_UPSTREAM, "any")
        await asyncio.to_thread(firm.add_agent, hung, name="hung")
        firm.start()
        for method in ("SendMessage", "SendStreamingMessage", "GetTask"):
            login, statuses = firm.add_default_client(method.lower()), []
            connection = await load.Connection.to(firm.port)
            await connection.ask(load.request("/agents/hung/", login, SMALL))
            connection.transport.close()
            task_id = msgspec.json.decode(connection.body)["result"]["task"]["id"]
            content = load.request("/agents/hung/", login, SMALL, method)
            if method == "GetTask":
                content = load.rpc_request("/agents/hung/", login, method, {"id": task_id})
            hung.process.send_signal(signal.SIGSTOP)
            async with bystander(firm) as calls:
                await asyncio.gather(*(_give_up_on(firm, content, n / 150) for n in range(_ABANDONED_CALLS)))
                connection = await load.Connection.to(firm.port)
                for _ in range(100):
                    with suppress(RuntimeError):
                        await connection.ask(load.request(AGENT_PATH, login, SMALL))
                    statuses.append(connection.status)
                connection.transport.close()
            hung.process.send_signal(signal.SIGCONT)
            print(f"\nafter {_ABANDONED_CALLS} of {method}, {statuses.count(200)} of 100 calls were served: {calls}")
            refused = 100 - statuses.count(200) + len(calls.failures)
            field.targets.at_most(f"calls refused after giving up on {method}", [refused], 0)


MEASURES = (events, fast_streams, locked_caller, hung_agent)
