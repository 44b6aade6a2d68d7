"""Reading, proving and verifying the audit log."""

import time
from contextlib import suppress
from typing import Annotated, TypeVar

import msgspec

from a2a_gateway.audit import notes, reading
from a2a_gateway.audit.activity import activity
from a2a_gateway.audit.proving import prove
from a2a_gateway.audit.records import AuditRow
from a2a_gateway.audit.sealing import checkpoint_files
from a2a_gateway.audit.verification import verify_log
from a2a_gateway.errors import GatewayError, Reason, Refusal
from a2a_gateway.gate.admin.operation import Arguments, Errand, Operation
from a2a_gateway.policy.vocabulary import READ_AUDIT
from a2a_gateway.store.export import ExportFormat

T = TypeVar("T")


class TailArguments(reading.Filter, kw_only=True):
    limit: Annotated[int, msgspec.Meta(ge=1, le=10_000)] = 50


class ExportArguments(reading.Filter, kw_only=True):
    format: ExportFormat = "jsonl"


class RecordArguments(Arguments, kw_only=True):
    id: str


class ProofArguments(RecordArguments, kw_only=True):
    result: bool = False


class VerifyArguments(Arguments, kw_only=True):
    against: str | None = None


class Period(Arguments, kw_only=True):
    slot_seconds: Annotated[int, msgspec.Meta(ge=1, le=86_400)] = 1800
    slots: Annotated[int, msgspec.Meta(ge=1, le=400)] = 48


def _found(value: T | None) -> T:
    if value is None:
        raise Refusal(Reason.NOT_FOUND, "There is no such audit record.")
    return value


async def tail(errand: Errand, chosen: TailArguments) -> object:
    own = errand.permit.decision_id
    return {
        "records": await errand.read_audit(lambda source: reading.tail(source, chosen, chosen.limit, leave_out=own))
    }


async def show(errand: Errand, wanted: RecordArguments) -> object:
    return _found(await errand.read_audit(lambda source: reading.show(source, wanted.id)))


async def count(errand: Errand, period: Period) -> object:
    return await errand.read_audit(lambda source: activity(source, time.time(), period.slot_seconds, period.slots))


async def export(errand: Errand, chosen: ExportArguments) -> object:
    store = errand.admin.store
    await errand.admin.audit.write_summary()
    end = store.epoch.first_position(AuditRow.TABLE) + (await errand.admin.sealer.seal()).size
    return await errand.read_audit(
        lambda source: reading.EXPORTER.write(store, reading.export_pages(source, chosen, end), chosen.format)
    )


async def checkpoint(errand: Errand, _: Arguments) -> object:
    row, key = await errand.admin.sealer.seal(), errand.admin.sealer.signing_key.public
    origin = notes.origin_of(row.epoch)
    return {"checkpoint": row.note, "origin": origin, "size": row.size, "verifier_key": notes.verifier_key(origin, key)}


async def proof(errand: Errand, wanted: ProofArguments) -> object:
    await errand.admin.sealer.seal()
    text = await errand.read_audit(
        lambda source: prove(source, _found(reading.find(source, wanted.id, result=wanted.result)))
    )
    # A log that was tampered with must give an error here, not a proof that fails in an auditor's hands.
    leaf, index, _ = notes.verify_proof(text, errand.admin.sealer.public_keys)
    return {"proof": text, "index": index, "record": msgspec.Raw(leaf)}


async def verify(errand: Errand, chosen: VerifyArguments) -> object:
    sealer = errand.admin.sealer
    with suppress(GatewayError):  # A log that cannot be sealed is the very thing to report on.
        await sealer.seal()
    files = checkpoint_files(errand.admin.store.folder)
    report = await errand.read_audit(lambda source: verify_log(source, sealer.public_keys, files, chosen.against))
    errand.permit.details["problems"] = report["problems"]
    return report


OPERATIONS = (
    Operation("GET", "audit", READ_AUDIT, TailArguments, tail),
    Operation("GET", "audit/record", READ_AUDIT, RecordArguments, show),
    Operation("GET", "audit/activity", READ_AUDIT, Period, count),
    Operation("GET", "audit/export", READ_AUDIT, ExportArguments, export),
    Operation("GET", "audit/checkpoint", READ_AUDIT, Arguments, checkpoint),
    Operation("GET", "audit/proof", READ_AUDIT, ProofArguments, proof),
    Operation("POST", "audit/verify", READ_AUDIT, VerifyArguments, verify),
)
