"""The agent and the tool server behind every contestant, as lean as Python allows.

python -m tests.benchmarks.proxy.upstream PORT CARD
"""

import asyncio
import functools
import random
import sys
from datetime import UTC, datetime
from pathlib import Path

import httptools
import msgspec
import uvloop

from tests.benchmarks.proxy.load import LARGE_BYTES, prose

SMALL_ANSWER = prose(720)  # With its envelope, 1 KB.
HOLD = "Hold this stream open."
_HOLD, _STARTED = HOLD.encode(), datetime.now(UTC)
_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b"
_STREAM = (
    b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n%x\r\ndata: %b\n\n\r\n%b"
)
_QUOTE_INPUT = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
_MCP_RESULTS = {
    "server/discover": {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}},
    "tools/list": {"tools": [{"name": "quote", "description": "Quotes a price.", "inputSchema": _QUOTE_INPUT}]},
    "tools/call": {"resultType": "complete", "content": [{"type": "text", "text": prose(900)}]},  # Also 1 KB.
}


class _Params(msgspec.Struct):
    id: str = ""


class _Call(msgspec.Struct):
    id: msgspec.Raw
    method: str
    params: _Params


def _response(outcome):
    """A template, whose first blank is the call's id."""
    return b'{"jsonrpc":"2.0","id":%b,' + msgspec.json.encode(outcome)[1:]


@functools.cache
def _task_response(method, is_held, answer):
    """A template, whose other two blanks are the task's id."""
    task = {
        "id": "%b",
        "contextId": "%b",
        "status": {"state": "TASK_STATE_WORKING" if is_held else "TASK_STATE_COMPLETED", "timestamp": _STARTED},
        "artifacts": [{"artifactId": "answer", "parts": [{"text": answer}]}],
    }
    return _response({"result": task if method == "GetTask" else {"task": task}})


def _new_uuid():
    digits = b"%032x" % random.getrandbits(128)
    return b"%b-%b-%b-%b-%b" % (digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:])


_MCP_RESPONSES = {method: _response({"result": result}) for method, result in _MCP_RESULTS.items()}
_NO_SUCH_METHOD = _response({"error": {"code": -32601, "message": "Method not found"}})
_decode_call = msgspec.json.Decoder(_Call).decode


class _Agent(asyncio.Protocol):
    """A large message gets an answer of its own size. A stream has one event, and HOLD keeps it open.

    A task and its context have one id, and its status has one time, so that GetTask can repeat what was sent.
    """

    def __init__(self, card):
        self._card, self._body = card, []
        self.on_body = self._body.append
        self.data_received = httptools.HttpRequestParser(self).feed_data

    def connection_made(self, transport):
        self._write = transport.write

    def on_message_complete(self):
        body = b"".join(self._body)
        self._body.clear()
        if not body:
            self._write(_HEAD % (len(self._card), self._card))
            return
        call = _decode_call(body)
        if "/" in call.method:
            reply = _MCP_RESPONSES.get(call.method, _NO_SUCH_METHOD) % (call.id,)
            self._write(_HEAD % (len(reply), reply))
            return
        streams, task_id = call.method == "SendStreamingMessage", call.params.id.encode() or _new_uuid()
        is_held = streams and _HOLD in body
        answer = prose(len(body)) if len(body) > LARGE_BYTES else SMALL_ANSWER
        reply = _task_response(call.method, is_held, answer) % (call.id, task_id, task_id)
        if streams:
            self._write(_STREAM % (len(reply) + len(b"data: \n\n"), reply, b"" if is_held else b"0\r\n\r\n"))
        else:
            self._write(_HEAD % (len(reply), reply))


async def serve(port, card):
    server = await asyncio.get_running_loop().create_server(lambda: _Agent(card), "127.0.0.1", port, backlog=4096)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1]), Path(sys.argv[2]).read_bytes()))
