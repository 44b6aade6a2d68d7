"""The public cards, and the list of agents."""

from a2a_gateway.cards.publish import PublishedCard
from a2a_gateway.edge.http.a2a import agent_name_in
from a2a_gateway.edge.http.exchange import HttpExchange
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.gate.call import Call
from a2a_gateway.identity.principal import Principal
from a2a_gateway.revision.revision import Revision

CARD_MAX_AGE_SECONDS = 300


class AnonymousExchange(HttpExchange):
    """Passes the gate as the anonymous principal, whatever credentials come with it."""

    def credential(self) -> None:
        return None


class AgentCardExchange(AnonymousExchange):
    def as_call(self, principal: Principal, revision: Revision) -> Call:
        self.require_method("GET", "HEAD")
        return self.services.cards.card_call(revision, agent_name_in(self.request))

    async def send_reply(self, reply: object) -> None:
        if not isinstance(reply, PublishedCard):
            raise TypeError("a card read gives a card")
        known = self.request.headers.get("if-none-match", "").replace("W/", "").replace(",", " ").split()
        headers = {"ETag": reply.etag, "Cache-Control": f"max-age={CARD_MAX_AGE_SECONDS}"}
        if reply.etag in known or "*" in known:
            await self.respond(304, b"", headers)
        else:
            await self.respond(200, reply.body, headers)


class MissingAgentNameExchange(AnonymousExchange):
    def as_call(self, principal: Principal, revision: Revision) -> Call:
        message = (
            "The agent's name is missing from this URL. Some clients drop the last segment of a base URL "
            f"that does not end in a slash: give them {self.services.public_url}/agents/NAME/"
        )
        raise Refusal(Reason.NOT_FOUND, message)


class AgentListExchange(HttpExchange):
    via = "listing"

    def as_call(self, principal: Principal, revision: Revision) -> Call:
        self.require_method("GET")
        return self.services.cards.list_call(revision)
