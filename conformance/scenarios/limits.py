"""These functions take a caller up to one of the target's stated limits."""

import resource
import time
from collections.abc import Callable

from conformance.client.response import Response
from conformance.errors import NotRun
from conformance.suite_run import SuiteRun

_LARGEST_BODY_BYTES = 64 * 1024 * 1024
_SPARE_REQUESTS = 50
_SPARE_FILES = 200
_TRIES = 3


def stated_message_bytes(run: SuiteRun) -> int:
    """Return the stated size of the largest request. Raise NotRun if it is too large for a check to exceed."""
    if (most := int(run.stated("message_bytes"))) > _LARGEST_BODY_BYTES:
        raise NotRun("it sends no body over 64 MiB: lower message_bytes on a staging copy")
    return most


def reachable_limit(run: SuiteRun, name: str, requests_each: int) -> int:
    """Return a stated count. Raise NotRun if the requests that reach it are over the budget."""
    run.budget.require_requests((most := int(run.stated(name))) * requests_each + _SPARE_REQUESTS, name)
    return most


def reachable_streams(run: SuiteRun) -> int:
    """Return the stated cap on streams, and let this process hold both ends of that many."""
    most, (soft, hard) = reachable_limit(run, "open_streams", 2), resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < (files := 3 * most + _SPARE_FILES):
        try:
            resource.setrlimit(resource.RLIMIT_NOFILE, (files, hard))
        except (ValueError, OSError):
            raise NotRun(f"it needs {files} open files for open_streams: raise `ulimit -n`") from None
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
            if number in (0, most - 1) or not response.ok:  # A report has no use for a thousand equal steps.
                run.accepted(response, f"{what} {number + 1} of the {most} that the cap allows")
        elif not response.ok or time.monotonic() - began[number - most] < life:
            run.refused(response, f"one {what} more", 200, 429, 503)
            return
    raise NotRun(f"the first {what} expires before the cap is reached: lower the cap, or let each last longer")
