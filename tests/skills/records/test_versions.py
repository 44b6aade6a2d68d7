from contextlib import suppress
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from a2a_gateway.errors import Refusal
from a2a_gateway.skills.records.reads import GetRecordInput, get
from a2a_gateway.skills.records.rows import RecordTrustLabel
from a2a_gateway.skills.records.writes import next_version
from tests.harness.gateway import reason_of
from tests.harness.store import BareStore


def every_page(caller, skill, field, **skill_input):
    pages, token = [], ""
    while token or not pages:
        page = caller.skill(skill, **skill_input, page_token=token)
        pages.append(page[field])
        token = page["next_page_token"]
    return pages


def test_a_deleted_record_is_gone_but_its_versions_go_on_rising(alice, place):
    assert reason_of(alice.try_skill("records.delete", **place)) == "RECORD_NOT_FOUND"
    alice.skill("records.put", **place, value="a")
    assert reason_of(alice.try_skill("records.delete", **place, if_version=2)) == "VERSION_CONFLICT"
    assert alice.skill("records.delete", **place, if_version=1) == {"version": 2}
    assert reason_of(alice.try_skill("records.get", **place)) == "RECORD_NOT_FOUND"
    assert reason_of(alice.try_skill("records.put", **place, value="b", if_version=1)) == "VERSION_CONFLICT"
    assert alice.skill("records.put", **place, value="b", if_version=0) == {"version": 3}


def test_history_and_reads_as_of_a_version_or_a_time(alice, bob, place):
    alice.skill("records.put", **place, value="a")
    bob.skill("records.delete", **place)
    alice.skill("records.put", **place, value=None)
    [newest, deletion], [first] = every_page(alice, "records.history", "versions", **place, page_size=2)
    assert (newest["version"], newest["value"], first["value"]) == (3, None, "a")
    assert (deletion["deleted"], "value" in deletion, deletion["provenance"]["principal_uid"]) == (True, False, bob.uid)

    written_at = first["provenance"]["written_at"]
    just_before = (datetime.fromisoformat(written_at) - timedelta(microseconds=1)).isoformat()
    assert (
        alice.skill("records.get", **place, version=1) == alice.skill("records.get", **place, as_of=written_at) == first
    )
    for missing in (
        {"as_of": just_before},
        {"as_of": deletion["provenance"]["written_at"]},
        {"version": 2},
        {"version": 4},
    ):
        assert reason_of(alice.try_skill("records.get", **place, **missing)) == "RECORD_NOT_FOUND"
    for ambiguous in ({"as_of": "2026-01-01T00:00:00"}, {"as_of": written_at, "version": 1}):
        assert reason_of(alice.try_skill("records.get", **place, **ambiguous)) == "INVALID_PARAMS"


def test_a_page_of_large_versions_is_cut_to_fit_a_reply(alice, place):
    for letter in "abc":
        alice.skill("records.put", **place, value=letter * 400_000)
    pages = every_page(alice, "records.history", "versions", **place)
    assert [[version["value"][0] for version in page] for page in pages] == [["c", "b"], ["a"]]


def test_list_pages_through_live_keys_by_a_literal_prefix(gateway, alice, place):
    collection, keys = place["collection"], ["a%", "a/1", "a/2", "a/3", "a/é", "ab", "b"]
    alice.skill("records.commit", writes=[{"collection": collection, "key": key, "value": 0} for key in reversed(keys)])
    before = alice.skill("records.get", collection=collection, key="a%")["provenance"]["written_at"]
    alice.skill("records.delete", collection=collection, key="a/2")
    alice.skill("records.put", collection=collection, key="a/3", value=1)

    def listed(caller=alice, **options):
        pages = every_page(caller, "records.list", "records", collection=collection, **options)
        return [[(record["key"], record["version"]) for record in page] for page in pages]

    assert listed(prefix="a/", page_size=2) == [[("a/1", 1), ("a/3", 2)], [("a/é", 1)]]
    assert listed(prefix="a%") == [[("a%", 1)]]
    assert listed(as_of=before) == [[(key, 1) for key in keys]]
    outsider = gateway.add_client("--group", "users", "--project", "elsewhere")
    assert listed(outsider) == [[]]
    assert reason_of(outsider.try_skill("records.history", collection=collection, key="b")) == "RECORD_NOT_FOUND"


@pytest.mark.parametrize("times", [[10, 20, 30, 40, 50, 60, 70], [10, 900, 901, 902, 903, 20, 30]], ids=str)
def test_as_of_finds_the_last_version_by_then_even_after_the_clock_was_set_back(tmp_path, times):
    author, key = SimpleNamespace(entity="a", uid="a", project="default"), ("default", "c", "k")

    async def version_at(store, moment):
        request = GetRecordInput(collection="c", key="k", as_of=datetime.fromtimestamp(moment, UTC))
        with suppress(Refusal):
            return (await get.run(SimpleNamespace(principal=author, store=store, output_origins=[]), request)).version

    async def work(store):
        row = None
        for seconds in times:
            await store.append(row := next_version(author, "d", key, row, b"1", seconds * 10**6, RecordTrustLabel()))
        return [await version_at(store, moment) for moment in moments]

    moments = [each + offset for each in times for offset in (-1, 0)]
    last = [max((n for n, each in enumerate(times, 1) if each <= moment), default=None) for moment in moments]
    assert BareStore(tmp_path / "data").run(work) == last


def test_list_passes_over_long_runs_of_deleted_keys(alice, place):
    collection, keys = place["collection"], [f"{number:03d}" for number in range(100)]
    live = [keys[0], keys[30], keys[31], keys[99]]
    alice.skill("records.commit", writes=[{"collection": collection, "key": key, "value": 0} for key in keys])
    deletes = [{"op": "delete", "collection": collection, "key": key} for key in keys if key not in live]
    alice.skill("records.commit", writes=deletes)
    pages = every_page(alice, "records.list", "records", collection=collection, page_size=1)
    assert [[record["key"] for record in page] for page in pages] == [[key] for key in live]
