"""The key index gives DuckDB's answer, whatever has happened to its file."""

import asyncio
import random
import shutil
import sqlite3
import threading
from contextlib import closing
from unittest import mock

import msgspec
import pytest

from a2a_gateway.search.indexes import SearchIndexes
from a2a_gateway.skills.records.rows import RecordRow
from a2a_gateway.state.replay_cache import UsedIdRow
from a2a_gateway.store import retention
from a2a_gateway.store.disk import measure_space
from a2a_gateway.store.key_index import blocks, buckets, key_index, queries
from a2a_gateway.store.key_index.index_file import KeyIndexFile
from a2a_gateway.store.purge import finish_purges
from a2a_gateway.store.purge_edits import PurgeRow
from a2a_gateway.store.retention import drop_rows
from a2a_gateway.store.tables import lookup_of
from tests.harness.store import BareStore, record_row

KEYS = 300


@pytest.fixture(autouse=True)
def small_merges(monkeypatch):
    """So that a few hundred keys reach the buckets on disk."""
    monkeypatch.setattr(buckets, "MERGE_EVERY", 8)


def write(store, keys, version=1, **options):
    async def work(running):
        for start in range(0, len(keys), 100):
            await running.append(*(record_row(key, version) for key in keys[start : start + 100]))
            await running.key_index.catch_up()

    store.run(work, **options)


async def versions_found(running, keys=range(-20, KEYS)):
    rows = await running.latest_of_each(RecordRow, [("default", "c", str(key)) for key in keys])
    assert all(row.value == record_row(int(row.key)).value for row in rows if row)
    return [row and row.version for row in rows]


def expected(version):
    return [None] * 20 + [version] * KEYS


def index_path(store):
    [path] = (store.data / "keys").glob("*.sqlite")
    return path


def tamper(store, sql, *values):
    with closing(sqlite3.connect(index_path(store))) as connection, connection:
        assert connection.execute(sql, values).rowcount


@pytest.fixture(scope="module")
def written_twice(tmp_path_factory):
    """Every key at version 2, and beside the data a copy of the index from version 1."""
    store = BareStore(tmp_path_factory.mktemp("twice") / "data")
    with mock.patch.object(buckets, "MERGE_EVERY", 8):
        write(store, range(KEYS))
        shutil.copy(index_path(store), store.data.parent / "earlier.sqlite")
        write(store, range(KEYS), 2)
    return store.data.parent


@pytest.fixture
def twice(written_twice, tmp_path):
    return BareStore(shutil.copytree(written_twice, tmp_path / "home") / "data")


def test_small_rows_are_found_without_duckdb_and_a_start_keeps_the_file(twice):
    async def work(running):
        with mock.patch.object(running.applier, "read", side_effect=AssertionError):
            earlier = await running.key_index.versions(
                RecordRow, lookup_of(RecordRow, "default", "c", "7"), range(1, 4)
            )
            return await versions_found(running), [row.version for row in earlier]

    with mock.patch.object(KeyIndexFile, "_create", side_effect=AssertionError):
        write(twice, range(1), 2, then_crash=True)
        assert twice.run(work) == (expected(2), [1, 2])


def from_earlier(table):
    def put_back(store):
        with closing(sqlite3.connect(index_path(store))) as connection:
            connection.execute("ATTACH ? AS earlier", [str(store.data.parent / "earlier.sqlite")])
            connection.executescript(f"DELETE FROM {table}; INSERT INTO {table} SELECT * FROM earlier.{table}")

    return put_back


DAMAGE = {
    "deleted": lambda store: shutil.rmtree(store.data / "keys"),
    "emptied": lambda store: index_path(store).write_bytes(b""),
    "halved": lambda store: index_path(store).write_bytes((old := index_path(store).read_bytes())[: len(old) // 2]),
    "rolled back": lambda store: shutil.copy(store.data.parent / "earlier.sqlite", index_path(store)),
    "a bucket lost": lambda store: tamper(store, "DELETE FROM buckets WHERE id % 2"),
    "a bucket of another type": lambda store: tamper(store, "UPDATE buckets SET entries = 7"),
    "a block lost": lambda store: tamper(store, "DELETE FROM blocks WHERE id = 599"),
    "a block out of place": lambda store: tamper(store, "UPDATE blocks SET id = id + 1000"),
    "the log's end lost": lambda store: tamper(store, "DELETE FROM log WHERE id = (SELECT max(id) FROM log)"),
} | {f"old {table}": from_earlier(table) for table in ("header", "buckets", "checksums", "log", "blocks")}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_index_gives_the_right_answers_and_is_built_again(twice, kind):
    async def work(running):
        during = await versions_found(running)
        await running.key_index.ready()
        return during, await running.key_index.check(), await versions_found(running)

    DAMAGE[kind](twice)
    assert twice.run(work) == (expected(2), [], expected(2))


def test_no_flipped_bit_changes_an_answer(twice):
    """On the file alone, since a start for each would take minutes."""
    whole, chooser, noticed = (path := index_path(twice)).read_bytes(), random.Random(1), 0
    lookups = [lookup_of(RecordRow, "default", "c", str(key)) for key in range(-5, KEYS)]
    in_use = [at for at, byte in enumerate(whole) if byte]

    def answers():
        with closing(KeyIndexFile(path, twice.rebuilder.schema.tables)) as file:
            return file.newest(RecordRow, lookups)

    right = answers()
    for at in chooser.sample(in_use, 60):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1 << chooser.randrange(8)]) + whole[at + 1 :])
        try:
            assert answers() == right
        except key_index.INDEX_ERRORS:
            noticed += 1
    assert (len(right), noticed > 10) == (KEYS, True)


