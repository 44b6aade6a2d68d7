"""The vector worker keeps embeddings up with their feed. That can take hours, so no search waits for it long."""

import asyncio
import logging
from collections.abc import Sequence
from pathlib import Path

from a2a_gateway.search.embedder import TextEmbedder
from a2a_gateway.search.feed import DocumentPassage, IndexFeed, IndexUpdate, SearchHit
from a2a_gateway.search.tantivy_index import IndexQuery
from a2a_gateway.search.vector_index import EmbeddedPassage, VectorIndex
from a2a_gateway.search.worker import IndexWorker, detached

log = logging.getLogger(__name__)

MAX_WAIT_SECONDS = 2.0
_PASSAGES_PER_STEP = 8  # After each step another feed gets the model, and a stop is noticed.


class VectorWorker(IndexWorker):
    """The vector worker is an index worker that embeds passages before it indexes them."""

    def __init__(self, folder: Path, embedder: TextEmbedder, model_turn: asyncio.Lock) -> None:
        self._vectors = VectorIndex(folder, embedder)
        super().__init__(self._vectors)
        self._embedder = embedder
        self._model_turn = model_turn

    def begin(self, feed: IndexFeed) -> None:
        """Start catching up in the background."""
        if self.is_idle:
            detached(self.answer(feed, None))

    async def answer_if_ready(self, feed: IndexFeed, query: IndexQuery) -> list[SearchHit] | None:
        """Rank by meaning, or return None if the index is behind, too large or failing."""
        if self.busy_seconds > MAX_WAIT_SECONDS:
            return None
        try:
            async with asyncio.timeout(MAX_WAIT_SECONDS):
                vector = await asyncio.to_thread(self._embedder.embed, query.text)
                hits = await self.answer(feed, query._replace(vector=vector))
                return None if self._vectors.is_overfull else hits
        except Exception as error:  # The words alone still give an answer.
            log.debug("a search goes without the model: %s", type(error).__name__)
            return None

    async def _answer_or_rebuild(self, feed: IndexFeed, query: IndexQuery | None) -> list[SearchHit]:
        try:
            return await super()._answer_or_rebuild(feed, query)
        except Exception as error:
            if not self._is_stopped:
                log.warning("the embeddings for search are behind: %s", type(error).__name__)
            raise

    async def _prepared(self, changes: list[IndexUpdate]) -> list[IndexUpdate]:
        passages = [passage for change in changes for passage in change.passages]
        embedded: list[EmbeddedPassage] = []
        for start in range(0, len(passages), _PASSAGES_PER_STEP):
            async with self._model_turn:
                self._refuse_if_stopped()
                embedded += await asyncio.to_thread(self._embed, passages[start : start + _PASSAGES_PER_STEP])
        in_order = iter(embedded)
        return [change._replace(passages=[next(in_order) for _ in change.passages]) for change in changes]

    def _embed(self, passages: Sequence[DocumentPassage]) -> list[EmbeddedPassage]:
        embed = self._embedder.embed
        return [EmbeddedPassage(each.first_line, each.last_line, each.text, embed(each.text)) for each in passages]
