"""The threads and the event loop are shared out by caller, and work that nobody waits for ends."""

import asyncio
import threading
from contextlib import suppress

import duckdb
import pytest

from a2a_gateway._lib.cancellation import WorkCancelled, interruptible, raise_if_cancelled
from a2a_gateway._lib.offload import run_throttled
from a2a_gateway._lib.shares import GATEWAY_SHARE, CallerShare, FairExecutor, counted_against, let_others_run

ANN, BEA = CallerShare("ann"), CallerShare("bea")
PATIENCE_SECONDS = 30
ENDLESS_QUERY = "SELECT sum(hash(i)) FROM range(1_000_000_000_000) numbers(i)"


def submit(pool, share, work, *arguments):
    with counted_against(share):
        return pool.submit(work, *arguments)


def test_one_caller_does_not_hold_every_thread():
    release = threading.Event()
    with FairExecutor("test", threads=2, threads_each=1) as pool:
        heavy = [submit(pool, ANN, release.wait, PATIENCE_SECONDS) for _ in range(20)]
        assert submit(pool, BEA, str, 1).result(PATIENCE_SECONDS) == "1"
        assert submit(pool, GATEWAY_SHARE, str, 2).result(PATIENCE_SECONDS) == "2"
        assert not any(job.done() for job in heavy)
        release.set()
    assert all(job.result() for job in heavy)


def test_callers_take_turns_when_every_thread_is_busy():
    began, release, order = threading.Event(), threading.Event(), []
    with FairExecutor("test", threads=1, threads_each=1) as pool:
        submit(pool, ANN, lambda: (began.set(), release.wait(PATIENCE_SECONDS)))
        assert began.wait(PATIENCE_SECONDS)
        for share in (ANN, ANN, ANN, BEA, BEA, GATEWAY_SHARE):
            submit(pool, share, order.append, share)
        release.set()
    assert order == [BEA, GATEWAY_SHARE, ANN, BEA, ANN, ANN]


def test_every_job_runs_once_and_a_failure_reaches_its_caller():
    with FairExecutor("test", threads=4, threads_each=2) as pool:
        jobs = [submit(pool, CallerShare(str(number % 7)), int, number) for number in range(2000)]
        with pytest.raises(ValueError, match="invalid literal"):
            submit(pool, ANN, int, "x").result(PATIENCE_SECONDS)
        assert [job.result(PATIENCE_SECONDS) for job in jobs] == list(range(2000))


def test_a_cancelled_job_that_is_queued_never_runs():
    release, ran = threading.Event(), []
    with FairExecutor("test", threads=2, threads_each=1) as pool:
        submit(pool, ANN, release.wait, PATIENCE_SECONDS)
        dropped, _ = submit(pool, ANN, ran.append, "dropped"), submit(pool, ANN, ran.append, "kept")
        dropped.cancel()
        release.set()
    assert ran == ["kept"]


def loop_in_python(began):
    began.set()
    while True:
        raise_if_cancelled()


def query_in_duckdb(began, cancelled=None):
    with duckdb.connect() as cursor, interruptible(cursor.interrupt):
        began.set()
        assert cancelled is None or cancelled.wait(PATIENCE_SECONDS)
        cursor.execute(ENDLESS_QUERY).fetchall()


@pytest.mark.parametrize("work", [loop_in_python, query_in_duckdb])
def test_cancelling_the_task_ends_work_that_is_running(work):
    async def cancel_then_work():
        asyncio.get_running_loop().set_default_executor(FairExecutor("test", threads=1, threads_each=1))
        task = asyncio.create_task(asyncio.to_thread(work, began := threading.Event()))
        await asyncio.sleep(0)
        assert began.wait(PATIENCE_SECONDS)
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task
        return await asyncio.wait_for(asyncio.to_thread(lambda: raise_if_cancelled() or "free"), PATIENCE_SECONDS)

    assert asyncio.run(cancel_then_work()) == "free"


def test_a_query_that_begins_after_the_cancellation_is_interrupted_too():
    began, cancelled = threading.Event(), threading.Event()
    with FairExecutor("test", threads=1, threads_each=1) as pool:
        job = submit(pool, ANN, query_in_duckdb, began, cancelled)
        assert began.wait(PATIENCE_SECONDS)
        job.cancel()
        cancelled.set()
        assert isinstance(job.exception(PATIENCE_SECONDS), WorkCancelled)


def test_many_tasks_of_one_caller_get_no_more_of_the_event_loop_than_one_task():
    steps = []

    async def work(share):
        with counted_against(share):
            for _ in range(10):
                await let_others_run()
                steps.append(share)

    async def together():
        await asyncio.gather(*(work(ANN) for _ in range(50)), work(BEA))

    asyncio.run(together())
    assert steps[:21].count(BEA) == 10
    assert steps.count(ANN) == 500


def test_a_comparison_in_a_thread_gets_one_slice_for_each_pass_of_the_event_loop(monkeypatch):
    monkeypatch.setattr("a2a_gateway._lib.offload._SLICE_SECONDS", 0)
    monkeypatch.setattr("a2a_gateway._lib.offload._LONGEST_PAUSE_SECONDS", PATIENCE_SECONDS)
    passes, seen = [], set()

    def work():
        for _ in range(50):
            raise_if_cancelled()
            seen.add(len(passes))

    async def count_passes():
        job = asyncio.ensure_future(run_throttled(work))
        while not job.done():
            passes.append(await asyncio.sleep(0))

    asyncio.run(count_passes())
    assert len(seen) >= 25  # Two steps can see one count, since a pass may wake the thread before it counts.
