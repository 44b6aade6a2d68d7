"""The card publisher builds and signs the cards that the gateway serves to callers."""

from collections.abc import Collection
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import msgspec

from a2a_gateway.cards.document import Card
from a2a_gateway.cards.publish import PublishedCard, gateway_security, publish_card, signed_by, without_legacy_members
from a2a_gateway.guard.origin_label import EXTENSION, GATEWAY_ORIGIN, OriginLabel, is_reserved
from a2a_gateway.jose.key_rotation import RotatingKeySet
from a2a_gateway.upstream.a2a.admission import AgentRoute, hosts_of, inspect_card, urls_in

_DESCRIPTION = "Says in metadata where content comes from."


@dataclass
class CardPublisher:
    """The card publisher turns an agent's card into the gateway's signed version, which points to the gateway."""

    public_url: str
    keys: RotatingKeySet
    grpc_address: str | None = None
    offers_sign_in: bool = False
    """Whether users can sign in under the active revision."""
    _signed_again: WeakKeyDictionary[PublishedCard, PublishedCard] = field(default_factory=WeakKeyDictionary)
    """Cards signed again after a key rotation or a change to `offers_sign_in`. Each signing gives another ETag."""
    _strict: WeakKeyDictionary[PublishedCard, PublishedCard] = field(default_factory=WeakKeyDictionary)

    def card(
        self, card: Card, name: str, internal_hosts: Collection[str] = (), origin: OriginLabel = GATEWAY_ORIGIN
    ) -> PublishedCard:
        """Publish a card with the gateway's origin extension in place of any reserved extension that it declares."""
        capabilities = card.get("capabilities", {})
        extensions = [each for each in capabilities.get("extensions", []) if not is_reserved(each.get("uri", ""))]
        ours = {"uri": EXTENSION, "description": _DESCRIPTION, "params": origin.as_json()}
        card = card | {"capabilities": capabilities | {"extensions": [*extensions, ours]}}
        keys, sign_in = self.keys.private, self.offers_sign_in
        return publish_card(card, name, self.public_url, keys, internal_hosts, self.grpc_address, sign_in=sign_in)

    def current(self, card: PublishedCard) -> PublishedCard:
        """Return the card, signed again if the gateway's keys or ways to log in have changed since it was published."""
        latest = self._signed_again.get(card, card)
        if (latest.signers, latest.lists_sign_in) != (self.keys.private, self.offers_sign_in):
            security = gateway_security(self.public_url, sign_in=self.offers_sign_in)
            latest = self._signed_again[card] = signed_by(self.keys.private, msgspec.json.decode(card.body) | security)
        return latest

    def strict(self, card: PublishedCard) -> PublishedCard:
        """Return the current card without its 0.3 members."""
        if (latest := self.current(card)) not in self._strict:
            self._strict[latest] = without_legacy_members(latest)
        return self._strict[latest]

    def for_route(self, route: AgentRoute, extended: Card | None = None) -> PublishedCard:
        """Publish a route's card, or the agent's extended card. Raises CardError.

        The capabilities are always those of the approved card, because calls are checked against them.
        """
        hosts = route.internal_hosts | hosts_of(urls_in(extended or {}))
        card, findings = inspect_card(extended, route.agent, hosts) if extended else (route.shown, route.findings)
        origin = route.agent.origin(route.card.kid, findings, None)
        return self.card(card | {"capabilities": route.capabilities}, route.agent.name, hosts, origin)
