"""The evidence that each kind of claim needs: none for an observation, some for a conclusion, two events for a rule."""

import itertools
from collections.abc import Sequence

from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.skills.memory.duplicates import words_of
from a2a_gateway.skills.memory.entries import EntryContent
from a2a_gateway.skills.memory.times import span_of

_COMPARED_CHARACTERS = 1000
_REQUIREMENTS = {
    "evidence": "`evidence`: ids of entries, or lines of the corpus",
    "two_independent_events": (
        "two independent events in its `evidence`: observations, logs or lessons, apart in time, wording and source"
    ),
    "confidence": "a `confidence`, above 0 and up to 1",
}


def require_support(claim: EntryContent, cited: Sequence[EntryContent] | None) -> None:
    """Refuse a claim that lacks the evidence for its kind.

    `cited` is None for an import whose evidence was not imported with it. The citations are then only counted.
    """
    own = [claim] * (claim.layer == "lesson")  # A lesson's correction is an event.
    missing = []
    if claim.kind == "conclusion" and not (claim.evidence or own):
        missing.append("evidence")
    if claim.kind == "rule":
        is_enough = len(set(claim.evidence)) + len(own) > 1 if cited is None else _has_two_events(own, cited)
        missing += ["two_independent_events"] * (not is_enough) + ["confidence"] * (claim.confidence is None)
    if missing:
        raise unsupported(f"A {claim.kind} needs {', and '.join(_REQUIREMENTS[each] for each in missing)}.", *missing)


def unsupported(message: str, *missing: str) -> Refusal:
    return Refusal(Reason.CLAIM_UNSUPPORTED, message, metadata={"missing": ",".join(missing)})


def _has_two_events(own: Sequence[EntryContent], cited: Sequence[EntryContent]) -> bool:
    """Return whether two events differ in wording, time and source.

    The gateway cannot prove independence, so it refuses only events that are visibly dependent.
    """
    traits = [_traits_of(each) for each in (*own, *filter(_is_event, cited))]
    return any(one.isdisjoint(other) for one, other in itertools.combinations(traits, 2))


def _is_event(entry: EntryContent) -> bool:
    is_observation = (entry.layer, entry.kind) == ("knowledge", "observation")
    return (is_observation or entry.layer in ("log", "lesson")) and not entry.evidence


def _traits_of(event: EntryContent) -> set[tuple[str, object]]:
    text = (event.layer == "lesson" and event.correction) or event.prose
    traits = {
        "wording": words_of(text[:_COMPARED_CHARACTERS]),
        "time": event.happened_at and span_of(event.happened_at),
        "source": event.source and event.source.casefold(),
    }
    return {(name, trait) for name, trait in traits.items() if trait}
