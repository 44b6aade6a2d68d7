"""Reading, proving and verifying the audit log."""

from contextlib import suppress
from typing import Annotated, TypedDict, TypeVar, cast

import msgspec

from a2a_gateway._lib import clock
from a2a_gateway.admin.openapi.schemas import shaped_as
from a2a_gateway.admin.operation import AdminContext, AdminOperation, Arguments, Timestamp
from a2a_gateway.audit import queries, signed_notes
from a2a_gateway.audit.activity import Activity, activity
from a2a_gateway.audit.checkpoints import checkpoint_files
from a2a_gateway.audit.proofs import prove
from a2a_gateway.audit.records import AuditRow, Record
from a2a_gateway.audit.verification import verify_log
from a2a_gateway.errors import GatewayError, Reason, Refusal
from a2a_gateway.policy.vocabulary import READ_AUDIT
from a2a_gateway.store.export import ExportFile, ExportFormat

T = TypeVar("T")


class TailArguments(queries.AuditFilter, kw_only=True):
    limit: Annotated[int, msgspec.Meta(ge=1, le=10_000)] = 50


class ExportArguments(queries.AuditFilter, kw_only=True):
    format: ExportFormat = "jsonl"


class RecordArguments(Arguments, kw_only=True):
    id: str
    """The record's id. A call's is its Decision-Id."""


class ProofArguments(RecordArguments, kw_only=True):
    result: bool = False
    """Prove the call's result, and not its decision."""


class VerifyArguments(Arguments, kw_only=True):
    against: str | None = None
    """A checkpoint that was kept elsewhere, which the log must also match."""


class Period(Arguments, kw_only=True):
    slot_seconds: Annotated[int, msgspec.Meta(ge=1, le=86_400)] = 1800
    slots: Annotated[int, msgspec.Meta(ge=1, le=400)] = 48
    """How many. The last is the one that has the present moment."""


class AuditEntry(Record, kw_only=True):
    """An audit record, with its result."""

    id: str
    time: Timestamp
    result: Record | None = None
    """Of an allowed call, once it has ended."""


Entry = Annotated[queries.Entry, shaped_as(AuditEntry)]


class AuditTail(TypedDict):
    records: list[Entry]
    """The oldest first."""


class SignedCheckpoint(TypedDict):
    checkpoint: str
    """A signed note."""
    origin: str
    size: int
    """How many records it covers."""
    verifier_key: str


class InclusionProof(TypedDict):
    proof: str
    index: int
    record: Annotated[msgspec.Raw, shaped_as(Record)]
    """The very bytes that are proven."""


class LogOrigin(TypedDict):
    """One epoch's log. A restore begins another."""

    origin: str
    epoch: int
    records: int
    signed: int
    """How many of them a valid checkpoint covers."""
    lost_in_restore: int


class AuditVerification(TypedDict):
    ok: bool
    problems: list[str]
    origins: list[LogOrigin]


def _found(value: T | None) -> T:
    if value is None:
        raise Refusal(Reason.NOT_FOUND, "There is no such audit record.")
    return value


async def tail(context: AdminContext, chosen: TailArguments) -> AuditTail:
    own = context.permit.decision_id
    return {
        "records": await context.read_audit(lambda source: queries.tail(source, chosen, chosen.limit, leave_out=own))
    }


async def show(context: AdminContext, wanted: RecordArguments) -> Entry:
    return _found(await context.read_audit(lambda source: queries.show(source, wanted.id)))


async def count(context: AdminContext, period: Period) -> Activity:
    return await context.read_audit(lambda source: activity(source, clock.now(), period.slot_seconds, period.slots))


async def export(context: AdminContext, chosen: ExportArguments) -> ExportFile:
    store = context.admin.store
    await context.admin.audit.write_summary()
    end = store.epoch.first_position(AuditRow.TABLE) + (await context.admin.checkpoint_signer.seal()).size
    return await context.read_audit(
        lambda source: queries.EXPORTER.write(store, queries.export_pages(source, chosen, end), chosen.format)
    )


async def checkpoint(context: AdminContext, _: Arguments) -> SignedCheckpoint:
    row, key = await context.admin.checkpoint_signer.seal(), context.admin.checkpoint_signer.signing_key.public
    origin = signed_notes.origin_of(row.epoch)
    return {
        "checkpoint": row.note,
        "origin": origin,
        "size": row.size,
        "verifier_key": signed_notes.verifier_key(origin, key),
    }


async def proof(context: AdminContext, wanted: ProofArguments) -> InclusionProof:
    await context.admin.checkpoint_signer.seal()
    text = await context.read_audit(
        lambda source: prove(source, _found(queries.find(source, wanted.id, result=wanted.result)))
    )
    # A log that was tampered with must give an error here, not a proof that fails in an auditor's hands.
    leaf, index, _ = signed_notes.verify_proof(text, context.admin.checkpoint_signer.public_keys)
    return {"proof": text, "index": index, "record": msgspec.Raw(leaf)}


async def verify(context: AdminContext, chosen: VerifyArguments) -> AuditVerification:
    checkpoint_signer = context.admin.checkpoint_signer
    with suppress(GatewayError):  # A log that cannot be sealed is the very thing to report on.
        await checkpoint_signer.seal()
    files = checkpoint_files(context.admin.store.folder)
    report = await context.read_audit(
        lambda source: verify_log(source, checkpoint_signer.public_keys, files, chosen.against)
    )
    context.permit.details["problems"] = report["problems"]
    return cast(AuditVerification, report)


OPERATIONS = (
    AdminOperation("GET", "audit", READ_AUDIT, TailArguments, tail, summary="List the newest audit records that match"),
    AdminOperation(
        "GET", "audit/record", READ_AUDIT, RecordArguments, show, summary="Show one audit record, with its result"
    ),
    AdminOperation(
        "GET", "audit/activity", READ_AUDIT, Period, count, summary="Count calls over time, by reason and by caller"
    ),
    AdminOperation(
        "GET", "audit/export", READ_AUDIT, ExportArguments, export, summary="Download the audit records that match"
    ),
    AdminOperation(
        "GET", "audit/checkpoint", READ_AUDIT, Arguments, checkpoint, summary="Sign a checkpoint of the audit log"
    ),
    AdminOperation(
        "GET", "audit/proof", READ_AUDIT, ProofArguments, proof, summary="Prove that a record is in the audit log"
    ),
    AdminOperation(
        "POST",
        "audit/verify",
        READ_AUDIT,
        VerifyArguments,
        verify,
        summary="Check the audit log against its checkpoints",
    ),
)
