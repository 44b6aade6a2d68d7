"""The routes of the agents' public cards, and of the list of agents."""

from typing import ClassVar

from starlette.requests import Request
from starlette.types import Send

from a2a_gateway.cards.publish import PublishedCard
from a2a_gateway.edge.http.a2a import agent_name_in
from a2a_gateway.edge.http.exchange import HttpDependencies, HttpExchange
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.gate.call import Call
from a2a_gateway.handlers.a2a.card_calls import CardHandler
from a2a_gateway.identity.principal import Principal
from a2a_gateway.revision.revision import Revision

_MAX_AGE_SECONDS = 300


class AnonymousExchange(HttpExchange):
    """A request that passes the gate as the anonymous principal, whatever credentials come with it."""

    def credential(self) -> None:
        return None


class _CardHandlerExchange(HttpExchange):
    """A request that the card handler serves."""

    def __init__(self, cards: CardHandler, http: HttpDependencies, request: Request, send: Send) -> None:
        super().__init__(http, request, send)
        self._cards = cards


class AgentCardExchange(_CardHandlerExchange, AnonymousExchange):
    """A request for an agent's public card, with ETag revalidation."""

    IS_STRICT: ClassVar[bool] = False

    def as_call(self, principal: Principal, revision: Revision) -> Call:
        self.require_method("GET", "HEAD")
        return self._cards.card_call(revision, agent_name_in(self.request), is_strict=self.IS_STRICT)

    async def send_reply(self, reply: object) -> None:
        if not isinstance(reply, PublishedCard):
            raise TypeError("a card read gives a card")
        known = self.request.headers.get("if-none-match", "").replace("W/", "").replace(",", " ").split()
        headers = {"ETag": reply.etag, "Cache-Control": f"max-age={_MAX_AGE_SECONDS}"}
        if reply.etag in known or "*" in known:
            await self.respond(304, b"", headers)
        else:
            await self.respond(200, reply.body, headers)


class StrictCardExchange(AgentCardExchange):
    """A request for an agent's public card with only the members of A2A 1.0.

    It has a URL of its own, because `A2A-Version` cannot choose: the JavaScript SDK sends 1.0 and needs the 0.3
    members, and a client that refuses them may send no version, as a 0.3 client does.
    """

    IS_STRICT = True


class NoAgentNameExchange(AnonymousExchange):
    """A request for a card whose URL lacks the agent's name. The refusal explains the likely cause."""

    def as_call(self, principal: Principal, revision: Revision) -> Call:
        message = (
            "The agent's name is missing from this URL. Some clients drop the last segment of a base URL "
            f"that does not end in a slash: give them {self.public_url}/agents/NAME/"
        )
        raise Refusal(Reason.NOT_FOUND, message)


class AgentListExchange(_CardHandlerExchange):
    """A request for the list of agents that the caller may use."""

    via = "listing"

    def as_call(self, principal: Principal, revision: Revision) -> Call:
        self.require_method("GET")
        return self._cards.list_call(revision)
