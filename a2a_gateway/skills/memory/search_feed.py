"""What a memory's search index is filled from: its entries, its corpus, and what is shared with it."""

from dataclasses import dataclass, replace

from a2a_gateway.search.feed import FeedBatch, FeedCursor, IndexUpdate, Passage
from a2a_gateway.search.passages import passages_of
from a2a_gateway.skills.memory.config import MemoryConfig, MemoryId
from a2a_gateway.skills.memory.documents import DocumentRow
from a2a_gateway.skills.memory.entries import Entry, MemoryRow
from a2a_gateway.skills.memory.reader import SHAREABLE, MemoryReader, of_layer, read, shared_by
from a2a_gateway.store.database import select_rows
from a2a_gateway.store.large_values import in_batches
from a2a_gateway.store.store import Store

DOCUMENT, UNTRUSTED = "document", "untrusted"
_ROWS_AT_ONCE, _BYTES_AT_ONCE = 1000, 4 * 2**20
# From the moment that a purge begins, and not only once it has cleared the row. One with an = replaces only a part.
_NOT_PURGED = """NOT EXISTS (SELECT 1 FROM purges WHERE purges.target = {0}.lookup
                 AND purges.last_position >= {0}.position AND purges."column" NOT LIKE '%=%')"""


def key_of(memory_id: MemoryId, entry_id: str) -> str:
    return f"{entry_id} {memory_id}"


def searched_text(entry: Entry) -> str:
    labels = " ".join(filter(None, (entry.topic, entry.subject, *entry.tags, *entry.contributors)))
    return f"{entry.prose}\n{labels}"


@dataclass(frozen=True)
class MemorySearchFeed:
    """Its cursor is the next position in `memories`, and the next in `documents`."""

    store: Store
    config: MemoryConfig

    @property
    def name(self) -> str:
        return str(self.config.memory_id) if self.config.memory_id.name else repr(self.config.sources)

    @property
    def identity(self) -> str:
        """Positions are used again in a new epoch."""
        return repr([self.store.epoch.id, *map(str, self.config.sources)])

    async def after(self, cursor: FeedCursor) -> FeedBatch:
        return await read(self.store, self.config, lambda reader: self._batch(reader, *(cursor or (0, 0))))

    def _batch(self, reader: MemoryReader, next_entry: int, next_document: int) -> FeedBatch:
        ends = "SELECT coalesce(max(position) + 1, 0) FROM"
        [(entries_end, documents_end)] = reader.cursor.execute(
            f"SELECT ({ends} memories), ({ends} documents)"
        ).fetchall()
        if next_entry > entries_end or next_document > documents_end:  # It was copied later than the store.
            next_entry = next_document = 0
        changes: list[IndexUpdate] = []
        if next_entry < entries_end:
            rows = self._entries(reader, next_entry)
            next_entry = rows[-1].position + 1 if len(rows) == _ROWS_AT_ONCE else entries_end
            changes += map(_of_entry, rows)
        if next_document < documents_end:
            documents = self._documents(reader, next_document)
            next_document = documents[-1].position + 1 if documents else documents_end
            changes += map(_of_document, documents)
        return FeedBatch(
            changes, (next_entry, next_document), next_entry >= entries_end and next_document >= documents_end
        )

    def _entries(self, reader: MemoryReader, first: int) -> list[MemoryRow]:
        shared = shared_by(self.config.sources, f"layer = 'conflict' OR {SHAREABLE}")
        conditions = [
            ("position >= ?", first),
            of_layer("knowledge", "lesson", "log", "conflict"),
            (f"({reader.here[0]}) OR ({shared[0]})", *reader.here[1:], *shared[1:]),
            (f"layer = 'conflict' OR {_NOT_PURGED.format('memories')}",),
        ]
        return reader.rows(conditions, "position", _ROWS_AT_ONCE)

    def _documents(self, reader: MemoryReader, first: int) -> list[DocumentRow]:
        wanted = f"position >= ? AND project_id = ? AND memory = ? AND (removed OR {_NOT_PURGED.format('documents')})"
        query = f"SELECT position FROM documents WHERE {wanted} ORDER BY position LIMIT {_ROWS_AT_ONCE}"
        found = [position for (position,) in reader.cursor.execute(query, [first, *self.config.memory_id]).fetchall()]
        some = next(in_batches(reader.cursor, DocumentRow.TABLE, found, _BYTES_AT_ONCE), "false")
        return select_rows(reader.cursor, DocumentRow, f"documents WHERE {some} ORDER BY position", ())


async def feed_of(store: Store, config: MemoryConfig) -> MemorySearchFeed:
    """Empty memories with the same sources have one index, so that no reader fills the disk by making up names."""
    query = " UNION ALL ".join(
        f"(SELECT 1 FROM {table} WHERE project_id = $1 AND memory = $2 LIMIT 1)" for table in ("memories", "documents")
    )
    is_empty = config.sources and not await store.scan(lambda database: database.query(query, config.memory_id))
    return MemorySearchFeed(store, replace(config, memory_id=MemoryId("", "")) if is_empty else config)


def _of_entry(row: MemoryRow) -> IndexUpdate:
    if row.layer == "conflict":
        return IndexUpdate(key_of(row.memory_id, row.id.removesuffix("-end")))
    entry = row.entry()
    passages = [] if entry.purged else [Passage(1, entry.prose.count("\n") + 1, searched_text(entry))]
    return IndexUpdate(key_of(row.memory_id, row.id), passages, frozenset([row.layer, *[UNTRUSTED] * row.untrusted]))


def _of_document(row: DocumentRow) -> IndexUpdate:
    facets = frozenset([DOCUMENT, *[UNTRUSTED] * row.authorship().is_untrusted])
    return IndexUpdate(f"{DOCUMENT} {row.path}", passages_of((row.text or b"").decode()), facets)
