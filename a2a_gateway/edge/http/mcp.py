"""The MCP route, over streamable HTTP. The gateway keeps no MCP session, in any revision of the protocol."""

import msgspec
from starlette.requests import Request
from starlette.types import Send

from a2a_gateway._lib import strict_json
from a2a_gateway._lib.offload import parse_off_loop
from a2a_gateway.config.urls import origin
from a2a_gateway.edge.http.exchange import HttpDependencies, HttpExchange
from a2a_gateway.errors import GATEWAY_RPC_CODE, Reason, Refusal, over_limit
from a2a_gateway.gate.call import Call
from a2a_gateway.guard.origin_label import META_KEY
from a2a_gateway.handlers.mcp.endpoint import McpEndpoint
from a2a_gateway.handlers.mcp.handshake import NewMcpSession
from a2a_gateway.handlers.mcp.request import McpRequest
from a2a_gateway.handlers.mcp_router import McpRouter
from a2a_gateway.identity.principal import Principal
from a2a_gateway.identity.tokens import MCP_PATH
from a2a_gateway.oauth.metadata import RESOURCE_METADATA_PATH
from a2a_gateway.protocol import mcp, sse
from a2a_gateway.protocol.error_details import details_of
from a2a_gateway.revision.revision import Revision
from a2a_gateway.telemetry.trace_context import TRACEPARENT, read_traceparent

_REFUSAL_KEY = "a2a-gateway/refusal"
_HTTP_ERRORS = (401, 403, 405, 408, 413, 415, 429, 503)
"""The statuses that are always sent as HTTP errors."""
_RPC_ERRORS = (Reason.TOOL_NOT_FOUND, Reason.INVALID_REQUEST_STATE, Reason.HEADER_MISMATCH, Reason.INTERNAL_ERROR)
"""The reasons that are sent as JSON-RPC errors even for a tool call."""


class McpExchange(HttpExchange):
    """One MCP message from a caller, and its response or event stream."""

    via = "mcp"
    METADATA_PATH = RESOURCE_METADATA_PATH + MCP_PATH

    def __init__(self, router: McpRouter, http: HttpDependencies, request: Request, send: Send) -> None:
        super().__init__(http, request, send)
        self._router, self._endpoint_name = router, request.path_params.get("endpoint", "")
        self.resource = self.public_url + MCP_PATH
        self._id: str | int | None = None
        self._method: str | None = None
        self._client = mcp.McpClientFeatures(mcp.MODERN, frozenset())

    async def receive(self) -> None:
        headers = self.request.headers
        if any(each != origin(self.public_url) for each in headers.getlist("origin")):
            raise Refusal(Reason.FOREIGN_ORIGIN, "Pages of other sites may not call this endpoint.")
        self.require_method("POST")
        self._message = message = await parse_off_loop(await self.read_message(), self._parse)
        self._id = message.id if message.method else None
        # The message's traceparent wins, since a bridge or a proxy may have written the header's.
        self.observation.trace = read_traceparent([message.meta.get(TRACEPARENT)]) or self.observation.trace
        mcp_headers = {name: headers.getlist(name) for name in headers if name.startswith("mcp-")}
        self._client = mcp.read_client_info(message, mcp_headers)
        self._mcp_headers = {name: values[0] for name, values in mcp_headers.items()}
        self._method = message.method
        # Any request may stream notifications before its result, but the result of `initialize` needs a header.
        if self._id is not None and message.method != "initialize":
            self.open_stream()

    def as_call(self, principal: Principal, revision: Revision) -> Call:
        endpoint = McpEndpoint.named(self._endpoint_name, revision)
        return self._router.call(
            McpRequest(self._message, self._client, self._mcp_headers, endpoint, revision, principal)
        )

    async def send_reply(self, reply: object) -> None:
        if reply is None:
            await self.respond(202, b"")
            return
        headers = {}
        if isinstance(reply, NewMcpSession):
            headers, reply = {mcp.SESSION_HEADER: reply.id}, reply.result
        if isinstance(reply, mcp.ToolResult):
            reply = msgspec.to_builtins(mcp.for_revision(reply, self._client.version))
        if not isinstance(reply, dict):
            raise TypeError("an MCP result is an object")
        result = {"resultType": "complete"} | reply if self._client.is_modern else reply
        await self._send_message(200, {"result": result}, headers)

    async def send_refusal(self, refusal: Refusal) -> None:
        reason, [info, *_] = refusal.reason, details_of(refusal, self.decision_id)
        text = f"{reason.name}: {refusal.message}"
        is_tool_call = self._method == "tools/call" and self._id is not None
        if is_tool_call and reason.http_status not in _HTTP_ERRORS and reason not in _RPC_ERRORS:
            # A failed tool call is sent as a result, so that the caller's model can read it and try again.
            label = {META_KEY: msgspec.json.decode(quoted)} if (quoted := refusal.metadata.get("origin")) else {}
            await self.send_reply(
                mcp.ToolResult([mcp.TextContent(text)], is_error=True, meta={_REFUSAL_KEY: info} | label)
            )
            return
        if reason is Reason.MCP_VERSION_NOT_SUPPORTED:
            info |= {"supported": refusal.metadata["supported"].split(), "requested": refusal.metadata["requested"]}
        # Other errors go to an older client with status 200, since a 404 would say that its session has ended.
        needs_status = reason.http_status in _HTTP_ERRORS or reason is Reason.HEADER_MISMATCH or self._id is None
        status = reason.http_status if needs_status or self._client.is_modern else 200
        code = GATEWAY_RPC_CODE if -32019 <= reason.rpc_code < -32000 else reason.rpc_code  # That range is A2A's.
        error = {"error": {"code": code, "message": text, "data": info}}
        await self._send_message(status, error, self.refusal_headers(refusal))

    async def _send_message(self, status: int, members: mcp.Json, headers: dict[str, str]) -> None:
        body = msgspec.json.encode({"jsonrpc": "2.0", "id": self._id} | members)
        if self._stream and self._stream.has_begun:
            await self._stream.end(sse.write_event(body))
        else:
            self.close()
            await self.respond(status, body, headers)

    def _parse(self, body: bytes) -> mcp.Message:
        limits = self.limits
        try:
            return msgspec.convert(strict_json.loads(body, limits.json_depth, limits.json_values), mcp.Message)
        except strict_json.JsonOverLimit as error:
            raise over_limit("The request", error.limit_name, error.limit) from None
        except strict_json.JsonError as error:
            raise Refusal(Reason.PARSE_ERROR, f"The body is not valid JSON: {error}.") from None
        except msgspec.ValidationError as error:
            text = f"The body is not one JSON-RPC 2.0 message: {str(error)[:200]}"
            raise Refusal(Reason.INVALID_REQUEST, text) from None
