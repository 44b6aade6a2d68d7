"""records.get, records.list and records.history."""

from datetime import datetime
from itertools import accumulate
from typing import Annotated, Any

import msgspec
from msgspec import UNSET, UnsetType

from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.guard.origin import OriginLabel
from a2a_gateway.policy.vocabulary import CedarAction
from a2a_gateway.skills.records.rows import (
    RecordKey,
    RecordProvenance,
    RecordRow,
    microseconds,
    not_found,
    on_collection,
)
from a2a_gateway.skills.skill import ResourceName, SafeInteger, Skill, SkillContext, SkillInput
from a2a_gateway.store.database import Cursor, Database, select_rows
from a2a_gateway.store.key_index.queries import lacks_value, with_values
from a2a_gateway.store.large_values import position_filter
from a2a_gateway.store.store import Store

Moment = Annotated[datetime, msgspec.Meta(tz=True)]
PageSize = Annotated[int, msgspec.Meta(ge=1, le=1000)]
PageToken = Annotated[str, msgspec.Meta(max_length=1024)]

_NEVER = 2**62
_MOST_KEYS_AT_ONCE = 200_000


class GetRecordInput(SkillInput, kw_only=True):
    collection: ResourceName
    key: RecordKey
    version: SafeInteger | None = None
    as_of: Moment | None = None

    def __post_init__(self) -> None:
        if self.version is not None and self.as_of is not None:
            raise ValueError("Expected `version` or `as_of`, not both")


class GetRecordOutput(msgspec.Struct):
    value: Any
    version: int
    provenance: RecordProvenance


class ListRecordsInput(SkillInput, kw_only=True):
    collection: ResourceName
    prefix: PageToken = ""
    as_of: Moment | None = None
    page_size: PageSize = 100
    page_token: PageToken = ""


class RecordSummary(msgspec.Struct):
    key: str
    version: int
    provenance: RecordProvenance


class ListRecordsOutput(msgspec.Struct):
    records: list[RecordSummary]
    next_page_token: str


class RecordHistoryInput(SkillInput, kw_only=True):
    collection: ResourceName
    key: RecordKey
    page_size: PageSize = 100
    page_token: Annotated[str, msgspec.Meta(pattern=r"\A[0-9]{0,16}\Z")] = ""


class RecordVersion(msgspec.Struct, omit_defaults=True):
    version: int
    provenance: RecordProvenance
    value: Any | UnsetType = UNSET
    deleted: bool = False
    purged: bool = False

    @classmethod
    def of(cls, row: RecordRow) -> "RecordVersion":
        value = UNSET if row.value is None else msgspec.Raw(row.value)
        return cls(row.version, row.provenance(), value, row.deleted, row.value is None and not row.deleted)


class RecordHistoryOutput(msgspec.Struct):
    versions: list[RecordVersion]
    next_page_token: str


async def get(call: SkillContext, request: GetRecordInput) -> GetRecordOutput:
    key = (call.principal.project, request.collection, request.key)
    row = await call.store.latest(RecordRow, *key)
    if row and request.as_of and row.written_at > microseconds(request.as_of):
        row = await _version(call.store, row, await _version_at(call.store, row, microseconds(request.as_of)))
    elif row and request.version is not None and request.version != row.version:
        row = await _version(call.store, row, request.version)
    if row is None or row.deleted:
        raise not_found()
    if row.value is None:
        raise Refusal(Reason.RECORD_NOT_FOUND, "This version's value was purged.")
    call.output_origins.append(row.origin())
    return GetRecordOutput(msgspec.Raw(row.value), row.version, row.provenance())


async def _version(store: Store, newest: RecordRow, version: int) -> RecordRow | None:
    return next(iter(await _versions(store, newest, range(version, version + 1), 0)), None)


async def _versions(store: Store, newest: RecordRow, wanted: range, most_bytes: int) -> list[RecordRow]:
    """Those that exist, newest first. They are cut short after `most_bytes`, but not before the first."""
    existing = range(max(1, wanted.start), min(newest.version + 1, wanted.stop))
    rows = (await store.keys.versions(RecordRow, newest.lookup or b"", existing))[::-1]
    if any(map(lacks_value, rows)):
        return await store.scan(lambda database: with_values(database, rows, most_bytes))
    sizes = accumulate(len(row.value or b"") for row in rows)
    return rows[: max(1, sum(size <= most_bytes for size in sizes))]


