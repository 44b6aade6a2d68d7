"""Forwarding passes a request to the replica that has what it belongs to, such as its caller's stdio program.

The replica that receives the request authenticates it, counts it against the rate and reads it. The other one takes
it through its own gate, and so writes its only audit records.
"""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import msgspec
from starlette.types import ASGIApp, Message

from a2a_gateway.edge.http.request import BODY_COMPLETE, note_disconnect, scope_headers
from a2a_gateway.gate.authentication import Authenticator
from a2a_gateway.identity.principal import CallerIdentity, Principal
from a2a_gateway.revision.revision import Revision
from a2a_gateway.store.assignments import ReplicaAssignments
from a2a_gateway.store.channels import ReplicaChannel, ReplicaChannels

SERVICE = "requests"
FORWARDED = "a2a_gateway.forwarded"
"""The `state` key of a forwarded request's `ForwardedCredential`."""
DECLINED = b""
"""The answer of a replica that is stopping, in place of a response."""
_Headers = list[tuple[bytes, bytes]]


class ForwardedRequest(msgspec.Struct):
    """A forwarded request is an HTTP request, with the caller that its token and proof have shown."""

    decision_id: str
    route: str
    path_params: dict[str, str]
    method: str
    headers: _Headers
    body: bytes
    peer: str
    identity: CallerIdentity
    expires_at: int | None
    assignment: str
    """The name whose holder must run it. It is empty if no other replica could."""
    is_endless: bool


class ForwardedResponsePart(msgspec.Struct):
    """A response part is a whole response, or some whole events of a stream. The first has the status and headers."""

    body: bytes
    has_more: bool
    status: int
    headers: _Headers


@dataclass(frozen=True)
class ForwardedCredential:
    """The credential of a forwarded request is another replica's word, since a DPoP proof works only once."""

    _authenticator: Authenticator
    request: ForwardedRequest

    async def owner(self, revision: Revision) -> Principal:
        return await self._authenticator.resolve(self.request.identity, revision, self.request.expires_at)


class RequestForwarder:
    """The request forwarder serves the requests that other replicas forward, and knows where this one's belong."""

    def __init__(
        self,
        channels: ReplicaChannels,
        assignments: ReplicaAssignments,
        authenticator: Authenticator,
        drain_seconds: float,
    ) -> None:
        self.channels, self.assignments = channels, assignments
        self._authenticator, self._drain_seconds = authenticator, drain_seconds
        self.endless: set[ReplicaChannel] = set()
        """The channels of the notification streams that this replica relays."""
        self.stopped_at: float | None = None
        self._serving: set[asyncio.Task[object]] = set()
        self._streams: dict[str, set[asyncio.Task[object]]] = {}
        assignments.on_taken = self._end_streams

    def serve(self, endpoints: Mapping[str, ASGIApp]) -> None:
        """Begin to serve forwarded requests. `endpoints` has those of the gate, by route."""
        self.channels.services[SERVICE] = partial(self._serve, endpoints)

    def note_stream(self, assignment: str) -> None:
        """End the current task's stream if another replica takes over what it listens to. Its caller opens it again."""

        def forget(task: asyncio.Task[object]) -> None:
            self._streams[assignment].remove(task)
            if not self._streams[assignment]:
                del self._streams[assignment]

        if task := asyncio.current_task():
            self._streams.setdefault(assignment, set()).add(task)
            task.add_done_callback(forget)

    def _end_streams(self, assignment: str) -> None:
        for task in self._streams.get(assignment, ()):
            if not task.cancelling():
                task.cancel()

    def stop(self) -> None:
        """Have other replicas take over this one's callers, and end the streams that would keep it from stopping."""
        self.stopped_at = self.stopped_at or time.monotonic()
        for channel in list(self.endless):
            channel.close()

    async def close(self) -> None:
        """Give the forwarded calls the same time to finish as the listener's own."""
        self.stop()
        while self._serving and self.stopped_at:  # More may arrive meanwhile.
            if (seconds_left := self.stopped_at + self._drain_seconds - time.monotonic()) <= 0:
                break
            await asyncio.wait(self._serving, timeout=seconds_left)
        self.channels.services.pop(SERVICE, None)
        for task in self._serving:
            task.cancel()
        await asyncio.gather(*self._serving, return_exceptions=True)

    async def _serve(self, endpoints: Mapping[str, ASGIApp], channel: ReplicaChannel) -> None:
        # From here on the sender could not tell a close from a call that has run, so a stop must wait for this task.
        if task := asyncio.current_task():
            self._serving.add(task)
            task.add_done_callback(self._serving.discard)
        request = msgspec.msgpack.decode(await channel.receive(), type=ForwardedRequest)
        if self.stopped_at and request.assignment:
            await channel.send(DECLINED)
            return
        state = {BODY_COMPLETE: True, FORWARDED: ForwardedCredential(self._authenticator, request)}
        scope: dict[str, object] = {"type": "http", "method": request.method, **scope_headers(request.headers)}
        scope |= {"state": state, "path_params": request.path_params}
        scope["client"] = (request.peer, 0) if request.peer else None
        start: Message = {}

        async def receive() -> Message:
            body, request.body = request.body, b""
            return {"type": "http.request", "body": body}

        async def send(message: Message) -> None:
            if message["type"] == "http.response.start":
                start.update(message)
                return
            head = start.pop("status", 0), start.pop("headers", [])
            part = ForwardedResponsePart(message.get("body", b""), message.get("more_body", False), *head)
            await channel.send(msgspec.msgpack.encode(part))

        channel.on_close = partial(note_disconnect, state)
        if channel.is_closed:
            note_disconnect(state)
        if request.is_endless:
            self.note_stream(request.assignment)
        await endpoints[request.route](scope, receive, send)
