import asyncio
import errno
import threading
from unittest import mock

import pytest

from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.schema import STORE_SCHEMA
from a2a_gateway.skills.records.rows import RecordRow
from a2a_gateway.store.journal import files
from a2a_gateway.store.journal.files import first_sequence, segments
from a2a_gateway.store.snapshots import snapshots
from a2a_gateway.store.tables import Row, layout_of, lookup_for, lookup_of
from tests.harness import damage
from tests.harness.store import BareStore, record_row


def test_every_table_is_scoped_to_a_project_or_declared_shared():
    class Neither(Row, kw_only=True):
        TABLE = "neither"
        name: str

    assert all(("project_id" in table.__struct_fields__) != table.SHARED for table in STORE_SCHEMA.tables)
    with pytest.raises(TypeError, match="neither needs a project_id"):
        layout_of([Neither])


def test_while_duckdb_is_busy_writes_are_acknowledged_and_read_until_the_queue_is_full(tmp_path):
    store, release = BareStore(tmp_path / "data", queue_bytes=5000), threading.Event()

    async def work(running):
        stall = asyncio.create_task(running.applier.exclusively(lambda *same: release.wait(30) and same))
        await asyncio.sleep(0.05)
        with pytest.raises(Refusal) as refused:  # noqa: PT012
            while store.written < 100:
                await running.append(record_row(store.written))
                assert await running.latest(RecordRow, "default", "c", str(store.written))
                store.written += 1
        release.set()
        assert (refused.value.reason, refused.value.retry_after) == (Reason.STORE_OVERLOADED, 1)
        assert 5 < store.written < 15
        await stall
        await running.key_index.catch_up()
        assert (running.writer.backlog_bytes, running.writer.newest_unapplied) == (0, {})

    store.run(work)
    assert store.is_whole()


@pytest.mark.embedded
def test_after_a_failed_sync_nothing_is_acknowledged_until_a_restart(store):
    store.write(2)

    async def work(running):
        with (
            mock.patch.object(files, "sync_data", side_effect=OSError(errno.EIO, "I/O error")),
            pytest.raises(Refusal),
        ):
            await running.append(record_row(100))
        with pytest.raises(Refusal) as refused:
            await running.append(record_row(101))
        assert refused.value.reason is Reason.STORE_UNAVAILABLE
        assert await running.latest(RecordRow, "default", "c", "100") is None

    store.run(work, then_crash=True)
    store.write(1)
    assert store.is_whole()


def test_a_cancelled_writer_keeps_its_lock_until_its_rows_have_landed(store):
    async def write_next_version(running):
        with running.transaction() as changes:
            await changes.lock([lookup_of(RecordRow, "default", "c", "0")])
            current = await running.latest(RecordRow, "default", "c", "0")
            changes.add(record_row(0, current.version + 1 if current else 1))
            await changes.commit()

    async def work(running):
        syncing, release = threading.Event(), threading.Event()
        with mock.patch.object(files, "sync_data", side_effect=lambda _: syncing.set() or release.wait(30)):
            first = asyncio.create_task(write_next_version(running))
            await asyncio.to_thread(syncing.wait, 30)
            first.cancel()
            second = asyncio.create_task(write_next_version(running))
            await asyncio.sleep(0.1)
            release.set()
            await second
        return [row.version for row in await running.select(RecordRow, "ORDER BY position")]

    assert store.run(work) == [1, 2]


@pytest.mark.parametrize("setting", [{"checkpoint_commits": 3}, {"checkpoint_seconds": 0.001}, {}])
def test_duckdb_is_checkpointed_by_count_or_by_time(tmp_path, setting):
    store = BareStore(tmp_path / "data", **setting)
    store.write(3, then_crash=True)
    assert (damage.wal(store.data).exists() and damage.wal(store.data).stat().st_size > 0) == (not setting)


def test_old_snapshots_go_and_the_journal_is_kept_back_to_the_oldest_left(store):
    taken = [store.write(8, snapshot=True) for _ in range(4)]
    store.write(1)
    folder = store.rebuilder.folder
    assert snapshots(folder) == taken[2:]
    assert taken[1].sequence < first_sequence(segments(folder.journal)[0]) <= taken[2].sequence + 1
    taken[3].path.unlink()
    damage.main(store.data).unlink()
    assert store.is_whole()


def test_a_rows_lookup_is_that_of_its_key():
    assert lookup_for(record_row("é")) == lookup_of(RecordRow, "default", "c", "é")


@pytest.mark.embedded
@pytest.mark.parametrize(("callers", "frames"), [(8, [8] * 3), (32, [16] * 6)])
def test_many_callers_sync_in_two_halves_so_that_one_runs_while_the_other_waits(store, callers, frames):
    async def call(running, number):
        for version in (1, 2, 3):
            await running.append(record_row(number, version))

    async def work(running):
        with mock.patch.object(files.Journal, "append", autospec=True, side_effect=files.Journal.append) as append:
            await asyncio.gather(*(call(running, number) for number in range(callers)))
        return [len(each.args[1].rows()) for each in append.call_args_list]

    assert store.run(work) == frames


def test_closing_waits_for_every_queued_write(store):
    async def work(running):
        return [running.writer.append([record_row(number)], admitted=True) for number in range(40)]

    assert [write.result() for write in store.run(work)] == [None] * 40
    assert store.keys() == list(range(40))


@pytest.mark.embedded
def test_a_closed_writer_fails_to_end_a_segment_instead_of_waiting_for_ever(store):
    async def work(running):
        await running.append(record_row(0))
        assert await running.writer.end_segment()
        await running.writer.close()
        with pytest.raises(RuntimeError, match="the journal is closed"):
            await asyncio.wait_for(running.writer.end_segment(), 10)

    store.run(work)
