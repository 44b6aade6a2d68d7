import asyncio

from a2a_gateway.store.transaction import KeyLocks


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
        assert (locks.try_acquire([b"k"]), locks.try_acquire([b"j", b"k"]), locks.try_acquire([b"j"])) == (
            True,
            False,
            True,
        )

    asyncio.run(work())
