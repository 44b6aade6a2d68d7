"""Where an agent posts one push config's events."""

from a2a_gateway._lib.offload import parse_off_loop
from a2a_gateway.edge.http.connection import CALLER
from a2a_gateway.edge.http.exchange import HttpExchange
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.gate.call import Call
from a2a_gateway.gate.call_limits import RateBucket
from a2a_gateway.handlers.a2a.push_events import PushCredential
from a2a_gateway.identity.principal import Principal
from a2a_gateway.protocol import model
from a2a_gateway.protocol.codec import reply_json
from a2a_gateway.protocol.decode import MalformedMessage
from a2a_gateway.protocol.dialect import CURRENT
from a2a_gateway.protocol.legacy_json import LEGACY_JSON
from a2a_gateway.protocol.operations import STREAM
from a2a_gateway.revision.revision import Revision
from a2a_gateway.upstream.push.webhook import TOKEN_HEADER

# Stock agents wait for each post and never repeat one, so over the rate they are slowed before they are refused.
_PATIENCE_SECONDS = 3


class PushEventExchange(HttpExchange):
    via = "push"

    def rate_bucket(self) -> RateBucket:
        """So that an agent's flood takes nothing from the caller's own calls, or from another agent's events."""
        return RateBucket(f"push/{self._key.agent_uid}", _PATIENCE_SECONDS)

    def charge_to(self, principal: Principal) -> None:
        self.request.scope["state"][CALLER] = self.rate_bucket().bucket

    def credential(self) -> PushCredential:
        scheme, credentials = self.authorization()
        secret = self.request.headers.get(TOKEN_HEADER) or (credentials if scheme == "bearer" else None)
        if not secret:
            raise Refusal(Reason.UNAUTHENTICATED, "Send the token, or the credentials, of the push config.")
        self._key = PushCredential(self.services.push_events, self.request.path_params["id"], secret)
        return self._key

    async def receive(self) -> None:
        self.require_method("POST")
        body = await self.read_message()
        self._event = await parse_off_loop(body, self._parse)

    def as_call(self, principal: Principal, revision: Revision) -> Call:
        return self._key.call(self._event, principal, revision)

    def _parse(self, body: bytes) -> model.StreamResponse:
        """By its form and not by the agent's card: an agent that is called in 0.3 may post in 1.0."""
        try:
            value = reply_json(body, self.services.limits)
            event = (LEGACY_JSON if isinstance(value, dict) and "kind" in value else CURRENT).read_reply(STREAM, value)
        except MalformedMessage as error:
            raise Refusal(Reason.INVALID_PARAMS, f"The body is not an A2A event: {error}") from None
        if not isinstance(event, model.StreamResponse):
            raise TypeError("a stream gives events")
        return event
