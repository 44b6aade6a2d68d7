"""Versioned JSON records, kept apart by project."""

import time
from typing import Annotated, Any

import msgspec

from a2a_gateway.errors import Reason, Refusal, over_limit
from a2a_gateway.policy.vocabulary import Action, Demand, store_entity
from a2a_gateway.skills.skill import Counter, Input, Invocation, ResourceName, Skill
from a2a_gateway.store.tables import Row, lookup_of
from a2a_gateway.text import timestamp

Key = Annotated[str, msgspec.Meta(min_length=1, max_length=1024)]


class RecordRow(Row, kw_only=True):
    TABLE = "records"
    KEY = ("project_id", "collection", "key")

    project_id: str
    collection: str
    key: str
    version: int
    value: bytes | None
    """JSON. None where this version is a deletion, or its value was purged."""
    deleted: bool = False
    written_at: float
    principal: str
    principal_uid: str
    decision_id: str


class Provenance(msgspec.Struct):
    principal: str
    principal_uid: str
    written_at: str
    decision_id: str


class Address(Input):
    collection: ResourceName
    key: Key


class Put(Address):
    value: Any
    if_version: Counter | None = None


class Written(msgspec.Struct):
    version: int


class Found(msgspec.Struct):
    value: Any
    version: int
    provenance: Provenance


async def put(call: Invocation, write: Put) -> Written:
    value = msgspec.json.encode(write.value)
    if len(value) > call.limits.record_bytes:
        raise over_limit("The value", "record_bytes", call.limits.record_bytes)
    key = (call.principal.project, write.collection, write.key)
    await call.changes.lock([lookup_of(RecordRow, *key)])
    current = await call.store.latest(RecordRow, *key)
    version = current.version if current else 0
    if write.if_version not in (None, version):
        message = f"The record is at version {version}, not {write.if_version}."
        raise Refusal(Reason.VERSION_CONFLICT, message, metadata={"version": str(version)})
    call.changes.add(
        RecordRow(
            project_id=call.principal.project,
            collection=write.collection,
            key=write.key,
            version=version + 1,
            value=value,
            written_at=time.time(),
            principal=str(call.principal.entity),
            principal_uid=call.principal.uid,
            decision_id=call.decision_id,
        )
    )
    return Written(version + 1)


async def get(call: Invocation, address: Address) -> Found:
    row = await call.store.latest(RecordRow, call.principal.project, address.collection, address.key)
    if row is None or row.value is None:
        raise Refusal(Reason.RECORD_NOT_FOUND, "There is no such record.")
    provenance = Provenance(row.principal, row.principal_uid, timestamp(row.written_at), row.decision_id)
    return Found(msgspec.Raw(row.value), row.version, provenance)


def _on_collection(action: Action, project: str, address: Address) -> list[Demand]:
    return [Demand(action, store_entity("Collection", project, address.collection))]


PUT = Skill(
    Action("records.put", "write", "Collection"),
    "Write a JSON value as a record's next version. With `if_version`, only if it is at that version (0: is new).",
    {"collection": "notes", "key": "greeting", "value": {"text": "hello"}},
    Put,
    Written,
    _on_collection,
    put,
)
GET = Skill(
    Action("records.get", "read", "Collection"),
    "Read a record's current value, with its version and who wrote it.",
    {"collection": "notes", "key": "greeting"},
    Address,
    Found,
    _on_collection,
    get,
)