def test_a_check_finds_damage_that_no_read_has_met(twice):
    async def work(running):
        faults = await running.key_index.check()
        await running.key_index.ready()
        return len(faults), await running.key_index.check()

    tamper(twice, "UPDATE blocks SET content = zeroblob(99) WHERE id = 31")
    assert twice.run(work) == (1, [])


@pytest.mark.parametrize(("ours", "theirs"), [(3, 4), (None, 4)], ids=["as far", "ahead"])
def test_the_index_of_a_copy_that_went_another_way_is_not_used(twice, tmp_path, ours, theirs):
    sibling = BareStore(shutil.copytree(twice.data, tmp_path / "sibling"))
    write(sibling, range(KEYS), theirs)
    write(twice, range(KEYS if ours else 0), ours)
    shutil.copy(index_path(sibling), index_path(twice))
    assert twice.run(versions_found) == expected(ours or 2)


def test_an_index_that_missed_rows_which_retention_dropped_is_not_used(twice):
    async def expire(running):
        await drop_rows(running, {UsedIdRow: "true"})
        return await running.select(UsedIdRow, "")

    lookup = lookup_of(UsedIdRow, "a")
    twice.run(lambda running: running.append(UsedIdRow(lookup=lookup, expires_at=1.0)))
    before = index_path(twice).read_bytes()
    twice.run(lambda running: running.append(UsedIdRow(lookup=lookup, expires_at=2.0)))
    assert twice.run(expire) == []
    assert twice.run(lambda running: running.latest(UsedIdRow, "a")).expires_at == 2
    index_path(twice).write_bytes(before)
    assert twice.run(lambda running: running.latest(UsedIdRow, "a")) is None


def test_a_purge_reaches_the_index_and_no_earlier_copy_of_it_is_used(twice):
    key, earlier = ("default", "c", "7"), index_path(twice)
    before = earlier.read_bytes()

    async def purge(running):
        order = {"table": "records", "column": "value", "target": lookup_of(RecordRow, *key), "last_position": 999}
        await running.append(PurgeRow(project_id="default", id="d", **order))
        await finish_purges(running, SearchIndexes(running.folder.index).forget)
        return running.key_index.is_ready, earlier.exists(), (await running.latest(RecordRow, *key)).value

    assert twice.run(purge) == (True, False, None)
    index_path(twice).write_bytes(before)
    assert twice.run(lambda running: running.latest(RecordRow, *key)).value is None


def test_a_full_disk_costs_the_index_no_rebuild_and_no_answer(twice):
    full = sqlite3.OperationalError("database or disk is full")
    full.sqlite_errorcode = sqlite3.SQLITE_FULL

    async def work(running):
        with mock.patch.object(blocks, "write_rows", side_effect=full):
            await running.append(*(record_row(key, 3) for key in range(KEYS)))
            await running.key_index.catch_up()
            during = running.key_index.is_ready, await versions_found(running)
            earlier = await running.key_index.versions(
                RecordRow, lookup_of(RecordRow, "default", "c", "7"), range(2, 4)
            )
        await running.key_index.ready()
        return during, [row.version for row in earlier], await versions_found(running)

    with mock.patch.object(KeyIndexFile, "_create", side_effect=AssertionError):
        assert twice.run(work) == ((False, expected(3)), [2, 3], expected(3))


def test_retention_goes_in_steps_beside_writes_and_the_index_gives_the_room_back(store, monkeypatch):
    monkeypatch.setattr(retention, "_STEP_ROWS", 50)
    monkeypatch.setattr(key_index, "_LEAST_DROPPED_ROWS", 10)

    def used(number):
        return UsedIdRow(lookup=lookup_of(UsedIdRow, str(number)), expires_at=float(number))

    async def work(running):
        await running.append(*map(used, range(500)))
        dropping, written = asyncio.create_task(drop_rows(running, {UsedIdRow: "expires_at % 500 < 320"})), 500
        while not dropping.done() and written < 600:
            await running.append(used(written))
            await running.applier.catch_up()
            written += 1
        await dropping
        rows = await running.select(UsedIdRow, "")
        by_key = await running.latest_of_each(UsedIdRow, [[str(number)] for number in range(written)])
        return written, [row.position for row in rows], [row.position for row in by_key if row]

    written, scanned, by_key = store.run(work)
    # Rows that landed before the round had begun may be dropped too.
    assert scanned == by_key == [*range(320, 500), *range(scanned[180], written)]


