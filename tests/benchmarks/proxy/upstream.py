"""The agent and the tool server behind every contestant, as lean as Python allows.

python -m tests.benchmarks.proxy.upstream PORT CARD
"""

import asyncio
import sys
import uuid
from datetime import UTC, datetime
from pathlib import Path

import httptools
import msgspec
import uvloop

from tests.benchmarks.proxy.load import LARGE_BYTES, prose

SMALL_ANSWER = prose(720)  # With its envelope, 1 KB.
HOLD = "Hold this stream open."
_STARTED = datetime.now(UTC)
_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"
_STREAM_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
_QUOTE_INPUT = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
_MCP_RESULTS = {
    "server/discover": {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}},
    "tools/list": {"tools": [{"name": "quote", "description": "Quotes a price.", "inputSchema": _QUOTE_INPUT}]},
    "tools/call": {"resultType": "complete", "content": [{"type": "text", "text": prose(900)}]},  # Also 1 KB.
}


class _Params(msgspec.Struct):
    id: str = ""


class _Call(msgspec.Struct):
    id: str | int
    method: str
    params: _Params


class _Agent(asyncio.Protocol):
    """A large message gets an answer of its own size. A stream has one event, and HOLD keeps it open.

    A task and its context have one id, and its status has one time, so that GetTask can repeat what was sent.
    """

    def __init__(self, card):
        self._card, self._parser, self._body = card, httptools.HttpRequestParser(self), []

    def connection_made(self, transport):
        self._transport = transport

    def data_received(self, data):
        self._parser.feed_data(data)

    def on_body(self, body):
        self._body.append(body)

    def on_message_complete(self):
        body, self._body = b"".join(self._body), []
        if not body:
            self._transport.write(_HEAD % len(self._card) + self._card)
            return
        call = msgspec.json.decode(body, type=_Call)
        if "/" in call.method:
            known = _MCP_RESULTS.get(call.method)
            outcome = {"result": known} if known else {"error": {"code": -32601, "message": "Method not found"}}
            reply = msgspec.json.encode({"jsonrpc": "2.0", "id": call.id} | outcome)
            self._transport.write(_HEAD % len(reply) + reply)
            return
        streams, task_id = call.method == "SendStreamingMessage", call.params.id or str(uuid.uuid4())
        is_held = streams and HOLD.encode() in body
        task = {
            "id": task_id,
            "contextId": task_id,
            "status": {"state": "TASK_STATE_WORKING" if is_held else "TASK_STATE_COMPLETED", "timestamp": _STARTED},
            "artifacts": [
                {
                    "artifactId": "answer",
                    "parts": [{"text": prose(len(body)) if len(body) > LARGE_BYTES else SMALL_ANSWER}],
                }
            ],
        }
        result = task if call.method == "GetTask" else {"task": task}
        reply = msgspec.json.encode({"jsonrpc": "2.0", "id": call.id, "result": result})
        if streams:
            event = b"data: %s\n\n" % reply
            self._transport.write(
                _STREAM_HEAD + b"%x\r\n%s\r\n" % (len(event), event) + (b"" if is_held else b"0\r\n\r\n")
            )
        else:
            self._transport.write(_HEAD % len(reply) + reply)


async def serve(port, card):
    server = await asyncio.get_running_loop().create_server(lambda: _Agent(card), "127.0.0.1", port, backlog=4096)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1]), Path(sys.argv[2]).read_bytes()))
