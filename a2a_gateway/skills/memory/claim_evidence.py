"""What each kind of claim must stand on."""

import itertools
from collections.abc import Sequence

from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.skills.memory.duplicates import words_of
from a2a_gateway.skills.memory.entries import EntryContent
from a2a_gateway.skills.memory.times import span_of

_COMPARED_CHARACTERS = 1000
_WANTED = {
    "evidence": "`evidence`: ids of entries, or lines of the corpus",
    "two_independent_events": (
        "two independent events in its `evidence`: observations, logs or lessons, apart in time, wording and source"
    ),
    "confidence": "a `confidence`, above 0 and up to 1",
}


def require_support(claim: EntryContent, cited: Sequence[EntryContent] | None) -> None:
    """`cited` is None for an import, whose evidence may have stayed behind: its citations are only counted."""
    own = [claim] * (claim.layer == "lesson")  # A lesson's correction is an event.
    missing = []
    if claim.kind == "conclusion" and not (claim.evidence or own):
        missing.append("evidence")
    if claim.kind == "rule":
        is_enough = len(set(claim.evidence)) + len(own) > 1 if cited is None else _has_two_events(own, cited)
        missing += ["two_independent_events"] * (not is_enough) + ["confidence"] * (claim.confidence is None)
    if missing:
        raise unsupported(f"A {claim.kind} needs {', and '.join(_WANTED[each] for each in missing)}.", *missing)


def unsupported(message: str, *missing: str) -> Refusal:
    return Refusal(Reason.CLAIM_UNSUPPORTED, message, metadata={"missing": ",".join(missing)})


def _has_two_events(own: Sequence[EntryContent], cited: Sequence[EntryContent]) -> bool:
    """The gateway cannot know that two are independent. It refuses those that show that they are not."""
    marks = [_marks_of(each) for each in (*own, *filter(_stands_alone, cited))]
    return any(one.isdisjoint(other) for one, other in itertools.combinations(marks, 2))


def _stands_alone(entry: EntryContent) -> bool:
    is_observation = (entry.layer, entry.kind) == ("knowledge", "observation")
    return (is_observation or entry.layer in ("log", "lesson")) and not entry.evidence


def _marks_of(event: EntryContent) -> set[tuple[str, object]]:
    told = (event.layer == "lesson" and event.correction) or event.prose
    marks = {
        "wording": words_of(told[:_COMPARED_CHARACTERS]),
        "time": event.happened_at and span_of(event.happened_at),
        "source": event.source and event.source.casefold(),
    }
    return {(name, mark) for name, mark in marks.items() if mark}
