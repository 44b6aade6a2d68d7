"""Finds the text that the gateway copied from one entry into others, which a purge of that entry must erase too."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from a2a_gateway.skills.memory.config import MemoryId
from a2a_gateway.skills.memory.entries import Entry, MemoryRow
from a2a_gateway.store.database import Database
from a2a_gateway.store.recovery.salvage import RowFilter, rows_in_database, rows_in_files
from a2a_gateway.store.store import Store

WHOLE_ENTRY = "body topic tags"
"""The edits that purge an entry, as `PurgeRow.column` takes them."""
# Knowledge needs a topic, so the topic is replaced and not removed.
_INHERITED = {
    "topic": 'body.topic="(purged)" topic=(purged)',
    "subject": "body.subject=null",
    "tags": "body.tags=[] tags=",
    "correction": 'body.correction=""',
}


async def find_copies(store: Store, memory_id: MemoryId, entry_id: str) -> list[tuple[str, str]]:
    """Return `copies_of` for an entry in the store.

    The files that a restore has set aside are read too, since they may have successors that the store no longer has.
    """
    in_memory = RowFilter([MemoryRow.TABLE], {"project_id": memory_id.project, "memory": memory_id.name})
    condition, values = in_memory.sql
    without_log = f"{condition} AND (id = ? OR layer <> 'log')"

    def every_row(database: Database) -> Iterator[MemoryRow]:
        yield from rows_in_database(database, MemoryRow, without_log, [*values, entry_id])
        yield from rows_in_files(store.folder.paths_set_aside(), MemoryRow, in_memory)

    async with store.maintenance_lock:
        entries = await store.long_scan(lambda database: related_entries(entry_id, partial(every_row, database)))
    return [copy for entry in entries if entry.id == entry_id for copy in copies_of(entry, entries)]


def related_entries(entry_id: str, read_rows: Callable[[], Iterable[MemoryRow]]) -> list[Entry]:
    """Return the entry and all that `copies_of` needs: its successors, theirs, and the conflicts written with it.

    Only those are kept in memory. The rows are read again until a pass finds no more, which is usually the second.
    """
    ids, provenances = {entry_id}, set[str]()
    while True:
        known, related = (len(ids), len(provenances)), []
        for row in read_rows():
            entry, is_conflict = row.entry(), row.layer == "conflict"
            if row.id == entry_id and is_conflict:
                provenances.add(row.provenance)
            if not ids.isdisjoint(entry.replaces):
                ids.add(row.id)
            if row.id in ids or (is_conflict and row.provenance in provenances):
                related.append(entry)
        if known == (len(ids), len(provenances)):
            return related


def copies_of(entry: Entry, others: Sequence[Entry]) -> Iterator[tuple[str, str]]:
    """Yield the id of each entry that contains a copy, with the edits that erase it. An id may be repeated."""
    successors = defaultdict(list)
    for other in others:
        for replaced in other.replaces:
            successors[replaced].append(other)
    for field, edits in _INHERITED.items():
        if words := getattr(entry, field):
            # The walk goes past a purged successor, whose own successor may have inherited the text before the purge.
            reached, waiting = {entry.id}, [entry.id]
            while waiting:
                for successor in successors[waiting.pop()]:
                    if getattr(successor, field) == words:
                        yield successor.id, edits
                    if successor.id not in reached and (successor.purged or getattr(successor, field) == words):
                        reached.add(successor.id)
                        waiting.append(successor.id)
    if entry.proposal:  # The proposal was approved, so its changes can still be read in the entries that it made.
        yield entry.proposal, "body.changes=[]"
    if entry.layer == "conflict" and entry.text:  # One change gives its reason to each entry that it ends.
        for other in others:
            if (other.layer, other.text, other.provenance) == (entry.layer, entry.text, entry.provenance):
                yield other.id, WHOLE_ENTRY
