"""The search indexes, one for each feed, are kept up to date by the searches themselves."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from a2a_gateway._lib.shares import SHARE, CallerShare, counted_against, share_lock
from a2a_gateway.config.outbound_proxy import OutboundProxy
from a2a_gateway.config.settings import SearchSettings
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.search import index_files
from a2a_gateway.search.embedding_model import load_model
from a2a_gateway.search.feed import IndexFeed, RankedHits, SearchHit
from a2a_gateway.search.tantivy_index import IndexQuery, digest
from a2a_gateway.search.word_index import KeywordIndex
from a2a_gateway.search.words import query_terms
from a2a_gateway.search.worker import IndexWorker, detached, outcome_of, stopped

if TYPE_CHECKING:
    from a2a_gateway.search.embedder import TextEmbedder
    from a2a_gateway.search.vector_worker import VectorWorker

MOST_OPEN = 32  # Each maps its files and has a thread that watches them; its vectors are in memory.
_FUSED_DEPTH = 50  # A hit that is fair in both lists can beat the best of one.
_RANK_OFFSET = 60  # From the paper on reciprocal rank fusion (Cormack et al., 2009).
_VECTORS = "vectors"


class _Pair(NamedTuple):
    """The workers of one feed's keyword index and vector index."""

    words: IndexWorker
    vectors: "VectorWorker | None"

    @property
    def workers(self) -> list[IndexWorker]:
        return [self.words, self.vectors] if self.vectors else [self.words]


class SearchIndexes:
    """The search indexes are the package's entry point. They open a feed's index on demand, and search it."""

    def __init__(self, folder: Path, embedder: "TextEmbedder | None" = None) -> None:
        self._folder = folder
        self._embedder = embedder
        self._open: dict[str, _Pair] = {}  # The one used longest ago is first.
        self._admission = asyncio.Lock()
        self._model_turn = asyncio.Lock()
        self._is_closed = False

    async def search(
        self, feed: IndexFeed, query: str, *, any_of: Collection[str] = (), none_of: Collection[str] = (), most: int
    ) -> RankedHits:
        """Search all that the feed has. A hit has a facet of `any_of`, if that has any, and none of `none_of`."""
        async with share_lock((self, feed.name)):
            # Others wait for an index while it is in use, so its work must not queue behind the caller's other reads.
            with counted_against(CallerShare(SHARE.get().caller)):
                return await self._search(feed, IndexQuery(query, tuple(any_of), tuple(none_of), most))

    async def _search(self, feed: IndexFeed, query: IndexQuery) -> RankedHits:
        most = query.most
        pair = await self._pair_for(feed)
        if pair.vectors is None or most < 1:
            return RankedHits(await pair.words.answer(feed, query), "bm25")
        query = query._replace(most=max(most, _FUSED_DEPTH))
        by_words = await pair.words.answer(feed, query)
        asks_the_model = query_terms(query.text) and not self._is_crowded
        by_meaning = await pair.vectors.answer_if_ready(feed, query) if asks_the_model else None
        if by_meaning is None:
            return RankedHits(by_words[:most], "bm25")
        return RankedHits(_fused(by_words, by_meaning)[:most], "hybrid")

    async def catch_up(self, feed: IndexFeed) -> None:
        """Bring a feed's keyword index up to date. The vectors follow in the background."""
        pair = await self._pair_for(feed)
        await pair.words.answer(feed, None)
        if pair.vectors and not self._is_crowded:
            pair.vectors.begin(feed)

    async def forget(self) -> None:
        """Remove every file, once the searches in flight are answered. Cancelling the caller does not stop this."""
        await outcome_of(detached(self._forget()))

    async def close(self) -> None:
        self._is_closed = True
        for pair in self._open.values():
            pair.words.stop()
        async with self._admission:
            await self._close_all()

    @property
    def _is_crowded(self) -> bool:
        """Whether too many indexes are open. The model's work keeps its index open, so no more of it may then begin."""
        return len(self._open) > MOST_OPEN

    async def _forget(self) -> None:
        async with self._admission:
            await self._close_all()
            try:
                await asyncio.to_thread(index_files.empty, self._folder)
            except OSError as error:
                message = "The search indexes cannot be removed, and may still hold words."
                raise Refusal(Reason.STORE_UNAVAILABLE, message, cause=f"search indexes: {error.strerror}") from None

    async def _close_all(self) -> None:
        for pair in self._open.values():
            if pair.vectors:
                pair.vectors.stop()
        for pair in self._open.values():
            for worker in pair.workers:
                await worker.close()
        self._open.clear()

    async def _pair_for(self, feed: IndexFeed) -> _Pair:
        """Open a feed's indexes. The caller must take its turn before any other await, so `forget` waits for it."""
        async with self._admission:
            if self._is_closed:
                raise stopped()
            name = digest(feed.name)
            pair = self._open.pop(name, None) or self._new_pair(self._folder / name)
            self._make_room()
            self._open[name] = pair
            return pair

    def _new_pair(self, folder: Path) -> _Pair:
        words = IndexWorker(KeywordIndex(folder / "words"))
        if self._embedder is None:
            return _Pair(words, None)
        from a2a_gateway.search.vector_worker import VectorWorker

        return _Pair(words, VectorWorker(folder / _VECTORS, self._embedder, self._model_turn))

    def _make_room(self) -> None:
        """Close the idle indexes that were used longest ago. A busy one stays, as a folder must never be open twice."""
        for name, pair in list(self._open.items()):
            if len(self._open) < MOST_OPEN:
                return
            if all(worker.is_idle for worker in pair.workers):
                for worker in self._open.pop(name).workers:
                    worker.stop()


def _fused(*rankings: Sequence[SearchHit]) -> list[SearchHit]:
    """Merge rankings by reciprocal rank fusion."""
    scores: defaultdict[SearchHit, float] = defaultdict(float)
    for ranking in rankings:
        for rank, hit in enumerate(ranking, 1):
            scores[hit] += 1 / (_RANK_OFFSET + rank)
    return sorted(scores, key=lambda hit: -scores[hit])


async def open_indexes(
    folder: Path, settings: SearchSettings, home_root: Path, proxy: OutboundProxy | None = None
) -> SearchIndexes:
    if settings.model is None:
        await asyncio.to_thread(_remove_vectors, folder)
        return SearchIndexes(folder)
    return SearchIndexes(folder, await asyncio.to_thread(load_model, settings.model, settings, home_root, proxy))


def _remove_vectors(folder: Path) -> None:
    """Delete the vector indexes, since without a model nothing would take removed text out of them."""
    with contextlib.suppress(OSError):
        for vectors in list(folder.glob(f"*/{_VECTORS}")):
            index_files.remove(vectors)
