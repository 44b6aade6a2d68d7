"""These types are what a search index is filled from, and what it answers with."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

FeedCursor = tuple[int, ...]
Method = Literal["bm25", "hybrid"]


@dataclass(frozen=True)
class DocumentPassage:
    """A passage is a run of a document's lines that is ranked as one unit."""

    first_line: int
    last_line: int
    text: str


class IndexUpdate(NamedTuple):
    """An update replaces everything that is indexed under its key. With no passages, it removes the key."""

    key: str
    passages: Sequence[DocumentPassage] = ()
    facets: frozenset[str] = frozenset()


class FeedBatch(NamedTuple):
    """A batch is a feed's next updates, and the cursor to go on from."""

    changes: Sequence[IndexUpdate]
    """The updates in order. A key can come more than once."""
    cursor: FeedCursor
    is_last: bool


class IndexFeed(Protocol):
    """A feed supplies the documents of one search index, as a series of updates."""

    @property
    def name(self) -> str:
        """The feed's name. Each name has an index of its own, so no ranking depends on another feed's words."""

    @property
    def identity(self) -> str:
        """The identity of the feed's data. An index that was filled under another identity is thrown away."""

    async def after(self, cursor: FeedCursor) -> FeedBatch:
        """Return the updates after `cursor`. The empty cursor is the beginning."""


class SearchHit(NamedTuple):
    """A hit names a passage that matches a query."""

    key: str
    first_line: int
    last_line: int


class RankedHits(NamedTuple):
    """The hits of one search, and the method that ranked them."""

    hits: Sequence[SearchHit]
    """The hits, best first."""
    method: Method
