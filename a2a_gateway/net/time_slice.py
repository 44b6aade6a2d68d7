"""Time slices share the event loop. An await does not yield while input is buffered, so a loop must pause itself."""

import asyncio
import math
import time
from collections.abc import Hashable

from a2a_gateway._lib.shares import share_lock

PIECE_BYTES = 4096
"""The amount of input to parse at once. Even if it is all line ends, parsing it takes about one slice."""
_SHORTEST_SECONDS = 0.001  # A small call takes about a dozen iterations of the event loop, and may wait this in each.
_LONGEST_SECONDS = 0.025
_PART_OF_OTHER_WORK = 0.25


class TimeSlice:
    """A time slice is the time for which one loop may run before it lets the event loop serve others.

    The loops of one owner take turns, so a caller with many streams delays others no more than a caller with one. A new
    loop starts with no time, or many that begin together would each get a slice in the same iteration.
    """

    _granted_seconds = 0.0
    """The total time granted to all loops so far."""

    def __init__(self, owner: Hashable) -> None:
        self._owner, self._ends_at = owner, -math.inf

    def is_spent(self) -> bool:
        """Return whether `pause_if_spent` would pause. Asking costs less than awaiting it."""
        return time.monotonic() >= self._ends_at

    async def pause_if_spent(self) -> None:
        if time.monotonic() < self._ends_at:
            return
        async with share_lock((TimeSlice, self._owner)):
            paused_at, granted_before = time.monotonic(), TimeSlice._granted_seconds
            await asyncio.sleep(0)
        # A slice grows with other work, or a busy gateway would starve its streams. Other slices are left out of
        # that, or they would lengthen each other.
        now = time.monotonic()
        other_work = now - paused_at - (TimeSlice._granted_seconds - granted_before)
        seconds = min(max(_SHORTEST_SECONDS, _PART_OF_OTHER_WORK * other_work), _LONGEST_SECONDS)
        TimeSlice._granted_seconds += seconds
        self._ends_at = now + seconds
