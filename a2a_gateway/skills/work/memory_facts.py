"""Selects the lessons, claims and gaps in a memory that bear on a work item's requirement, for context.compile."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import msgspec

from a2a_gateway._lib.offload import run_throttled
from a2a_gateway.skills.memory.brief import relevant_lessons, shared_rules, tags_in
from a2a_gateway.skills.memory.config import MemoryConfig
from a2a_gateway.skills.memory.duplicates import words_of
from a2a_gateway.skills.memory.entries import Shown
from a2a_gateway.skills.memory.reader import EntrySelection, Gap, MemoryReader, read
from a2a_gateway.skills.memory.sql_conditions import BY_TOPIC, CURRENT, of_layer
from a2a_gateway.skills.memory.times import span_of
from a2a_gateway.skills.work.token_budget import ContextPiece, MemoryGapPeriod, OmittedPieces, PieceType
from a2a_gateway.store.store import Store

_MAX_LESSONS, _MAX_SHARED_RULES, _CLOSEST = 10, 50, 20
_MAX_PERIODS = 8  # The periods are in every compiled context, whatever its budget.
_SHORTEST_WORD = 4  # Shorter words are mostly grammar.
_FIELDS_SHOWN = (
    "kind",
    "text",
    "topic",
    "subject",
    "correction",
    "evidence",
    "confidence",
    "happened_at",
    "confidential",
)


@dataclass
class MemoryFacts:
    """The context pieces that come from a memory."""

    lessons: list[ContextPiece] = field(default_factory=list)
    close: list[ContextPiece] = field(default_factory=list)
    """The claims that share the most, and the rarest, words with the requirement."""
    other: list[ContextPiece] = field(default_factory=list)
    unknown: list[MemoryGapPeriod] = field(default_factory=list)
    omitted: list[OmittedPieces] = field(default_factory=list)


async def facts_for(store: Store, config: MemoryConfig, required: dict[str, Any], *, untrusted: bool) -> MemoryFacts:
    text, tags = f"{required.get('title', '')}\n{required.get('requirement', '')}", required.get("tags", [])

    def work(reader: MemoryReader) -> tuple[EntrySelection, EntrySelection, EntrySelection, list[Gap]]:
        lessons = relevant_lessons(reader, tags_in(text, tags), _MAX_LESSONS, untrusted=untrusted)
        knowledge = reader.pick([reader.here, of_layer("knowledge"), CURRENT], BY_TOPIC, untrusted=untrusted)
        return lessons, knowledge, shared_rules(reader, _MAX_SHARED_RULES), reader.gaps()

    lessons, knowledge, shared, gaps = await read(store, config, work)
    claims = [*knowledge.entries, *shared.entries]
    ranked, matching = await run_throttled(lambda: _ranked(claims, _words(" ".join([text, *tags]))))
    pieces, close = [_piece("fact", config, each) for each in ranked], min(matching, _CLOSEST)
    return MemoryFacts(
        lessons=[_piece("lesson", config, each) for each in lessons.entries],
        close=pieces[:close],
        other=[*(_reason_for(gap, config) for gap in gaps if gap.reason), *pieces[close:]],
        unknown=_periods(gaps),
        omitted=[*_omitted("lesson", lessons), *_omitted("fact", knowledge), *_omitted("fact", shared)],
    )


def _periods(gaps: list[Gap]) -> list[MemoryGapPeriod]:
    """Return the latest gaps. Earlier gaps are joined into one period, which can only overstate what is unknown."""
    periods = [MemoryGapPeriod("unknown", gap.since, gap.until) for gap in gaps]
    if len(periods) > _MAX_PERIODS:
        earlier, periods = periods[: 1 - _MAX_PERIODS], periods[1 - _MAX_PERIODS :]
        until = max((each.until for each in earlier), key=lambda when: span_of(when).last)
        periods.insert(0, MemoryGapPeriod("unknown", earlier[0].since, until))
    return periods


def _reason_for(gap: Gap, config: MemoryConfig) -> ContextPiece:
    fields = ("since", "until", "reason", "confidential")
    content = {name: each for name, each in msgspec.to_builtins(gap).items() if name in fields}
    source = f"memory:{config.memory_id}#{gap.id}"
    return ContextPiece(type="gap", source=source, authority="remembered", provenance=gap.provenance, content=content)


def _words(text: str) -> set[str]:
    return {word.removesuffix("s") for word in words_of(text) if len(word) >= _SHORTEST_WORD or not word.isascii()}


def _ranked(claims: list[Shown], wanted: set[str]) -> tuple[list[Shown], int]:
    """Return the claims, most relevant first, and how many of them share any word with `wanted`."""
    shared = [wanted & _words(" ".join(filter(None, (c.text, c.topic, c.subject, *c.tags)))) for c in claims]
    uses = Counter(word for words in shared for word in words)
    scores = [math.fsum(math.log(1 + len(claims) / uses[word]) for word in words) for words in shared]
    return [claims[each] for each in sorted(range(len(claims)), key=lambda n: -scores[n])], sum(map(bool, shared))


def _piece(kind: PieceType, config: MemoryConfig, entry: Shown) -> ContextPiece:
    return ContextPiece(
        type=kind,
        source=f"memory:{entry.shared_from or config.memory_id}#{entry.id}",
        authority="remembered",
        provenance=entry.provenance.abridged(),
        content={name: each for name, each in msgspec.to_builtins(entry).items() if name in _FIELDS_SHOWN},
    )


def _omitted(kind: PieceType, picked: EntrySelection) -> list[OmittedPieces]:
    both = OmittedPieces(kind, "untrusted", picked.withheld), OmittedPieces(kind, "not_considered", picked.more)
    return [each for each in both if each.count]
