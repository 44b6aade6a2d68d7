"""The form in which an MCP caller receives a refusal: a tool's result, a JSON-RPC error, or an HTTP error.

Clients of the revisions with a handshake end their session at an HTTP error, so they get one only if they must log
in again, or if there is no request to answer.
"""

import msgspec

from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.guard.origin_label import META_KEY
from a2a_gateway.handlers.mcp.request import MalformedParams
from a2a_gateway.protocol import mcp
from a2a_gateway.protocol.error_details import details_of
from a2a_gateway.upstream.mcp.errors import MAY_HAVE_RUN, URL_ELICITATION_REQUIRED, UrlElicitationRequired

_REFUSAL_KEY = "a2a-gateway/refusal"
_NEVER_RESULTS = (Reason.PARSE_ERROR, Reason.TOOL_NOT_FOUND, Reason.INVALID_REQUEST_STATE, Reason.INTERNAL_ERROR)
"""The reasons that MCP calls protocol errors, even for a tool call."""


def as_tool_result(
    refusal: Refusal, peer: mcp.McpClientFeatures, decision_id: str, *, is_searching: bool = False
) -> mcp.ToolResult | None:
    """Return the refusal of a tool call as a result that a model can read, or None if it must be an error."""
    # At `/mcp/_search` a tool's name is an argument, which the model has written and can correct.
    is_misnamed = is_searching and refusal.reason is Reason.TOOL_NOT_FOUND
    if (refusal.reason in _NEVER_RESULTS and not is_misnamed) or isinstance(
        refusal, MalformedParams | UrlElicitationRequired
    ):
        return None
    # After a 401 a client logs in and sends the call again by itself.
    needs_status = _needs_http_error(refusal.reason) and MAY_HAVE_RUN not in refusal.metadata
    if needs_status or _undeclared_features(refusal, peer):
        return None
    text = _text_of(refusal)
    if refusal.retry_after and refusal.reason is not Reason.INTERRUPTED:  # An interrupted tool may have run.
        text += f" Try again in {refusal.retry_after} s."
    label = {META_KEY: msgspec.json.decode(quoted)} if (quoted := refusal.metadata.get("origin")) else {}
    meta = {_REFUSAL_KEY: details_of(refusal, decision_id)[0]} | label
    return mcp.ToolResult([mcp.TextContent(text)], is_error=True, meta=meta)


def as_rpc_error(
    refusal: Refusal, peer: mcp.McpClientFeatures, decision_id: str, *, has_id: bool
) -> tuple[int, mcp.Json]:
    """Return the HTTP status and the JSON-RPC error for a refusal."""
    reason, data = refusal.reason, details_of(refusal, decision_id)[0]
    status, code = reason.http_status, _code_of(reason)
    if reason is Reason.MCP_VERSION_NOT_SUPPORTED:
        data |= {"supported": refusal.metadata["supported"].split(), "requested": refusal.metadata["requested"]}
    if reason is Reason.RESOURCE_NOT_FOUND:
        code, data = code if peer.is_modern else mcp.RESOURCE_NOT_FOUND_CODE, data | {"uri": refusal.metadata["uri"]}
    if features := _undeclared_features(refusal, peer):
        status, code = 400, mcp.MISSING_CAPABILITY_CODE
        data |= {"requiredCapabilities": mcp.capabilities_of(features)}
    if isinstance(refusal, UrlElicitationRequired):
        code, data = URL_ELICITATION_REQUIRED, data | {"elicitations": refusal.elicitations}
    if has_id and not peer.is_modern and not _needs_http_error(reason):
        status = 200
    return status, {"code": code, "message": _text_of(refusal), "data": data}


def _needs_http_error(reason: Reason) -> bool:
    """Whether the status makes a client log in, ask for a scope or start over, or tells a proxy that it was misled."""
    return reason.http_status == 401 or reason in (
        Reason.INSUFFICIENT_SCOPE,
        Reason.HEADER_MISMATCH,
        Reason.SESSION_ENDED,
    )


def _code_of(reason: Reason) -> int:
    if not -32019 <= reason.rpc_code <= -32000:  # MCP asks servers to avoid this range, which A2A uses.
        return reason.rpc_code
    return Reason.INTERNAL_ERROR.rpc_code if reason.http_status >= 500 else mcp.REFUSED_CODE


def _undeclared_features(refusal: Refusal, peer: mcp.McpClientFeatures) -> frozenset[str]:
    """Return what a server requires and the caller did not declare. Only the modern revision has an error for it."""
    required = frozenset(refusal.metadata.get("required", "").split())
    return required - peer.features if peer.is_modern and refusal.reason is Reason.INPUT_NOT_ALLOWED else frozenset()


def _text_of(refusal: Refusal) -> str:
    return f"{refusal.reason.name}: {refusal.message}"
