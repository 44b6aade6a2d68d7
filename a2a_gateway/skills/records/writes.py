"""The skills that write records: records.put, records.delete and records.commit. The first two commit one write."""

import asyncio
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import msgspec
from msgspec import UNSET, UnsetType

from a2a_gateway._lib import clock
from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import Reason, Refusal, over_limit
from a2a_gateway.identity.principal import Principal
from a2a_gateway.policy.vocabulary import AccessRequest, CedarAction
from a2a_gateway.skills.leases import LeaseRow, WriteFence, require_held
from a2a_gateway.skills.records.rows import RecordKey, RecordRow, RecordTrustLabel, not_found
from a2a_gateway.skills.skill import (
    ResourceName,
    SafeInteger,
    SkillContext,
    SkillInput,
    WriteSkillInput,
    on_named_resource,
    skill,
)
from a2a_gateway.store.tables import lookup_of

_PUT, _DELETE = CedarAction("records.put", "write", "Collection"), CedarAction("records.delete", "write", "Collection")


class DeleteRecordInput(WriteSkillInput, kw_only=True):
    """The input of records.delete."""

    collection: ResourceName
    key: RecordKey
    if_version: SafeInteger | None = None
    fence: WriteFence | None = None


class PutRecordInput(DeleteRecordInput, kw_only=True):
    """The input of records.put."""

    value: Any


class RecordWrite(SkillInput, kw_only=True):
    """One put or delete of a commit."""

    op: Literal["put", "delete"] = "put"
    collection: ResourceName
    key: RecordKey
    value: Any | UnsetType = UNSET
    if_version: SafeInteger | None = None
    fence: WriteFence | None = None

    def __post_init__(self) -> None:
        if (self.value is UNSET) != (self.op == "delete"):
            raise ValueError('Expected either a `value`, or "op": "delete"')


class CommitRecordsInput(WriteSkillInput, kw_only=True):
    """The input of records.commit."""

    writes: Annotated[list[RecordWrite], msgspec.Meta(min_length=1)]
    fence: WriteFence | None = None

    def check(self, limits: Limits) -> None:
        if len(self.writes) > limits.commit_writes:
            raise over_limit("The number of writes", "commit_writes", limits.commit_writes)
        if len({(write.collection, write.key) for write in self.writes}) < len(self.writes):
            raise Refusal(Reason.INVALID_PARAMS, "A commit may write each record only once.")


class WriteRecordOutput(msgspec.Struct):
    """The output of records.put and records.delete."""

    version: int


class CommitRecordsOutput(msgspec.Struct):
    """The output of records.commit."""

    versions: list[int]


def _on_each_write(action: CedarAction, project: str, request: CommitRecordsInput) -> list[AccessRequest]:
    """Ask policy about each write also as a put or a delete, so that a commit cannot bypass a rule about those."""
    pairs = ((each, write) for write in request.writes for each in (action, _PUT if write.op == "put" else _DELETE))
    return [asked for each, write in pairs for asked in on_named_resource(each, project, write)]


@skill(
    _PUT,
    "Write a JSON value as a record's next version. `if_version` 0 means that it must be new.",
    {"collection": "notes", "key": "greeting", "value": {"text": "hello"}},
    refuses_secrets=False,
)
async def put(call: SkillContext, request: PutRecordInput) -> WriteRecordOutput:
    write = RecordWrite(
        collection=request.collection, key=request.key, value=request.value, if_version=request.if_version
    )
    return WriteRecordOutput(*await _apply(call, [write], request.fence))


@skill(
    _DELETE,
    "Delete a record. Its earlier versions stay readable.",
    {"collection": "notes", "key": "greeting"},
    refuses_secrets=False,
)
async def delete(call: SkillContext, request: DeleteRecordInput) -> WriteRecordOutput:
    write = RecordWrite(op="delete", collection=request.collection, key=request.key, if_version=request.if_version)
    return WriteRecordOutput(*await _apply(call, [write], request.fence))


