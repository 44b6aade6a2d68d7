"""With the real model, which is downloaded once."""

import asyncio
import shutil
import subprocess
import sys

import numpy as np
import pytest

from a2a_gateway.config.settings import SearchSettings
from a2a_gateway.errors import ConfigError
from a2a_gateway.search import vector_index, vector_worker
from a2a_gateway.search.embedder import files_from_hub
from a2a_gateway.search.embedding_model import load_model
from a2a_gateway.search.feed import SearchHit
from a2a_gateway.search.indexes import SearchIndexes, open_indexes
from a2a_gateway.search.vector_table import MOST_COMPARED, VectorTable
from tests.search.feeds import ListFeed, files_in, keys

MODEL = "Xenova/all-MiniLM-L6-v2"
PARAPHRASE = "automobile mechanic"
TEXTS = {
    "car": "The car broke down and had to be repaired at the garage.",
    "cake": "Bake the cake for forty minutes.",
    "tax": "Invoices are due at the end of each quarter.",
}


@pytest.fixture(scope="module")
def embedder(tmp_path_factory):
    return load_model(MODEL, SearchSettings(), tmp_path_factory.mktemp("home"))


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr(vector_worker, "MAX_WAIT_SECONDS", 60)


async def test_a_paraphrase_is_found_that_bm25_misses(folder, embedder):
    feed = ListFeed(**TEXTS)
    assert await keys(SearchIndexes(folder), feed, PARAPHRASE) == []
    ranking = await SearchIndexes(folder, embedder).search(feed, PARAPHRASE, most=5)
    assert (ranking.hits, ranking.method) == ([SearchHit("car", 1, 1)], "hybrid")


async def test_words_still_count_and_nonsense_finds_nothing(folder, embedder):
    feed, indexes = ListFeed(**TEXTS, odd="\0\ud800 " + "word " * 5000 + "zx81"), SearchIndexes(folder, embedder)
    assert await keys(indexes, feed, "zx81") == ["odd"]
    for nonsense in ("qwfp zxcv", "the of", "", "\0\ud800 qwfp"):
        assert await keys(indexes, feed, nonsense) == []


async def test_facets_replacements_and_removals_hold_for_vectors_and_outlast_a_restart(folder, embedder):
    feed, indexes = ListFeed(**TEXTS), SearchIndexes(folder, embedder)
    for key in ("red", "replaced", "removed"):
        feed.put(key, TEXTS["car"], key)
    assert len(await keys(indexes, feed, PARAPHRASE)) == 4
    feed.put("replaced", TEXTS["cake"])
    feed.remove("removed")
    for _ in range(2):
        feed.asked.clear()
        assert await keys(indexes, feed, PARAPHRASE, any_of=["red", "removed"]) == ["red"]
        assert await keys(indexes, feed, PARAPHRASE, none_of=["red"]) == ["car"]
        assert () not in feed.asked
        await indexes.close()
        indexes = SearchIndexes(folder, embedder)
    assert not any(b"broke down" in content for content in files_in(folder).values())


async def test_vectors_are_made_again_when_damaged_deleted_or_of_another_model(folder, embedder, monkeypatch):
    feed, indexes = ListFeed(**TEXTS), SearchIndexes(folder, embedder)
    await keys(indexes, feed, PARAPHRASE)
    next(folder.glob("*/vectors/*.store")).write_bytes(b"")
    assert await keys(indexes, feed, PARAPHRASE) == ["car"]
    shutil.rmtree(folder)
    assert await keys(indexes, feed, PARAPHRASE) == ["car"]
    await indexes.close()
    feed.asked.clear()
    monkeypatch.setattr(embedder, "identity", "another")
    assert await keys(SearchIndexes(folder, embedder), feed, PARAPHRASE) == ["car"]
    assert feed.asked == [(3,), ()]


async def test_words_answer_while_the_vectors_are_behind(folder, embedder, monkeypatch):
    feed, indexes = ListFeed(**TEXTS), SearchIndexes(folder, embedder)
    async with indexes._model_turn:
        await indexes.catch_up(feed)
        with monkeypatch.context() as briefly:
            briefly.setattr(vector_worker, "MAX_WAIT_SECONDS", 0.05)
            ranking = await indexes.search(feed, "cake", most=5)
    assert (ranking.hits, ranking.method) == ([SearchHit("cake", 1, 1)], "bm25")
    assert (await indexes.search(feed, "cake", most=5)).method == "hybrid"


