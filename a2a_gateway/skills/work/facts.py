"""What memory has to say about a requirement."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import msgspec

from a2a_gateway.skills.memory.brief import relevant_lessons, shared_rules, tags_in
from a2a_gateway.skills.memory.entries import Shown
from a2a_gateway.skills.memory.likeness import words_of
from a2a_gateway.skills.memory.shelf import BY_TOPIC, CURRENT, Gap, Picked, Shelf, of_layer, read
from a2a_gateway.skills.memory.spaces import Space
from a2a_gateway.skills.work.packet import Omitted, Piece, PieceType
from a2a_gateway.store.store import Store

_MOST_LESSONS, _MOST_SHARED_RULES, _CLOSEST = 10, 50, 20
_SHORTEST_WORD = 4  # Shorter ones are mostly grammar.
_TOLD = ("kind", "text", "topic", "subject", "correction", "evidence", "confidence", "happened_at", "confidential")


@dataclass
class Facts:
    lessons: list[Piece] = field(default_factory=list)
    close: list[Piece] = field(default_factory=list)
    """Those that share the most, and the rarest, words with the requirement."""
    other: list[Piece] = field(default_factory=list)
    unknown: list[Gap] = field(default_factory=list)
    omitted: list[Omitted] = field(default_factory=list)


async def facts_for(store: Store, space: Space, required: dict[str, Any], *, untrusted: bool) -> Facts:
    text, tags = f"{required.get('title', '')}\n{required.get('requirement', '')}", required.get("tags", [])

    def work(shelf: Shelf) -> Facts:
        lessons = relevant_lessons(shelf, tags_in(text, tags), _MOST_LESSONS, untrusted=untrusted)
        knowledge = shelf.pick([shelf.here, of_layer("knowledge"), CURRENT], BY_TOPIC, untrusted=untrusted)
        shared = shared_rules(shelf, _MOST_SHARED_RULES)
        ranked, matching = _ranked([*knowledge.entries, *shared.entries], _words(" ".join([text, *tags])))
        pieces, close = [_piece("fact", space, each) for each in ranked], min(matching, _CLOSEST)
        omitted = [*_omitted("lesson", lessons), *_omitted("fact", knowledge), *_omitted("fact", shared)]
        learnt = [_piece("lesson", space, each) for each in lessons.entries]
        return Facts(learnt, pieces[:close], pieces[close:], shelf.gaps(), omitted)

    return await read(store, space, work)


def _words(text: str) -> set[str]:
    return {word.removesuffix("s") for word in words_of(text) if len(word) >= _SHORTEST_WORD or not word.isascii()}


def _ranked(claims: list[Shown], wanted: set[str]) -> tuple[list[Shown], int]:
    """Also how many share any word."""
    shared = [wanted & _words(" ".join(filter(None, (c.text, c.topic, c.subject, *c.tags)))) for c in claims]
    uses = Counter(word for words in shared for word in words)
    scores = [math.fsum(math.log(1 + len(claims) / uses[word]) for word in words) for words in shared]
    return [claims[each] for each in sorted(range(len(claims)), key=lambda n: -scores[n])], sum(map(bool, shared))


def _piece(kind: PieceType, space: Space, entry: Shown) -> Piece:
    return Piece(
        type=kind,
        source=f"memory:{entry.shared_from or space.place}#{entry.id}",
        authority="remembered",
        provenance=entry.provenance.in_short(),
        content={name: each for name, each in msgspec.to_builtins(entry).items() if name in _TOLD},
    )


def _omitted(kind: PieceType, picked: Picked) -> list[Omitted]:
    both = Omitted(kind, "untrusted", picked.withheld), Omitted(kind, "not_considered", picked.more)
    return [each for each in both if each.count]
