"""A Starlette and aiohttp proxy with no checks: python -m tests.benchmarks.proxy.baseline PORT UPSTREAM DATABASE

It passes a call through at /, and makes one DuckDB commit behind a mutex at /put. It passes a stream through
event by event at /events, and at /bytes in whatever pieces have arrived.
"""

import asyncio
import sys
import threading
from contextlib import asynccontextmanager, closing
from functools import partial

import aiohttp
import duckdb
import msgspec
import uvicorn
from starlette.applications import Starlette
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

_HEADERS = {"Content-Type": "application/json", "A2A-Version": "1.0"}


async def _chunks_of(content):
    """The agent sends each event as one HTTP chunk, so nothing has to look for its end."""
    async for chunk, _ in content.iter_chunks():
        yield chunk


def make_app(upstream, database):
    mutex = threading.Lock()
    database.execute("CREATE TABLE records (collection VARCHAR, key VARCHAR, value BLOB)")

    @asynccontextmanager
    async def lifespan(_):
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
            yield {"session": session}

    async def pass_through(request):
        async with request.state.session.post(upstream, data=await request.body(), headers=_HEADERS) as reply:
            return Response(await reply.read(), reply.status, media_type="application/json")

    def commit(given):
        with mutex:
            row = [given["collection"], given["key"], msgspec.json.encode(given["value"])]
            database.execute("INSERT INTO records VALUES (?, ?, ?)", row)

    async def put(request):
        call = msgspec.json.decode(await request.body())
        await asyncio.to_thread(commit, call["params"]["message"]["parts"][0]["data"]["input"])
        reply = {"jsonrpc": "2.0", "id": call["id"], "result": {"version": 1}}
        return Response(msgspec.json.encode(reply), media_type="application/json")

    async def stream(pieces_of, request):
        reply = await request.state.session.post(upstream, data=await request.body(), headers=_HEADERS)
        return StreamingResponse(pieces_of(reply.content), reply.status, media_type="text/event-stream")

    routes = [Route("/", pass_through, methods=["POST"]), Route("/put", put, methods=["POST"])]
    for path, pieces_of in (("/events", _chunks_of), ("/bytes", aiohttp.StreamReader.iter_any)):
        routes.append(Route(path, partial(stream, pieces_of), methods=["POST"]))
    return Starlette(routes=[*routes, Route("/readyz", lambda _: Response())], lifespan=lifespan)


if __name__ == "__main__":
    with closing(duckdb.connect(sys.argv[3])) as opened:
        quiet = {"access_log": False, "log_level": "warning", "proxy_headers": False, "server_header": False}
        uvicorn.run(make_app(sys.argv[2], opened), port=int(sys.argv[1]), loop="uvloop", http="httptools", **quiet)
