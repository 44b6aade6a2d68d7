"""A server on loopback that answers each request with the bytes, or the steps, that a test gives it."""

import asyncio
import re
import socket
import struct
from contextlib import asynccontextmanager, suppress

import uvloop

from a2a_gateway.config.limits import Limits
from a2a_gateway.net.http import HttpClient


def ok(body=b"ok", *headers, status=b"200 OK"):
    return b"\r\n".join([b"HTTP/1.1 " + status, b"Content-Length: %d" % len(body), *headers, b"", body])


def chunk(content):
    return b"%x\r\n%s\r\n" % (len(content), content)


CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


def then_hang_up(answer):
    async def steps(reader, writer):
        writer.write(answer)
        writer.close()

    return steps


def reset(writer):
    writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    writer.transport.abort()


class ScriptedServer:
    """An answer is bytes, or a function that gets the streams before the body is read. After the last, it is `ok()`."""

    def __init__(self, answers):
        self.answers, self.heads, self.writers, self.hung_up = list(answers), [], [], asyncio.Queue()

    async def serve(self, reader, writer):
        self.writers.append(writer)
        with suppress(asyncio.IncompleteReadError, OSError):
            while True:
                self.heads.append(head := await reader.readuntil(b"\r\n\r\n"))
                if callable(answer := self.answers.pop(0) if self.answers else ok()):
                    await answer(reader, writer)
                else:
                    await reader.readexactly(sum(map(int, re.findall(rb"Content-Length: (\d+)", head))))
                    writer.write(answer)
        self.hung_up.put_nowait(writer)

    async def post(self, body=b"{}", headers=None, method="POST", **options):
        return await self.client.request(method, self.url, headers or {}, body, **options)

    async def fetch(self, *arguments, max_bytes=2**24, **options):
        with await self.post(*arguments, **options) as response:
            return await response.read(max_bytes)


@asynccontextmanager
async def scripted(*answers, tls=None, **limits):
    server = ScriptedServer(answers)
    listener = await asyncio.start_server(server.serve, "127.0.0.1", 0, ssl=tls)
    server.port = listener.sockets[0].getsockname()[1]
    server.url = f"http{'s' if tls else ''}://127.0.0.1:{server.port}/"
    try:
        async with asyncio.timeout(30), HttpClient(Limits().model_copy(update=limits), None) as server.client:
            yield server
    finally:
        listener.close()
        for writer in server.writers:
            writer.transport.abort()


def on_the_loop(test):
    """Run an async test on uvloop, as the gateway runs."""

    def run(**arguments):
        uvloop.run(test(**arguments))

    run.__wrapped__, run.__name__ = test, test.__name__
    return run
