"""Which of an agent's signed cards is approved, and which were before it."""

import json
from collections.abc import Collection
from dataclasses import dataclass

from a2a_gateway._lib import clock
from a2a_gateway.cards import canonical
from a2a_gateway.cards.document import Card, read_card
from a2a_gateway.cards.versions import content_digest, normalize_card
from a2a_gateway.store.store import Store
from a2a_gateway.store.tables import Row


class ApprovedCardRow(Row, kw_only=True):
    """An agent's newest row is its approved card."""

    TABLE = "cards"
    KEY = ("agent_uid", "digest")
    SHARED = True
    LARGE = "served"
    EXPIRED = "{superseded}"

    agent_uid: str
    digest: str
    approved_at: float
    served: bytes
    """With its signatures, so that it is verified again against whatever keys are trusted then."""

    @property
    def description(self) -> Card:
        """What was approved, whether or not its signer is still trusted."""
        card, _ = read_card(self.served, len(self.served))
        described = (normalize_card(json.loads(payload)) for _, payload in canonical.payloads(card))
        return next(each for each in described if content_digest(each) == self.digest)


@dataclass(frozen=True)
class CardApprovals:
    approved: ApprovedCardRow | None = None
    superseded: Collection[str] = ()


def new_approval(agent_uid: str, digest: str, served: bytes) -> ApprovedCardRow:
    return ApprovedCardRow(agent_uid=agent_uid, digest=digest, approved_at=clock.now(), served=served)


async def read_approvals(store: Store, agent_uid: str) -> CardApprovals:
    newest = await store.select(ApprovedCardRow, "WHERE agent_uid = ? ORDER BY position DESC LIMIT 1", [agent_uid])
    if not newest:
        return CardApprovals()
    query = "SELECT DISTINCT digest FROM cards WHERE agent_uid = ?"
    digests = await store.scan(lambda database: database.query(query, [agent_uid]))
    return CardApprovals(newest[0], {digest for (digest,) in digests} - {newest[0].digest})
