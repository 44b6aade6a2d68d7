import asyncio

import pytest

from a2a_gateway._lib.shares import CallerShare, counted_against
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.search import indexes as indexes_module
from a2a_gateway.search.indexes import SearchIndexes
from tests.search.feeds import HeldFeed, ListFeed, files_in, keys


async def held_search(indexes):
    feed = HeldFeed("held", a="tulip")
    search = asyncio.create_task(keys(indexes, feed, "tulip"))
    await feed.is_asked.wait()
    return feed, search


async def test_each_search_sees_its_own_write_while_others_write_forget_and_evict(folder, monkeypatch, caplog):
    monkeypatch.setattr(indexes_module, "MOST_OPEN", 2)
    indexes, feeds = SearchIndexes(folder), [ListFeed(name, batch_size=2) for name in "abcd"]

    async def write_and_find(worker):
        for turn in range(5):
            feed, word = feeds[(worker + turn) % 4], f"w{worker}x{turn}"
            feed.put(word, word)
            assert await keys(indexes, feed, word) == [word]
            if turn == worker:
                await indexes.forget()

    await asyncio.gather(*map(write_and_find, range(8)))
    assert caplog.text == ""


async def test_one_slow_index_holds_up_no_other_and_is_not_evicted(folder, monkeypatch):
    monkeypatch.setattr(indexes_module, "MOST_OPEN", 2)
    indexes = SearchIndexes(folder)
    feed, search = await held_search(indexes)
    for name in "abc":
        assert await keys(indexes, ListFeed(name, b="tulip"), "tulip") == ["b"]
    assert len(indexes._open) == 2
    feed.let_go.set()
    assert await search == ["a"]


async def test_the_work_of_a_cancelled_caller_keeps_its_turn(folder):
    indexes = SearchIndexes(folder)
    feed, first = await held_search(indexes)
    waiting, last = (asyncio.create_task(keys(indexes, feed, "tulip")) for _ in range(2))
    await asyncio.sleep(0)
    for search in (first, waiting):
        search.cancel()
        with pytest.raises(asyncio.CancelledError):
            await search
    feed.let_go.set()
    assert await last == ["a"]
    assert feed.asked == [(), (1,)]


async def test_forgetting_waits_for_work_in_flight(folder):
    indexes = SearchIndexes(folder)
    feed, search = await held_search(indexes)
    forgetting = asyncio.create_task(indexes.forget())
    await asyncio.wait([forgetting], timeout=0.05)
    feed.let_go.set()
    await forgetting
    assert await search == ["a"]
    assert not files_in(folder)


async def test_nothing_is_searched_after_closing(folder):
    indexes = SearchIndexes(folder)
    await indexes.close()
    with pytest.raises(Refusal) as refused:
        await indexes.catch_up(ListFeed(a="tulip"))
    assert refused.value.reason is Reason.STORE_UNAVAILABLE


async def test_a_search_waits_for_one_of_the_many_that_another_caller_has_begun(folder):
    indexes, answered = SearchIndexes(folder), []
    feed, first = await held_search(indexes)

    async def search(caller):
        with counted_against(CallerShare(caller, is_for_reads=True)):
            assert await keys(indexes, feed, "tulip") == ["a"]
        answered.append(caller)

    searches = asyncio.gather(*(search("ann") for _ in range(20)), search("bea"))
    await asyncio.sleep(0)
    feed.let_go.set()
    await asyncio.gather(first, searches)
    assert answered.index("bea") == 1
