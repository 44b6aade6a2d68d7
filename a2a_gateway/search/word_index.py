"""The keyword index ranks by BM25."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from tantivy import Document, Index, Occur, Query, SchemaBuilder

from a2a_gateway.search import words
from a2a_gateway.search.feed import IndexUpdate, SearchHit
from a2a_gateway.search.tantivy_index import IndexQuery, TantivyIndex, digest, document_for, hit_of


class KeywordIndex(TantivyIndex):
    """The keyword index holds terms and how often they occur, but neither the text nor the order of its words."""

    passages_per_commit = 25_000

    def __init__(self, folder: Path) -> None:
        fields = SchemaBuilder()
        fields.add_text_field("text", tokenizer_name="words", index_option="freq")
        fields.add_text_field("facet", tokenizer_name="raw", index_option="basic")
        super().__init__(folder, fields)

    def rank(self, query: IndexQuery) -> list[SearchHit]:
        terms = words.query_terms(query.text)
        if self._index is None or not terms or query.most < 1:
            return []
        wanted = self._any("text", terms, "freq")
        searcher = self._index.searcher()
        # Only without conditions can tantivy skip what cannot reach the top, so one that bars nothing is left out.
        barred = [facet for facet in query.none_of if searcher.doc_freq("facet", digest(facet))]
        conditions = [
            (occur, Query.const_score_query(self._any("facet", list(map(digest, facets)), "basic"), 0))
            for occur, facets in ((Occur.Must, query.any_of), (Occur.MustNot, barred))
            if facets
        ]
        if conditions:
            wanted = Query.boolean_query([(Occur.Must, wanted), *conditions])
        found = searcher.search(wanted, min(query.most, searcher.num_docs), count=False).hits
        scores = {hit_of(searcher.doc(address)): score for score, address in found}
        return sorted(scores, key=lambda hit: (-scores[hit], hit.key, hit.first_line))

    def _any(self, field: str, terms: list[str], detail: str) -> Query:
        return Query.boolean_query([(Occur.Should, Query.term_query(self._schema, field, t, detail)) for t in terms])

    def _documents(self, changes: Sequence[IndexUpdate]) -> Iterator[Document]:
        for change in changes:
            for passage in change.passages:
                document = document_for(change.key, passage)
                document.add_text("text", words.spaced(passage.text))
                for facet in change.facets:
                    document.add_text("facet", digest(facet))
                yield document

    def _opened(self, index: Index) -> None:
        index.register_tokenizer("words", words.analyzer())
