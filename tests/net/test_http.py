import asyncio
import gzip
import socket
import ssl
import zlib

import pytest
import trustme

from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import Refusal
from a2a_gateway.net import http_connection, http_response
from a2a_gateway.net.byte_budget import REPLIES
from a2a_gateway.net.http import HttpClient
from a2a_gateway.net.http2 import open_streams
from a2a_gateway.net.http_errors import BodyTooLarge, HttpFailure, RequestNotSent, UpstreamSilent
from a2a_gateway.net.http_events import ResponseEvents
from a2a_gateway.net.resolver import NameResolver
from a2a_gateway.protocol.sse import EventTooLarge, SseReader
from tests.harness.gateway import free_port
from tests.net.scripted_server import CHUNKED, chunk, ok, on_the_loop, reset, scripted, then_hang_up


@pytest.mark.parametrize(
    ("addresses", "words"),
    [
        (["127.0.0.1"], "connection refused"),
        (["127.0.0.1", "127.0.0.2"], "connection refused"),
        ([], "its name was not found"),
    ],
)
def test_a_failed_connection_is_described_in_plain_words(monkeypatch, addresses, words):
    def look_up(_host, port, *_, **__):
        if not addresses:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP, "", (each, port)) for each in addresses]

    async def fail():
        async with HttpClient(Limits(), None) as client:
            with pytest.raises(RequestNotSent) as raised:
                await client.request("GET", f"http://agent.test:{port}/", {})
        return str(raised.value)

    port = free_port()
    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    assert asyncio.run(fail()).partition(";")[0] == f"cannot connect to agent.test:{port}: {words}"


def encoded(name, body):
    return ok(body, b"Content-Encoding: " + name)


UNTIL_THE_END = b"HTTP/1.1 200 OK\r\n\r\n"
GZIP_UNTIL_THE_END = b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\n" + gzip.compress(b"ok")


async def until(condition):
    while not condition():  # noqa: ASYNC110
        await asyncio.sleep(0)


