"""An index for each feed, kept up to date by the searches themselves."""

import asyncio
from collections import OrderedDict
from collections.abc import Collection
from pathlib import Path

from a2a_gateway.config.settings import SearchSettings
from a2a_gateway.search import index_files
from a2a_gateway.search.feed import Feed, Ranking
from a2a_gateway.search.follower import Follower, detached, outcome_of, stopped
from a2a_gateway.search.marked_index import Question, digest
from a2a_gateway.search.word_index import WordIndex


class Indexes:
    def __init__(self, folder: Path, embedder: None = None) -> None:
        self._folder = folder
        self._open: OrderedDict[str, Follower] = OrderedDict()
        self._admission = asyncio.Lock()
        self._is_closed = False

    async def search(
        self, feed: Feed, query: str, *, any_of: Collection[str] = (), none_of: Collection[str] = (), most: int
    ) -> Ranking:
        return Ranking(await (await self._of(feed)).answer(feed, Question(query, any_of, none_of, most)), "bm25")

    async def catch_up(self, feed: Feed) -> None:
        await (await self._of(feed)).answer(feed, None)

    async def forget(self) -> None:
        await outcome_of(detached(self._forget()))

    async def close(self) -> None:
        self._is_closed = True
        async with self._admission:
            while self._open:
                await self._open.popitem()[1].close()

    async def _forget(self) -> None:
        async with self._admission:
            while self._open:
                await self._open.popitem()[1].close()
            await asyncio.to_thread(index_files.empty, self._folder)

    async def _of(self, feed: Feed) -> Follower:
        async with self._admission:
            if self._is_closed:
                raise stopped()
            if feed.name not in self._open:
                self._open[feed.name] = Follower(WordIndex(self._folder / digest(feed.name) / "words"))
            return self._open[feed.name]


async def open_indexes(folder: Path, settings: SearchSettings, home_root: Path) -> Indexes:
    return Indexes(folder)
