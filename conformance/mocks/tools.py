"""An MCP server of revision 2026-07-28 that does as the check says."""

from collections.abc import Callable
from typing import Any

from conformance.kit.answer import Json, dig, object_at, text_at
from conformance.mocks.listener import Arrival, Reply

REVISION = "2026-07-28"
NUMBER = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


def definition(name: str, **fields: Any) -> Json:
    return {"name": name, "description": "Says it back.", "inputSchema": {"type": "object"}} | fields


def text_result(text: str, **fields: Any) -> Json:
    return {"resultType": "complete", "content": [{"type": "text", "text": text}]} | fields


class MockTools:
    def __init__(self, name: str, url: str, definitions: list[Json], arrivals: list[Arrival]) -> None:
        self.name, self.url, self._approved, self._arrivals = name, url, definitions, arrivals
        self.reset()

    def reset(self) -> None:
        self.definitions = list(self._approved)
        self.script: Callable[[Json], Json] = lambda _: text_result(f"from {self.name}", structuredContent={"n": 1})

    def serve(self, arrival: Arrival) -> Reply:
        call, uncached = arrival.json, {"resultType": "complete", "cacheScope": "private", "ttlMs": 0}
        answer: Json
        match text_at(call, "method"):
            case "server/discover":
                answer = {"result": uncached | {"supportedVersions": [REVISION], "capabilities": {"tools": {}}}}
            case "tools/list":
                answer = {"result": uncached | {"tools": self.definitions}}
            case "tools/call":
                self._arrivals.append(arrival)
                answer = {"result": self.script(object_at(call, "params"))}
            case _:
                answer = {"error": {"code": -32601, "message": "Method not found"}}
        return Reply({"jsonrpc": "2.0", "id": dig(call, "id")} | answer)
