"""The route at which an agent posts the events of one push config."""

from starlette.requests import Request
from starlette.types import Send

from a2a_gateway._lib.offload import parse_off_loop
from a2a_gateway.edge.http.exchange import HttpDependencies
from a2a_gateway.edge.http.forwarding import ForwardingExchange
from a2a_gateway.edge.http.request import CALLER
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.gate.call import Call
from a2a_gateway.gate.call_limits import RateBucket
from a2a_gateway.handlers.a2a.push_events import PushCredential, PushEventHandler
from a2a_gateway.identity.principal import Principal
from a2a_gateway.protocol import model
from a2a_gateway.protocol.codec import reply_json
from a2a_gateway.protocol.decode import MalformedMessage
from a2a_gateway.protocol.dialect import CURRENT
from a2a_gateway.protocol.legacy_json import LEGACY_JSON
from a2a_gateway.protocol.operations import STREAM
from a2a_gateway.revision.revision import Revision
from a2a_gateway.store.assignments import ReplicaPlacement
from a2a_gateway.upstream.push.configs import PUSH_PATH
from a2a_gateway.upstream.push.webhook import TOKEN_HEADER

# Stock agents wait for each post and never repeat one, so over the rate they are slowed before they are refused.
_MAX_WAIT_SECONDS = 3


class PushEventExchange(ForwardingExchange):
    """A push event from an agent, which authenticates with the push config's secret."""

    via, route = "push", PUSH_PATH + "/{id}"

    def __init__(self, handler: PushEventHandler, http: HttpDependencies, request: Request, send: Send) -> None:
        super().__init__(http, request, send)
        self._handler = handler

    def rate_bucket(self) -> RateBucket:
        """Give each agent's events their own rate, so that a flood slows neither the caller nor other agents."""
        return RateBucket(f"push/{self._credential.agent_uid}", _MAX_WAIT_SECONDS)

    def charge_to(self, principal: Principal) -> None:
        self.request.scope["state"][CALLER] = self.rate_bucket().bucket

    def credential(self) -> PushCredential:
        scheme, credentials = self.authorization()
        secret = self.request.headers.get(TOKEN_HEADER) or (credentials if scheme == "bearer" else None)
        if not secret:
            raise Refusal(Reason.UNAUTHENTICATED, "Send the token, or the credentials, of the push config.")
        self._credential = PushCredential(self._handler, self.request.path_params["id"], secret)
        return self._credential

    async def receive(self) -> None:
        self.require_method("POST")
        self._event = await parse_off_loop(await self.read_message(), self._parse)

    def placement(self, principal: Principal, revision: Revision) -> ReplicaPlacement:
        """Keep an agent's events for one caller together. The guard reads across them, and they share a backlog."""
        return ReplicaPlacement(f"push {self._credential.agent_uid} {self._credential.owner_uid}")

    def as_call(self, principal: Principal, revision: Revision) -> Call:
        return self._credential.call(self._event, principal, revision)

    def _parse(self, body: bytes) -> model.StreamResponse:
        """Parse an event in the version that its form shows. An agent that is called in 0.3 may post in 1.0."""
        try:
            value = reply_json(body, self.limits, repairs=True)
        except MalformedMessage as error:
            raise _not_an_event(str(error)) from None
        try:
            event = (LEGACY_JSON if isinstance(value, dict) and "kind" in value else CURRENT).read_reply(STREAM, value)
        except MalformedMessage as error:
            raise _not_an_event(error.fault) from None
        if not isinstance(event, model.StreamResponse):
            raise _not_an_event("it has no task, message or update")
        return event


def _not_an_event(fault: str) -> Refusal:
    return Refusal(Reason.INVALID_PARAMS, f"The body is not an A2A event: {fault}.", cause=fault)
