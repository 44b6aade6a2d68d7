"""The base of the exchanges whose requests may have to run on another replica."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import ClassVar

import msgspec
from starlette.requests import Request
from starlette.types import Send

from a2a_gateway.audit.records import new_id
from a2a_gateway.edge.http.exchange import HttpDependencies, HttpExchange
from a2a_gateway.edge.http.forwarder import (
    DECLINED,
    FORWARDED,
    SERVICE,
    ForwardedCredential,
    ForwardedRequest,
    ForwardedResponsePart,
    RequestForwarder,
)
from a2a_gateway.edge.http.request import DISCONNECTED
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.gate.call import ForwardableExchange
from a2a_gateway.identity.principal import Principal
from a2a_gateway.protocol import sse
from a2a_gateway.revision.revision import Revision
from a2a_gateway.store.assignments import ReplicaPlacement
from a2a_gateway.store.channels import ChannelClosed, ReplicaChannel

_BODY_HEADERS = (b"content-length", b"content-encoding")  # The body has been decoded.


class ForwardingExchange(HttpExchange, ForwardableExchange):
    """The base of an exchange whose request may belong on another replica."""

    route: ClassVar[str]
    """One of the paths in the route table that lead to this class."""
    is_endless = False
    """Whether the response is a notification stream."""

    def __init__(self, http: HttpDependencies, request: Request, send: Send) -> None:
        super().__init__(http, request, send)
        self._forwarder, self._body = http.forwarder, b""
        self.forwarded: ForwardedCredential | None = request.scope["state"].get(FORWARDED)
        if self.forwarded:
            self._forwarder, self.was_forwarded = None, True
            self.decision_id = self.observation.decision_id = self.forwarded.request.decision_id
            self._uses_dpop = self.authorization()[0] == "dpop"

    def placement(self, principal: Principal, revision: Revision) -> ReplicaPlacement | None:
        """Return where the parsed request must run, or None if any replica will do."""

    async def read_message(self) -> bytes:
        body = await super().read_message()
        self._body = body if self._forwarder else b""
        return body

    async def forward(self, principal: Principal, revision: Revision, on_passed: Callable[[], Awaitable[None]]) -> bool:
        body, self._body, forwarder = self._body, b"", self._forwarder
        if forwarder is None or (placement := self.placement(principal, revision)) is None:
            return False
        replicas, request, replica = forwarder.channels.replicas, self.request, ""
        forwarded = ForwardedRequest(
            new_id(),
            self.route,
            request.path_params,
            request.method,
            [header for header in request.scope["headers"] if header[0] not in _BODY_HEADERS],
            body,
            request.client.host if request.client else "",
            principal.identity,
            principal.expires_at,
            placement.assignment,
            self.is_endless,
        )
        while True:
            replica = placement.replica or await forwarder.assignments.holder(placement.assignment, instead_of=replica)
            if replica == replicas.id or replica not in replicas.members:
                if self.is_endless:
                    forwarder.note_stream(placement.assignment)
                return False
            with suppress(ChannelClosed):
                async with forwarder.channels.opened(replica, SERVICE) as channel:
                    await channel.send(msgspec.msgpack.encode(forwarded))
                    if await self._relay(forwarder, channel, forwarded.decision_id, on_passed):
                        return True
            if placement.replica:  # This replica then refuses the request, since it knows nothing of it.
                return False

    async def _relay(
        self,
        forwarder: RequestForwarder,
        channel: ReplicaChannel,
        decision_id: str,
        on_passed: Callable[[], Awaitable[None]],
    ) -> bool:
        """Send the other replica's response. Return False if it has declined the request. Raises Refusal."""
        own_id, self.decision_id = self.decision_id, decision_id  # A keep-alive may send the headers meanwhile.
        self.on_disconnect(channel.close)
        if self.is_endless:
            forwarder.endless.add(channel)
        try:
            if (content := await channel.receive()) == DECLINED:
                return False
            await on_passed()  # From here on the other replica's limits bound the call.
            while await self._send_part(msgspec.msgpack.decode(content, type=ForwardedResponsePart)):
                if self.is_endless and forwarder.stopped_at:
                    channel.close()
                content = await channel.receive()
        except ChannelClosed:
            if self.is_endless and forwarder.stopped_at and self._stream:
                await self._stream.end(b"")
            elif DISCONNECTED not in self.request.scope["state"]:
                message = "The replica that had this call was lost. The call may have taken effect."
                cause = f"it was forwarded to replica {channel.replica} as decision {decision_id}"
                raise Refusal(Reason.INTERRUPTED, message, cause=cause, retry_after=1) from None
        finally:
            self.decision_id = own_id
            forwarder.endless.discard(channel)
            self.on_disconnect(None)
        return True

    async def _send_part(self, part: ForwardedResponsePart) -> bool:
        is_stream = (b"content-type", sse.MEDIA_TYPE.encode()) in part.headers
        self.close()  # The other replica sends the later keep-alives.
        if part.status and self._stream and self._stream.has_begun:
            part.body = part.body if is_stream else sse.write_event(part.body)
        elif part.status:
            if self._stream:
                self._stream.has_begun = is_stream
            await self._send({"type": "http.response.start", "status": part.status, "headers": part.headers})
        await self._send({"type": "http.response.body", "body": part.body, "more_body": part.has_more})
        return part.has_more
