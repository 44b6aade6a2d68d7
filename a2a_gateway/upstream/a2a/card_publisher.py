"""The gateway's own version of a card."""

from collections.abc import Collection
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import msgspec

from a2a_gateway.cards.document import Card
from a2a_gateway.cards.publish import PublishedCard, publish_card, signed_by
from a2a_gateway.guard.origin import EXTENSION, GATEWAY_ORIGIN, OriginLabel, is_reserved
from a2a_gateway.jose.key_rotation import RotatingKeySet
from a2a_gateway.upstream.a2a.admission import AgentRoute, hosts_of, inspect_card, urls_in


@dataclass(frozen=True)
class CardPublisher:
    public_url: str
    keys: RotatingKeySet
    _signed_again: WeakKeyDictionary[PublishedCard, PublishedCard] = field(default_factory=WeakKeyDictionary)
    """Each signing would give another ETag. An entry goes when its card does."""

    def card(
        self, card: Card, name: str, internal_hosts: Collection[str] = (), origin: OriginLabel = GATEWAY_ORIGIN
    ) -> PublishedCard:
        capabilities = card.get("capabilities", {})
        extensions = [each for each in capabilities.get("extensions", []) if not is_reserved(each.get("uri", ""))]
        ours = {
            "uri": EXTENSION,
            "description": "Says in metadata where content comes from.",
            "params": origin.as_json(),
        }
        card = card | {"capabilities": capabilities | {"extensions": [*extensions, ours]}}
        return publish_card(card, name, self.public_url, self.keys.private, internal_hosts)

    def current(self, card: PublishedCard) -> PublishedCard:
        """Signed again, if the keys have changed since."""
        latest = self._signed_again.get(card, card)
        if latest.signers != self.keys.private:
            latest = self._signed_again[card] = signed_by(self.keys.private, msgspec.json.decode(card.body))
        return latest

    def for_route(self, route: AgentRoute, extended: Card | None = None) -> PublishedCard:
        """The capabilities are always the approved card's, since calls are checked against those. Raises CardError."""
        hosts = route.internal_hosts | hosts_of(urls_in(extended or {}))
        card, findings = inspect_card(extended, route.agent, hosts) if extended else (route.shown, route.findings)
        return self.card(
            card | {"capabilities": route.capabilities},
            route.agent.name,
            hosts,
            route.agent.origin(route.card.kid, findings, None),
        )
