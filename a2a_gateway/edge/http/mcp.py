"""The MCP routes, over streamable HTTP."""

from collections.abc import Awaitable, Sequence
from contextlib import suppress

import msgspec
from starlette.requests import Request
from starlette.types import Send

from a2a_gateway._lib import strict_json
from a2a_gateway._lib.offload import parse_off_loop
from a2a_gateway._lib.text import quoted
from a2a_gateway.config.urls import origin
from a2a_gateway.edge.http.body import read_body
from a2a_gateway.edge.http.exchange import HttpDependencies
from a2a_gateway.edge.http.forwarding import ForwardingExchange
from a2a_gateway.edge.http.mcp_errors import as_rpc_error, as_tool_result
from a2a_gateway.errors import Reason, Refusal, over_limit
from a2a_gateway.gate.authentication import PresentedToken
from a2a_gateway.gate.call import Call, NotificationCall, SecretCredential
from a2a_gateway.handlers.mcp.control_calls import DeclinedCall, DeclinedRequest
from a2a_gateway.handlers.mcp.endpoint import RUN_PREFIX, McpEndpoint
from a2a_gateway.handlers.mcp.handshake import NewMcpSession
from a2a_gateway.handlers.mcp.request import McpRequest
from a2a_gateway.handlers.mcp.server_call import ServerCall
from a2a_gateway.handlers.mcp_agents.call import AgentToolCall
from a2a_gateway.handlers.mcp_notifications.calls import StreamOpened
from a2a_gateway.handlers.mcp_router import McpRouter
from a2a_gateway.identity.principal import Principal
from a2a_gateway.identity.tokens import MCP_PATH, SEARCH_ENDPOINT, is_mcp_path
from a2a_gateway.net.byte_budget import SMALL_BYTES
from a2a_gateway.oauth.metadata import RESOURCE_METADATA_PATH
from a2a_gateway.protocol import mcp, sse
from a2a_gateway.revision.revision import Revision
from a2a_gateway.skills.work.runs import RunState
from a2a_gateway.store.assignments import ReplicaPlacement
from a2a_gateway.telemetry.trace_context import TRACEPARENT, read_traceparent
from a2a_gateway.upstream.mcp.errors import UrlElicitationRequired, after_delivery

_ENVELOPE_SECONDS = 1


class _Envelope(msgspec.Struct):
    """The members of a request that are needed to answer it. Decoding skips the others."""

    id: mcp.RequestId
    method: str


