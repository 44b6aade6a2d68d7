"""The mock tool server speaks MCP 2026-07-28, and without sessions the revisions that have a handshake."""

from collections.abc import Callable
from typing import Any

from conformance.mocks.listener import MockReply, ReceivedRequest
from conformance.mocks.prompts import MockPrompts
from conformance.mocks.resources import RESOURCE_METHODS, MockResources
from conformance.protocol.json_values import Json, object_at, text_at, value_at
from conformance.protocol.mcp import CURRENT, WITH_HANDSHAKE

NUMBER_SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


def definition(name: str, **fields: Any) -> Json:
    return {"name": name, "description": "Says it back.", "inputSchema": {"type": "object"}} | fields


def text_result(text: str, **fields: Any) -> Json:
    return {"resultType": "complete", "content": [{"type": "text", "text": text}]} | fields


class MockToolServer:
    """A mock tool server records each tool call. A check can replace its tool definitions and its results."""

    def __init__(self, name: str, url: str, definitions: list[Json], calls: list[ReceivedRequest]) -> None:
        self.name, self.url, self._approved, self._calls = name, url, definitions, calls
        self.reset()

    def reset(self) -> None:
        self.definitions, self.prompts = list(self._approved), MockPrompts(self.name)
        self.resources = MockResources(self.name)
        self.failure: Callable[[ReceivedRequest], MockReply] | None = None
        """If it is set, this answers each tool call after the call has been recorded."""
        self.script: Callable[[Json], Json] = lambda _: text_result(f"from {self.name}", structuredContent={"n": 1})

    def serve(self, request: ReceivedRequest) -> MockReply:
        call, uncached = request.json, {"resultType": "complete", "cacheScope": "private", "ttlMs": 0}
        if request.method != "POST":
            return MockReply(b"", 405, {"Allow": "POST"})
        if text_at(call, "method").startswith("notifications/"):
            return MockReply(b"", 202)
        response: Json
        match text_at(call, "method"):
            case "initialize":
                response = {"result": self._handshake(text_at(call, "params", "protocolVersion"))}
            case "ping":
                response = {"result": {}}
            case "server/discover":
                capabilities: Json = {"tools": {}, "prompts": {}, "completions": {}, "resources": {"subscribe": True}}
                offer = {"capabilities": capabilities, "instructions": self.prompts.instructions}
                response = {"result": uncached | {"supportedVersions": [CURRENT, *WITH_HANDSHAKE]} | offer}
            case "tools/list":
                response = {"result": uncached | {"tools": self.definitions}}
            case "tools/call":
                self._calls.append(request)
                if self.failure:
                    return self.failure(request)
                response = {"result": self.script(object_at(call, "params"))}
            case "prompts/list":
                response = {"result": uncached | {"prompts": self.prompts.definitions}}
            case "prompts/get":
                self._calls.append(request)
                response = {"result": self.prompts.result}
            case "completion/complete":
                self._calls.append(request)
                response = {"result": {"resultType": "complete", "completion": {"values": ["world"]}}}
            case method if method in RESOURCE_METHODS:
                self._calls.extend([request] if method == "resources/read" else [])
                return self.resources.serve(call)
            case _:
                response = {"error": {"code": -32601, "message": "Method not found"}}
        return MockReply({"jsonrpc": "2.0", "id": value_at(call, "id")} | response)

    def _handshake(self, asked: str) -> Json:
        return {
            "protocolVersion": asked if asked in WITH_HANDSHAKE else WITH_HANDSHAKE[0],
            "capabilities": {"tools": {}, "prompts": {}, "completions": {}, "resources": {}},
            "serverInfo": {"name": self.name, "version": "1"},
            "instructions": self.prompts.instructions,
        }
