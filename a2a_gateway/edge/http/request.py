"""The keys that the gateway adds to a request's ASGI scope, and the request class of the gated routes."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from starlette.requests import Request, empty_receive
from starlette.types import Receive, Scope

HeaderIndex = dict[str, list[str]]
"""The values of a request's headers, by name in lower case."""

HEADER_INDEX = "a2a_gateway.header_index"
"""The key of the `HeaderIndex` in a request's scope. Starlette would search and decode the headers at each look-up."""
CLIENT_CERTIFICATE = "a2a_gateway.client_certificate"
"""The key of the TLS client certificate in a request's scope."""
BODY_COMPLETE = "a2a_gateway.body_complete"
"""A key that is set in the scope's `state` once the whole body has arrived."""
CALLER = "a2a_gateway.caller"
"""The `state` key of the caller that the request is charged to, once the gate has authenticated it."""
DISCONNECTED = "a2a_gateway.disconnected"
"""A `state` key that is set if the connection is lost before the response is complete."""
ON_DISCONNECT = "a2a_gateway.on_disconnect"
"""The `state` key of a callback to run at that moment."""
STOPPING = "a2a_gateway.stopping"
"""A `state` key that is set if the request came after the gateway was told to stop."""


class AsgiHeaders(msgspec.Struct):
    """The headers of an index as ASGI lists them. They are encoded only for a route that asks for them."""

    _index: HeaderIndex

    def __iter__(self) -> Iterator[tuple[bytes, bytes]]:
        for name, values in self._index.items():
            for value in values:
                yield name.encode("latin-1"), value.encode("latin-1")


class GatedRequest(Request):
    """A Starlette request with its most used properties as attributes. Only `read_body` can read its body."""

    method: str = ""
    path_params: dict[str, str] = {}
    receive: Receive = empty_receive

    def __init__(self, scope: Scope, receive: Receive = empty_receive) -> None:
        self.scope, self.receive = scope, receive
        self.method, self.path_params = scope["method"], scope["path_params"]


def scope_headers(headers: Iterable[tuple[bytes, bytes]]) -> dict[str, Any]:
    """Return the scope's entries for the headers of a request that no HTTP connection has parsed."""
    listed, index = list(headers), HeaderIndex()
    for name, value in listed:
        index.setdefault(name.decode("latin-1"), []).append(value.decode("latin-1"))
    return {"headers": listed, HEADER_INDEX: index}


def note_disconnect(state: dict[str, Any]) -> None:
    """Mark a request's `state` as disconnected, and run its callback."""
    state[DISCONNECTED] = True
    if callback := state.pop(ON_DISCONNECT, None):
        callback()
