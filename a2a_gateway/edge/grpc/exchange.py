"""An A2A request in the gRPC binding, as the gate's `Exchange`."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import cast

import msgspec
from starlette.requests import Request

from a2a_gateway._lib.offload import parse_off_loop
from a2a_gateway._lib.text import quoted
from a2a_gateway.edge.grpc.stream import GrpcStream
from a2a_gateway.edge.http.a2a import A2aHandlers, checked_agent_name, requested_extensions
from a2a_gateway.edge.http.exchange import BaseExchange, HttpDependencies
from a2a_gateway.errors import Reason, Refusal, over_limit
from a2a_gateway.gate.authentication import PresentedToken
from a2a_gateway.gate.call import Call
from a2a_gateway.handlers.a2a.request import A2aRequest
from a2a_gateway.identity.principal import Principal
from a2a_gateway.identity.tokens import agent_audience, invalid_token
from a2a_gateway.jose.jws import SignatureError, unverified_claims
from a2a_gateway.net.byte_budget import REPLIES
from a2a_gateway.protocol import grpc_binding, model
from a2a_gateway.protocol.operations import VERSION, major_minor
from a2a_gateway.revision.revision import Revision
from a2a_gateway.upstream.a2a.transport import EXTENSIONS_HEADERS

_OPERATIONS = {path: operation for operation, path in grpc_binding.METHOD_PATHS.items()}


@dataclass(frozen=True)
class GrpcDependencies:
    """The parts that every gRPC exchange uses."""

    http: HttpDependencies
    handlers: A2aHandlers
    origin: str
    """The scheme and public address of the gRPC listener, with which a DPoP proof's `htu` starts."""


class GrpcExchange(BaseExchange):
    """One gRPC call to the agent that its `tenant` names. Its metadata are the headers of `request`."""

    via: str | None = "grpc"
    joins_events = False

    def __init__(self, parts: GrpcDependencies, request: Request, stream: GrpcStream) -> None:
        super().__init__(parts.http, request)
        self._parts, self._stream, self._method = parts, stream, request.scope["path"]
        self._extensions = requested_extensions(request)

    def credential(self) -> PresentedToken:
        """Also take `resource` from the token, since the agent's name is in a message that is not read yet.

        The gate verifies that claim, and `receive` then refuses a message for another agent.
        """
        if len(self.request.scope["headers"]) > self.limits.header_fields:
            raise over_limit("The request's metadata", "header_fields", self.limits.header_fields)
        presented = cast(PresentedToken, super().credential())
        with suppress(SignatureError):
            claims = unverified_claims(presented.token)
            audience = claims.get("aud") if claims.get("iss") == self.public_url else None
            if isinstance(audience, str) and audience.startswith(agent_audience(self.public_url, "")):
                self.resource = audience
        evidence = msgspec.structs.replace(presented.evidence, url=self._parts.origin + self._method)
        return msgspec.structs.replace(presented, evidence=evidence)

    async def receive(self) -> None:
        if (operation := _OPERATIONS.get(self._method)) is None:
            message = f"{quoted(self._method)} is not a method. Over gRPC, this gateway serves only A2A {VERSION}."
            raise Refusal(Reason.METHOD_NOT_FOUND, message)
        # The service's name has the version, so a call without one cannot mean 0.3.
        if {major_minor(each) for each in self.request.headers.getlist("a2a-version") if each} - {VERSION}:
            message = f"Over gRPC, this gateway speaks only A2A {VERSION}."
            raise Refusal(Reason.VERSION_NOT_SUPPORTED, message, metadata={"supportedVersions": VERSION})
        read = partial(grpc_binding.read_request, operation, self.limits)
        request = await parse_off_loop(await self._stream.read(), read, grpc_binding.OFF_LOOP_BYTES)
        if not request.tenant:
            message = "Set `tenant` to the agent's name, as the GRPC interface in its card does."
            raise Refusal(Reason.INVALID_PARAMS, message, cause="no tenant", violations={"tenant": "It is empty."})
        # The tenant is only the address. Without it, a call has the same digest in every binding.
        self._agent_name, request.tenant = checked_agent_name(request.tenant), ""
        self._parsed = A2aRequest(operation, request, VERSION, self._extensions)

    def as_call(self, principal: Principal, revision: Revision) -> Call:
        if self.resource not in (None, agent_audience(self.public_url, self._agent_name)):
            raise invalid_token("The access token is for another resource.", "wrong audience")
        return self._parts.handlers.call(revision, principal, self._agent_name, self._parsed)

    async def send_events(self, events: Sequence[object]) -> None:
        for event in events:
            await self._stream.write(await self._encode(event), self._metadata())

    async def prepare_reply(self, reply: object) -> Refusal | None:
        try:
            self._encoded_reply = None if reply is None else await self._encode(reply)
        except Refusal as refusal:
            return refusal
        return None

    async def send_reply(self, reply: object) -> None:
        REPLIES.release_for_this_task()  # From here on, it counts as unread.
        await self._stream.write(self._encoded_reply, self._metadata())
        self._stream.set_status(0, "", {})

    async def send_refusal(self, refusal: Refusal) -> None:
        status, metadata = grpc_binding.write_refusal(refusal, self.decision_id), self._metadata()
        # Some clients show only a failed call's trailers, so those repeat the decision id and the nonce.
        trailers: dict[str, str | bytes] = {grpc_binding.STATUS_DETAILS: status.SerializeToString()}
        trailers |= self.common_headers()
        trailers |= {name: text for name, text in self.refusal_headers(refusal).items() if name != "Connection"}
        self._stream.set_status(status.code, status.message, trailers)
        await self._stream.write(None, metadata)

    async def _encode(self, reply: object) -> bytes | None:
        if self._stream.is_abandoned:
            return None
        write = partial(grpc_binding.write_reply, self._parsed.operation)
        content = grpc_binding.as_json(cast(model.Reply, reply))
        try:
            return await parse_off_loop(content, write, grpc_binding.OFF_LOOP_BYTES)
        except Refusal as refusal:
            # The caller may not know its task's id yet, and needs it to read the task in another binding.
            if isinstance(reply, model.SendMessageResponse) and (task_id := model.task_id_of(reply.payload)):
                refusal.metadata["taskId"] = task_id
            raise

    def _metadata(self) -> dict[str, str]:
        activated = ",".join(sorted(self._extensions.activated))
        return self.common_headers() | ({EXTENSIONS_HEADERS[0]: activated} if activated else {})
