"""Activity counts a period of the audit log: calls over time, the reasons for refusals, and who calls whom."""

from collections import Counter
from typing import Annotated

import msgspec
from msgspec import Meta

from a2a_gateway._lib.text import timestamp
from a2a_gateway.audit.queries import ROUTINE, record_field
from a2a_gateway.audit.reader import AuditReader

_MOST_REASONS, _MOST_LINKS = 10, 100
_SIGN_IN_PAGE = f"principal IS NULL AND coalesce({record_field('via')}, '') = 'console'"
# An MCP client's first request has no token, because the 401 is what tells it where to get one.
_MCP_CHALLENGE = f"coalesce({record_field('via')} = 'mcp' AND {record_field('reason')} = 'UNAUTHENTICATED', false)"
_IS_ROUTINE = f"CASE outcome WHEN 'allow' THEN {ROUTINE} ELSE {_SIGN_IN_PAGE} OR {_MCP_CHALLENGE} END"
_CALLS = f"kind = 'decision' AND time >= ? AND NOT ({_IS_ROUTINE})"
_FAILURES = f"kind = 'result' AND time >= ? AND outcome = 'failed' AND {record_field('details.operation')} IS NULL"
# All of the store's resources count as one target, and so does all that one tool server serves.
_CALLED = r"""CASE WHEN regexp_matches(resource, '^(Tool|Resource|Prompt|Log)::')
THEN 'ToolServer::"' || regexp_extract(resource, '"([^."]*)', 1) || '"'
WHEN regexp_matches(resource, '^(Agent|ToolServer|Gateway)::') THEN resource ELSE 'Agent::"store"' END"""


class Slot(msgspec.Struct):
    """The numbers of allowed and refused calls in one interval of time."""

    start: str
    allowed: int = 0
    refused: int = 0


class ReasonCount(msgspec.Struct):
    """The number of calls that were refused for one reason."""

    reason: str
    count: int


class Link(msgspec.Struct):
    """The numbers of calls from one caller to one agent or tool server."""

    caller: Annotated[str, Meta(description="The last actor, or the principal if there is no actor.")]
    """The last actor of a delegated call, or else the principal."""
    called: str
    allowed: int = 0
    refused: int = 0


class Activity(msgspec.Struct):
    """The calls of a period. Admins' allowed calls and successful authentications are left out."""

    slot_seconds: int
    slots: list[Slot]
    reasons: list[ReasonCount]
    failed: Annotated[int, Meta(description="The allowed calls that ended in an error.")]
    """The number of allowed calls that ended in an error."""
    links: list[Link]
    only_counted: Annotated[int, Meta(description="Requests that have no record, and are in no other count.")]
    """The number of requests that have no record of their own, and so are in none of the other counts."""


def activity(source: AuditReader, now: float, slot_seconds: int, slot_count: int) -> Activity:
    start = (int(now) // slot_seconds + 1 - slot_count) * slot_seconds
    slots, since = [Slot(timestamp(start + n * slot_seconds)) for n in range(slot_count)], [timestamp(start)]
    source.skip_archives_before(since[0])
    counts = "count(*) FILTER (outcome = 'allow'), count(*) FILTER (outcome = 'deny')"
    slot = f"(epoch(time[:19]::TIMESTAMP)::BIGINT - {start}) // {slot_seconds}"
    for number, allowed, refused in source.grouped(f"{slot}, {counts}", _CALLS, since):
        _add(slots[min(number, slot_count - 1)], allowed, refused)

    reasons: Counter[str] = Counter()
    for reason, count in source.grouped(f"{record_field('reason')}, count(*)", f"{_CALLS} AND outcome = 'deny'", since):
        reasons[reason or "unknown"] += count

    links: dict[tuple[str, str], Link] = {}
    pair, busiest = (
        f"coalesce({record_field('actors[#-1]')}, principal), {_CALLED}",
        f"count(*) DESC LIMIT {_MOST_LINKS}",
    )
    between = f"{_CALLS} AND principal IS NOT NULL AND NOT {ROUTINE}"
    for caller, called, allowed, refused in source.grouped(f"{pair}, {counts}", between, since, busiest):
        _add(links.setdefault((caller, called), Link(caller, called)), allowed, refused)

    summaries = source.grouped(f"sum({record_field('details.total')}::BIGINT)", "kind = 'summary' AND time >= ?", since)
    return Activity(
        slot_seconds,
        slots,
        [ReasonCount(*each) for each in reasons.most_common(_MOST_REASONS)],
        sum(count for (count,) in source.grouped("count(*)", _FAILURES, since)),
        sorted(links.values(), key=lambda link: -link.allowed - link.refused)[:_MOST_LINKS],
        sum(total or 0 for (total,) in summaries),
    )


def _add(tally: Slot | Link, allowed: int, refused: int) -> None:
    tally.allowed += allowed
    tally.refused += refused
