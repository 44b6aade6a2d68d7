"""One caller's queries take neither every thread nor all of DuckDB's memory, and end when it leaves."""

import asyncio

from a2a_gateway._lib.shares import CallerShare, counted_against
from a2a_gateway.skills.records.rows import RecordRow
from tests.harness.store import BareStore, record_row

ENDLESS = "SELECT sum(hash(i)) FROM range(1_000_000_000_000) numbers(i)"
# As a listing of 200,000 keys of the greatest length does, it groups more than fits in 128 MiB.
GROUPING = "SELECT max(i) FROM range(200_000) numbers(i) GROUP BY repeat(md5(i::VARCHAR), 32) ORDER BY 1 LIMIT 1"
PATIENCE_SECONDS = 120


def scan(running, caller, work):
    with counted_against(CallerShare(caller, is_for_reads=True)):
        return asyncio.create_task(running.scan(work))


def ask(running, caller, query):
    return scan(running, caller, lambda database: database.query(query))


def test_endless_queries_hold_up_only_their_caller_until_it_leaves(store):
    async def work(running):
        async with asyncio.timeout(PATIENCE_SECONDS):
            endless = [ask(running, "ann", ENDLESS) for _ in range(20)]
            await running.append(record_row(0))
            assert await ask(running, "bea", "SELECT count(*) FROM records") == [(1,)]
            assert len(await running.select(RecordRow, "")) == 1
            assert not any(each.done() for each in endless)
            for each in endless:
                each.cancel()
            assert await ask(running, "ann", "SELECT 1") == [(1,)]
            assert running.failure is None

    store.run(work)


def test_queries_that_need_more_than_the_memory_fail_neither_each_other_nor_the_applier(tmp_path):
    under_way, counts = [], []

    def group(database):
        under_way.append(None)
        counts.append(len(under_way))
        found = database.query(GROUPING)
        under_way.pop()
        return found

    async def work(running):
        queries, written = [scan(running, caller, group) for caller in ("ann", "bea", "cal", "dee")], 0
        while (await asyncio.wait(queries, timeout=0.2))[1]:
            await running.append(*(record_row(written + number) for number in range(100)))
            await running.applier.catch_up()
            written += 100
        assert [each.result() for each in queries] == [[(0,)]] * len(queries)
        assert await ask(running, "bea", "SELECT count(*) FROM records") == [(written,)]

    BareStore(tmp_path / "data", memory_bytes=128 * 2**20).run(work)
    assert max(counts) == 2, "each is to have 64 MiB"
