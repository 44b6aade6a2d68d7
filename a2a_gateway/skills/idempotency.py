"""Idempotent writes. A write that is sent again, because its response was lost, gets the first result."""

from typing import Any

import msgspec

from a2a_gateway._lib import clock
from a2a_gateway.audit.log import AuditLog
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.skills.skill import Skill, SkillContext, WriteSkillInput
from a2a_gateway.store.tables import Row, lookup_of


class IdempotencyRow(Row, kw_only=True):
    """The stored result of a write, found by a hash of the principal and the write's id.

    The row contains neither that id nor any record's value.
    """

    TABLE = "retries"
    EXPIRED = "made_at < {now} - {settings.store.retry_seconds}"

    project_id: str
    digest: str
    result: bytes
    decision_id: str
    made_at: float


async def run_once(
    call: SkillContext, skill: Skill[Any], change: WriteSkillInput, message_id: str, audit: AuditLog
) -> tuple[msgspec.Raw, str | None]:
    """Run a writing skill, unless this is a retry. A refusal is not remembered.

    Return the result as JSON and, for a retry, the id of the decision that first gave it.
    """
    name = ("key", change.idempotency_key) if change.idempotency_key else ("message", message_id)
    key = (call.principal.project, call.principal.uid, *name)
    lookup = lookup_of(IdempotencyRow, *key)
    # The members are sorted, because the SDKs send an object's members in no fixed order.
    digest = audit.digest_of(lookup.hex(), msgspec.json.encode([skill.name, change], order="sorted"))

    await call.changes.lock([lookup])
    [earlier] = await call.store.look_up(IdempotencyRow, [lookup])
    if earlier and clock.confirmed() - earlier.made_at < call.store.settings.retry_seconds:
        if earlier.digest != digest:
            what = "idempotency_key" if change.idempotency_key else "messageId"
            raise Refusal(Reason.IDEMPOTENCY_CONFLICT, f"This {what} was already used for a different write.")
        return msgspec.Raw(earlier.result), earlier.decision_id
    result = msgspec.json.encode(await skill.run(call, change))
    call.changes.add(
        IdempotencyRow(
            lookup=lookup,
            project_id=key[0],
            digest=digest,
            result=result,
            decision_id=call.decision_id,
            made_at=clock.now(),
        )
    )
    return msgspec.Raw(result), None
