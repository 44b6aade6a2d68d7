"""Sharing the event loop. An await returns at once while input is buffered, so a loop over it must pause by itself."""

import asyncio
import math
import time
from collections.abc import Hashable
from weakref import WeakValueDictionary

PIECE_BYTES = 4096
"""How much input to parse at once. Even if it is all line ends, that takes about one slice."""
_SLICE_SECONDS = 0.002  # A small call takes about a dozen iterations of the event loop, and may wait this in each.
_QUEUES: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()


class TimeSlice:
    """The time for which one loop may run before it lets the event loop serve others.

    The loops of one owner take turns, so a caller with many streams delays others no more than a caller with one.
    A new loop has no time yet, or many that begin together would each have a slice in the same iteration.
    """

    def __init__(self, owner: Hashable) -> None:
        self._owner, self._ends_at = owner, -math.inf

    async def pause_if_spent(self) -> None:
        if time.monotonic() >= self._ends_at:
            async with _QUEUES.setdefault(self._owner, asyncio.Lock()):
                await asyncio.sleep(0)
            self._ends_at = time.monotonic() + _SLICE_SECONDS