def test_a_key_that_is_written_again_and_again_keeps_its_bucket_small(store, monkeypatch):
    monkeypatch.setattr(buckets, "MERGE_EVERY", 100)

    async def work(running):
        await running.append(*(msgspec.structs.replace(record_row(0), version=n) for n in range(1, 4001)))
        await running.key_index.catch_up()
        rows = await running.key_index.versions(RecordRow, lookup_of(RecordRow, "default", "c", "0"), range(1, 4002))
        return [row.version for row in rows], await versions_found(running, [0])

    assert store.run(work) == (list(range(1, 4001)), [4000])
    with closing(sqlite3.connect(index_path(store))) as connection:
        assert connection.execute("SELECT max(length(entries)) FROM buckets").fetchone()[0] < 200


def test_an_absent_key_costs_a_block_only_if_the_caller_must_not_tell_it_from_a_present_one(twice):
    async def blocks_read(running, key, **options):
        with mock.patch.object(blocks, "_unpacked", wraps=blocks._unpacked) as unpacked:
            await running.look_up(RecordRow, [lookup_of(RecordRow, "default", "c", key)], **options)
        return unpacked.call_count

    async def work(running):
        await running.append(record_row("new"))
        constant_time = [await blocks_read(running, key, constant_time=True) for key in ("7", "new", "absent")]
        return constant_time, await blocks_read(running, "absent")

    assert twice.run(work) == ([1, 1, 1], 0)


def test_a_large_value_is_fetched_from_duckdb(store):
    async def work(running):
        await running.append(*(msgspec.structs.replace(record_row(n), value=b"x" * n) for n in sizes))
        await running.key_index.catch_up()
        with mock.patch.object(key_index, "with_values", wraps=queries.with_values) as fetch:
            rows = await running.latest_of_each(RecordRow, [("default", "c", str(n)) for n in sizes])
        unread = await running.look_up(RecordRow, [row.lookup for row in rows], values=False)
        assert [len(row.value) for row in unread] == sizes
        assert [isinstance(row.value, bytes) for row in unread] == [True, False, False]
        return [len(row.value) for row in rows], sorted(row.key for row in fetch.call_args.args[1])

    sizes = [3999, 4000, 9000]
    assert store.run(work) == (sizes, ["4000", "9000"])


def test_an_index_with_only_a_part_of_another_historys_commit_is_not_used(twice, tmp_path):
    async def crash_between_rows_and_header(running):
        with mock.patch.object(KeyIndexFile, "_checkpoint", side_effect=OSError):  # The first merge ends with one.
            async with running.key_index.building:  # Or the failed file would be replaced as it is copied.
                await running.append(*(record_row(key, 4) for key in range(KEYS)))
                await running.key_index.catch_up()
                shutil.copytree(running.folder.keys, twice.data / "keys")

    sibling = BareStore(shutil.copytree(twice.data, tmp_path / "sibling"))
    shutil.rmtree(twice.data / "keys")
    sibling.run(crash_between_rows_and_header)
    assert twice.run(versions_found) == expected(2)


def test_a_build_that_is_cancelled_finishes_its_write_before_its_file_is_closed(twice):
    is_writing, may_go_on, written, write_rows = threading.Event(), threading.Event(), [], blocks.write_rows

    def held_up(*arguments):
        is_writing.set()
        may_go_on.wait()
        written.append(write_rows(*arguments))

    async def work(running):
        with mock.patch.object(blocks, "write_rows", held_up), mock.patch.object(queries, "_PAGE_ROWS", 10):
            building = asyncio.create_task(running.key_index.rebuild())
            await asyncio.to_thread(is_writing.wait)
            building.cancel()
            await asyncio.wait([building], timeout=0.3)
            ended_early = building.done()
            may_go_on.set()
            await asyncio.wait([building])
        return ended_early, bool(written), await versions_found(running)

    assert twice.run(work) == (False, True, expected(2))


def test_a_second_index_takes_the_room_of_a_purge_and_gives_it_back_if_it_fails(twice, monkeypatch, caplog):
    monkeypatch.setattr(key_index, "_LEAST_DROPPED_ROWS", 10)

    async def work(running):
        def purge_bytes():
            return measure_space(running.folder, running.settings).purge_bytes

        def disk_full(*_):
            kept_free.append(purge_bytes())
            raise sqlite3.OperationalError("database or disk is full")

        await running.append(*(UsedIdRow(lookup=lookup_of(UsedIdRow, str(n)), expires_at=0.0) for n in range(900)))
        await running.key_index.catch_up()
        files, kept_free = sorted(running.folder.keys.iterdir()), []
        with mock.patch.object(blocks, "write_rows", disk_full):
            await drop_rows(running, {UsedIdRow: "true"})
        assert sorted(running.folder.keys.iterdir()) == files
        assert kept_free[0] < purge_bytes()
        return running.key_index.is_ready, await versions_found(running)

    assert twice.run(work) == (True, expected(2))
    assert "keeps its expired rows for now: database or disk is full" in caplog.text
