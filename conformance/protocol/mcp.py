"""This module names the revisions of MCP, and encodes a request for each. Revisions are dates, so they sort."""

from conformance.protocol.bindings import rpc_request
from conformance.protocol.json_values import Json, object_at

CURRENT = "2026-07-28"
WITH_HANDSHAKE = ("2025-11-25", "2025-06-18", "2025-03-26")
SESSION_HEADER, VERSION_HEADER = "Mcp-Session-Id", "MCP-Protocol-Version"
ACCEPT = {"Accept": "application/json, text/event-stream"}
METHOD_NOT_FOUND = -32601
_META = "io.modelcontextprotocol/"
_CLIENT = {"name": "a2a-conformance", "version": "1"}

INITIALIZE = rpc_request(
    "initialize", {"protocolVersion": WITH_HANDSHAKE[0], "capabilities": {}, "clientInfo": _CLIENT}
)
INITIALIZED = {"jsonrpc": "2.0", "method": "notifications/initialized"}


def write_request(revision: str, method: str, params: Json, capability: str = "") -> tuple[dict[str, str], Json]:
    """Return the headers and the body of a request. `capability` names a client capability to declare."""
    headers = ACCEPT | {VERSION_HEADER: revision}
    if revision != CURRENT:
        return headers, rpc_request(method, params)
    meta = object_at(params, "_meta") | {
        f"{_META}protocolVersion": revision,
        f"{_META}clientInfo": _CLIENT,
        f"{_META}clientCapabilities": {capability: {}} if capability else {},
    }
    name = params.get("name") or params.get("uri")
    headers |= {"Mcp-Method": method} | ({"Mcp-Name": name} if name else {})
    return headers, rpc_request(method, params | {"_meta": meta})
