"""Reading, proving and verifying the audit log."""

from contextlib import suppress
from typing import Annotated, TypedDict, TypeVar, cast

import msgspec

from a2a_gateway import clock
from a2a_gateway.audit import notes, reading
from a2a_gateway.audit.activity import Activity, activity
from a2a_gateway.audit.proving import prove
from a2a_gateway.audit.records import AuditRow, Record
from a2a_gateway.audit.sealing import checkpoint_files
from a2a_gateway.audit.verification import verify_log
from a2a_gateway.errors import GatewayError, Reason, Refusal
from a2a_gateway.gate.admin.openapi.schemas import shaped_as
from a2a_gateway.gate.admin.operation import Arguments, Errand, Operation, Timestamp
from a2a_gateway.policy.vocabulary import READ_AUDIT
from a2a_gateway.store.export import Export, ExportFormat

T = TypeVar("T")


class TailArguments(reading.Filter, kw_only=True):
    limit: Annotated[int, msgspec.Meta(ge=1, le=10_000)] = 50


class ExportArguments(reading.Filter, kw_only=True):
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


Entry = Annotated[reading.Entry, shaped_as(AuditEntry)]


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


async def tail(errand: Errand, chosen: TailArguments) -> AuditTail:
    own = errand.permit.decision_id
    return {
        "records": await errand.read_audit(lambda source: reading.tail(source, chosen, chosen.limit, leave_out=own))
    }


async def show(errand: Errand, wanted: RecordArguments) -> Entry:
    return _found(await errand.read_audit(lambda source: reading.show(source, wanted.id)))


async def count(errand: Errand, period: Period) -> Activity:
    return await errand.read_audit(lambda source: activity(source, clock.now(), period.slot_seconds, period.slots))


async def export(errand: Errand, chosen: ExportArguments) -> Export:
    store = errand.admin.store
    await errand.admin.audit.write_summary()
    end = store.epoch.first_position(AuditRow.TABLE) + (await errand.admin.sealer.seal()).size
    return await errand.read_audit(
        lambda source: reading.EXPORTER.write(store, reading.export_pages(source, chosen, end), chosen.format)
    )


async def checkpoint(errand: Errand, _: Arguments) -> SignedCheckpoint:
    row, key = await errand.admin.sealer.seal(), errand.admin.sealer.signing_key.public
    origin = notes.origin_of(row.epoch)
    return {"checkpoint": row.note, "origin": origin, "size": row.size, "verifier_key": notes.verifier_key(origin, key)}


async def proof(errand: Errand, wanted: ProofArguments) -> InclusionProof:
    await errand.admin.sealer.seal()
    text = await errand.read_audit(
        lambda source: prove(source, _found(reading.find(source, wanted.id, result=wanted.result)))
    )
    # A log that was tampered with must give an error here, not a proof that fails in an auditor's hands.
    leaf, index, _ = notes.verify_proof(text, errand.admin.sealer.public_keys)
    return {"proof": text, "index": index, "record": msgspec.Raw(leaf)}


async def verify(errand: Errand, chosen: VerifyArguments) -> AuditVerification:
    sealer = errand.admin.sealer
    with suppress(GatewayError):  # A log that cannot be sealed is the very thing to report on.
        await sealer.seal()
    files = checkpoint_files(errand.admin.store.folder)
    report = await errand.read_audit(lambda source: verify_log(source, sealer.public_keys, files, chosen.against))
    errand.permit.details["problems"] = report["problems"]
    return cast(AuditVerification, report)


OPERATIONS = (
    Operation("GET", "audit", READ_AUDIT, TailArguments, tail, summary="List the newest audit records that match"),
    Operation(
        "GET", "audit/record", READ_AUDIT, RecordArguments, show, summary="Show one audit record, with its result"
    ),
    Operation(
        "GET", "audit/activity", READ_AUDIT, Period, count, summary="Count calls over time, by reason and by caller"
    ),
    Operation(
        "GET", "audit/export", READ_AUDIT, ExportArguments, export, summary="Download the audit records that match"
    ),
    Operation(
        "GET", "audit/checkpoint", READ_AUDIT, Arguments, checkpoint, summary="Sign a checkpoint of the audit log"
    ),
    Operation(
        "GET", "audit/proof", READ_AUDIT, ProofArguments, proof, summary="Prove that a record is in the audit log"
    ),
    Operation(
        "POST",
        "audit/verify",
        READ_AUDIT,
        VerifyArguments,
        verify,
        summary="Check the audit log against its checkpoints",
    ),
)