ANSWERS = {
    "length": (ok(), 1),
    "chunked": (CHUNKED + chunk(b"o") + b"1;a=b\r\nk\r\n0\r\nContent-Type: trailer\r\n\r\n", 1),
    "padded chunk": (CHUNKED + b"2 \r\nok\r\n0\r\n\r\n", 1),
    "interim": (b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\nContent-Type: interim\r\n\r\n" + ok(), 1),
    "bare line feeds": (b"HTTP/1.1 200 OK\nContent-Length: 2\n\nok", 1),
    "folded header": (ok(b"ok", b"A: b\r\n c"), 1),
    "offer to upgrade": (ok(b"ok", b"Upgrade: h2", b"Connection: Upgrade"), 1),
    "gzip": (encoded(b"GZIP", gzip.compress(b"o") + gzip.compress(b"k")), 1),
    "deflate": (encoded(b"deflate", zlib.compress(b"ok")), 1),
    "raw deflate": (encoded(b"deflate", zlib.compress(b"ok", wbits=-15)), 1),
    "close": (ok(b"ok", b"Connection: close"), 2),
    "1.0": (ok().replace(b"1.1", b"1.0"), 2),
    "until the end": (then_hang_up(UNTIL_THE_END + b"ok"), 2),
    "gzip until the end": (then_hang_up(GZIP_UNTIL_THE_END), 2),
    "gzip without its trailer": (encoded(b"gzip", gzip.compress(b"ok")[:-8]), 1),
    "second response": (ok() + ok(b"another caller's"), 2),
    "start of a second response": (ok() + b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n", 2),
    "surplus": (ok() + b"x", 2),
    "body may be unread": (ok(status=b"404 Not Found"), 2),
}


@pytest.mark.parametrize("name", ANSWERS)
@on_the_loop
async def test_a_response_is_read_and_only_a_clean_connection_serves_again(name):
    answer, connections = ANSWERS[name]
    async with scripted(answer, ok(b"second")) as server:
        with await server.post() as response:
            assert (await response.read(2), response.content_type) == (b"ok", "")
        assert (await server.fetch(), len(server.writers)) == (b"second", connections)


@pytest.mark.parametrize(("headers", "connections"), [(b"", 1), (b"Content-Length: 40\r\n", 2)])
@on_the_loop
async def test_a_status_without_a_body_that_announces_one_ends_its_connection(headers, connections):
    async with scripted(b"HTTP/1.1 204 No Content\r\n" + headers + b"\r\n") as server:
        assert (await server.fetch(), await server.fetch(), len(server.writers)) == (b"", b"ok", connections)


FAULTS = {
    "nothing": (then_hang_up(b""), "closed before the end"),
    "short body": (then_hang_up(ok()[:-1]), "closed before the end"),
    "no last chunk": (then_hang_up(CHUNKED + chunk(b"ok")), "closed before the end"),
    "short body, padded name": (then_hang_up(ok()[:-1].replace(b":", b" :")), "closed before the end"),
    "no last chunk, padded name": (then_hang_up(CHUNKED.replace(b":", b" :") + chunk(b"ok")), "closed before the end"),
    "short gzip": (then_hang_up(GZIP_UNTIL_THE_END[:-9]), "cut short"),
    "short deflate": (encoded(b"deflate", zlib.compress(b"ok")[:-5]), "cut short"),
    "surplus after deflate": (encoded(b"deflate", zlib.compress(b"ok") + b"\n\n\n"), "cut short"),
    "not HTTP": (b"SSH-2.0-secret\r\n", "malformed"),
    "two lengths": (ok(b"ok", b"Content-Length: 1"), "malformed"),
    "length and chunks": (ok(b"0\r\n\r\n", b"Transfer-Encoding: chunked"), "malformed"),
    "switch": (b"HTTP/1.1 101 Switching\r\nUpgrade: x\r\nConnection: upgrade\r\n\r\n", "malformed"),
    "interim with a body": (ok(b"x", status=b"199 Odd") + ok(), "malformed"),
    "bad gzip": (encoded(b"gzip", b"secret"), "cannot be decompressed"),
    "long header": (ok(b"", b"A: " + b"x" * 66_000), "head is over"),
    "endless header": (b"HTTP/1.1 200 OK\r\nA: " + b"x" * 66_000, "head is over"),
    "endless reason": (b"HTTP/1.1 200 " + b"x" * 66_000, "head is over"),
    "many headers": (ok(b"", *[b"A: b"] * 128), "head is over"),
    "endless interims": (b"HTTP/1.1 102 Processing\r\n\r\n" * 3000, "head is over"),
    "endless trailer": (CHUNKED + b"0\r\nA: " + b"x" * 66_000, "head is over"),
}


@pytest.mark.parametrize("name", FAULTS)
@on_the_loop
async def test_a_request_that_may_have_arrived_fails_as_such_and_is_not_repeated(name):
    answer, words = FAULTS[name]
    async with scripted(ok(b"ok", *[b"A: " + b"x" * 400] * 127), answer) as server:
        assert await server.fetch() == b"ok"
        with pytest.raises(HttpFailure, match=words) as raised:
            await server.fetch()
        assert not isinstance(raised.value, RequestNotSent | UpstreamSilent)
        assert ("secret" in str(raised.value), len(server.heads)) == (False, 2)
        assert await server.fetch() == b"ok"


@on_the_loop
async def test_a_reset_is_not_the_end_of_a_body():
    async with scripted(UNTIL_THE_END + b"half") as server:
        response = await server.post()
        reset(server.writers[0])
        with pytest.raises(HttpFailure, match="closed before the end"):
            await response.read(9)


@pytest.mark.parametrize(
    ("method", "answers", "outcome", "requests"),
    [
        ("GET", [then_hang_up(b"")], b"ok", 2),
        ("GET", [then_hang_up(b"")] * 2, None, 2),
        ("GET", [then_hang_up(ok()[:-1])], None, 1),
        ("GET", [b"SSH-2.0\r\n"], None, 1),
        ("DELETE", [then_hang_up(b"")], None, 1),
    ],
)
@on_the_loop
async def test_only_a_safe_request_without_a_response_is_repeated_once_on_a_new_connection(
    method, answers, outcome, requests
):
    async with scripted(ok(), ok(), *answers) as server:
        await asyncio.gather(server.fetch(), server.fetch())
        (result,) = await asyncio.gather(server.fetch(b"", method=method), return_exceptions=True)
        assert result == outcome if outcome else isinstance(result, HttpFailure)
        assert (len(server.heads) - 2, len(server.writers) - 2) == (requests, requests - 1)


@on_the_loop
async def test_a_stream_that_is_closed_just_before_its_end_keeps_its_connection(monkeypatch):
    async def closed_after_an_event():
        events = ResponseEvents(response := await server.post(), SseReader(9))
        assert await events.next() == b"1"
        events.close()
        return response

    async with scripted(*[CHUNKED + chunk(b"data: 1\n\n")] * 2, CHUNKED) as server:
        monkeypatch.setattr(http_response, "END_SECONDS", 60)
        response = await closed_after_an_event()
        server.writers[0].write(chunk(b""))
        await until(lambda: response.has_ended)
        monkeypatch.setattr(http_response, "END_SECONDS", 0)
        await closed_after_an_event()
        assert (await server.hung_up.get(), len(server.writers)) == (server.writers[0], 1)

        monkeypatch.setattr(http_response, "END_SECONDS", 60)
        events = ResponseEvents(response := await server.post(), SseReader(9))
        reading = asyncio.create_task(events.next())
        await until(lambda: events.is_waiting)
        reading.cancel()
        events.close()
        assert response.has_ended  # Hanging up is how a call is cancelled.


@pytest.mark.parametrize("act", [lambda writer: writer.write(ok(b"unasked")), lambda writer: writer.write_eof()])
@on_the_loop
async def test_an_idle_connection_that_speaks_or_ends_is_dropped(act):
    async with scripted() as server:
        await server.fetch()
        act(server.writers[0])
        await server.hung_up.get()
        assert (await server.fetch(), len(server.writers)) == (b"ok", 2)


@on_the_loop
async def test_an_idle_connection_expires(monkeypatch):
    async with scripted() as server:
        monkeypatch.setattr(http_connection, "IDLE_SECONDS", 0.02)
        await server.fetch()
        assert await server.hung_up.get() is server.writers[0]


@on_the_loop
async def test_the_late_answer_to_an_abandoned_request_reaches_nobody():
    async with scripted(b"", CHUNKED) as server:
        abandoned = asyncio.create_task(server.fetch())
        await until(lambda: server.heads)
        abandoned.cancel()
        await server.hung_up.get()
        (await server.post()).close()
        await server.hung_up.get()
        assert (await server.fetch(), len(server.writers)) == (b"ok", 3)


@on_the_loop
async def test_closing_a_whole_response_leaves_the_next_request_on_its_connection_alone():
    async with scripted(ok(b"first"), CHUNKED) as server:
        first, second = await server.post(), await server.post()
        first.close()
        server.writers[0].write(chunk(b"second") + chunk(b""))
        assert (await second.read(9), await first.read(9), len(server.writers)) == (b"second", b"first", 1)


@on_the_loop
async def test_an_early_response_is_read_and_its_connection_is_not_reused():
    async def answer_unread(reader, writer):
        writer.write(ok(b"early"))
        await asyncio.Future()

    async with scripted(answer_unread) as server:
        assert (await server.fetch(bytes(2**25)), await server.fetch(), len(server.writers)) == (b"early", b"ok", 2)


@pytest.mark.parametrize(
    "headers",
    [
        *({"A": f"x{character}B: y"} for character in ("\r\n", "\n", "\r", "\0", "\x7f", "\udc80")),
        *({name: "1"} for name in ("A\r\nB", "A: b", "", "content-length", "Transfer-Encoding")),
    ],
)
@on_the_loop
async def test_a_header_that_could_change_the_request_is_refused_unsent(headers):
    async with scripted() as server:
        with pytest.raises(RequestNotSent, match="of a header"):
            await server.post(headers=headers)
        assert not server.writers


@on_the_loop
async def test_the_head_has_each_header_once_and_its_text_as_given():
    async with scripted() as server:
        server.url += "a%20b c?d=%25s"
        await server.fetch(headers={"user-agent": "own", "A%s": "é\t%s"})
        assert server.heads[0].decode().split("\r\n") == [
            "POST /a%20b%20c?d=%25s HTTP/1.1",
            f"Host: 127.0.0.1:{server.port}",
            *("Accept: */*", "Accept-Encoding: gzip, deflate", "user-agent: own", "A%s: é\t%s", "Content-Length: 2"),
            *("", ""),
        ]
        with pytest.raises(RequestNotSent, match="URL is not valid"):
            await server.post(is_encoded=True)


@pytest.mark.parametrize("answer", [b"", CHUNKED + chunk(b"o")])
@on_the_loop
async def test_silence_ends_a_request_unless_it_may_be_silent(answer):
    async with scripted(CHUNKED, answer, upstream_silence_seconds=0.03) as server:
        patient = await server.post(may_be_silent=True)
        with pytest.raises(UpstreamSilent):
            await server.fetch()
        server.writers[0].write(chunk(b"ok") + chunk(b""))
        assert await patient.read(2) == b"ok"


@on_the_loop
async def test_silence_is_counted_from_the_last_input_without_a_timer_for_each_read(monkeypatch):
    now = [0]
    monkeypatch.setattr(http_connection, "monotonic", lambda: now[0])
    async with scripted(CHUNKED, upstream_silence_seconds=100) as server:
        response = await server.post()
        (connection,) = server.client._pool.open
        for now[0] in (99, 198, 297):
            connection._check_time()
            timer = connection._timer
            server.writers[0].write(chunk(b"x"))
            await response.arrival()
            assert (response.take(9), connection._timer) == (b"x", timer)
        now[0] += 100
        connection._check_time()
        with pytest.raises(UpstreamSilent):
            response.take(9)


@on_the_loop
async def test_a_handshake_that_hangs_times_out_unsent():
    async with scripted(connect_seconds=0.03) as server:
        server.url = server.url.replace("http", "https")
        with pytest.raises(RequestNotSent, match=r"^timed out$"):
            await server.post(tls=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))


@on_the_loop
async def test_a_slow_reader_holds_the_server_back_and_that_is_no_silence(monkeypatch):
    now = [0]
    monkeypatch.setattr(http_connection, "monotonic", lambda: now[0])
    async with scripted(ok(bytes(2**24))) as server:
        response = await server.post()
        (connection,) = server.client._pool.open
        await until(lambda: not connection.transport.is_reading())
        now[0] = 10**6
        connection._check_time()
        assert len(response.unread) < 2**19
        assert await response.read(2**24, uses_budget=False) == bytes(2**24)
        assert (await server.fetch(), len(server.writers)) == (b"ok", 1)


@pytest.mark.parametrize("is_grpc", [False, True])
@on_the_loop
async def test_a_slow_reader_gets_all_that_a_tls_server_sent_before_it_hung_up(is_grpc):
    authority = trustme.CA()
    authority.issue_cert("127.0.0.1").configure_cert(serving := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
    authority.configure_trust(trusting := ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    async with scripted(UNTIL_THE_END + bytes(140_000), tls=serving) as server:
        if is_grpc:
            reader, writer = await open_streams(server.url, trusting, None)
            writer.write(b"\r\n\r\n")
            transport, read = writer.transport, reader.read
        else:
            read = (await server.post(tls=trusting)).read
            (transport,) = (connection.transport for connection in server.client._pool.open)
        await until(lambda: not transport.is_reading())
        server.writers[0].write(bytes(10_000))
        for step in range(20):
            await asyncio.sleep(0)
            if step == 10:
                server.writers[0].transport.abort()
        assert (await read(-1 if is_grpc else 2**20)).count(0) == 150_000


@on_the_loop
async def test_a_compressed_body_is_inflated_only_up_to_the_limit():
    packed = encoded(b"gzip", gzip.compress(bytes(2**22), 1))
    async with scripted(packed, packed) as server:
        assert len(await server.fetch(max_bytes=2**22)) == 2**22
        response = await server.post()
        with pytest.raises(BodyTooLarge):
            await response.read(100_000)
        assert len(response.unread) > len(packed) // 2


@on_the_loop
async def test_large_bodies_and_events_count_against_the_budget(monkeypatch):
    monkeypatch.setattr(REPLIES, "_max_bytes", 100_000)
    fits, large = (ok(b"data: " + b"x" * size + b"\n\n") for size in (90_000, 200_000))
    async with scripted(fits, large, large, large) as server:
        for is_refused in (False, True):
            events = ResponseEvents(await server.post(), SseReader(2**20))
            (outcome,) = await asyncio.gather(events.next(), return_exceptions=True)
            events.close()
            assert (isinstance(outcome, Refusal), REPLIES._total) == (is_refused, 0)
        assert await (await server.post()).read(2**20, uses_budget=False)
        with pytest.raises(Refusal, match="held_bytes"):
            await server.fetch()


def without_suspending(coroutine):
    with pytest.raises(StopIteration) as stopped:
        coroutine.send(None)
    return stopped.value.value


@on_the_loop
async def test_what_has_arrived_is_read_without_a_suspension_unless_it_is_long():
    async with scripted(ok(), ok(b"data: 1\n\n" * 5), ok(b"data: 1\n\n" * 500)) as server:
        assert without_suspending((await server.post()).read(2)) == b"ok"
        events = ResponseEvents(await server.post(), SseReader(9))
        assert [without_suspending(events.next()) for _ in range(6)] == [b"1"] * 5 + [None]
        events, others = ResponseEvents(await server.post(), SseReader(9)), []
        asyncio.get_running_loop().call_soon(others.append, "ran")
        assert len([await events.next() for _ in range(100) if not others]) < 20


@on_the_loop
async def test_events_are_ready_only_while_whole_and_a_fault_comes_after_those_before_it():
    async with scripted(CHUNKED + chunk(b"data: 1\n\ndata: 2\n\n: hi\n\ndata: 3")) as server:
        events = ResponseEvents(await server.post(), SseReader(9))
        assert [(await events.next(), events.is_ready()) for _ in range(2)] == [(b"1", True), (b"2", False)]
        server.writers[0].write(chunk(b"\n\ndata: far too long\n\n"))
        assert (await events.next(), events.is_ready()) == (b"3", True)
        with pytest.raises(EventTooLarge):
            await events.next()


@on_the_loop
async def test_a_connection_serves_only_the_tls_context_and_the_rule_that_it_was_made_under():
    authority, serving = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    named, nameless, distrusting = (ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) for _ in range(3))
    for context in (serving, named, nameless):
        authority.configure_trust(context)
    authority.issue_cert("127.0.0.1").configure_cert(serving)
    authority.issue_cert("gateway.test").configure_cert(named)
    serving.verify_mode = ssl.CERT_OPTIONAL
    async with scripted(tls=serving) as server:
        for context in (named, nameless, named, nameless):
            assert await server.fetch(tls=context) == b"ok"
        assert [bool(writer.get_extra_info("peercert")) for writer in server.writers] == [True, False]
        for context in (distrusting, None):
            with pytest.raises(RequestNotSent, match="its certificate is not trusted"):
                await server.post(tls=context)
        async with HttpClient(Limits(), None, lambda address: not address.is_loopback) as server.client:
            with pytest.raises(RequestNotSent, match="not one that the gateway may connect to"):
                await server.post(tls=named)
        assert len(server.heads) == 4


def test_a_name_is_looked_up_once_for_a_while_and_its_addresses_take_turns(monkeypatch):
    def look_up(host, port, *_, **__):
        asked.append(host)
        if len(asked) == 1:
            raise socket.gaierror(socket.EAI_AGAIN, "Try again")
        return ["first", "second"]

    async def resolve():
        names = NameResolver()
        with pytest.raises(socket.gaierror):
            await names.resolve("agent.test", 80)
        impatient, *others = (asyncio.create_task(names.resolve("agent.test", 80)) for _ in range(3))
        await asyncio.sleep(0)
        impatient.cancel()
        found = [*await asyncio.gather(*others), await names.resolve("agent.test", 80)]
        assert ([each[0] for each in found], len(asked)) == (["first", "second", "first"], 2)
        names._known.expire(names._known.timer() + 10)
        await names.resolve("agent.test", 80)
        assert len(asked) == 3

    asked = []
    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    asyncio.run(resolve())
