"""A tantivy index here knows how far it has read its feed. Every method blocks, and one thread at a time may call."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from tantivy import Document, Index, Query, SchemaBuilder

from a2a_gateway.search import index_files
from a2a_gateway.search.feed import DocumentPassage, FeedCursor, IndexUpdate, SearchHit
from a2a_gateway.search.index_files import Listing, SearchIndexInvalid

FORMAT = 1
_WRITER_HEAP_BYTES = 50_000_000
_MARK = "mark"  # No digest is this short.


def digest(text: str) -> str:
    """Return a hash of any text, for use as a term or a file name."""
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]


class IndexQuery(NamedTuple):
    """A query is the text to search for, with its facet filters and the number of hits wanted."""

    text: str
    any_of: Collection[str]
    none_of: Collection[str]
    most: int
    vector: bytes = b""


def hit_of(document: Document) -> SearchHit:
    return SearchHit(*json.loads(document["place"][0]))


def document_for(key: str, passage: DocumentPassage) -> Document:
    document = Document()
    document.add_text("key", digest(key))
    document.add_bytes("place", json.dumps([key, passage.first_line, passage.last_line]).encode())
    return document


class TantivyIndex(ABC):
    """The base of the keyword and vector indexes. It stores the feed's cursor in a document, called the mark.

    The mark is thereby committed together with the changes that it stands for.
    """

    passages_per_commit: int

    def __init__(self, folder: Path, fields: SchemaBuilder, made_with: str = "") -> None:
        self.folder = folder
        fields.add_text_field("key", tokenizer_name="raw", index_option="basic")
        fields.add_bytes_field("place", stored=True)
        fields.add_bytes_field("mark", stored=True)
        self._schema = fields.build()
        self._made_with = made_with
        self._index: Index | None = None
        self._files: Listing = frozenset()
        self._origin: list[int | str] = []
        self.cursor: FeedCursor = ()
        """The feed's cursor. It is ahead of the mark when the feed has moved on without a change."""

    @abstractmethod
    def rank(self, query: IndexQuery) -> list[SearchHit]: ...

    @abstractmethod
    def _documents(self, changes: Sequence[IndexUpdate]) -> Iterable[Document]: ...

    @abstractmethod
    def _opened(self, index: Index) -> None: ...

    def check(self, identity: str) -> None:
        """Check the files before each use, since reading a mapped file that was cut short would end the process."""
        origin: list[int | str] = [FORMAT, digest(identity), self._made_with]
        files = index_files.listing(self.folder)
        if (origin, files) == (self._origin, self._files):
            return
        was_open = self._index is not None
        self.close()
        if files:
            index_files.verify(self.folder, files)
            self.cursor = self._marked_cursor(self._open(), origin)
        elif was_open:
            raise SearchIndexInvalid("its files are gone")
        self._origin, self._files = origin, files

    def write(self, changes: Sequence[IndexUpdate], cursor: FeedCursor) -> None:
        """Commit changes, in which each key comes once, together with the new cursor."""
        if index_files.listing(self.folder) != self._files:
            raise SearchIndexInvalid("its files were changed")
        if self._index is None:
            index_files.make_private_folder(self.folder)
        index = self._index or self._open()
        mark = Document(key=_MARK)
        mark.add_bytes("mark", json.dumps([self._origin, cursor]).encode())
        writer = index.writer(_WRITER_HEAP_BYTES, num_threads=1)
        try:
            if self._files:
                for term in (_MARK, *(digest(change.key) for change in changes)):
                    writer.delete_documents_by_term("key", term)
            for document in self._documents(changes):
                writer.add_document(document)
            writer.add_document(mark)
            writer.commit()
        finally:
            writer.wait_merging_threads()  # This also ends the writer's threads and frees its heap.
        index.reload()
        self._files, self.cursor = index_files.listing(self.folder), cursor

    def close(self) -> None:
        self._index, self._files, self._origin, self.cursor = None, frozenset(), [], ()

    def wipe(self) -> None:
        self.close()
        index_files.remove(self.folder)

    def _open(self) -> Index:
        self._index = index = Index(self._schema, str(self.folder))
        index.config_reader("manual")
        self._opened(index)
        return index

    def _marked_cursor(self, index: Index, origin: list[int | str]) -> FeedCursor:
        searcher = index.searcher()
        marks = searcher.search(Query.term_query(self._schema, "key", _MARK, "basic"), 2, count=False).hits
        if len(marks) != 1:
            raise SearchIndexInvalid("it does not say how far it got")
        marked_origin, cursor = json.loads(searcher.doc(marks[0][1])["mark"][0])
        if marked_origin != origin:
            raise SearchIndexInvalid("it was made from other data, or in another way")
        return tuple(cursor)
