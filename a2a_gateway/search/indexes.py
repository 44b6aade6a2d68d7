"""An index for each feed, kept up to date by the searches themselves."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from a2a_gateway._lib.shares import SHARE, CallerShare, counted_against, share_lock
from a2a_gateway.config.settings import SearchSettings
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.search import index_files
from a2a_gateway.search.feed import IndexFeed, RankedHits, SearchHit
from a2a_gateway.search.model import load_model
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


@dataclass(frozen=True)
class _Pair:
    words: IndexWorker
    vectors: "VectorWorker | None"

    @property
    def followers(self) -> list[IndexWorker]:
        return [self.words, self.vectors] if self.vectors else [self.words]


class SearchIndexes:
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
        """It sees all that the feed has. A hit has one facet of `any_of`, if that has any, and none of `none_of`."""
        async with share_lock((self, feed.name)):
            # Others wait for an index while it is in use, so its work must not queue behind the caller's other reads.
            with counted_against(CallerShare(SHARE.get().caller)):
                return await self._search(feed, IndexQuery(query, tuple(any_of), tuple(none_of), most))

    async def _search(self, feed: IndexFeed, question: IndexQuery) -> RankedHits:
        query, most = question.query, question.most
        pair = await self._pair_for(feed)
        if pair.vectors is None or most < 1:
            return RankedHits(await pair.words.answer(feed, question), "bm25")
        question = replace(question, most=max(most, _FUSED_DEPTH))
        by_words = await pair.words.answer(feed, question)
        asks_the_model = query_terms(query) and not self._is_crowded
        by_meaning = await pair.vectors.answer_if_ready(feed, question) if asks_the_model else None
        if by_meaning is None:
            return RankedHits(by_words[:most], "bm25")
        return RankedHits(_fused(by_words, by_meaning)[:most], "hybrid")

    async def catch_up(self, feed: IndexFeed) -> None:
        """The vectors follow in the background."""
        pair = await self._pair_for(feed)
        await pair.words.answer(feed, None)
        if pair.vectors and not self._is_crowded:
            pair.vectors.begin(feed)

    async def forget(self) -> None:
        """Removes every file, once the searches in flight are answered. Cancelling the caller does not stop it."""
        await outcome_of(detached(self._forget()))

    async def close(self) -> None:
        self._is_closed = True
        for pair in self._open.values():
            pair.words.stop()
        async with self._admission:
            await self._close_all()

    @property
    def _is_crowded(self) -> bool:
        """The model's work outlasts its search and keeps its index open, so no more of it may begin."""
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
            for follower in pair.followers:
                await follower.close()
        self._open.clear()

    async def _pair_for(self, feed: IndexFeed) -> _Pair:
        """The caller must ask for its turn before it awaits anything else, so that `forget` queues behind it."""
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
        """One that is at work stays, since a folder must never be open twice."""
        for name, pair in list(self._open.items()):
            if len(self._open) < MOST_OPEN:
                return
            if all(follower.is_idle for follower in pair.followers):
                for follower in self._open.pop(name).followers:
                    follower.stop()


def _fused(*rankings: Sequence[SearchHit]) -> list[SearchHit]:
    scores: defaultdict[SearchHit, float] = defaultdict(float)
    for ranking in rankings:
        for rank, hit in enumerate(ranking, 1):
            scores[hit] += 1 / (_RANK_OFFSET + rank)
    return sorted(scores, key=lambda hit: -scores[hit])


async def open_indexes(folder: Path, settings: SearchSettings, home_root: Path) -> SearchIndexes:
    if settings.model is None:
        await asyncio.to_thread(_remove_vectors, folder)
        return SearchIndexes(folder)
    return SearchIndexes(folder, await asyncio.to_thread(load_model, settings.model, settings, home_root))


def _remove_vectors(folder: Path) -> None:
    """Without a model, nothing would take out of them what the feed removes."""
    with contextlib.suppress(OSError):
        for vectors in list(folder.glob(f"*/{_VECTORS}")):
            index_files.remove(vectors)
