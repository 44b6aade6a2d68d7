import asyncio
import json
import random
import socket
import time

import pytest
from starlette.requests import Request

from a2a_gateway.config.settings import Settings
from a2a_gateway.edge.http.admin import AdminApiExchange
from a2a_gateway.edge.http.exchange import HttpDependencies
from a2a_gateway.edge.http.peer import PeerResolver
from a2a_gateway.edge.http.request import scope_headers
from a2a_gateway.store.export import ExportFile
from tests.harness.agents import task, working_for_ever
from tests.harness.gateway import envelope, message, wait_until

HEALTH = b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n"
UPGRADE = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": ""}


def raw_request(agent, headers, body):
    head = "".join(f"{name}: {value}\r\n" for name, value in (headers | {"Content-Length": len(body)}).items())
    return f"POST /agents/{agent}/ HTTP/1.1\r\n{head}\r\n".encode() + body


def connect(gateway):
    return socket.create_connection(("127.0.0.1", gateway.port), timeout=20)


def read_to_end(connection):
    return b"".join(iter(lambda: connection.recv(2**20), b""))


def test_a_client_that_offers_http_2_is_served_over_http_1(alice, scripted):
    for text in ("short", "long" * 10_000):
        assert "result" in alice.rpc("scripted", "SendMessage", {"message": message(text)}, UPGRADE).json()
        assert scripted.calls[-1]["params"]["message"]["parts"] == [{"text": text}]


@pytest.mark.parametrize("padding", [0, 2100])
def test_a_body_is_never_read_as_a_second_request(gateway, padding):
    with connect(gateway) as connection:
        connection.sendall(raw_request("store", UPGRADE, b"\r\n" * padding + HEALTH))
        answers = connection.recv(2**20)
        connection.sendall(b"GET /nowhere HTTP/1.1\r\nConnection: close\r\n\r\n")
        answers += read_to_end(connection)
    assert (answers.count(b"HTTP/1.1 401"), answers.count(b"HTTP/1.1 200")) == (2, 0)


def test_pipelined_requests_are_not_queued(gateway):
    with connect(gateway) as connection:
        connection.sendall(HEALTH * 100)
        assert read_to_end(connection).count(b"HTTP/1.1 200") == 1


def test_a_stream_with_a_request_behind_it_still_notices_its_caller_leave(gateway, alice, scripted):
    scripted.script = working_for_ever
    body = json.dumps(envelope("SendStreamingMessage", {"message": message()})).encode()
    with connect(gateway) as connection:
        connection.sendall(raw_request("scripted", alice.headers, body) + HEALTH)
        wait_until(lambda: scripted.open_streams == 1)
    wait_until(lambda: scripted.open_streams == 0)


def test_a_reply_that_is_not_read_is_dropped(stopped, own_agent):
    stopped.configure(limits={"request_seconds": 0.3})
    caller, agent = stopped.add_client("--group", "users"), stopped.add_agent(own_agent)
    own_agent.script = lambda _: {"task": task(metadata={"padding": "x" * 15_000_000})}
    stopped.start()
    with connect(stopped) as connection:
        connection.sendall(
            raw_request(agent, caller.headers, json.dumps(envelope("SendMessage", {"message": message()})).encode())
        )
        assert connection.recv(12) == b"HTTP/1.1 200"
        time.sleep(2)
        assert len(read_to_end(connection)) < 15_000_000


def test_endless_headers_are_cut_off(gateway):
    assert gateway.http.get("/healthz", headers={"X-Padding": "x" * 60_000}).status_code == 200
    with socket.create_connection(("127.0.0.1", gateway.port), timeout=10) as connection:
        connection.sendall(b"GET /healthz HTTP/1.1\r\nX-Padding: " + b"x" * 66_000)
        answer = connection.recv(1000)
    assert answer.startswith(b"HTTP/1.1 413")
    assert b"header_bytes" in answer


def test_a_request_that_stalls_is_dropped(stopped):
    stopped.configure(limits={"request_seconds": 0.3})
    caller = stopped.add_client()
    stopped.start()
    head = f"POST /agents/store HTTP/1.1\r\nAuthorization: Bearer {caller.token}\r\nContent-Length: 9\r\n"
    for sent, expected in (("", b""), (head, b""), (head + "\r\n{", b"HTTP/1.1 408")):
        with socket.create_connection(("127.0.0.1", stopped.port), timeout=10) as connection:
            connection.sendall(sent.encode())
            assert connection.recv(12) == expected


@pytest.mark.parametrize("size", [0, 10, 256 * 1024, 600_000])
def test_a_download_ends_with_its_last_bytes_so_the_next_request_is_not_taken_for_pipelining(tmp_path, size):
    async def send(sent):
        messages.append(sent)

    async def receive():
        await asyncio.sleep(10)

    messages, content = [], random.Random(size).randbytes(size)
    (tmp_path / "export").write_bytes(content)
    exchange = AdminApiExchange(
        None,
        HttpDependencies("", Settings().limits, PeerResolver(Settings()), dpop=None, telemetry=None),
        Request({"type": "http", "client": None, **scope_headers([])}, receive),
        send,
    )
    asyncio.run(exchange.send_reply(ExportFile((tmp_path / "export").open("rb"), 1)))
    *earlier, last = messages[1:]
    assert b"".join(each["body"] for each in messages[1:]) == content
    assert all(each["more_body"] for each in earlier)
    assert (last.get("more_body", False), bool(last["body"])) == (False, bool(size))
