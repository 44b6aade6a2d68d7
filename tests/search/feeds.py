"""A feed that is a list in memory."""

import asyncio

from a2a_gateway.search.feed import FeedBatch, IndexUpdate
from a2a_gateway.search.passages import passages_of


class ListFeed:
    def __init__(self, name="notes", batch_size=1000, **texts):
        self.name = name
        self.identity = "first"
        self.batch_size = batch_size
        self.log = []
        self.asked = []
        for key, text in texts.items():
            self.put(key, text)

    def put(self, key, text, *facets):
        self.log.append(IndexUpdate(key, passages_of(text), frozenset(facets)))

    def remove(self, key):
        self.log.append(IndexUpdate(key))

    def skip(self):
        """Something happens that is of no concern to the index."""
        self.log.append(None)

    async def after(self, cursor):
        self.asked.append(cursor)
        await asyncio.sleep(0)
        start = cursor[0] if cursor else 0
        stop = min(start + self.batch_size, len(self.log))
        return FeedBatch([change for change in self.log[start:stop] if change], (stop,), stop == len(self.log))


async def keys(indexes, feed, query, most=10, **conditions):
    return [hit.key for hit in (await indexes.search(feed, query, most=most, **conditions)).hits]


class HeldFeed(ListFeed):
    """It answers only once it is let go."""

    def __init__(self, *arguments, **texts):
        super().__init__(*arguments, **texts)
        self.is_asked, self.let_go = asyncio.Event(), asyncio.Event()

    async def after(self, cursor):
        self.is_asked.set()
        await self.let_go.wait()
        return await super().after(cursor)


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