async def _version_at(store: Store, newest: RecordRow, moment: int) -> int:
    """The last version written by then, or 0. It bisects, unless the clock has been set back between two."""
    if newest.is_out_of_order:
        query = "SELECT coalesce(max(version), 0) FROM records WHERE lookup = ? AND written_at <= ?"
        return int((await store.scan(lambda database: database.query(query, [newest.lookup, moment])))[0][0])
    earlier, later = 0, newest.version
    while later - earlier > 1:
        middle = (earlier + later) // 2
        [row] = await store.keys.versions(RecordRow, newest.lookup or b"", range(middle, middle + 1))
        earlier, later = (middle, later) if row.written_at <= moment else (earlier, middle)
    return earlier


async def list_records(call: SkillContext, request: ListRecordsInput) -> ListRecordsOutput:
    """A page's token is its last key, so paging skips and repeats nothing while others write."""
    until = microseconds(request.as_of) if request.as_of else _NEVER
    source = "(SELECT * REPLACE (NULL::BLOB AS value) FROM records)"

    def read(database: Database) -> tuple[ListRecordsOutput, list[OriginLabel]]:
        """The page is made here too, since a large one would hold up the event loop."""
        with database.transaction() as cursor:
            positions = _live_positions(cursor, call.principal.project, request, until)
            rows = (
                select_rows(cursor, RecordRow, f"{source} WHERE {position_filter(positions)} ORDER BY key", [])
                if positions
                else []
            )
        page = [RecordSummary(row.key, row.version, row.provenance()) for row in rows[: request.page_size]]
        return ListRecordsOutput(page, page[-1].key if len(rows) > len(page) else ""), [
            row.origin() for row in rows[: len(page)]
        ]

    listing, origins = await call.store.scan(read)
    call.output_origins.extend(origins)
    return listing


def _live_positions(cursor: Cursor, project: str, request: ListRecordsInput, until: int) -> list[int]:
    """Those of one more record than the page holds, if there are that many.

    It takes a bounded run of keys at a time, since grouping a whole collection would take all of DuckDB's memory.
    """
    rows = "FROM records WHERE project_id = ? AND collection = ? AND starts_with(key, ?) AND key > ?"
    run_end = f"SELECT max(key), count(*) FROM (SELECT key {rows} AND version = 1 ORDER BY key LIMIT ?)"
    live = f"""SELECT max(position) {rows} AND key <= ? AND written_at <= ?
               GROUP BY key HAVING NOT arg_max(deleted, position) ORDER BY key LIMIT ?"""
    positions: list[int] = []
    after, run_keys = request.page_token, 2 * request.page_size
    while wanted := request.page_size + 1 - len(positions):
        which = [project, request.collection, request.prefix, after]
        [(after, count)] = cursor.execute(run_end, [*which, run_keys]).fetchall()
        positions += (position for (position,) in cursor.execute(live, [*which, after, until, wanted]).fetchall())
        if count < run_keys:
            break
        run_keys = min(8 * run_keys, _MOST_KEYS_AT_ONCE)
    return positions


async def history(call: SkillContext, request: RecordHistoryInput) -> RecordHistoryOutput:
    newest = await call.store.latest(RecordRow, call.principal.project, request.collection, request.key)
    if newest is None:
        raise not_found()
    end = min(int(request.page_token or _NEVER), newest.version + 1)
    # A page of large values is cut short, so that it fits a reply.
    rows = await _versions(call.store, newest, range(end - request.page_size, end), call.limits.message_bytes // 2)
    if not rows:
        raise not_found()
    call.output_origins.extend(row.origin() for row in rows)
    return RecordHistoryOutput(list(map(RecordVersion.of, rows)), str(rows[-1].version) if rows[-1].version > 1 else "")


GET = Skill(
    CedarAction("records.get", "read", "Collection"),
    "Read a record with its version and who wrote it: the current value, one `version`, or the one `as_of` a time.",
    {"collection": "notes", "key": "greeting"},
    GetRecordInput,
    GetRecordOutput,
    on_collection,
    get,
)
LIST = Skill(
    CedarAction("records.list", "read", "Collection"),
    "List a collection's keys in order, without their values, a page at a time.",
    {"collection": "notes", "prefix": "greet"},
    ListRecordsInput,
    ListRecordsOutput,
    on_collection,
    list_records,
)
HISTORY = Skill(
    CedarAction("records.history", "read", "Collection"),
    "Read a record's versions, newest first, a page at a time.",
    {"collection": "notes", "key": "greeting"},
    RecordHistoryInput,
    RecordHistoryOutput,
    on_collection,
    history,
)
