import asyncio
from contextlib import AsyncExitStack

import pytest

from a2a_gateway._lib import clock
from a2a_gateway.errors import Refusal
from a2a_gateway.state.shared_limits import SharedRateLimiter
from a2a_gateway.store.short_lived import open_short_lived
from tests.harness.postgres import Relay
from tests.harness.store import SharedStore

VALUES = "FROM gateway_short_lived WHERE name <> ''"


@pytest.fixture
def shared(tmp_path, postgres):
    return SharedStore(tmp_path, postgres)


def run(shared, work, port=None):
    """Call `work` with two replicas' states, and then their stores."""

    async def opened(*stores):
        async with AsyncExitStack() as stack:
            await work(*[await stack.enter_async_context(open_short_lived(each, "epoch")) for each in stores], *stores)

    shared.run(opened, "a", "b", port=port)


def test_each_name_and_value_goes_to_one_of_many_who_race_and_leaves_when_it_expires(shared):
    async def work(a, b, *_):
        until, names = clock.now() + 60, [str(number) for number in range(50)]
        uses = [state.use_up(name, until) for state, order in ((a, names), (b, names[::-1])) for name in order * 2]
        assert sum(await asyncio.gather(*uses)) == len(names)
        await a.keep("code", b"user", until)
        taken = await asyncio.gather(*(state.recall("code", and_forget=True) for state in (a, b, a, b)))
        assert (list(filter(None, taken)), a.secret) == ([b"user"], b.secret)
        await a.keep("old", b"", clock.now() - 60)
        await b.drop_expired()
        assert shared.sql(f"SELECT count(*) {VALUES}") == [(len(names),)]

    run(shared, work)


def test_the_database_can_neither_read_nor_move_nor_prolong_a_value(shared):
    async def work(a, b, *_):
        until = clock.now() + 60
        for name, ends in (("admin", until), ("guest", until + 1), ("ended", clock.now())):
            await a.keep(name, name.encode(), ends)
        stored = b"".join(name + content for name, content in shared.sql(f"SELECT name, content {VALUES}"))
        assert (b"admin" in stored, await b.recall("guest")) == (False, b"guest")
        admins = f"SELECT content {VALUES} AND until = %s"
        shared.sql(f"UPDATE gateway_short_lived SET content = ({admins}) WHERE until = %s", until, until + 1)
        shared.sql("UPDATE gateway_short_lived SET until = 'infinity'")
        assert [await b.recall(name) for name in ("admin", "guest", "ended")] == [b"admin", None, None]

    run(shared, work)


def test_a_use_whose_answer_was_lost_counts_once(shared):
    async def work(a, b, *_):
        marks = []

        def loses_one_answer(is_request, data):
            if is_request and b"\0\0\0\3use" in data:
                marks.append("sent")
            elif marks == ["sent"] and b"short_lived" in data:
                marks.append("lost")
                return True
            return False

        relay.cuts, until = loses_one_answer, clock.now() + 60
        assert [await state.use_up("proof", until) for state in (a, b, a)] == [True, False, False]
        assert marks[:3] == ["sent", "lost", "sent"]

    with Relay(shared.server.port) as relay:
        run(shared, work, relay.port)


def test_what_was_checked_before_the_used_names_were_lost_cannot_be_used(shared):
    async def work(a, b, *_):
        until, secret = clock.now() + 60, a.secret
        assert await a.use_up("code", until)
        with a.same_secret():
            shared.sql("TRUNCATE gateway_short_lived")
            await a.recall("anything")
            for state in (a, b):
                with pytest.raises(Refusal, match="unavailable"):
                    await state.use_up("code", until)
        assert a.secret == b.secret != secret
        assert await a.use_up("another code", until)

    run(shared, work)


def test_a_caller_has_its_whole_rate_on_one_replica_and_no_more_on_two(shared):
    async def work(a, b, *stores):
        for store in stores:
            await store.replicas.catch_up()
        limiters = [SharedRateLimiter(state, store.replicas) for state, store in zip((a, b), stores, strict=True)]

        async def served(caller, route):
            count = 0
            for limiter in route:
                count += not limiter.spend(caller, rate=0.001, burst=6)
                for each in (limiter, *limiters):
                    await each.exchange_reports()
            return count

        assert [await served("one", limiters[:1] * 10), await served("both", limiters * 5)] == [6, 6]
        assert await served("one", limiters[1:]) == 0

    run(shared, work)
