"""Card approvals record which card of each agent is approved, and which cards it superseded."""

import json
from collections.abc import Collection
from dataclasses import dataclass

from a2a_gateway._lib import clock
from a2a_gateway.cards import canonical
from a2a_gateway.cards.document import Card, read_card
from a2a_gateway.cards.versions import content_digest, normalize_card
from a2a_gateway.config.trust import AgentEntry
from a2a_gateway.store.store import Store
from a2a_gateway.store.tables import Row


class ApprovedCardRow(Row, kw_only=True):
    """An approved card row stores one approval of an agent's card. The agent's newest row is its approved card."""

    TABLE = "cards"
    KEY = ("agent_uid", "digest")
    SHARED = True
    LARGE = "served"
    EXPIRED = "{superseded}"

    agent_uid: str
    """The agent's `approval_key`."""
    digest: str
    approved_at: float
    served: bytes
    """The card with its signatures, so that it can be verified again with whichever keys are trusted later."""

    @property
    def description(self) -> Card:
        """The approved content, whether or not its signer is still trusted."""
        card, _ = read_card(self.served, len(self.served))
        described = (normalize_card(json.loads(payload)) for _, payload in canonical.payloads(card))
        return next(each for each in described if content_digest(each) == self.digest)


@dataclass(frozen=True)
class CardApprovals:
    """Card approvals are one agent's approved card, and the digests of the cards that were approved before it."""

    approved: ApprovedCardRow | None = None
    superseded: Collection[str] = ()


def approval_key(entry: AgentEntry) -> str:
    """Return the key of an agent's approvals.

    Those of unsigned cards descend from the pinned digest. Pinning another, or keys, thus withdraws them all.
    """
    return f"{entry.uid} {entry.vouched_digest}" if entry.vouched_digest else entry.uid


def new_approval(agent_uid: str, digest: str, served: bytes) -> ApprovedCardRow:
    return ApprovedCardRow(agent_uid=agent_uid, digest=digest, approved_at=clock.now(), served=served)


async def read_approvals(store: Store, agent_uid: str) -> CardApprovals:
    newest = await store.select(ApprovedCardRow, "WHERE agent_uid = ? ORDER BY position DESC LIMIT 1", [agent_uid])
    if not newest:
        return CardApprovals()
    query = "SELECT DISTINCT digest FROM cards WHERE agent_uid = ?"
    digests = await store.scan(lambda database: database.query(query, [agent_uid]))
    return CardApprovals(newest[0], {digest for (digest,) in digests} - {newest[0].digest})
