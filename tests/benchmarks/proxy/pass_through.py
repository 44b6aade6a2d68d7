"""The gateway's own HTTP server and client with no checks: python -m tests.benchmarks.proxy.pass_through PORT UPSTREAM

It shows how much of a call is HTTP. No target is measured against it.
"""

import asyncio
import socket
import sys
from functools import partial

import uvloop

from a2a_gateway.config.limits import Limits
from a2a_gateway.edge.http.connection import HttpServerState, InboundConnection
from a2a_gateway.edge.http.connection_limiter import ConnectionLimiter
from a2a_gateway.edge.http.listener import BACKLOG, SocketListener
from a2a_gateway.edge.http.response_head import response_start
from a2a_gateway.net.http import HttpClient

_LIMITS = Limits()
_JSON = {"Content-Type": "application/json"}
_HEADERS = _JSON | {"A2A-Version": "1.0"}


async def pass_through(client, upstream, scope, receive, send):
    status, body, has_more = 200, b"", True
    while has_more:
        message = await receive()
        body, has_more = body + message.get("body", b""), message.get("more_body")
    if scope["method"] == "POST":
        with await client.request("POST", upstream, _HEADERS, body) as reply:
            status, body = reply.status, await reply.read(_LIMITS.message_bytes)
    await send(response_start(status, _JSON))
    await send({"type": "http.response.body", "body": body})


async def serve(port, upstream):
    limiter = ConnectionLimiter(_LIMITS.open_connections, _LIMITS.unread_bytes)
    async with HttpClient(_LIMITS, None) as client:
        state = HttpServerState(partial(pass_through, client, upstream), _LIMITS, limiter)
        with socket.create_server(("127.0.0.1", port), backlog=BACKLOG) as listening:
            SocketListener(listening, None, limiter, partial(InboundConnection, state)).start()
            await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1]), sys.argv[2]))