@skill(
    CedarAction("records.commit", "write", "Collection"),
    'Make several writes, all or none. Each is the input of records.put, or of records.delete with "op": "delete".',
    {"writes": [{"collection": "notes", "key": "a", "value": 1}, {"collection": "notes", "key": "b", "value": 2}]},
    access_requests=_on_each_write,
    refuses_secrets=False,
)
async def commit(call: SkillContext, request: CommitRecordsInput) -> CommitRecordsOutput:
    return CommitRecordsOutput(await _apply(call, request.writes, request.fence))


async def _apply(call: SkillContext, writes: Sequence[RecordWrite], fence: WriteFence | None) -> list[int]:
    """Check the fences and conditions, add all the writes to the transaction, and return their versions."""
    project = call.principal.project
    lookups = [lookup_of(RecordRow, project, write.collection, write.key) for write in writes]
    fences = {(write.fence.name, write.fence.token) for write in writes if write.fence}
    if fence:
        fences.add((fence.name, fence.token))
    # The leases are locked too, so that nobody takes one over between the check of its fence and the write.
    leases = [lookup_of(LeaseRow, project, lease) for lease, _ in fences] if fences else ()
    await call.changes.lock([*lookups, *leases])
    currents = await call.store.look_up(RecordRow, lookups, values=False)
    if fences:
        await asyncio.gather(*(require_held(call, lease, token) for lease, token in fences))
    versions, written_at, label = [], moment_after(currents), RecordTrustLabel(call.origin.trust, call.origin.signer)
    if findings := call.origin.findings:
        # A finding's `where` contains the value's keys, which must not survive a purge.
        label.findings = tuple(dict.fromkeys(msgspec.structs.replace(finding, where="") for finding in findings))
    for number, (write, current) in enumerate(zip(writes, currents, strict=True)):
        try:
            value = _checked_value(call, write, current)
        except Refusal as refusal:
            if len(writes) > 1:
                refusal.message = f"Nothing was written, because of writes[{number}]. {refusal.message}"
                refusal.metadata["write"] = str(number)
            raise
        key = project, write.collection, write.key
        row = next_version(call.principal, call.decision_id, key, current, value, written_at, label)
        call.changes.add(row, replaces=current)
        versions.append(row.version)
    return versions


def _checked_value(call: SkillContext, write: RecordWrite, current: RecordRow | None) -> bytes | None:
    version, is_live = (current.version, not current.deleted) if current else (0, False)
    if write.if_version not in (None, version) and (is_live or write.if_version != 0):
        state = f"is at version {version}" if is_live else "does not exist"
        message = f"The record {state}, and `if_version` is {write.if_version}."
        raise Refusal(Reason.VERSION_CONFLICT, message, metadata={"version": str(version if is_live else 0)})
    if write.op == "delete":
        if not is_live:
            raise not_found()
        return None
    value = msgspec.json.encode(write.value)
    if len(value) > call.limits.record_bytes:
        raise over_limit("The value", "record_bytes", call.limits.record_bytes)
    call.schemas.check(call.principal.project, write.collection, write.value)
    return value


def moment_after(currents: Sequence[RecordRow | None]) -> int:
    """Return one timestamp for a whole commit, so that `as_of` never shows half of it.

    A version dated in the future was written before the clock was corrected, and must not date its successors.
    """
    moment = now = clock.now_micros()
    for current in currents:
        if current and current.written_at == now:
            moment = now + 1
    return moment


def next_version(
    author: Principal,
    decision_id: str,
    key: tuple[str, str, str],
    current: RecordRow | None,
    value: bytes | None,
    written_at: int,
    label: RecordTrustLabel,
) -> RecordRow:
    """Build a record's next row.

    Versions keep rising through a deletion, so an old `if_version` cannot match a new record.
    """
    if current and (current.written_at > written_at or current.is_out_of_order):
        label = msgspec.structs.replace(label, out_of_order=True)
    return RecordRow(
        project_id=key[0],
        collection=key[1],
        key=key[2],
        version=current.version + 1 if current else 1,
        value=value,
        deleted=value is None,
        written_at=written_at,
        principal=str(author.entity),
        principal_uid=author.uid,
        decision_id=decision_id,
        label=msgspec.json.encode(label).decode(),
    )
