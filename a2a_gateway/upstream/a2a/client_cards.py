"""The Agent Cards that clients are bound to. A card is a condition on a client, and never its credential."""

import asyncio
import logging
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from a2a_gateway._lib import clock
from a2a_gateway._lib.text import quoted
from a2a_gateway.cards import CardError, VerifiedCard
from a2a_gateway.config.limits import Limits
from a2a_gateway.identity.clients import ClientCardBinding, RegisteredClient
from a2a_gateway.identity.principal_resolver import ClientCardStatus
from a2a_gateway.upstream.a2a.signers import CardSignerKeys
from a2a_gateway.upstream.fetch import DocumentFetcher, FetchedDocument, FetchError
from a2a_gateway.upstream.refresh import RETRY_SECONDS, BackgroundRefresher, BackgroundTasks

log = logging.getLogger(__name__)

_NOT_FETCHED = ClientCardStatus("it has not been fetched yet")


def verify_client_card(
    binding: ClientCardBinding, served: bytes | str, limits: Limits
) -> tuple[VerifiedCard, ClientCardStatus, float]:
    """Also gives the time at which its signer expires. Raises CardError."""
    signers = CardSignerKeys(binding.keys, (), clock.now())
    verified = signers.verify(served, limits)
    key, provider = signers.signer_of(served, verified, limits), verified.card.get("provider")
    # Otherwise any other card by the same signer would do.
    if binding.name is not None and verified.card.get("name") != binding.name:
        raise CardError(f"it is not the card named {quoted(binding.name)}")
    organization = provider.get("organization") if isinstance(provider, dict) else None
    # Policy gets the pinned key's id: that in the signature is whatever the signer wrote.
    names = (*key.names, verified.kid or "")
    card = ClientCardStatus(
        None, key.kid or key.thumbprint, names, organization if isinstance(organization, str) else ""
    )
    return verified, card, float("inf") if key.expires_at is None else key.expires_at


class _ClientCardWatcher:
    def __init__(
        self, name: str, binding: ClientCardBinding, fetcher: DocumentFetcher, fetches: BackgroundTasks
    ) -> None:
        self.name, self.binding, self._fetcher = name, binding, fetcher
        self.refresher = BackgroundRefresher(self._refresh, fetches)
        self._document: FetchedDocument | None = None
        self._card, self._good_until, self._outage = _NOT_FETCHED, 0.0, ""

    @property
    def card(self) -> ClientCardStatus:
        if self._card.problem or clock.now() < self._good_until:
            return self._card
        return ClientCardStatus(f"it is too old, and {self._outage}" if self._outage else "it or its key has lapsed")

    def take_over(self, earlier: "_ClientCardWatcher | None") -> None:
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
        except FetchError as error:
            self._outage = str(error)
            self._card = ClientCardStatus(self._outage) if earlier.problem else earlier
        except CardError as error:
            self._card = ClientCardStatus(str(error))
        if self._card.problem and self._card != earlier:
            log.warning("client %s is not served: its card: %s", self.name, self._card.problem)


class ClientCardRegistry:
    def __init__(self, fetcher: DocumentFetcher, fetches: BackgroundTasks) -> None:
        self._fetcher, self._fetches = fetcher, fetches
        self._watchers: dict[str, _ClientCardWatcher] = {}

    def register(self, clients: Iterable[RegisteredClient]) -> None:
        earlier, self._watchers = self._watchers, {}
        for client in clients:
            if client.card:
                watcher = earlier.get(client.entry.uid)
                if watcher is None or watcher.binding != client.card:
                    replaced, watcher = (
                        watcher,
                        _ClientCardWatcher(client.name, client.card, self._fetcher, self._fetches),
                    )
                    watcher.take_over(replaced)
                self._watchers[client.entry.uid] = watcher
                watcher.refresher.begin()

    def card_of(self, client: RegisteredClient) -> ClientCardStatus:
        watcher = self._watchers.get(client.entry.uid)
        return watcher.card if watcher and watcher.binding == client.card else _NOT_FETCHED

    async def settle(self, client: RegisteredClient) -> None:
        """Look again for a card that does not verify."""
        if (watcher := self._watchers.get(client.entry.uid)) and watcher.card.problem:
            watcher.refresher.begin_if_older(RETRY_SECONDS)
            await watcher.refresher.settle()

    async def refresh_due(self) -> None:
        for watcher in self._watchers.values():
            watcher.refresher.begin_if_older(self._fetcher.limits.card_refresh_seconds)

    async def problems(self) -> list[dict[str, Any]]:
        watchers = list(self._watchers.values())
        await asyncio.gather(*(watcher.refresher.settle() for watcher in watchers))
        faulty = (watcher for watcher in watchers if watcher.card.problem)
        return [
            {"kind": "client", "name": watcher.name, "problem": f"its card: {watcher.card.problem}"}
            for watcher in faulty
        ]
