import random

import pytest

from a2a_gateway.search.feed import RankedHits, SearchHit
from a2a_gateway.search.indexes import SearchIndexes
from a2a_gateway.search.words import MOST_QUERY_TERMS, query_terms
from tests.search.feeds import ListFeed, keys


async def test_rare_words_and_short_texts_rank_first(folder):
    feed = ListFeed(a="server log", b="server port", long="server tulip " + "filler " * 2, short="server tulip", c="x")
    indexes = SearchIndexes(folder)
    assert await keys(indexes, feed, "tulip server") == ["short", "long", "a", "b"]
    assert await keys(indexes, feed, "tulip server", most=1) == ["short"]
    assert await keys(indexes, feed, "tulip server", most=0) == []


async def test_a_hit_names_its_lines(folder):
    feed = ListFeed(guide="# Install\nUse pip.\n\n# Restore\nUnpack the\nbackup.\n")
    assert await SearchIndexes(folder).search(feed, "backup", most=5) == RankedHits([SearchHit("guide", 4, 6)], "bm25")


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("The keys were rotated", "ROTATING key"),
        ("Café in Zürich", "zurich"),
        ("Zu\u0308rich", "Zürich"),
        ("call parse_access_token", "access"),
        ("call parseHTTPHeader", "header"),
        ("call parseHTTPHeader", "parsehttpheader"),
        ("the retry budget", "retryBudget"),
        ("数据库备份在每天晚上运行", "备份"),
        ("私は猫が好きです", "猫"),
        ("サーバーをrestartする", "restart"),
        ("서울에서 만나요", "서울"),
        ("Привет, мир", "ПРИВЕТ"),
        ("before\0after \ud800tulip", "\udfff\0tulip"),
        ("x" * 100_000 + " tulip", 'text:"tulip AND (* -['),
    ],
    ids=range(14),
)
async def test_what_a_query_finds(folder, text, query):
    assert await keys(SearchIndexes(folder), ListFeed(wanted=text, other="something else"), query) == ["wanted"]


@pytest.mark.parametrize("query", ["", "the of and", "*", "?! ()", "\0\ud800", "mark", "key:mark"], ids=range(7))
async def test_what_finds_nothing(folder, query):
    assert await keys(SearchIndexes(folder), ListFeed(a="the end of it, and * more?!"), query) == []


def test_a_query_has_a_bounded_number_of_terms():
    assert len(query_terms(" ".join(f"w{number}" for number in range(100_000)))) == MOST_QUERY_TERMS


async def test_any_text_is_a_key_a_facet_or_a_name(folder):
    for odd in ("", "mark", "../\0\ud800", "k" * 70_000):
        feed, indexes = ListFeed(odd), SearchIndexes(folder)
        feed.put(odd, "tulip", odd)
        assert await keys(indexes, feed, "tulip", any_of=[odd]) == [odd]
        feed.remove(odd)
        assert await keys(indexes, feed, "tulip") == []


@pytest.mark.parametrize(
    ("any_of", "none_of", "expected"),
    [
        ([], [], ["both", "none", "red", "white"]),
        (["red"], [], ["both", "red"]),
        (["white", "red"], [], ["both", "red", "white"]),
        ([], ["red", "unknown"], ["none", "white"]),
        (["red"], ["white"], ["red"]),
        (["unknown"], [], []),
    ],
)
async def test_facets_choose_hits_and_leave_their_order(folder, any_of, none_of, expected):
    feed = ListFeed(none="tulip")
    feed.put("white", "tulip", "white")
    feed.put("red", "tulip", "red")
    feed.put("both", "tulip", "red", "white")
    assert await keys(SearchIndexes(folder), feed, "tulip", any_of=any_of, none_of=none_of) == expected


async def test_each_name_has_its_own_index(folder):
    indexes = SearchIndexes(folder)
    assert await keys(indexes, ListFeed("one", a="tulip"), "tulip") == ["a"]
    assert await keys(indexes, ListFeed("two", b="tulip"), "tulip") == ["b"]


async def test_replacements_and_removals_are_seen_at_once_and_after_a_restart(folder):
    dice, feed, indexes, truth = random.Random(1), ListFeed(batch_size=3), SearchIndexes(folder), {}
    for _ in range(20):
        for _ in range(dice.randrange(10)):
            key, flower = dice.choice("abcdef"), dice.choice(["tulip", "rose", None])
            truth[key] = flower
            feed.put(key, f"# One\n{flower}\n# Two\n{flower}") if flower else feed.remove(key)
        if dice.random() < 0.3:
            await indexes.close()
            indexes = SearchIndexes(folder)
        expected = sorted(2 * [key for key, flower in truth.items() if flower == "tulip"])
        assert sorted(await keys(indexes, feed, "tulip", most=100)) == expected