async def test_forgetting_ends_the_work_in_the_background(folder, embedder, caplog):
    indexes = SearchIndexes(folder, embedder)
    await indexes.catch_up(ListFeed(**{f"k{number}": f"note {number}" for number in range(3000)}))
    await asyncio.sleep(0.05)
    await indexes.forget()
    await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)
    assert (files_in(folder), caplog.text) == ({}, "")


async def test_a_model_in_a_folder_and_then_none(folder, tmp_path):
    (tmp_path / "model").mkdir()
    for file in files_from_hub(MODEL, None, None):
        (tmp_path / "model" / file.name).symlink_to(file)
    indexes = await open_indexes(folder, SearchSettings(model="model"), tmp_path)
    assert await keys(indexes, ListFeed(**TEXTS), PARAPHRASE) == ["car"]
    await indexes.close()
    await open_indexes(folder, SearchSettings(), tmp_path)
    assert [path.name for path in folder.glob("*/*")] == ["words"]


@pytest.mark.parametrize("name", ["./missing", "broken", "not a hub name"])
async def test_a_model_that_cannot_be_loaded_is_a_mistake_in_the_settings(folder, tmp_path, name):
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken" / "model.onnx").write_text("not a model")
    with pytest.raises(ConfigError, match=r"gateway\.toml: search\.model cannot be loaded"):
        await open_indexes(folder, SearchSettings(model=name), tmp_path)


async def test_a_missing_extra_is_named(folder, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ConfigError, match=r"pip install '\.\[embeddings\]'"):
        await open_indexes(folder, SearchSettings(model=MODEL), tmp_path)


def test_the_extra_is_imported_only_for_a_model_and_a_restart_asks_no_hub(embedder):
    script = f"""
import pathlib, sys
from a2a_gateway.search import indexes
assert not {{"numpy", "onnxruntime", "tokenizers", "huggingface_hub"}} & set(sys.modules)
used = []
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and used.append(event))
indexes.load_model({MODEL!r}, indexes.SearchSettings(), pathlib.Path())
assert not used
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_nearest_is_found_among_more_than_are_compared_in_full():
    dice, table = np.random.default_rng(1), VectorTable(100)
    vectors = (dice.normal(size=(3 * MOST_COMPARED, 100)) / 10).astype(np.float16)
    for number, vector in enumerate(vectors):
        table.add(SearchHit(str(number), 1, 1), frozenset({f"rest {number % 3}"}), vector.tobytes())
    for number in range(0, len(vectors), 300):
        near = (vectors[number] + dice.normal(size=100) / 10).astype(np.float16).tobytes()
        assert table.nearest(near, (), (), floor=0, most=1) == [SearchHit(str(number), 1, 1)]
        assert table.nearest(near, (), ["rest 0"], floor=0, most=1) != [SearchHit(str(number), 1, 1)]


async def test_a_feed_with_too_many_passages_is_ranked_by_words_alone(folder, embedder, monkeypatch, caplog):
    monkeypatch.setattr(vector_index, "MOST_VECTORS", len(TEXTS))
    feed = ListFeed(**TEXTS)

    async def method(indexes):
        ranking = await indexes.search(feed, "cake", most=1)
        assert ranking.hits == [SearchHit("cake", 1, 1)]
        return ranking.method

    indexes = SearchIndexes(folder, embedder)
    feed.put("car", "A replacement takes no more room.")
    assert (await method(indexes), caplog.text) == ("hybrid", "")
    feed.put("more", "One too many.")
    assert (await method(indexes), "over 3 passages" in caplog.text) == ("bm25", True)
    await indexes.close()
    indexes = SearchIndexes(folder, embedder)
    assert await method(indexes) == "bm25"
    feed.remove("more")
    await method(indexes)
    await indexes.close()
    assert await method(SearchIndexes(folder, embedder)) == "hybrid"


async def test_feeds_that_wait_for_the_model_do_not_pile_up(folder, embedder, monkeypatch):
    monkeypatch.setattr("a2a_gateway.search.indexes.MOST_OPEN", 2)
    indexes = SearchIndexes(folder, embedder)
    async with indexes._model_turn:
        for number in range(6):
            feed = ListFeed(str(number), **TEXTS)
            await indexes.catch_up(feed)
            with monkeypatch.context() as briefly:
                briefly.setattr(vector_worker, "MAX_WAIT_SECONDS", 0.05)
                assert await keys(indexes, feed, "cake") == ["cake"]
        assert len(indexes._open) == 3
    await indexes.close()
