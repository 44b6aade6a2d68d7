"""The content of calls that wait for approval, for their approvers to read."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Container
from itertools import pairwise

_EXCERPT_BYTES = 120
_LEAD_BYTES = 40  # How much an excerpt shows before the place where its call differs from another.


class ApprovalPreviews:
    """The whole JSON of each call that waits for approval. It stays in memory, so that no file contains it."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._by_id: dict[str, tuple[str, bytes]] = {}
        """The owner's uid and the content, by approval id, the oldest first."""
        self._bytes_by_owner: Counter[str] = Counter()

    def get(self, approval_id: str) -> bytes | None:
        return self._by_id[approval_id][1] if approval_id in self._by_id else None

    def put(self, approval_id: str, owner_uid: str, content: bytes) -> None:
        """Keep a preview. Over the limit, the caller with the most loses its oldest, so a flood spares the others."""
        self.remove(approval_id)
        self._by_id[approval_id] = owner_uid, content
        self._bytes_by_owner[owner_uid] += len(content)
        while self._bytes_by_owner.total() > self._max_bytes:
            [(largest, _)] = self._bytes_by_owner.most_common(1)
            self.remove(next(each for each, (owner, _) in self._by_id.items() if owner == largest))

    def remove(self, approval_id: str) -> None:
        if kept := self._by_id.pop(approval_id, None):
            self._bytes_by_owner -= Counter({kept[0]: len(kept[1])})

    def keep_only(self, approval_ids: Container[str]) -> None:
        for approval_id in [each for each in self._by_id if each not in approval_ids]:
            self.remove(approval_id)

    def clear(self) -> None:
        self.keep_only(())


def excerpts(contents: Collection[bytes]) -> dict[bytes, str]:
    """Return an excerpt of each content: its start or, if another starts alike, the place where the two differ."""
    in_order = sorted(set(contents))
    differs_at = dict.fromkeys(in_order, 0)
    for one, other in pairwise(in_order):
        if one[:_EXCERPT_BYTES] == other[:_EXCERPT_BYTES]:
            differs_at[other] = _first_difference(one, other)
            differs_at[one] = max(differs_at[one], differs_at[other])
    return {content: _excerpt(content, place) for content, place in differs_at.items()}


def _excerpt(content: bytes, place: int) -> str:
    start = max(0, min(place - _LEAD_BYTES, len(content) - _EXCERPT_BYTES))
    text = content[start : start + _EXCERPT_BYTES].decode(errors="ignore")
    return "..." * (start > 0) + text + "..." * (start + _EXCERPT_BYTES < len(content))


def _first_difference(one: bytes, other: bytes) -> int:
    view = memoryview(other)
    return bisect_left(range(len(other)), True, key=lambda at: not one.startswith(view[: at + 1]))
