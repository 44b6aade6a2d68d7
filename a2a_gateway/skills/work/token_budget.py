"""The output of context.compile, and how its pieces are fitted into a budget of tokens."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Literal

import msgspec

from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.skills.authors import Authorship

BYTES_PER_TOKEN = 3
"""The gateway has no vendor's tokenizer. Most tokenizers take more bytes than this for a token of prose or code."""
_MIN_SOURCES = 3
_ESSENTIALS = "The requirement, the ownership and the list of what is left out"

PieceType = Literal[
    "requirement", "ownership", "checkpoint", "evidence", "budget", "rules", "rights", "git", "code", "diff",
    "lesson", "fact", "gap", "file_claims",
]  # fmt: skip
PieceAuthority = Literal["approved", "policy", "gateway", "independent", "reported", "remembered"]
OmissionReason = Literal["over_budget", "untrusted", "not_permitted", "not_considered"]


class ContextPiece(msgspec.Struct, kw_only=True, omit_defaults=True):
    """One part of a compiled context, with its source and authority."""

    type: PieceType
    source: str
    authority: PieceAuthority
    provenance: Authorship | None = None
    """The author. Pieces that come from the gateway or its policy have none."""
    content: dict[str, Any]


class OmittedPieces(msgspec.Struct):
    """The pieces of one type that a compiled context leaves out, and why."""

    type: PieceType
    why: OmissionReason
    count: int
    tokens: int = 0
    sources: list[str] = []
    """As many of their sources as fit the budget."""


class MemoryGapPeriod(msgspec.Struct):
    """A period for which memory has no record."""

    status: Literal["unknown"]
    since: str
    until: str


class CompiledContext(msgspec.Struct, kw_only=True):
    """The output of context.compile."""

    item: str
    revision: int
    pieces: list[ContextPiece]
    omitted: list[OmittedPieces]
    unknown: list[MemoryGapPeriod]
    token_budget: int
    tokens: int = 0
    digest: str = ""
    notice: str | msgspec.UnsetType = msgspec.UNSET
    """Says that nothing was ever written to the memory that was named."""

    def fill_to_budget(self, wanted: Sequence[ContextPiece]) -> None:
        """Add each wanted piece that fits, in order and whole, after the essential pieces."""
        self.tokens, self.digest = self.token_budget, "sha256:" + "0" * 64  # Placeholders of the greatest length.
        room, sizes = self.token_budget * BYTES_PER_TOKEN - _size(self), [_size(piece) for piece in wanted]
        left_out: list[ContextPiece] = []
        if sum(sizes) > room:
            longest = sorted(wanted, key=lambda piece: -_size(piece.source))
            reserve = sum(map(_size, _listing(longest, _MIN_SOURCES)))
            if reserve > room:
                needed = self.token_budget + _tokens(min(reserve, sum(sizes)) - room) + 2
                message = f"{_ESSENTIALS} need a `token_budget` of {needed}."
                raise Refusal(Reason.INVALID_PARAMS, message, metadata={"needed": str(needed)})
            room -= reserve
        for piece, size in zip(wanted, sizes, strict=True):
            (self.pieces if size <= room else left_out).append(piece)
            room -= size * (size <= room)
        _list_omissions(self, left_out)
        self.tokens, self.digest = _tokens(_size(self)), ""
        self.digest = "sha256:" + hashlib.sha256(msgspec.json.encode(self, order="sorted")).hexdigest()


def _size(part: object) -> int:
    """Return the size as JSON, including the comma that follows."""
    return len(msgspec.json.encode(part)) + 1


def _tokens(size: int) -> int:
    return math.ceil(size / BYTES_PER_TOKEN)


def _listing(pieces: Sequence[ContextPiece], most_sources: int) -> list[OmittedPieces]:
    by_type = defaultdict(list)
    for piece in pieces:
        by_type[piece.type].append(piece)
    return [
        OmittedPieces(
            kind, "over_budget", len(some), _tokens(sum(map(_size, some))), [p.source for p in some[:most_sources]]
        )
        for kind, some in by_type.items()
    ]


def _list_omissions(context: CompiledContext, left_out: Sequence[ContextPiece]) -> None:
    groups = _listing(left_out, _MIN_SOURCES)
    context.omitted += groups
    room = context.token_budget * BYTES_PER_TOKEN - _size(context)
    for group in groups:
        for source in [piece.source for piece in left_out if piece.type == group.type][_MIN_SOURCES:]:
            if (room := room - _size(source)) < 0:
                return
            group.sources.append(source)
