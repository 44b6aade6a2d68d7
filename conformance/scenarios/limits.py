"""These functions take a caller up to one of the target's stated limits."""

import time
from collections.abc import Callable

from conformance.client.response import Response
from conformance.errors import NotRun
from conformance.suite_run import SuiteRun

_LARGEST_BODY_BYTES = 64 * 1024 * 1024
_MOST_AT_ONCE = 64
_TRIES = 3


def stated_message_bytes(run: SuiteRun) -> int:
    """Return the stated size of the largest request. Raise NotRun if it is too large for a check to exceed."""
    if (most := int(run.stated("message_bytes"))) > _LARGEST_BODY_BYTES:
        raise NotRun("it sends no body over 64 MiB: lower message_bytes on a staging copy")
    return most


def reachable_limit(run: SuiteRun, name: str) -> int:
    """Return a stated count. Raise NotRun if it is too large for a check to reach."""
    if (most := int(run.stated(name))) > _MOST_AT_ONCE:
        raise NotRun(f"it would have to reach {name}: on a staging copy, lower that to {_MOST_AT_ONCE} or less")
    return most


def exceed_cap(run: SuiteRun, what: str, most: int, life: float, start: Callable[[bool], Response]) -> None:
    """Expect `most` calls of `start` to succeed and the next to be refused.

    `start` is told whether its call is within the cap. If an earlier call may have expired, its place is filled again.
    """
    began: list[float] = []
    for number in range(_TRIES * (most + 1)):
        began.append(time.monotonic())
        response = start(number < most)
        if number < most:
            run.accepted(response, f"a {what} within the cap")
        elif not response.ok or time.monotonic() - began[number - most] < life:
            run.refused(response, f"one {what} more", 200, 429, 503)
            return
    raise NotRun(f"the first {what} expires before the cap is reached: lower the cap, or let each last longer")
