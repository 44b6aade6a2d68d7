"""The entries in which what a purge removes would live on."""

from collections.abc import Sequence

from a2a_gateway.skills.memory.entries import CLAIM_LAYERS, Entry, Successor


def repeating(entry_id: str, entries: Sequence[Entry]) -> list[Entry]:
    entry = next((each for each in entries if each.id == entry_id), None)
    return [each for each in entries if entry and each is not entry and not each.purged and _repeats(each, entry)]


def _repeats(other: Entry, entry: Entry) -> bool:
    if other.id == entry.proposal or other.proposal == entry.id:
        return True
    if other.layer == entry.layer == "conflict":  # One change gives its reason to each entry that it ends.
        return (other.text, other.provenance) == (entry.text, entry.provenance)
    return not _claimed_in(entry).isdisjoint(_claimed_in(other))


def _claimed_in(entry: Entry) -> set[str]:
    """A successor inherits a correction, and a proposal holds its successors whether or not it was approved."""
    claims: list[Entry | Successor] = [entry] if entry.layer in CLAIM_LAYERS else []
    claims += (each.successor for each in entry.changes if isinstance(each.successor, Successor))
    return {words for each in claims for words in (each.text, each.correction) if words}
