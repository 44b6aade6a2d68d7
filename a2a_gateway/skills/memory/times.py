"""Dates and times in memory entries. Each is a moment, or a whole day in UTC."""

import time
from datetime import UTC, datetime
from typing import Annotated, NamedTuple

import msgspec

from a2a_gateway._lib import clock
from a2a_gateway._lib.text import quoted
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.skills.records.rows import microseconds

When = Annotated[
    str,
    msgspec.Meta(
        pattern=r"\A[0-9]{4}-[0-9]{2}-[0-9]{2}(T[0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]{1,9})?(Z|[+-][0-9]{2}:[0-9]{2}))?\Z",
        description="A date such as 2026-03-02, or a time with its zone such as 2026-03-02T14:30:00Z.",
    ),
]

DAY = 86_400 * 10**6
_DATE_LENGTH = 10
_MAX_CLOCK_SKEW = 300 * 10**6
_MAX_ZONE_OFFSET = 14 * 3600 * 10**6


class TimeSpan(NamedTuple):
    """A period in microseconds, including both ends."""

    first: int = -(2**62)
    last: int = 2**62


def day_of(when: str) -> str:
    """Return the date, in the writer's own time zone."""
    return when[:_DATE_LENGTH]


def span_of(when: str) -> TimeSpan:
    try:
        moment = datetime.fromisoformat(when)
    except ValueError:
        raise Refusal(Reason.INVALID_PARAMS, f"{quoted(when)} is no date or time.") from None
    first = microseconds(moment if moment.tzinfo else moment.replace(tzinfo=UTC))
    return TimeSpan(first, first + DAY - 1 if len(when) == _DATE_LENGTH else first)


def between(since: str | None, until: str | None) -> TimeSpan:
    span = TimeSpan((span_of(since) if since else TimeSpan()).first, (span_of(until) if until else TimeSpan()).last)
    if span.first > span.last:
        raise Refusal(Reason.INVALID_PARAMS, f"The period from {since} to {until} ends before it begins.")
    return span


def require_past(when: str) -> None:
    latest = max(clock.now_micros(), time.time_ns() // 1000)  # The time may be the gateway's or a caller's.
    if span_of(when).first > latest + (_MAX_ZONE_OFFSET if len(when) == _DATE_LENGTH else _MAX_CLOCK_SKEW):
        raise Refusal(Reason.INVALID_PARAMS, f"{when} is in the future, and memory holds only what has happened.")
