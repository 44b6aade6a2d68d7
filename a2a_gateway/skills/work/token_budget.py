"""Fitting pieces of context into a budget of tokens."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Literal

import msgspec

from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.skills.authors import Authorship

BYTES_PER_TOKEN = 3
"""The gateway has no vendor's tokenizer. Most take more bytes than this for a token of prose or code."""
_FEWEST_SOURCES = 3

PieceType = Literal[
    "requirement", "ownership", "checkpoint", "evidence", "budget", "rules", "rights", "git", "code", "diff",
    "lesson", "fact", "gap", "file_claims",
]  # fmt: skip
PieceAuthority = Literal["approved", "policy", "gateway", "independent", "reported", "remembered"]
OmissionReason = Literal["over_budget", "untrusted", "not_permitted", "not_considered"]


class ContextPiece(msgspec.Struct, kw_only=True, omit_defaults=True):
    type: PieceType
    source: str
    authority: PieceAuthority
    provenance: Authorship | None = None
    """Absent from what the gateway and its policy say."""
    content: dict[str, Any]


class OmittedPieces(msgspec.Struct):
    type: PieceType
    why: OmissionReason
    count: int
    tokens: int = 0
    sources: list[str] = []
    """As many as there is room for."""


class UnrecordedPeriod(msgspec.Struct):
    """A period for which memory has no record."""

    status: Literal["unknown"]
    since: str
    until: str


class CompiledContext(msgspec.Struct, kw_only=True):
    item: str
    revision: int
    pieces: list[ContextPiece]
    omitted: list[OmittedPieces]
    unknown: list[UnrecordedPeriod]
    token_budget: int
    tokens: int = 0
    digest: str = ""
    notice: str | msgspec.UnsetType = msgspec.UNSET
    """That nothing was ever written to the memory that was named."""


def _size(part: object) -> int:
    """With the comma after it."""
    return len(msgspec.json.encode(part)) + 1


def _tokens(size: int) -> int:
    return math.ceil(size / BYTES_PER_TOKEN)


def fill_to_budget(context: CompiledContext, wanted: Sequence[ContextPiece]) -> CompiledContext:
    """`packet` has what it cannot do without. Each of `wanted` is then taken, in order and whole, if it fits."""
    context.tokens, context.digest = context.token_budget, "sha256:" + "0" * 64  # As long as they can become.
    room, sizes = context.token_budget * BYTES_PER_TOKEN - _size(context), [_size(piece) for piece in wanted]
    left_out: list[ContextPiece] = []
    if sum(sizes) > room:
        longest = sorted(wanted, key=lambda piece: -_size(piece.source))
        reserve = sum(map(_size, _listing(longest, _FEWEST_SOURCES)))
        if reserve > room:
            needed = context.token_budget + _tokens(min(reserve, sum(sizes)) - room) + 2
            message = (
                f"The requirement, the ownership and the list of what is left out need a `token_budget` of {needed}."
            )
            raise Refusal(Reason.INVALID_PARAMS, message, metadata={"needed": str(needed)})
        room -= reserve
    for piece, size in zip(wanted, sizes, strict=True):
        (context.pieces if size <= room else left_out).append(piece)
        room -= size * (size <= room)
    _list_omissions(context, left_out)
    context.tokens, context.digest = _tokens(_size(context)), ""
    context.digest = "sha256:" + hashlib.sha256(msgspec.json.encode(context, order="sorted")).hexdigest()
    return context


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
    groups = _listing(left_out, _FEWEST_SOURCES)
    context.omitted += groups
    room = context.token_budget * BYTES_PER_TOKEN - _size(context)
    for group in groups:
        for source in [piece.source for piece in left_out if piece.type == group.type][_FEWEST_SOURCES:]:
            if (room := room - _size(source)) < 0:
                return
            group.sources.append(source)
