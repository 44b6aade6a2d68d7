import resource
import shutil

import pytest
import tantivy

from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.search import tantivy_index
from a2a_gateway.search.indexes import SearchIndexes
from a2a_gateway.search.word_index import KeywordIndex
from tests.search.feeds import ListFeed, files_in, keys


def flip_a_bit(path):
    content = path.read_bytes()
    path.write_bytes(bytes([content[0] ^ 1]) + content[1:])


DAMAGE = {"deleted": lambda path: path.unlink(), "emptied": lambda path: path.write_bytes(b""), "flipped": flip_a_bit}
KINDS = ["meta.json", ".managed.json", "*.term", "*.idx", "*.store", "*.fieldnorm", "*.fast", "*.del"]


def is_on_disk(folder, word):
    """Terms are packed, so a look at the bytes would miss them. This counts those of removed entries too."""
    return any(tantivy.Index.open(str(path)).searcher().doc_freq("text", word) for path in folder.glob("*/words"))


async def filled(folder):
    """Two commits, so that there is a file of deletions too."""
    feed, indexes = ListFeed(a="tulip", b="tulip zebra"), SearchIndexes(folder)
    await indexes.catch_up(feed)
    feed.remove("b")
    await indexes.catch_up(feed)
    feed.asked.clear()
    return feed, indexes


async def test_a_restart_goes_on_from_the_mark(folder, caplog):
    feed, indexes = await filled(folder)
    await indexes.close()
    assert await keys(SearchIndexes(folder), feed, "tulip") == ["a"]
    assert (feed.asked, caplog.text) == ([(3,)], "")
    assert folder.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("is_open", [True, False])
@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("kind", KINDS)
async def test_a_damaged_index_is_made_again(folder, caplog, kind, damage, is_open):
    feed, indexes = await filled(folder)
    if not is_open:
        await indexes.close()
        indexes = SearchIndexes(folder)
    DAMAGE[damage](min(folder.rglob(kind)))
    assert await keys(indexes, feed, "tulip") == ["a"]
    assert feed.asked == [()]
    assert "made again" in caplog.text
    assert "tulip" not in caplog.text


@pytest.mark.parametrize("is_open", [True, False])
async def test_a_deleted_folder_comes_back(folder, is_open):
    feed, indexes = await filled(folder)
    if not is_open:
        await indexes.close()
        indexes = SearchIndexes(folder)
    shutil.rmtree(folder)
    assert await keys(indexes, feed, "tulip") == ["a"]
    assert is_on_disk(folder, "tulip")


async def test_a_folder_deleted_between_two_commits_comes_back_whole(folder, monkeypatch):
    class Deleting(ListFeed):
        async def after(self, cursor):
            if len(self.asked) == 1:
                shutil.rmtree(folder)
            return await super().after(cursor)

    monkeypatch.setattr(KeywordIndex, "passages_per_commit", 1)
    assert await keys(SearchIndexes(folder), Deleting(batch_size=1, a="tulip", b="tulip"), "tulip") == ["a", "b"]


@pytest.mark.parametrize("is_open", [True, False])
async def test_another_identity_leaves_nothing_of_the_old(folder, is_open):
    _, indexes = await filled(folder)
    if not is_open:
        await indexes.close()
        indexes = SearchIndexes(folder)
    other = ListFeed()
    other.identity = "second"
    assert await keys(indexes, other, "tulip") == []
    assert not files_in(folder)


async def test_another_format_is_made_again(folder, monkeypatch):
    feed, indexes = await filled(folder)
    await indexes.close()
    monkeypatch.setattr(tantivy_index, "FORMAT", tantivy_index.FORMAT + 1)
    assert await keys(SearchIndexes(folder), feed, "tulip") == ["a"]
    assert feed.asked == [()]


async def test_no_change_is_no_write(folder):
    await SearchIndexes(folder).catch_up(ListFeed())
    assert not folder.exists()
    feed, indexes = await filled(folder)
    before = files_in(folder)
    feed.skip()
    await indexes.catch_up(feed)
    await indexes.catch_up(feed)
    assert (files_in(folder), feed.asked) == (before, [(3,), (4,)])


@pytest.mark.parametrize("error", [OSError("no"), ValueError("no"), Refusal(Reason.STORE_OVERLOADED, "No.")])
async def test_a_failure_of_the_feed_passes_through_and_harms_nothing(folder, error):
    class Failing(ListFeed):
        async def after(self, cursor):
            if cursor == (4,):
                raise error
            return await super().after(cursor)

    feed, indexes = await filled(folder)
    feed.put("c", "tulip")
    feed.put("d", "tulip")
    failing, before = Failing(batch_size=1), files_in(folder)
    failing.log = feed.log
    with pytest.raises(type(error)) as raised:
        await indexes.catch_up(failing)
    assert (raised.value, files_in(folder)) == (error, before)
    assert await keys(indexes, feed, "tulip") == ["a", "c", "d"]


async def test_an_index_that_cannot_be_written_refuses_until_it_can(folder):
    feed, indexes = await filled(folder)
    feed.put("c", "tulip")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(Refusal) as refused:
            await keys(indexes, feed, "tulip")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert refused.value.reason is Reason.STORE_UNAVAILABLE
    assert await keys(indexes, feed, "tulip") == ["a", "c"]


async def test_forgetting_leaves_no_word_on_disk(folder):
    feed, indexes = await filled(folder)
    await SearchIndexes(folder).catch_up(ListFeed("not open here", a="zebra"))
    assert is_on_disk(folder, "zebra")
    await indexes.forget()
    assert not files_in(folder)
    assert await keys(indexes, feed, "tulip") == ["a"]
    assert not is_on_disk(folder, "zebra")
