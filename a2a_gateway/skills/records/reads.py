"""The skills that read records: records.get, records.list and records.history."""

from datetime import datetime
from itertools import accumulate
from typing import Annotated, Any

import msgspec
from msgspec import UNSET, UnsetType

from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.guard.origin_label import OriginLabel
from a2a_gateway.policy.vocabulary import CedarAction
from a2a_gateway.skills.fields import NumberToken
from a2a_gateway.skills.records.rows import RecordKey, RecordProvenance, RecordRow, microseconds, not_found
from a2a_gateway.skills.skill import ResourceName, SafeInteger, SkillContext, SkillInput, skill
from a2a_gateway.store.database import Cursor, Database, select_rows
from a2a_gateway.store.key_index.queries import lacks_value, with_values
from a2a_gateway.store.large_values import position_filter
from a2a_gateway.store.store import Store

Moment = Annotated[datetime, msgspec.Meta(tz=True)]
PageSize = Annotated[int, msgspec.Meta(ge=1, le=1000)]
PageToken = Annotated[str, msgspec.Meta(max_length=1024)]

_NEVER = 2**62
_MAX_KEYS_AT_ONCE = 200_000


class GetRecordInput(SkillInput, kw_only=True):
    """The input of records.get."""

    collection: ResourceName
    key: RecordKey
    version: SafeInteger | None = None
    as_of: Moment | None = None

    def __post_init__(self) -> None:
        if self.version is not None and self.as_of is not None:
            raise ValueError("Expected `version` or `as_of`, not both")


class GetRecordOutput(msgspec.Struct):
    """The output of records.get."""

    value: Any
    version: int
    provenance: RecordProvenance


class ListRecordsInput(SkillInput, kw_only=True):
    """The input of records.list."""

    collection: ResourceName
    prefix: PageToken = ""
    as_of: Moment | None = None
    page_size: PageSize = 100
    page_token: PageToken = ""


class RecordSummary(msgspec.Struct):
    """A record without its value, as records.list returns it."""

    key: str
    version: int
    provenance: RecordProvenance


class ListRecordsOutput(msgspec.Struct):
    """The output of records.list."""

    records: list[RecordSummary]
    next_page_token: str


class RecordHistoryInput(SkillInput, kw_only=True):
    """The input of records.history."""

    collection: ResourceName
    key: RecordKey
    page_size: PageSize = 100
    page_token: NumberToken = ""


class RecordVersion(msgspec.Struct, omit_defaults=True):
    """One version of a record, as records.history and an export return it."""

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
    """The output of records.history."""

    versions: list[RecordVersion]
    next_page_token: str


@skill(
    CedarAction("records.get", "read", "Collection"),
    "Read a record with its version and who wrote it: the current value, one `version`, or the one `as_of` a time.",
    {"collection": "notes", "key": "greeting"},
    refuses_secrets=False,
)
async def get(call: SkillContext, request: GetRecordInput) -> GetRecordOutput:
    key = (call.principal.project, request.collection, request.key)
    row = await call.store.latest(RecordRow, *key)
    version = request.version
    if row and request.as_of and row.written_at > microseconds(request.as_of):
        version = await _version_at(call.store, row, microseconds(request.as_of))
    if row and version is not None and version != row.version:
        row = next(iter(await _versions(call.store, row, range(version, version + 1), 0)), None)
    if row is None or row.deleted:
        raise not_found()
    if row.value is None:
        raise Refusal(Reason.RECORD_NOT_FOUND, "This version's value was purged.")
    call.output_origins.append(row.origin())
    return GetRecordOutput(msgspec.Raw(row.value), row.version, row.provenance())


async def _versions(store: Store, newest: RecordRow, wanted: range, max_bytes: int) -> list[RecordRow]:
    """Return the wanted versions that exist, newest first.

    The list ends at `max_bytes`, but always includes the first.
    """
    existing = range(max(1, wanted.start), min(newest.version + 1, wanted.stop))
    rows = (await store.key_index.versions(RecordRow, newest.lookup or b"", existing))[::-1]
    if any(map(lacks_value, rows)):
        return await store.scan(lambda database: with_values(database, rows, max_bytes))
    sizes = accumulate(len(row.value or b"") for row in rows)
    return rows[: max(1, sum(size <= max_bytes for size in sizes))]


async def _version_at(store: Store, newest: RecordRow, moment: int) -> int:
    """Return the last version written by `moment`, or 0.

    The search bisects, unless the clock was set back between two versions.
    """
    if newest.is_out_of_order:
        query = "SELECT coalesce(max(version), 0) FROM records WHERE lookup = ? AND written_at <= ?"
        return int((await store.scan(lambda database: database.query(query, [newest.lookup, moment])))[0][0])
    earlier, later = 0, newest.version
    while later - earlier > 1:
        middle = (earlier + later) // 2
        [row] = await store.key_index.versions(RecordRow, newest.lookup or b"", range(middle, middle + 1))
        earlier, later = (middle, later) if row.written_at <= moment else (earlier, middle)
    return earlier


@skill(
    CedarAction("records.list", "read", "Collection"),
    "List a collection's keys in order, without their values, a page at a time.",
    {"collection": "notes", "prefix": "greet"},
    refuses_secrets=False,
)
async def list_records(call: SkillContext, request: ListRecordsInput) -> ListRecordsOutput:
    """List a page of keys. The page token is the last key, so paging skips and repeats nothing while others write."""
    until = microseconds(request.as_of) if request.as_of else _NEVER
    source = "(SELECT * REPLACE (NULL::BLOB AS value) FROM records)"

    def read(database: Database) -> tuple[ListRecordsOutput, list[OriginLabel]]:
        """Build the page in the store's thread, since a large page would block the event loop."""
        with database.transaction() as cursor:
            positions = _live_positions(cursor, call.principal.project, request, until)
            query = f"{source} WHERE {position_filter(positions)} ORDER BY key" if positions else ""
            rows = select_rows(cursor, RecordRow, query, []) if query else []
        page = [RecordSummary(row.key, row.version, row.provenance()) for row in rows[: request.page_size]]
        token = page[-1].key if len(rows) > len(page) else ""
        return ListRecordsOutput(page, token), [row.origin() for row in rows[: len(page)]]

    listing, origins = await call.store.scan(read)
    call.output_origins.extend(origins)
    return listing


def _live_positions(cursor: Cursor, project: str, request: ListRecordsInput, until: int) -> list[int]:
    """Return the positions of the page's records, and of one more if there is one.

    The query takes a bounded run of keys at a time, since grouping a whole collection would use all of DuckDB's memory.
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
        run_keys = min(8 * run_keys, _MAX_KEYS_AT_ONCE)
    return positions


@skill(
    CedarAction("records.history", "read", "Collection"),
    "Read a record's versions, newest first, a page at a time.",
    {"collection": "notes", "key": "greeting"},
    refuses_secrets=False,
)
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
