"""A connection frames what an ASGI app sends, and hands it what a caller sends. These run in process."""

import asyncio
import gc
import socket
import weakref
from contextlib import asynccontextmanager
from contextvars import ContextVar
from email.utils import parsedate_to_datetime

import pytest
import uvloop
from starlette.requests import Request

from a2a_gateway.config.limits import Limits
from a2a_gateway.edge.http.connection import HttpServerState, InboundConnection
from a2a_gateway.edge.http.connection_limiter import ConnectionLimiter
from a2a_gateway.edge.http.request import HEADER_INDEX

GET = b"GET / HTTP/1.1\r\n\r\n"
CHUNKED = b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"
LAST_GET = b"GET / HTTP/1.1\r\nConnection: close\r\n\r\n"


@asynccontextmanager
async def connected(app):
    ours, theirs = socket.socketpair()
    server = HttpServerState(app, Limits(), ConnectionLimiter(10, 2**30))
    await asyncio.get_running_loop().connect_accepted_socket(lambda: InboundConnection(server, theirs), theirs)
    reader, writer = await asyncio.open_connection(sock=ours)
    try:
        async with asyncio.timeout(30):
            yield reader, writer, server
    finally:
        writer.close()


def answer(app, request=LAST_GET):
    """Return the status, the header lines other than the date, and all that follows them until the close."""

    async def ask():
        async with connected(app) as (reader, writer, _):
            writer.write(request)
            return await reader.read()

    head, _, body = uvloop.run(ask()).partition(b"\r\n\r\n")
    status, date, *lines = head.decode().split("\r\n")
    assert parsedate_to_datetime(date.removeprefix("date: ")).tzname() == "UTC"
    return int(status.split()[1]), set(lines) - {"connection: close"}, body


def sending(*pieces, status=200, headers=()):
    async def app(scope, receive, send):
        await send({"type": "http.response.start", "status": status, "headers": list(headers)})
        for number, piece in enumerate(pieces, 1):
            await send({"type": "http.response.body", "body": piece, "more_body": number < len(pieces)})

    return app


async def echo(scope, receive, send):
    await sending(await Request(scope, receive).body())(scope, receive, send)


@pytest.mark.parametrize(
    ("app", "request_", "expected"),
    [
        (sending(b"abc"), LAST_GET, (200, {"content-length: 3"}, b"abc")),
        (sending(b"x" * 200_000), LAST_GET, (200, {"content-length: 200000"}, b"x" * 200_000)),
        (sending(b"abc"), b"GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n", (200, {"content-length: 3"}, b"abc")),
        (sending(b"abc"), LAST_GET + GET, (200, {"content-length: 3"}, b"abc")),
        (sending(b"abc"), LAST_GET.replace(b"GET", b"HEAD"), (200, {"content-length: 3"}, b"")),
        (sending(b"abc", headers=[(b"connection", b"close")]), GET, (200, {"content-length: 3"}, b"abc")),
        (sending(b"", status=304), LAST_GET, (304, set(), b"")),
        (sending(b"a", b"", b"bc"), LAST_GET, (200, {"transfer-encoding: chunked"}, b"1\r\na\r\n2\r\nbc\r\n0\r\n\r\n")),
        (sending(b"a", b"bc", headers=[(b"content-length", b"3")]), LAST_GET, (200, {"content-length: 3"}, b"abc")),
        (sending(b"a", b"bcd", headers=[(b"content-length", b"3")]), GET, (200, {"content-length: 3"}, b"a")),
        (sending(b"a", b"b", headers=[(b"content-length", b"3")]), GET, (200, {"content-length: 3"}, b"a")),
        (sending(b"a", b"", b"bc"), b"GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n", (200, set(), b"abc")),
    ],
    ids=range(12),
)
def test_a_response_is_framed_for_its_request_and_never_beyond_its_length(app, request_, expected):
    assert answer(app, request_) == expected


@pytest.mark.parametrize(
    "header", [(b"a", b"1\r\nb: 2"), (b"a", b"1\nb"), (b"a", b"1\rb"), (b"a", b"\0"), (b"a\r\nb", b"2"), (b"a b", b"")]
)
def test_a_header_that_could_be_read_as_another_is_never_sent(header, caplog):
    status, _, body = answer(sending(b"secret", headers=[header]))
    assert (status, body) == (500, b"Internal Server Error")
    assert "a character that HTTP does not allow" in caplog.text
    assert "a: é\t1" in answer(sending(b"", headers=[(b"a", "é\t1".encode())]))[1]


def test_a_route_that_sends_nothing_gets_a_500(caplog):
    assert answer(sending(), GET)[0] == 500
    assert "without completing its response" in caplog.text


@pytest.mark.parametrize(
    "head",
    [
        b"POST / HTTP/1.1\r\nContent-Length: 1\r\nContent-Length: 2",
        b"POST / HTTP/1.1\r\nContent-Length: 1\r\nTransfer-Encoding: chunked",
        b"GET / HTTP/1.1\r\nA: 1\r\n 2",
        b"GET /\xff HTTP/1.1",
        b"CONNECT a:1 HTTP/1.1",
        b"CONNECT a:1 HTTP/1.1\r\nConnection: upgrade\r\nUpgrade: h2c",
    ],
)
def test_a_malformed_head_reaches_no_route(head):
    assert answer(sending(b"served"), head + b"\r\n\r\n")[0] == 400


