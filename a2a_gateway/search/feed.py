"""What an index is filled from, and what it answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

FeedCursor = tuple[int, ...]
Method = Literal["bm25", "hybrid"]


@dataclass(frozen=True)
class Passage:
    first_line: int
    last_line: int
    text: str


@dataclass(frozen=True)
class IndexUpdate:
    """It replaces all that its key had. With no passages, the key is removed."""

    key: str
    passages: Sequence[Passage] = ()
    facets: frozenset[str] = frozenset()


@dataclass(frozen=True)
class FeedBatch:
    changes: Sequence[IndexUpdate]
    """In order: a key can come more than once."""
    cursor: FeedCursor
    is_last: bool


class IndexFeed(Protocol):
    @property
    def name(self) -> str:
        """Any text. Each name has an index of its own, so no ranking depends on another's words."""

    @property
    def identity(self) -> str:
        """An index that was filled under another identity is thrown away."""

    async def after(self, cursor: FeedCursor) -> FeedBatch:
        """The empty cursor is the beginning."""


@dataclass(frozen=True)
class SearchHit:
    key: str
    first_line: int
    last_line: int


@dataclass(frozen=True)
class RankedHits:
    hits: Sequence[SearchHit]
    """The best first."""
    method: Method
