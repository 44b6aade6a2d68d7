"""The entries in which what a purge removes would live on."""

from collections.abc import Sequence

from a2a_gateway.skills.memory.entries import CLAIM_LAYERS, Entry, Successor


def repeating(entry: Entry, entries: Sequence[Entry]) -> list[Entry]:
    """Those that a proposal made, and those in which a writer gave the same words again."""
    words = _claimed_in(entry)
    return [each for each in entries if not each.purged and (each.proposal == entry.id or words & _claimed_in(each))]


def _claimed_in(entry: Entry) -> set[str]:
    """A proposal holds its successors whether or not it was approved."""
    claims: list[Entry | Successor] = [entry] if entry.layer in CLAIM_LAYERS else []
    claims += (each.successor for each in entry.changes if isinstance(each.successor, Successor))
    return {words for each in claims for words in (each.text, each.correction) if words}
