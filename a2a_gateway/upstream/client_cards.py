"""The Agent Cards that clients are bound to. A card is a condition on a client, and never its credential."""

import asyncio
import logging
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from a2a_gateway import clock
from a2a_gateway.cards import CardError, VerifiedCard
from a2a_gateway.config.limits import Limits
from a2a_gateway.identity.clients import CardBinding, Client
from a2a_gateway.identity.roster import ClientCard
from a2a_gateway.text import quoted
from a2a_gateway.upstream.card_fetch import CardUnreachable, Document, Fetcher
from a2a_gateway.upstream.refreshing import RETRY_SECONDS, Fetches, Refresher
from a2a_gateway.upstream.signers import Signers

log = logging.getLogger(__name__)

_NOT_FETCHED = ClientCard("it has not been fetched yet")


def verify_client_card(
    binding: CardBinding, served: bytes | str, limits: Limits
) -> tuple[VerifiedCard, ClientCard, float]:
    """Also gives the time at which its signer expires. Raises CardError."""
    signers = Signers(binding.keys, (), clock.now())
    verified = signers.verify(served, limits)
    key, provider = signers.signer_of(served, verified, limits), verified.card.get("provider")
    # Otherwise any other card by the same signer would do.
    if binding.name is not None and verified.card.get("name") != binding.name:
        raise CardError(f"it is not the card named {quoted(binding.name)}")
    organization = provider.get("organization") if isinstance(provider, dict) else None
    # Policy gets the pinned key's id: that in the signature is whatever the signer wrote.
    names = (*key.names, verified.kid or "")
    card = ClientCard(None, key.kid or key.thumbprint, names, organization if isinstance(organization, str) else "")
    return verified, card, float("inf") if key.expires_at is None else key.expires_at


class _Watch:
    def __init__(self, name: str, binding: CardBinding, fetcher: Fetcher, fetches: Fetches) -> None:
        self.name, self.binding, self._fetcher = name, binding, fetcher
        self.refresher = Refresher(self._refresh, fetches)
        self._document: Document | None = None
        self._card, self._good_until, self._outage = _NOT_FETCHED, 0.0, ""

    @property
    def card(self) -> ClientCard:
        if self._card.problem or clock.now() < self._good_until:
            return self._card
        return ClientCard(f"it is too old, and {self._outage}" if self._outage else "it or its key has lapsed")

    def take_over(self, earlier: "_Watch | None") -> None:
        """So that adding a signer's next key cuts no stream."""
        if earlier and not earlier.card.problem and earlier.binding.url == self.binding.url:
            served = earlier._document.body if earlier._document else self.binding.text or ""
            with suppress(CardError):
                _, self._card, key_expiry = verify_client_card(self.binding, served, self._fetcher.limits)
                self._document, self._good_until = earlier._document, min(key_expiry, earlier._good_until)

    async def _refresh(self) -> None:
        """Being down does not undo a card that verified. Serving one that doesn't verify does."""
        earlier, limits = self._card, self._fetcher.limits
        try:
            served: bytes | str = self.binding.text or ""
            if self.binding.url:
                self._document = await self._fetcher.card(self.binding.url, self._document)
                served = self._document.body
            _, self._card, key_expiry = await asyncio.to_thread(verify_client_card, self.binding, served, limits)
            self._good_until, self._outage = min(key_expiry, clock.now() + limits.card_max_age_seconds), ""
        except CardUnreachable as error:
            self._outage = str(error)
            self._card = ClientCard(self._outage) if earlier.problem else earlier
        except CardError as error:
            self._card = ClientCard(str(error))
        if self._card.problem and self._card != earlier:
            log.warning("client %s is not served: its card: %s", self.name, self._card.problem)


class ClientCards:
    def __init__(self, fetcher: Fetcher, fetches: Fetches) -> None:
        self._fetcher, self._fetches = fetcher, fetches
        self._watches: dict[str, _Watch] = {}

    def register(self, clients: Iterable[Client]) -> None:
        earlier, self._watches = self._watches, {}
        for client in clients:
            if client.card:
                watch = earlier.get(client.entry.uid)
                if watch is None or watch.binding != client.card:
                    replaced, watch = watch, _Watch(client.name, client.card, self._fetcher, self._fetches)
                    watch.take_over(replaced)
                self._watches[client.entry.uid] = watch
                watch.refresher.begin()

    def card_of(self, client: Client) -> ClientCard:
        watch = self._watches.get(client.entry.uid)
        return watch.card if watch and watch.binding == client.card else _NOT_FETCHED

    async def settle(self, client: Client) -> None:
        """Look again for a card that does not verify."""
        if (watch := self._watches.get(client.entry.uid)) and watch.card.problem:
            watch.refresher.begin_if_older(RETRY_SECONDS)
            await watch.refresher.settle()

    async def refresh_due(self) -> None:
        for watch in self._watches.values():
            watch.refresher.begin_if_older(self._fetcher.limits.card_refresh_seconds)

    async def problems(self) -> list[dict[str, Any]]:
        watches = list(self._watches.values())
        await asyncio.gather(*(watch.refresher.settle() for watch in watches))
        faulty = (watch for watch in watches if watch.card.problem)
        return [
            {"kind": "client", "name": watch.name, "problem": f"its card: {watch.card.problem}"} for watch in faulty
        ]
