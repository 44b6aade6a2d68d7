"""Finds the entries that still contain a purged entry's text, so that an admin can purge them too."""

from collections.abc import Sequence

from a2a_gateway.skills.memory.entries import CLAIM_LAYERS, Entry, Successor


def repeating(entry: Entry, entries: Sequence[Entry]) -> list[Entry]:
    """Return the entries that `entry` made as a proposal, and those in which a writer gave the same text again."""
    words = _claimed_in(entry)
    return [each for each in entries if not each.purged and (each.proposal == entry.id or words & _claimed_in(each))]


def _claimed_in(entry: Entry) -> set[str]:
    """Return the texts of an entry's claims. A proposal contains its successors even if it was not approved."""
    claims: list[Entry | Successor] = [entry] if entry.layer in CLAIM_LAYERS else []
    claims += (each.successor for each in entry.changes if isinstance(each.successor, Successor))
    return {words for each in claims for words in (each.text, each.correction) if words}
