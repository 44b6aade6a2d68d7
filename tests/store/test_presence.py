import asyncio
from unittest import mock

from a2a_gateway.skills.records import RecordRow
from a2a_gateway.store import store as store_module
from a2a_gateway.store.presence import survey_keys
from a2a_gateway.store.tables import lookup_of
from a2a_gateway.store.transaction import KeyLocks
from tests.harness.store import record_row


def lookups(keys):
    return [lookup_of(RecordRow, "default", "c", str(key)) for key in keys]


def test_no_key_is_missed_whether_it_came_before_during_or_after_a_survey(store):
    store.run(lambda running: running.append(*map(record_row, range(3000))))

    async def work(running):
        loop, written = asyncio.get_running_loop(), 3000

        async def write_more():
            nonlocal written
            await running.append(*map(record_row, range(written, written := written + 50)))
            await running.follower.catch_up()

        def survey_then_write(database):
            surveyed = survey_keys(database)
            asyncio.run_coroutine_threadsafe(write_more(), loop).result(30)
            return surveyed

        for _ in range(4):
            assert all(map(running.writer.presence.may_have, lookups(range(written))))
            with mock.patch.object(store_module, "survey_keys", survey_then_write):
                await running.learn_keys()
            await write_more()
        assert all(await running.look_up(RecordRow, lookups(range(written))))
        assert sum(map(running.writer.presence.may_have, lookups(range(-2000, 0)))) < 40

    store.run(work)


def test_a_new_key_costs_a_query_only_if_the_caller_must_not_tell_it_from_an_old_one(store):
    async def work(running):
        await running.learn_keys()
        with mock.patch.object(running.follower, "read", wraps=running.follower.read) as read:
            assert await running.look_up(RecordRow, lookups(["new"])) == [None]
            assert read.call_count == 0
            assert await running.look_up(RecordRow, lookups(["new"]), discreet=True) == [None]
            assert read.call_count == 1

    store.run(work)


def test_a_key_passes_over_waiters_that_leave_before_or_just_after_their_turn():
    async def work():
        locks = KeyLocks()
        await locks.acquire(b"k")
        before, just_after, last = (asyncio.create_task(locks.acquire(b"k")) for _ in range(3))
        await asyncio.sleep(0)
        before.cancel()
        await asyncio.sleep(0)
        assert (just_after.done(), last.done()) == (False, False)
        locks.release([b"k"])
        just_after.cancel()
        await asyncio.wait_for(last, 10)
        locks.release([b"k"])
        assert (before.cancelled(), just_after.cancelled(), locks._waiting) == (True, True, {})

    asyncio.run(work())
