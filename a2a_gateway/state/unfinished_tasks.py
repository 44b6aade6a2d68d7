"""The count behind the limit `unfinished_tasks`."""

import asyncio
import heapq
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

_CONCURRENT_POLLS = 8
_MAX_REPEAT_POLLS = 32  # For each send. Otherwise a refused send would cost the agent a call for every task.
_NEVER = float("-inf")


@dataclass(slots=True)
class _CountedTask:
    """When a task began to count, and when its agent was last asked about it, by the monotonic clock."""

    since: float
    asked_at: float = _NEVER


class UnfinishedTasks:
    """The count of one caller's tasks at one agent that were not seen to end, plus sends that may create more."""

    def __init__(self, task_seconds: float) -> None:
        self._task_seconds = task_seconds
        self._tasks: dict[str, _CountedTask] = {}
        """By id, the oldest first."""
        self._reserved = self._waiting = 0
        self._turn, self._changed = asyncio.Lock(), asyncio.Event()

    @property
    def is_idle(self) -> bool:
        return not (self._count() or self._reserved or self._waiting)

    def add(self, task_id: str) -> None:
        self._tasks.setdefault(task_id, _CountedTask(time.monotonic()))

    def remove(self, task_id: str) -> None:
        if self._tasks.pop(task_id, None):
            self._changed.set()

    def release(self) -> None:
        """Give back the room that was reserved."""
        self._reserved -= 1
        if self._waiting:
            self._changed.set()

    def try_reserve(self, limit: int) -> bool:
        """Take room for one more task, if there is some that no earlier send is waiting for."""
        return not self._waiting and self._take(limit)

    async def reserve(self, limit: int, has_ended: Callable[[str], Awaitable[bool]], max_wait_seconds: float) -> bool:
        """Wait for the room that `try_reserve` did not find and take it, or return False.

        A task may have ended unseen, so at the limit the agent is polled until there is room: first for tasks that were
        never polled, then for a few that have waited longest. Sends take turns to poll, which bounds the agent's load,
        and each answer serves every waiting send.
        """
        began, asked_again = time.monotonic(), 0
        self._waiting += 1
        try:
            async with asyncio.timeout(max_wait_seconds), self._turn:
                while not self._take(limit):
                    if asked_again < _MAX_REPEAT_POLLS and (unasked := self._not_asked_since(began)):
                        asked_again += sum(self._tasks[each].asked_at != _NEVER for each in unasked)
                        await asyncio.gather(*(self._ask(task_id, has_ended) for task_id in unasked))
                    elif self._count() >= limit:
                        return False
                    else:  # The rest are sends under way, which may yet be answered with no task or a finished one.
                        self._changed.clear()
                        await self._changed.wait()
        except TimeoutError:
            return False
        finally:
            self._waiting -= 1
        return True

    def _take(self, limit: int) -> bool:
        has_room = self._count() + self._reserved < limit
        self._reserved += has_room
        return has_room

    def _count(self) -> int:
        oldest = time.monotonic() - self._task_seconds
        while self._tasks and self._tasks[first := next(iter(self._tasks))].since <= oldest:
            del self._tasks[first]
        return len(self._tasks)

    def _not_asked_since(self, moment: float) -> list[str]:
        unasked = (task_id for task_id, task in self._tasks.items() if task.asked_at < moment)
        return heapq.nsmallest(_CONCURRENT_POLLS, unasked, key=lambda task_id: self._tasks[task_id].asked_at)

    async def _ask(self, task_id: str, has_ended: Callable[[str], Awaitable[bool]]) -> None:
        if task := self._tasks.get(task_id):
            task.asked_at = time.monotonic()
            if await has_ended(task_id):
                self.remove(task_id)
