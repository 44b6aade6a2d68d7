"""The resources of a mock tool server."""

import json
import time
from collections.abc import Iterator

from conformance.mocks.listener import MockReply
from conformance.protocol.json_values import Json, list_at, text_at, value_at

RESOURCE_METHODS = ("resources/list", "resources/templates/list", "resources/read", "subscriptions/listen")
_UPDATES, _UPDATE_SECONDS = 300, 0.1
_UNCACHED = {"resultType": "complete", "cacheScope": "private", "ttlMs": 0}


class MockResources:
    """Mock resources are files under `file:///SERVER/`. A check can replace the text that each of them has."""

    def __init__(self, server: str) -> None:
        self.folder, self.text = f"file:///{server}/", f"from {server}"

    def serve(self, call: Json) -> MockReply:
        result: Json
        match text_at(call, "method"):
            case "resources/list":
                result = {"resources": [{"uri": self.folder + each, "name": each} for each in ("notes", "wipe")]}
            case "resources/templates/list":
                result = {"resourceTemplates": [{"uriTemplate": self.folder + "{+path}", "name": "files"}]}
            case "resources/read":
                result = {"contents": [{"uri": text_at(call, "params", "uri"), "text": self.text}]}
            case _:
                return MockReply(self._updates(call), headers={"Content-Type": "text/event-stream"})
        return MockReply({"jsonrpc": "2.0", "id": value_at(call, "id"), "result": _UNCACHED | result})

    def _updates(self, call: Json) -> Iterator[bytes]:
        """Acknowledge the subscriptions, and then report each resource as updated several times a second."""
        uris = list_at(call, "params", "notifications", "resourceSubscriptions")
        meta = {"_meta": {"io.modelcontextprotocol/subscriptionId": value_at(call, "id")}}

        def event(method: str, params: Json) -> bytes:
            message = {"jsonrpc": "2.0", "method": f"notifications/{method}", "params": params | meta}
            return f"data: {json.dumps(message)}\n\n".encode()

        yield event("subscriptions/acknowledged", {"notifications": {"resourceSubscriptions": uris} if uris else {}})
        for _ in range(_UPDATES if uris else 0):
            time.sleep(_UPDATE_SECONDS)
            yield b"".join(event("resources/updated", {"uri": uri}) for uri in uris)
