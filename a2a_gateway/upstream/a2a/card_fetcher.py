"""The card fetcher gets one agent's card, and the key set that the admin named for it."""

from contextlib import suppress
from pathlib import Path

from a2a_gateway._lib import clock
from a2a_gateway.cards import CardError, KeyFormatError
from a2a_gateway.config.limits import Limits
from a2a_gateway.config.urls import origin
from a2a_gateway.jose.keys import KeySet
from a2a_gateway.net.http import HttpClient
from a2a_gateway.upstream.a2a.admission import RegisteredAgent
from a2a_gateway.upstream.a2a.signers import CardSignerKeys
from a2a_gateway.upstream.credentials import CredentialError, UpstreamCredentials
from a2a_gateway.upstream.fetch import DocumentFetcher, DocumentNotFound, FetchedDocument, FetchError, read_key_set
from a2a_gateway.upstream.key_sets import log_skipped_keys

_PROXY_FOUND_NOBODY = (502, 503, 504)


class AgentCardFetcher:
    """An agent card fetcher fetches one agent's card and signing keys, and remembers what it last received."""

    def __init__(self, agent: RegisteredAgent, home: Path, session: HttpClient, limits: Limits) -> None:
        self.agent, self._session, self.limits = agent, session, limits
        self.credentials = UpstreamCredentials(agent.entry, home, session, limits)
        self._card: FetchedDocument | None = None
        self._key_set: FetchedDocument | None = None
        self._fetched_keys = KeySet()
        self._keys_expire_at = float("inf")
        self.keys_problem: str | None = None

    async def fetch_card(self) -> bytes:
        """Return the unverified card. Raises FetchError or CardError."""
        entry, fetcher = self.agent.entry, await self.card_host_fetcher()
        fetch = fetcher.get if entry.card_url else fetcher.card
        self._card = await fetch(entry.card_url or entry.url, self._card)
        return self._card.body

    async def require_answer(self, call_url: str | None) -> None:
        """Raise FetchError unless the agent answers: with its card, or at `call_url` if another host has the card."""
        entry = self.agent.entry
        with suppress(CardError):
            if call_url is None or entry.grpc_url or origin(call_url) == origin(entry.card_url or entry.url):
                await self.fetch_card()
                return
            try:
                await DocumentFetcher(self._session, self.limits, self.credentials.tls()).get(call_url, None)
            except CredentialError as error:
                raise FetchError(str(error)) from None
            except DocumentNotFound as error:  # An agent has no page there, so any other status shows that it runs.
                if error.status in _PROXY_FOUND_NOBODY:
                    raise FetchError(f"{call_url} {error.answer}") from None

    async def card_host_fetcher(self) -> DocumentFetcher:
        """Return a fetcher with the credentials for the origin of the agent's card. Raises FetchError."""
        entry = self.agent.entry
        try:
            # The credentials are for the call URL. They are read in any case, so that a fault in them shows early.
            credentials = await self.credentials.headers()
            is_same_host = entry.serves_card_where_called
            tls = self.credentials.tls(with_system_roots=not is_same_host)
        except CredentialError as error:
            raise FetchError(str(error)) from None
        return DocumentFetcher(self._session, self.limits, tls, credentials if is_same_host else {})

    async def fetch_keys(self) -> None:
        """Fetch the key set at `keys_url`, if the entry has one, and set `keys_problem`.

        If its server is down, the earlier keys stay until their maximum age. Any key set that is served replaces them,
        even an unusable one.
        """
        url = self.agent.entry.keys_url
        if url is None:
            return
        try:
            fetcher = DocumentFetcher(self._session, self.limits, self.credentials.tls(with_system_roots=True))
            self._key_set = await fetcher.get(url, self._key_set, "key set")
            earlier = self._fetched_keys
            self._fetched_keys, self.keys_problem = read_key_set(self._key_set.body), None
            log_skipped_keys(url, self._fetched_keys, earlier)
            self._keys_expire_at = clock.now() + self.limits.card_max_age_seconds
        except (FetchError, CredentialError) as error:
            self.keys_problem = str(error)
        except (CardError, KeyFormatError) as error:
            self._fetched_keys, self.keys_problem = KeySet(), f"the key set at {url} is unusable: {error}"

    def signers(self) -> CardSignerKeys:
        now = clock.now()
        fetched = self._fetched_keys if now < self._keys_expire_at else []
        return CardSignerKeys([*self.agent.keys, *fetched], self.agent.entry.revoked_keys, now)

    def keys_hold_until(self, signers: CardSignerKeys) -> float:
        """Return the time at which the next of these keys, or the fetched key set, expires."""
        return min(signers.next_expiry, self._keys_expire_at if self._keys_expire_at > signers.now else float("inf"))
