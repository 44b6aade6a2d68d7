"""What a memory's search index is filled from: its entries, its corpus, and what is shared with it."""

from dataclasses import dataclass, replace

from a2a_gateway.search.feed import Batch, Cursor, Passage, Revised
from a2a_gateway.search.passages import passages_of
from a2a_gateway.skills.memory.documents import DocumentRow
from a2a_gateway.skills.memory.entries import Entry, MemoryRow
from a2a_gateway.skills.memory.shelf import SHAREABLE, Shelf, of_layer, read, shared_by
from a2a_gateway.skills.memory.spaces import Place, Space
from a2a_gateway.store.database import select_rows
from a2a_gateway.store.pieces import in_batches
from a2a_gateway.store.store import Store

DOCUMENT, UNTRUSTED = "document", "untrusted"
_ROWS_AT_ONCE, _BYTES_AT_ONCE = 1000, 4 * 2**20
# From the moment that a purge begins, and not only once it has cleared the row. One with an = replaces only a part.
_NOT_PURGED = """NOT EXISTS (SELECT 1 FROM purges WHERE purges.target = {0}.lookup
                 AND purges.last_position >= {0}.position AND purges."column" NOT LIKE '%=%')"""


def key_of(place: Place, entry_id: str) -> str:
    return f"{entry_id} {place}"


def searched_text(entry: Entry) -> str:
    labels = " ".join(filter(None, (entry.topic, entry.subject, *entry.tags, *entry.contributors)))
    return f"{entry.prose}\n{labels}"


@dataclass(frozen=True)
class MemoryFeed:
    """Its cursor is the next position in `memories`, and the next in `documents`."""

    store: Store
    space: Space

    @property
    def name(self) -> str:
        return str(self.space.place) if self.space.place.name else repr(self.space.sources)

    @property
    def identity(self) -> str:
        """Positions are used again in a new epoch."""
        return repr([self.store.epoch.id, *map(str, self.space.sources)])

    async def after(self, cursor: Cursor) -> Batch:
        return await read(self.store, self.space, lambda shelf: self._batch(shelf, *(cursor or (0, 0))))

    def _batch(self, shelf: Shelf, next_entry: int, next_document: int) -> Batch:
        ends = "SELECT coalesce(max(position) + 1, 0) FROM"
        [(entries_end, documents_end)] = shelf.cursor.execute(
            f"SELECT ({ends} memories), ({ends} documents)"
        ).fetchall()
        if next_entry > entries_end or next_document > documents_end:  # It was copied later than the store.
            next_entry = next_document = 0
        changes: list[Revised] = []
        if next_entry < entries_end:
            rows = self._entries(shelf, next_entry)
            next_entry = rows[-1].position + 1 if len(rows) == _ROWS_AT_ONCE else entries_end
            changes += map(_of_entry, rows)
        if next_document < documents_end:
            documents = self._documents(shelf, next_document)
            next_document = documents[-1].position + 1 if documents else documents_end
            changes += map(_of_document, documents)
        return Batch(changes, (next_entry, next_document), next_entry >= entries_end and next_document >= documents_end)

    def _entries(self, shelf: Shelf, first: int) -> list[MemoryRow]:
        shared = shared_by(self.space.sources, f"layer = 'conflict' OR {SHAREABLE}")
        conditions = [
            ("position >= ?", first),
            of_layer("knowledge", "lesson", "log", "conflict"),
            (f"({shelf.here[0]}) OR ({shared[0]})", *shelf.here[1:], *shared[1:]),
            (f"layer = 'conflict' OR {_NOT_PURGED.format('memories')}",),
        ]
        return shelf.rows(conditions, "position", _ROWS_AT_ONCE)

    def _documents(self, shelf: Shelf, first: int) -> list[DocumentRow]:
        wanted = f"position >= ? AND project_id = ? AND memory = ? AND (removed OR {_NOT_PURGED.format('documents')})"
        query = f"SELECT position FROM documents WHERE {wanted} ORDER BY position LIMIT {_ROWS_AT_ONCE}"
        found = [position for (position,) in shelf.cursor.execute(query, [first, *self.space.place]).fetchall()]
        some = next(in_batches(shelf.cursor, DocumentRow.TABLE, found, _BYTES_AT_ONCE), "false")
        return select_rows(shelf.cursor, DocumentRow, f"documents WHERE {some} ORDER BY position", ())


async def feed_of(store: Store, space: Space) -> MemoryFeed:
    """Empty memories with the same sources have one index, so that no reader fills the disk by making up names."""
    query = " UNION ALL ".join(
        f"(SELECT 1 FROM {table} WHERE project_id = $1 AND memory = $2 LIMIT 1)" for table in ("memories", "documents")
    )
    is_empty = space.sources and not await store.scan(lambda database: database.query(query, space.place))
    return MemoryFeed(store, replace(space, place=Place("", "")) if is_empty else space)


def _of_entry(row: MemoryRow) -> Revised:
    if row.layer == "conflict":
        return Revised(key_of(row.place, row.id.removesuffix("-end")))
    entry = row.entry()
    passages = [] if entry.purged else [Passage(1, entry.prose.count("\n") + 1, searched_text(entry))]
    return Revised(key_of(row.place, row.id), passages, frozenset([row.layer, *[UNTRUSTED] * row.untrusted]))


def _of_document(row: DocumentRow) -> Revised:
    facets = frozenset([DOCUMENT, *[UNTRUSTED] * row.authorship().is_untrusted])
    return Revised(f"{DOCUMENT} {row.path}", passages_of((row.text or b"").decode()), facets)
