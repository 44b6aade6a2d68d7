"""The vector index ranks by meaning. tantivy only stores the vectors, which are compared in memory."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tantivy import Document, Index, Query, SchemaBuilder

from a2a_gateway.search.embedder import TextEmbedder
from a2a_gateway.search.feed import DocumentPassage, IndexUpdate, SearchHit
from a2a_gateway.search.tantivy_index import IndexQuery, TantivyIndex, digest, document_for, hit_of
from a2a_gateway.search.vector_table import VectorTable

log = logging.getLogger(__name__)

MOST_VECTORS = 250_000  # In memory, for one feed. Whoever may write to the feed adds to them.


@dataclass(frozen=True)
class EmbeddedPassage(DocumentPassage):
    """An embedded passage is a passage with its vector."""

    vector: bytes


class VectorIndex(TantivyIndex):
    """The vector index stores one feed's embeddings, and ranks them by cosine similarity."""

    passages_per_commit = 1000  # What a stop can lose is some seconds of the model's work.

    def __init__(self, folder: Path, embedder: TextEmbedder) -> None:
        fields = SchemaBuilder()
        fields.add_bytes_field("vector", stored=True)
        fields.add_text_field("facet", stored=True, tokenizer_name="raw", index_option="basic")
        super().__init__(folder, fields, made_with=embedder.identity)
        self._embedder = embedder
        self.is_overfull = False
        """Whether it has too many passages. It then ranks nothing until it is next opened with fewer."""
        self._table = VectorTable(embedder.dimensions)

    def rank(self, query: IndexQuery) -> list[SearchHit]:
        any_of, none_of = ([digest(facet) for facet in facets] for facets in (query.any_of, query.none_of))
        floor = self._embedder.min_similarity
        return self._table.nearest(query.vector, any_of, none_of, floor=floor, most=query.most)

    def close(self) -> None:
        super().close()
        self._table, self.is_overfull = VectorTable(self._embedder.dimensions), False

    def _documents(self, changes: Sequence[IndexUpdate]) -> Iterator[Document]:
        """Yield the documents, and update the table. If the commit then fails, both are thrown away."""
        for change in changes:
            self._table.remove(change.key)
            for passage in change.passages:
                if isinstance(passage, EmbeddedPassage):
                    document = document_for(change.key, passage)
                    document.add_bytes("vector", passage.vector)
                    for facet in change.facets:
                        document.add_text("facet", digest(facet))
                    self._add_to_table(document)
                    yield document

    def _opened(self, index: Index) -> None:
        searcher = index.searcher()
        if searcher.num_docs > MOST_VECTORS + 1:  # One is the mark.
            self._overflow()
            return
        for _, address in searcher.search(Query.all_query(), searcher.num_docs + 1, count=False).hits:
            document = searcher.doc(address)
            if document["vector"]:
                self._add_to_table(document)

    def _add_to_table(self, document: Document) -> None:
        if len(self._table) >= MOST_VECTORS:
            self._overflow()
        if not self.is_overfull:
            self._table.add(hit_of(document), frozenset(document["facet"]), document["vector"][0])

    def _overflow(self) -> None:
        log.warning(
            "search index %s has over %d passages, so it ranks by words alone", self.folder.parent.name, MOST_VECTORS
        )
        self._table, self.is_overfull = VectorTable(self._embedder.dimensions), True