class McpExchange(ForwardingExchange):
    """One MCP message from a caller, and its response or event stream."""

    via, route = "mcp", MCP_PATH
    _id: str | int | None = None
    _method: str | None = None
    _client = mcp.McpClientFeatures(mcp.MODERN, frozenset())
    _is_unread = True
    _declined: Refusal | None = None
    _call: Call | None = None
    _run: RunState | None = None
    _placed: McpRequest | None = None
    """The request for which `placement` has built the call, until the gate takes that call."""

    def __init__(self, router: McpRouter, http: HttpDependencies, request: Request, send: Send) -> None:
        super().__init__(http, request, send)
        self._router, self._cors_origins = router, http.cors_origins
        self._run_id = run_id = request.path_params.get("run")
        self._endpoint_name = name = RUN_PREFIX + run_id if run_id else request.path_params.get("endpoint", "")
        if is_mcp_path(path := f"{MCP_PATH}/{name}".removesuffix("/")):
            self.resource, self.metadata_path = self.public_url + path, RESOURCE_METADATA_PATH + path

    def credential(self) -> PresentedToken | SecretCredential | None:
        return self.forwarded or super().credential()

    async def receive(self) -> None:
        self._is_unread = False
        if self.resource is None:
            raise Refusal(Reason.NOT_FOUND, "Nothing is served at this path.")
        for each in self.header_index.get("origin", ()):
            if each not in self._cors_origins and each != origin(self.public_url):
                message = "Pages of other sites may call this endpoint only if an admin lists them in cors_origins."
                raise Refusal(Reason.FOREIGN_ORIGIN, message, cause=f"the origin {quoted(each)} is not listed")
        try:
            if self.request.method != "POST":
                if not self._run_id and self._is_about_session():
                    return
                self.require_method("POST")
            await self._receive_message()
        except Refusal as refusal:
            # Clients try a GET, a DELETE and their newest revision as a matter of course.
            is_probe = self.request.method in ("GET", "DELETE") and refusal.reason is Reason.HTTP_METHOD_NOT_ALLOWED
            if not (is_probe or refusal.reason is Reason.MCP_VERSION_NOT_SUPPORTED):
                raise
            self._declined = refusal

    def _is_about_session(self) -> bool:
        """Take a GET for a session's stream, or its DELETE. The modern revision has neither."""
        method, headers = self.request.method, self.request.headers
        version = headers.get(mcp.VERSION_HEADER, mcp.WITH_HANDSHAKE[0])
        if not (method in ("GET", "DELETE") and headers.get(mcp.SESSION_HEADER) and version in mcp.WITH_HANDSHAKE):
            return False
        self._message, self._client = mcp.Message("2.0", method=method), mcp.McpClientFeatures(version, frozenset())
        self._mcp_headers = {mcp.SESSION_HEADER: headers[mcp.SESSION_HEADER]}
        if method == "GET":
            self.open_stream()
        return True

    async def _receive_message(self) -> None:
        self._message = message = await parse_off_loop(await self.read_message(), self._parse)
        self._id = message.id if message.method else None
        # The message's traceparent wins, since a bridge or a proxy may have written the header's.
        if traceparent := message.meta.get(TRACEPARENT):
            self.observation.trace = read_traceparent([traceparent]) or self.observation.trace
        self._mcp_headers = mcp.own_headers(self.header_index)
        self._client = mcp.read_client_info(message, self._mcp_headers)
        self._method = message.method
        # Any request may stream notifications before its result, but the result of `initialize` needs a header.
        if self._id is not None and message.method != "initialize":
            self.open_stream()
        await self._router.prepare(message)
        if self._run_id:
            self._run = await self._router.runs.find(self._run_id)

    def placement(self, principal: Principal, revision: Revision) -> ReplicaPlacement | None:
        if self._declined:
            return None
        call, self._placed = self.as_call(principal, revision), self._request_by(principal, revision)
        self.is_endless = isinstance(call, NotificationCall)
        return self._router.placement(self._placed, call)

    def as_call(self, principal: Principal, revision: Revision) -> Call:
        if self._declined:
            return DeclinedCall(self._declined)
        placed, self._placed = self._placed, None
        if not (self._call and placed and placed.principal is principal and placed.revision is revision):
            new_call = self._router.call if self.request.method == "POST" else self._router.session_call
            self._call = new_call(self._request_by(principal, revision))
        return self._call

    def _request_by(self, principal: Principal, revision: Revision) -> McpRequest:
        endpoint = McpEndpoint.named(self._endpoint_name, revision)
        return McpRequest(
            self._message,
            self._client,
            self._mcp_headers,
            endpoint,
            revision,
            principal,
            self.decision_id,
            run=self._run,
        )

    async def send_events(self, events: Sequence[object]) -> None:
        if self._stream and isinstance(events[0], StreamOpened):
            await self._stream.write(sse.KEEP_ALIVE)
        else:
            await super().send_events(events)

    async def send_reply(self, reply: object) -> None:
        if self._stream and self.request.method == "GET":
            await self._stream.end(b"")
        elif reply is None:
            await self.respond(200 if self.request.method == "DELETE" else 202, b"")
        elif isinstance(reply, DeclinedRequest):
            await self.send_refusal(reply.as_refusal())
        elif isinstance(reply, NewMcpSession):
            await self._send_result(reply.result, {mcp.SESSION_HEADER: reply.id})
        else:
            await self._send_result(reply, {})

    async def send_refusal(self, refusal: Refusal) -> None:
        if self._stream and self._stream.has_begun and self.request.method == "GET":
            await self._stream.end(b"")  # It may carry no response. The client learns why when it opens it again.
            return
        if self._is_unread and refusal.reason is Reason.RATE_LIMITED:  # Only a known caller reaches its limits.
            with suppress(Refusal):
                self._note_envelope(await read_body(self.request, "", SMALL_BYTES, _ENVELOPE_SECONDS))
        has_run = isinstance(self._call, ServerCall) and self._call.delivery.may_have_run
        has_run |= isinstance(self._call, AgentToolCall) and self._call.may_have_sent
        if has_run and not isinstance(refusal, UrlElicitationRequired):
            refusal = after_delivery(refusal)
        has_id = self._id is not None
        is_tool_call = has_id and self._method == "tools/call"
        is_searching = self._endpoint_name == SEARCH_ENDPOINT
        if is_tool_call and (
            result := as_tool_result(refusal, self._client, self.decision_id, is_searching=is_searching)
        ):
            is_limited = refusal.reason is Reason.RATE_LIMITED
            await self._send_result(result, self.refusal_headers(refusal) if is_limited else {})
            return
        status, error = as_rpc_error(refusal, self._client, self.decision_id, has_id=has_id)
        await self._send_message(status, {"error": error}, self.refusal_headers(refusal))

    def _send_result(self, result: object, headers: dict[str, str]) -> Awaitable[None]:
        if isinstance(result, mcp.ToolResult):
            result = msgspec.to_builtins(mcp.for_revision(result, self._client.version))
        if not isinstance(result, dict):
            raise TypeError("an MCP result is an object")
        result = {"resultType": "complete"} | result if self._client.is_modern else result
        return self._send_message(200, {"result": result}, headers)

    def _send_message(self, status: int, members: mcp.Json, headers: dict[str, str]) -> Awaitable[None]:
        body = msgspec.json.encode({"jsonrpc": "2.0", "id": self._id, **members})
        if self._stream and self._stream.has_begun:
            return self._stream.end(sse.write_event(body))
        self.close()
        return self.respond(status, body, headers)

    def _parse(self, body: bytes) -> mcp.Message:
        limits = self.limits
        try:
            return msgspec.convert(strict_json.loads(body, limits.json_depth, limits.json_values), mcp.Message)
        except strict_json.JsonOverLimit as error:
            self._note_envelope(body)
            raise over_limit("The request", error.limit_name, error.limit) from None
        except strict_json.JsonError as error:
            self._note_envelope(body)
            raise Refusal(Reason.PARSE_ERROR, f"The body is not valid JSON: {error}.") from None
        except msgspec.ValidationError as error:
            text = f"The body is not one JSON-RPC 2.0 message: {str(error)[:200]}"
            raise Refusal(Reason.INVALID_REQUEST, text) from None

    def _note_envelope(self, body: bytes) -> None:
        """Learn enough of a refused request to answer it, so that its client need not end the session."""
        with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
            envelope = msgspec.json.decode(body, type=_Envelope)
            self._id, self._method = envelope.id, envelope.method
            if self.request.headers.get(mcp.VERSION_HEADER) != mcp.MODERN:
                self._client = mcp.McpClientFeatures(mcp.WITH_HANDSHAKE[0], frozenset())
