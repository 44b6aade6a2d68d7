"""Keeping a copy of something that another server has: in the background, and one fetch at a time."""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import Context

from a2a_gateway._lib import clock

RETRY_SECONDS = 1  # The least time between fetches of a card that is not to be had, however many ask for it.


class BackgroundTasks:
    """All that are under way, so that they can be stopped."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()

    def keep(self, task: asyncio.Task[None]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)


class BackgroundRefresher:
    def __init__(self, refresh: Callable[[], Awaitable[None]], fetches: BackgroundTasks) -> None:
        self._refresh, self._fetches = refresh, fetches
        self._task: asyncio.Task[None] | None = None
        self._ended_at, self._is_outdated = float("-inf"), False

    def begin(self) -> None:
        """A fetch that is under way does not count: it may have begun before what is looked for."""
        self._is_outdated = True
        if self._is_idle:
            self._task = asyncio.create_task(self._run(), context=Context())
            self._fetches.keep(self._task)

    def begin_if_older(self, seconds: float) -> None:
        if self._is_idle and self.age >= seconds:
            self.begin()

    @property
    def age(self) -> float:
        """Infinite until a fetch has ended. It goes by the clock that the copy lapses by."""
        return clock.now() - self._ended_at

    async def settle(self) -> None:
        if self._task:
            await asyncio.shield(self._task)

    @property
    def _is_idle(self) -> bool:
        return self._task is None or self._task.done()

    async def _run(self) -> None:
        while self._is_outdated:
            self._is_outdated = False
            try:
                await self._refresh()
            finally:
                self._ended_at = clock.now()
