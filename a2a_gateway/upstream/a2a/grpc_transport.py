"""The gRPC transport calls an agent over gRPC, in A2A 1.0 or 0.3. It needs the extra `grpc`."""

from functools import partial

from a2a_gateway._lib.offload import parse_off_loop
from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.net.grpc_calls import GrpcCall
from a2a_gateway.net.grpc_channels import GrpcChannelPool
from a2a_gateway.net.grpc_library import grpc
from a2a_gateway.net.http2 import describe_socket_error
from a2a_gateway.net.http_errors import UpstreamSilent
from a2a_gateway.protocol import grpc_binding, legacy_grpc, model
from a2a_gateway.protocol.decode import MalformedMessage
from a2a_gateway.protocol.grpc_binding import OFF_LOOP_BYTES
from a2a_gateway.protocol.operations import EXTENDED_CARD, LEGACY_VERSION
from a2a_gateway.telemetry.upstream_observation import UpstreamObservation
from a2a_gateway.upstream.a2a.transport import EXTENSIONS_HEADERS, OutboundAgentCall, over_message_bytes, read_reply
from a2a_gateway.upstream.errors import invalid_reply, timed_out, unavailable

_UNREACHABLE = "The agent cannot be reached, or broke off."
_TOO_LARGE = "Received message larger than max"  # grpcio gives this fault no status code of its own.


class GrpcAgentTransport:
    """The gRPC agent transport sends one call on a channel from the pool."""

    def __init__(self, channels: GrpcChannelPool, limits: Limits, call: OutboundAgentCall) -> None:
        self._channels, self._limits, self._call = channels, limits, call
        route = call.target.route
        self._is_legacy, form = route.wire.version == LEGACY_VERSION, route.agent.entry.legacy_rest
        self._dialect = route.wire.dialect(python_sdk=form == "python-sdk" if form else None)
        self._service = legacy_grpc if self._is_legacy else grpc_binding
        self._rpc: GrpcCall | None = None

    async def next(self, observation: UpstreamObservation) -> model.Reply | None:
        try:
            if self._rpc is None:
                content = await self._first_content(observation.carrier)
            else:
                content = await self._rpc.read() if self._call.operation.streams else None
        except grpc.aio.AioRpcError as error:
            raise self._failure(error) from None
        except UpstreamSilent:
            raise timed_out("agent", self._limits.upstream_silence_seconds) from None
        except OSError as error:
            cause = f"{self._call.target.route.url}: {describe_socket_error(error)}"
            raise self._call.not_sent(_UNREACHABLE, cause) from None
        if content is None:
            return None
        observation.note_response()
        return await parse_off_loop(content, self._read, OFF_LOOP_BYTES)

    def take_repeats(self) -> list[str]:
        return []

    def is_ready(self) -> bool:
        return False

    def is_idle(self) -> bool:
        return self._rpc is not None and self._rpc.is_idle()

    def close(self) -> None:
        if self._rpc:
            self._rpc.close()

    async def _first_content(self, trace: dict[str, str]) -> bytes | None:
        """Send the request. Retry once if the agent rejects another server's token, which that server may have lost."""
        call, request = self._call, await self._encoded_request()
        auth = await call.auth_headers()
        try:
            return await self._send(request, call.service_headers() | trace | auth)
        except grpc.aio.AioRpcError as error:
            if not (error.code() is grpc.StatusCode.UNAUTHENTICATED and call.target.credentials.forget(auth)):
                raise
        self.close()
        return await self._send(request, call.service_headers() | trace | await call.auth_headers())

    async def _encoded_request(self) -> bytes:
        request = self._call.request
        as_json = (
            legacy_grpc.request_as_json(self._dialect, request) if self._is_legacy else grpc_binding.as_json(request)
        )
        write = partial(grpc_binding.write_request, self._call.operation, types=self._service.REQUESTS)
        return await parse_off_loop(as_json, write, OFF_LOOP_BYTES)

    async def _send(self, request: bytes, headers: dict[str, str]) -> bytes | None:
        operation, target = self._call.operation, self._call.target
        channel = await self._channels.take(target.route.url, target.credentials.tls_for_grpc(target.route.url))
        path = self._service.METHOD_PATHS[operation]
        rpc = self._rpc = GrpcCall(self._channels, channel, self._limits, path, request, headers)
        content = await rpc.read() if operation.streams else await rpc.read_only_message()
        self._call.note_activated(await rpc.metadata_values(EXTENSIONS_HEADERS))
        if content is None and not operation.streams:
            raise invalid_reply("it is not exactly one message")
        return content

    def _read(self, content: bytes) -> model.Reply:
        operation = self._call.operation
        try:
            result = grpc_binding.read_result(operation, self._limits, content, self._service.REPLIES)
            if self._is_legacy and operation is EXTENDED_CARD:
                result = legacy_grpc.signed_form_of(result)
        except MalformedMessage as error:
            raise invalid_reply(str(error)) from None
        return read_reply(self._dialect, operation, result)

    def _failure(self, error: grpc.aio.AioRpcError) -> Exception:
        """Translate a status. Only an A2A error keeps the agent's text, and the client redacts that."""
        code, message, call = error.code(), error.details() or "", self._call
        details = (error.trailing_metadata() or {}).get(grpc_binding.STATUS_DETAILS)
        status = details if isinstance(details, bytes) else b""
        if found := grpc_binding.read_error(call.operation, call.request, code.value[0], message, status):
            return (self._is_legacy and legacy_grpc.named_error(message)) or found
        cause = f"the agent answered gRPC {code.name}"
        if code is grpc.StatusCode.RESOURCE_EXHAUSTED and f"CLIENT: {_TOO_LARGE}" in message:
            return over_message_bytes(self._limits.message_bytes)
        if code is grpc.StatusCode.RESOURCE_EXHAUSTED and _TOO_LARGE.lower() in message.lower():
            return Refusal(Reason.INVALID_PARAMS, "The request is larger than the agent accepts.", cause=cause)
        # These two are not forwarded, because they would tell the caller that its own token is at fault.
        if code in (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED):
            return unavailable("The agent turned the gateway away.", cause)
        if code is grpc.StatusCode.UNAVAILABLE:
            return unavailable(_UNREACHABLE, f"the connection broke, or {cause}")
        return unavailable("The agent is failing or busy.", cause)