def answers(app, first, until, second):
    """Return all that is answered to `first` and to `second`, which is sent once `until` has come."""

    async def ask():
        async with connected(app) as (reader, writer, _):
            writer.write(first)
            begun = await reader.readuntil(until)
            writer.write(second)
            await writer.drain()
            return begun + await reader.read()

    return uvloop.run(ask())


@pytest.mark.parametrize(
    ("rest", "responses"),
    [
        (b"0\r\nA: 1\r\n\r\n" + LAST_GET, 2),
        (b"0\r\n\r\nnonsense\r\n", 2),
        (b"nonsense\r\n", 1),
        (b"0\r\nA: " + b"x" * 70_000, 1),
        (b"0\r\nConnection: close\r\n\r\n" + GET, 1),
    ],
    ids=range(5),
)
def test_a_fault_in_the_body_of_an_answered_request_gets_no_second_response(rest, responses):
    assert answers(sending(b"early"), CHUNKED, b"early", rest).count(b"HTTP/1.1 ") == responses


def test_a_refusal_is_never_written_into_a_stream():
    async def app(scope, receive, send):
        await send({"type": "http.response.start", "status": 200, "headers": []})
        await send({"type": "http.response.body", "body": b"event", "more_body": True})
        await receive()

    assert answers(app, CHUNKED, b"event", b"nonsense\r\n").endswith(b"event\r\n")


def test_a_body_that_was_never_asked_for_ends_the_connection_since_it_may_not_come():
    head = b"POST / HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n"
    refused = answers(sending(b"early"), head, b"early", LAST_GET)
    assert (refused.count(b"HTTP/1.1 "), refused.endswith(b"early"), b"connection: close" in refused) == (1, True, True)
    last = head.replace(b"Expect", b"Connection: close\r\nExpect")
    assert answers(echo, last, b"100 Continue", b"body").endswith(b"body")
    assert answers(echo, head + b"body", b"body", LAST_GET).count(b"HTTP/1.1 200") == 2


def test_an_http_1_0_caller_gets_no_interim_response():
    async def app(scope, receive, send):
        receiving = asyncio.create_task(receive())
        await asyncio.sleep(0)
        await sending(b"final")(scope, receive, send)
        await receiving

    assert answer(app, b"POST / HTTP/1.0\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n")[0] == 200


def test_a_caller_that_is_refused_during_its_last_upload_is_not_reset(monkeypatch):
    monkeypatch.setattr("a2a_gateway.edge.http.connection._LINGER_SECONDS", 60)
    head = b"POST / HTTP/1.0\r\nContent-Length: 2000000\r\n\r\n"
    assert answers(sending(b"early"), head, b"early", b"x" * 2_000_000).endswith(b"early")


def test_a_refused_caller_that_stays_is_closed(monkeypatch, caplog):
    async def ask():
        async with connected(sending(b"early")) as (reader, writer, server):
            writer.write(b"POST / HTTP/1.0\r\nContent-Length: 9\r\n\r\n")
            assert (await reader.read()).endswith(b"early")
            while server.connections:  # noqa: ASYNC110
                await asyncio.sleep(0)

    monkeypatch.setattr("a2a_gateway.edge.http.connection._LINGER_SECONDS", 0)
    uvloop.run(ask())
    assert not caplog.records


def test_headers_are_indexed_as_starlette_reads_them_and_trailers_are_left_out():
    async def app(scope, receive, send):
        await echo(scope, receive, send)
        seen.extend([scope[HEADER_INDEX], Request(scope).headers.getlist("a")])

    seen = []
    head = b"POST / HTTP/1.1\r\nA: 1 \t\r\nTransfer-Encoding: chunked\r\na: \xe9\r\nConnection: close\r\n\r\n"
    assert answer(app, head + b"1\r\nx\r\n" * 3000 + b"0\r\nA: late\r\n\r\n")[2] == b"x" * 3000
    assert seen == [{"a": ["1", "é"], "transfer-encoding": ["chunked"], "connection": ["close"]}, ["1", "é"]]


def test_a_request_gets_nothing_of_the_one_before_it_and_sets_no_timer():
    async def app(scope, receive, send):
        sends.append(send)
        await sending(caller.get() + "".join(scope[HEADER_INDEX]).encode() + b".")(scope, receive, send)
        caller.set(b"earlier")

    async def ask():
        async with connected(app) as (reader, writer, server):
            [connection], bodies = server.connections, []
            timer = connection._timer
            for request in (b"GET / HTTP/1.1\r\nA: 1\r\n\r\n", GET):
                writer.write(request)
                await reader.readuntil(b"\r\n\r\n")
                bodies.append(await reader.readuntil(b"."))
            with pytest.raises(RuntimeError, match="already ended"):
                await sends[0]({"type": "http.response.body", "body": b"late"})
            assert (bodies, connection._timer) == ([b"a.", b"."], timer)

    caller, sends = ContextVar("caller", default=b""), []
    uvloop.run(ask())


def test_a_closed_connection_is_freed_without_a_garbage_collection():
    async def ask():
        async with connected(echo) as (reader, writer, server):
            [connection] = map(weakref.ref, server.connections)
            writer.write(LAST_GET)
            await reader.read()
            for _ in range(10):
                await asyncio.sleep(0)
            assert connection() is None

    gc.disable()
    try:
        uvloop.run(ask())
    finally:
        gc.enable()
