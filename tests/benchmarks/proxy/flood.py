"""An agent and a tool server that answer as fast as they can: python -m tests.benchmarks.proxy.flood [PORT CARD]

A message's text is a kind of answer and a count, as in "chunks 30000". Without arguments it is a stdio tool server.
"""

import asyncio
import sys
import uuid
from pathlib import Path

import httptools
import msgspec
import uvloop

_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"
_STREAM_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
_LISTS = {
    "server/discover": {"supportedVersions": ["2026-07-28"]},
    "tools/list": {"tools": [{"name": "count", "description": "Counts.", "inputSchema": {"type": "object"}}]},
}


def _response(call, result):
    return msgspec.json.encode({"jsonrpc": "2.0", "id": call["id"], "result": result})


def _tool_messages(call):
    """Each with the number of times that it is sent."""
    params = {"progressToken": call["params"]["_meta"]["progressToken"], "progress": 1}
    progress = msgspec.json.encode({"jsonrpc": "2.0", "method": "notifications/progress", "params": params})
    result = {"content": [{"type": "text", "text": "counted"}]}
    return [(progress, call["params"]["arguments"]["count"]), (_response(call, result), 1)]


def _event(content):
    return _chunk(b"data: %s\n\n" % content)


def _chunk(content):
    return b"%x\r\n%s\r\n" % (len(content), content)


def _task_stream(call):
    kind, count = call["params"]["message"]["parts"][0]["text"].split()
    task = {"id": str(uuid.uuid4()), "contextId": str(uuid.uuid4()), "status": {"state": "TASK_STATE_WORKING"}}
    about = {"taskId": task["id"], "contextId": task["contextId"]}
    update = about | {"artifact": {"artifactId": "a", "parts": [{"text": "a word "}]}, "append": True}
    middle = _event(_response(call, {"artifactUpdate": update})) if kind == "chunks" else _chunk(b":\n" * 100)
    end = {"statusUpdate": about | {"status": {"state": "TASK_STATE_COMPLETED"}}}
    return _event(_response(call, {"task": task})) + middle * int(count) + _event(_response(call, end))


class _Server(asyncio.Protocol):
    """One connection, on which each answer is written whole."""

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
        call = msgspec.json.decode(body) if body else None
        if call is None or call["method"] in _LISTS:
            whole = _response(call, _LISTS[call["method"]]) if call else self._card
            self._transport.write(_HEAD % len(whole) + whole)
        elif call["method"] == "tools/call":
            events = b"".join(_event(each) * count for each, count in _tool_messages(call))
            self._transport.write(_STREAM_HEAD + events + _chunk(b""))
        else:
            self._transport.write(_STREAM_HEAD + _task_stream(call) + _chunk(b""))


async def _serve(port, card):
    server = await asyncio.get_running_loop().create_server(lambda: _Server(card), "127.0.0.1", port, backlog=4096)
    await server.serve_forever()


def _serve_stdio():
    for call in map(msgspec.json.decode, sys.stdin.buffer):
        if call["method"] == "tools/call":
            sys.stdout.buffer.writelines((each + b"\n") * count for each, count in _tool_messages(call))
        elif call["method"] in _LISTS:
            sys.stdout.buffer.write(_response(call, _LISTS[call["method"]]) + b"\n")
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    if sys.argv[1:]:
        uvloop.run(_serve(int(sys.argv[1]), Path(sys.argv[2]).read_bytes()))
    else:
        _serve_stdio()
