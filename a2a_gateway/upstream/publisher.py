"""The gateway's own version of a card."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache

import msgspec

from a2a_gateway.cards.document import Card
from a2a_gateway.cards.publish import PublishedCard, publish_card, signed_by
from a2a_gateway.jose.generations import Generations
from a2a_gateway.jose.keys import PrivateKey
from a2a_gateway.upstream.admission import Route, hosts_of, urls_in


@dataclass(frozen=True)
class Publisher:
    public_url: str
    keys: Generations
    offers_push: bool

    def card(self, card: Card, name: str, internal_hosts: Collection[str] = ()) -> PublishedCard:
        return publish_card(card, name, self.public_url, self.keys.private, internal_hosts)

    def current(self, card: PublishedCard) -> PublishedCard:
        """Signed again, if the keys have changed since."""
        return card if card.signers == self.keys.private else _signed_again(card, self.keys.private)

    def for_route(self, route: Route, extended: Card | None = None) -> PublishedCard:
        """The capabilities are always the approved card's, since calls are checked against those."""
        card = extended or route.description
        capabilities = route.capabilities | ({} if self.offers_push else {"pushNotifications": False})
        hosts = route.internal_hosts | hosts_of(urls_in(card))
        return self.card(card | {"capabilities": capabilities}, route.agent.name, hosts)


@lru_cache(maxsize=4096)  # Each signing would give another ETag.
def _signed_again(card: PublishedCard, keys: tuple[PrivateKey, ...]) -> PublishedCard:
    return signed_by(keys, msgspec.json.decode(card.body))
