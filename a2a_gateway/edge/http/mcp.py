"""MCP over streamable HTTP. It keeps no sessions in any revision."""

import msgspec
from starlette.requests import Request
from starlette.types import Send

from a2a_gateway._lib import strict_json
from a2a_gateway._lib.offload import parse_off_loop
from a2a_gateway.config.urls import origin
from a2a_gateway.edge.http.event_stream import SseResponse
from a2a_gateway.edge.http.exchange import HttpExchange, Services
from a2a_gateway.errors import GATEWAY_RPC_CODE, Reason, Refusal, over_limit
from a2a_gateway.gate.call import Call
from a2a_gateway.guard.origin import META_KEY
from a2a_gateway.handlers.mcp.tool_call import ToolCallRequest
from a2a_gateway.handlers.mcp_router import McpProtocolCall
from a2a_gateway.identity.principal import Principal
from a2a_gateway.identity.tokens import MCP_PATH
from a2a_gateway.oauth.metadata import RESOURCE_METADATA_PATH
from a2a_gateway.protocol import mcp, sse
from a2a_gateway.protocol.error_details import details_of
from a2a_gateway.revision.revision import Revision
from a2a_gateway.telemetry.trace_context import TRACEPARENT, read_traceparent

_REFUSAL_KEY = "a2a-gateway/refusal"
_ON_HTTP = (401, 403, 405, 408, 413, 415, 429, 503)
_OF_THE_PROTOCOL = (Reason.TOOL_NOT_FOUND, Reason.INVALID_REQUEST_STATE, Reason.HEADER_MISMATCH, Reason.INTERNAL_ERROR)


class McpExchange(HttpExchange):
    via = "mcp"
    METADATA_PATH = RESOURCE_METADATA_PATH + MCP_PATH

    def __init__(self, services: Services, request: Request, send: Send) -> None:
        super().__init__(services, request, send)
        self.resource = services.public_url + MCP_PATH
        self._id: str | int | None = None
        self._peer = mcp.McpClientInfo(mcp.MODERN, frozenset())
        self._session = request.headers.get(mcp.SESSION_HEADER, "")
        self._stream: SseResponse | None = None
        self._tool_request: ToolCallRequest | None = None
        self._housekeeping: McpProtocolCall | None = None

    async def receive(self) -> None:
        headers = self.request.headers
        if any(each != origin(self.services.public_url) for each in headers.getlist("origin")):
            raise Refusal(Reason.FOREIGN_ORIGIN, "Pages of other sites may not call this endpoint.")
        self.require_method("POST")
        body = await self.read_message()
        self._message = message = await parse_off_loop(body, self._parse)
        self._id = message.id if message.method else None
        # The message's own comes first: the header may be that of a bridge or a proxy on the way.
        self.observation.trace = read_traceparent([message.meta.get(TRACEPARENT)]) or self.observation.trace
        own = {name: headers.getlist(name) for name in headers if name.startswith("mcp-")}
        self._peer = mcp.read_client_info(message, own)
        if message.method == "tools/call":
            try:
                params = msgspec.convert(message.params, mcp.CallParams)
            except msgspec.ValidationError as error:
                raise Refusal(Reason.INVALID_PARAMS, f"Invalid params for tools/call: {str(error)[:300]}") from None
            if message.id is None:
                raise Refusal(Reason.INVALID_REQUEST, "tools/call needs an id.")
            token = message.meta.get("progressToken")
            mirrored = {name: values[0] for name, values in own.items()}
            token, name = token if type(token) in (str, int) else None, (self._session, str(message.id))
            self._tool_request = ToolCallRequest(params, self._peer, token, mirrored, name)
            self._stream = self.new_stream()

    def as_call(self, principal: Principal, revision: Revision) -> Call:
        if self._tool_request:
            return self.services.mcp.tool_call(revision, principal, self._tool_request)
        self._housekeeping = self.services.mcp.protocol_call(revision, self._message, self._peer, self._session)
        return self._housekeeping

    async def send_event(self, event: object) -> None:
        if self._stream is None:
            raise TypeError("only a call of a tool streams")
        await self._stream.write(sse.write_event(msgspec.json.encode(event)))

    async def send_reply(self, reply: object) -> None:
        if reply is None:
            await self.respond(202, b"")
            return
        result = (
            msgspec.to_builtins(mcp.for_revision(reply, self._peer.version))
            if isinstance(reply, mcp.ToolResult)
            else reply
        )
        if not isinstance(result, dict):
            raise TypeError("an MCP result is an object")
        session_id = self._housekeeping.session_id if self._housekeeping else None
        result = {"resultType": "complete"} | result if self._peer.is_modern else result
        await self._answer(200, {"result": result}, {mcp.SESSION_HEADER: session_id} if session_id else {})

    async def send_refusal(self, refusal: Refusal) -> None:
        reason, [info, *_] = refusal.reason, details_of(refusal, self.decision_id)
        text = f"{reason.name}: {refusal.message}"
        if self._tool_request and reason.http_status not in _ON_HTTP and reason not in _OF_THE_PROTOCOL:
            # As a result, where the caller's model can read it and try better.
            label = {META_KEY: msgspec.json.decode(quoted)} if (quoted := refusal.metadata.get("origin")) else {}
            await self.send_reply(mcp.ToolResult([mcp.Text(text)], is_error=True, meta={_REFUSAL_KEY: info} | label))
            return
        if reason is Reason.MCP_VERSION_NOT_SUPPORTED:
            info |= {"supported": refusal.metadata["supported"].split(), "requested": refusal.metadata["requested"]}
        # To a client with a session, a 404 would say that the session has ended.
        is_on_http = (
            self._peer.is_modern
            or reason.http_status in _ON_HTTP
            or reason is Reason.HEADER_MISMATCH
            or self._id is None
        )
        code = GATEWAY_RPC_CODE if -32019 <= reason.rpc_code < -32000 else reason.rpc_code  # Those are A2A's.
        error = {"error": {"code": code, "message": text, "data": info}}
        await self._answer(reason.http_status if is_on_http else 200, error, self.refusal_headers(refusal))

    def close(self) -> None:
        if self._stream:
            self._stream.close()

    async def _answer(self, status: int, members: mcp.Json, headers: dict[str, str]) -> None:
        body = msgspec.json.encode({"jsonrpc": "2.0", "id": self._id} | members)
        if self._stream and self._stream.has_begun:
            await self._stream.end(sse.write_event(body))
        else:
            self.close()
            await self.respond(status, body, headers)

    def _parse(self, body: bytes) -> mcp.Message:
        limits = self.services.limits
        try:
            return msgspec.convert(strict_json.loads(body, limits.json_depth, limits.json_values), mcp.Message)
        except strict_json.JsonOverLimit as error:
            raise over_limit("The request", error.limit_name, error.limit) from None
        except strict_json.JsonError as error:
            raise Refusal(Reason.PARSE_ERROR, f"The body is not valid JSON: {error}.") from None
        except msgspec.ValidationError as error:
            raise Refusal(
                Reason.INVALID_REQUEST, f"The body is not one JSON-RPC 2.0 message: {str(error)[:200]}"
            ) from None
