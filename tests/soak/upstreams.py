"""The agents and the tool server of the soak. They keep nothing, so they can run for as long as it does."""

import asyncio
import json
import socket
import struct

from aiohttp import web

from a2a_gateway.cards import load_private_key, sign_card
from a2a_gateway.demo.process import free_port
from a2a_gateway.jose.keys import generate_pem
from tests.harness.agents import frame, plain_card, task
from tests.harness.tools import MODERN, definition, text_result

FAULTS = ("reset", "500", "garbage", "silence")


class Upstream:
    """It does what a call's text, or its argument `do`, says."""

    def __init__(self):
        self.port, key = free_port(), load_private_key(generate_pem(), kid="signer")
        self.url, self.public_jwk = f"http://127.0.0.1:{self.port}/", json.dumps(key.public.as_jwk())
        self._card = sign_card(plain_card(self.url), key)

    async def start(self):
        app = web.Application()
        app.add_routes([web.get("/.well-known/agent-card.json", self._serve_card), web.post("/", self._serve)])
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port).start()

    async def stop(self):
        await self._runner.cleanup()

    async def restart(self):
        await self.stop()
        await asyncio.sleep(1)
        await self.start()

    async def _serve_card(self, _):
        return web.json_response(self._card)

    async def _serve(self, request):
        call = await request.json()
        match call["method"]:
            case "server/discover":
                return _reply(call, {"supportedVersions": [MODERN]})
            case "GetTask":  # At a caller's cap, the gateway asks about the tasks of streams that were broken off.
                return _reply(call, task(id=call["params"]["id"]))
            case "tools/list":
                return _reply(call, {"tools": [definition()]})
            case "tools/call":
                order = call["params"]["arguments"]["do"]
                return await _fail(request, order) if order in FAULTS else _reply(call, text_result())
        order = call["params"]["message"]["parts"][0]["text"]
        if order.startswith("stream "):  # A blocking send comes as a stream too, and gets its answer in one piece.
            return await _stream(request, call, order.removeprefix("stream "))
        if order in FAULTS:
            return await _fail(request, order)
        return _reply(call, {"task": task(artifacts=[{"artifactId": "a", "parts": [{"text": order}]}])})


def _reply(call, result):
    return web.json_response({"jsonrpc": "2.0", "id": call["id"], "result": result})


async def _fail(request, fault):
    if fault == "silence":
        await asyncio.Event().wait()
    if fault == "reset":
        request.transport.get_extra_info("socket").setsockopt(
            socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
        )
        request.transport.abort()
    return web.Response(status=500 if fault == "500" else 200, body=b"\xff<html>")


async def _stream(request, call, order):
    response, begun = web.StreamResponse(headers={"Content-Type": "text/event-stream"}), task("TASK_STATE_WORKING")
    about = {"taskId": begun["id"], "contextId": begun["contextId"]}
    try:
        await response.prepare(request)
        await response.write(frame(call, {"task": begun}).encode())
        for number in range(3):
            await asyncio.sleep(0.1)
            artifact = {"artifactId": str(number), "parts": [{"text": "a few more words"}]}
            await response.write(frame(call, {"artifactUpdate": about | {"artifact": artifact}}).encode())
        if order in ("reset", "silence"):
            await _fail(request, order)
        elif order in FAULTS:
            await response.write(b"data: nonsense\n\n")
        else:
            ending = about | {"status": {"state": "TASK_STATE_COMPLETED"}}
            await response.write(frame(call, {"statusUpdate": ending}).encode())
    except ConnectionError:
        pass
    return response
