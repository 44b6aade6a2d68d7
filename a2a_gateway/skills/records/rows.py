"""The table of records, and the types that the skills which read and write it share."""

from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

import msgspec

from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.guard.findings import Finding
from a2a_gateway.guard.origin_label import OriginLabel, TrustLevel
from a2a_gateway.store.usage import MeteredRow

RecordKey = Annotated[str, msgspec.Meta(min_length=1, max_length=1024)]

_UNIX_EPOCH = datetime.fromtimestamp(0, UTC)
_MICROSECOND = timedelta(microseconds=1)


class RecordProvenance(msgspec.Struct):
    """The writer, time and origin of one version of a record."""

    principal: str
    principal_uid: str
    written_at: str
    decision_id: str
    origin: dict[str, Any]


class RecordTrustLabel(msgspec.Struct, omit_defaults=True):
    """The parts of a record's origin that have no column of their own. They are stored as JSON in `label`."""

    trust: TrustLevel = "unlabelled"
    signer: str | None = None
    findings: tuple[Finding, ...] = ()
    out_of_order: bool = False
    """Whether this or an earlier version is dated before its predecessor, as after a correction of the clock."""


class RecordRow(MeteredRow, kw_only=True):
    """One version of a record."""

    TABLE = "records"
    KEY = ("project_id", "collection", "key")
    LARGE = "value"
    VERSIONED = True
    OWNER = "principal_uid"
    LIVE = "position IN (SELECT max(position) FROM records WHERE {condition} GROUP BY lookup)"

    project_id: str
    collection: str
    key: str
    version: int
    value: bytes | None
    """The value as JSON. It is None if this version is a deletion, or its value was purged."""
    deleted: bool
    written_at: int
    """The time in microseconds, so that a time from a record's provenance finds exactly that version again."""
    principal: str
    principal_uid: str
    decision_id: str
    label: str
    """A `RecordTrustLabel` as JSON. It is empty in rows that were written before there was a guard."""

    def metered_to(self) -> str:
        return self.principal_uid

    @property
    def is_out_of_order(self) -> bool:
        return "out_of_order" in self.label and msgspec.json.decode(self.label, type=RecordTrustLabel).out_of_order

    def origin(self) -> OriginLabel:
        label = msgspec.json.decode(self.label or "{}", type=RecordTrustLabel)
        return OriginLabel(self.principal, label.signer, label.trust, label.findings, self.decision_id)

    def provenance(self) -> RecordProvenance:
        moment = (_UNIX_EPOCH + self.written_at * _MICROSECOND).isoformat(timespec="microseconds")
        written_at = moment.replace("+00:00", "Z")
        return RecordProvenance(
            self.principal, self.principal_uid, written_at, self.decision_id, self.origin().as_json()
        )


def microseconds(moment: datetime) -> int:
    return (moment - _UNIX_EPOCH) // _MICROSECOND


def not_found() -> Refusal:
    return Refusal(Reason.RECORD_NOT_FOUND, "There is no such record.")
