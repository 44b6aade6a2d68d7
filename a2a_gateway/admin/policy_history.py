"""The revisions that have been in force, and what has used their rules."""

import asyncio
from typing import Annotated, TypedDict

import msgspec

from a2a_gateway._lib import clock
from a2a_gateway._lib.diffs import files_diff
from a2a_gateway._lib.text import quoted, timestamp
from a2a_gateway.admin.operation import AdminContext, AdminOperation, Arguments, Timestamp
from a2a_gateway.analysis.recorded_calls import REACHED_POLICY
from a2a_gateway.analysis.what_if import RuleReport
from a2a_gateway.audit.queries import Moment, as_text, record_field
from a2a_gateway.audit.reader import AuditReader
from a2a_gateway.audit.records import Record
from a2a_gateway.config.home import PolicyFiles
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.policy.rules import split_rules
from a2a_gateway.policy.vocabulary import READ_AUDIT, READ_TRUST
from a2a_gateway.reload.active_policy import RevisionRow
from a2a_gateway.revision.build import is_rules
from a2a_gateway.revision.revision import Revision

_USAGE_SECONDS = 30 * 86_400


class Count(Arguments, kw_only=True):
    limit: Annotated[int, msgspec.Meta(ge=1, le=200)] = 20


class Which(Arguments, kw_only=True):
    id: Annotated[str, msgspec.Meta(max_length=64)]
    """A revision's id, or the start of one."""


class Period(Arguments, kw_only=True):
    since: Moment | None = None
    """Default: 30 days ago."""


class Applied(msgspec.Struct):
    id: str
    applied_at: Timestamp
    by: str | None
    source: str | None
    files: list[str]
    """Those that differ from the revision before."""


class Kept(msgspec.Struct):
    id: str
    applied_at: Timestamp
    files: PolicyFiles
    diff: list[str]
    """The lines of a unified diff from the revision before."""


class RuleUse(msgspec.Struct):
    rule: RuleReport
    uses: int = 0
    last_used: Timestamp | None = None


class Usage(msgspec.Struct):
    revision: str
    since: Timestamp
    first_decision: Timestamp | None
    decisions: int
    rules: list[RuleUse]


class History(TypedDict):
    in_force: str
    revisions: list[Applied]
    """The newest first."""


def files_of(row: RevisionRow | None) -> PolicyFiles:
    return msgspec.json.decode(row.files, type=PolicyFiles) if row else {}


async def _rows(context: AdminContext, condition: str, values: list[object], most: int) -> list[RevisionRow]:
    return await context.admin.store.select(
        RevisionRow, f"WHERE {condition} ORDER BY position DESC LIMIT {most}", values
    )


async def revision_then(context: AdminContext, revision_id: str | None) -> Revision | None:
    """None if the store no longer has it, or this version cannot read it."""
    if revision_id == context.admin.in_force.revision.id:
        return context.admin.in_force.revision
    rows = await _rows(context, "id = ?", [revision_id], 1)
    return await asyncio.to_thread(rows[0].rebuilt) if rows else None


async def history(context: AdminContext, count: Count) -> History:
    rows = await _rows(context, "true", [], count.limit + 1)

    def changes(source: AuditReader) -> list[Record]:
        since = timestamp(rows[-1].applied_at - 60)
        source.skip_archives_before(since)
        found = source.newest("action = 'ChangePolicy' AND outcome = 'ok' AND time >= ?", [since], 10_000)
        return [msgspec.json.decode(row.leaf, type=Record) for row in found]

    events, revisions = await context.read_audit(changes), []
    for row, earlier in zip(rows[: count.limit], [*rows[1:], None], strict=False):
        at, old, new = timestamp(row.applied_at), files_of(earlier), files_of(row)
        # Its record is stamped just before it.
        event = next((each for each in events if each.revision == row.id and each.time <= at), None)
        changed = sorted(name for name in {*old, *new} if old.get(name) != new.get(name))
        by, source = (event.principal, event.details["source"]) if event else (None, None)
        revisions.append(Applied(row.id, at, by, source, changed))
    return {"in_force": context.admin.in_force.revision.id, "revisions": revisions}


async def revision(context: AdminContext, which: Which) -> Kept:
    query = "SELECT max(position) FROM revisions WHERE starts_with(id, ?) GROUP BY id"
    found = await context.admin.store.scan(lambda database: database.query(query, [which.id]))
    if len(found) != 1 or not which.id:
        problem = "More than one revision starts with" if found else "There is no revision"
        raise Refusal(Reason.NOT_FOUND, f"{problem} {quoted(which.id)}. See `a2a-gateway policy history`.")
    row, *earlier = await _rows(context, "position <= ?", [found[0][0]], 2)
    old, new = files_of(earlier[0] if earlier else None), files_of(row)
    return Kept(row.id, timestamp(row.applied_at), new, await asyncio.to_thread(files_diff, old, new))


async def usage(context: AdminContext, period: Period) -> Usage:
    current, since = context.admin.in_force.revision, as_text(period.since) or timestamp(clock.now() - _USAGE_SECONDS)

    def counts(source: AuditReader) -> list[tuple[str, str, int, str, str]]:
        source.skip_archives_before(since)
        columns = f"{record_field('revision')}, {record_field('rules')}, count(*), min(time), max(time)"
        return list(source.grouped(columns, f"time >= ? AND {REACHED_POLICY}", [since]))

    groups = await context.read_audit(counts)
    uses = {name: RuleUse(RuleReport.of(outline)) for name, outline in current.policy.outlines.items()}
    by_text, texts_then = {use.rule.text: use for use in uses.values()}, dict[str, dict[str, str]]()
    for revision_id, names, count, _, last in groups:
        for name in dict.fromkeys(msgspec.json.decode(names or "[]")):
            use = uses.get(name)
            if revision_id != current.id and ".cedar:" in name.lower():  # A rule without an @id may have moved.
                if revision_id not in texts_then:
                    texts_then[revision_id] = await _texts_by_place(context, revision_id)
                use = by_text.get(texts_then[revision_id].get(name, ""))
            if use:
                use.uses, use.last_used = use.uses + count, max(use.last_used or "", last)
    first = min((group[3] for group in groups), default=None)
    return Usage(current.id, since, first, sum(group[2] for group in groups), list(uses.values()))


async def _texts_by_place(context: AdminContext, revision_id: str) -> dict[str, str]:
    files = files_of(next(iter(await _rows(context, "id = ?", [revision_id], 1)), None))
    return {rule.place: rule.text for name, text in files.items() if is_rules(name) for rule in split_rules(name, text)}


OPERATIONS = (
    AdminOperation(
        "GET", "policy/history", READ_TRUST, Count, history, summary="List the revisions that have been in force"
    ),
    AdminOperation(
        "GET", "policy/revision", READ_TRUST, Which, revision, summary="Show a revision's files, and what it changed"
    ),
    AdminOperation(
        "GET",
        "policy/usage",
        READ_AUDIT,
        Period,
        usage,
        (READ_TRUST,),
        summary="Count the decisions that each rule has made",
    ),
)
