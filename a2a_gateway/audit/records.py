"""An audit record, and the row that keeps its exact bytes."""

import secrets
from typing import Any, Literal, cast

import msgspec

from a2a_gateway._lib import clock
from a2a_gateway._lib.text import timestamp
from a2a_gateway.audit.merkle import leaf_hash
from a2a_gateway.identity.principal import DelegatedActor, Principal
from a2a_gateway.policy.vocabulary import CedarEntity
from a2a_gateway.store.tables import Row

Kind = Literal["decision", "result", "event", "summary"]
Proof = Literal["bearer", "dpop", "mtls"]

KEPT_HASH_BYTES = 4
"""Of `AuditRow.leaf_hash`. Rows from formats 1 to 3 have all 32."""


def new_id() -> str:
    return secrets.token_hex(16)


class Step(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """One actor in a delegated call."""

    client: str
    toward: str | None = None
    """The agent that it asked to call."""
    auth_method: str | None = None
    proof: Proof | None = None
    card_signer: str | None = None
    card_provider: str | None = None


class Dissent(msgspec.Struct):
    """Where the draft in shadow would have decided otherwise."""

    draft: str
    action: str
    resource: str
    in_force: str
    would: str
    rules: tuple[str, ...]


class Record(msgspec.Struct, kw_only=True, omit_defaults=True):
    """Never a token, a secret or a message's text."""

    kind: Kind
    id: str = msgspec.field(default_factory=new_id)
    """A decision and its result share one: the Decision-Id header."""
    time: str = ""
    outcome: str = ""
    """Of a decision, allow or deny. Of a result or an event, ok or failed."""
    principal: str | None = None
    principal_uid: str | None = None
    project: str | None = None
    auth_method: str | None = None
    proof: str | None = None
    scopes: list[str] | None = None
    issuer_groups: list[str] = []
    """Those of an outsider that were mapped, as its issuer names them."""
    card_signer: str | None = None
    card_provider: str | None = None
    client: str | None = None
    """The client that a person acts through."""
    actors: list[str] = []
    """Those that act for the principal, in the order in which they were called."""
    steps: list[Step] = []
    """The same, with all that rules can ask about them."""
    tokens: list[str] = []
    """The ids of the token and of those that it comes from, its own last."""
    address: str | None = None
    via: str | None = None
    """It is "push" for an event that an agent sent on the principal's behalf, "listing" or "console"."""
    trace_id: str | None = None
    """W3C Trace Context's. A caller can choose it, so it proves nothing."""
    action: str | None = None
    resource: str | None = None
    stage: str | None = None
    reason: str | None = None
    cause: str | None = None
    rules: list[str] = []
    findings: list[str] = []
    """In the request. Those in the reply are in the result's details."""
    tainted_by: list[str] = []
    approval: str | None = None
    revision: str | None = None
    shadow: Dissent | None = None
    request_digest: str | None = None
    reply_digest: str | None = None
    details: dict[str, Any] = {}

    def name_principal(self, principal: Principal) -> None:
        identity = principal.identity
        self.principal, self.auth_method = str(principal.entity), identity.subject.auth_method
        if not principal.is_anonymous:
            self.principal_uid, self.project = principal.subject_uid, principal.project
            self.proof, self.client = principal.auth_context.proof, principal.consented_client
            self.actors, self.tokens = [str(actor.entity) for actor in principal.actors], list(identity.lineage)
            self.scopes, self.steps = sorted(principal.scopes), list(map(_step, principal.actors))
            self.issuer_groups = list(principal.issuer_groups)
            self.card_signer, self.card_provider = _card_facts(principal.entity)


def _card_facts(entity: CedarEntity) -> tuple[Any, Any]:
    return entity.attributes.get("card_signer"), entity.attributes.get("card_provider")


def _step(actor: DelegatedActor) -> Step:
    signer, provider = _card_facts(actor.entity)
    return Step(
        client=actor.entity.id,
        toward=actor.toward,
        auth_method=actor.auth_context.auth_method,
        proof=cast(Proof, actor.auth_context.proof),
        card_signer=signer,
        card_provider=provider,
    )


class AuditRow(Row, kw_only=True):
    """`leaf` is the record. The other columns repeat parts of it, for searching."""

    TABLE = "audit"

    epoch: str
    time: str
    id: str
    kind: str
    project_id: str | None
    principal: str | None
    action: str | None
    resource: str | None
    outcome: str
    leaf: bytes
    leaf_hash: bytes
    """It proves nothing, so its first bytes are enough. It lets a check point at the very record that was edited."""


def audit_row(record: Record, epoch: str) -> AuditRow:
    stamped = msgspec.structs.replace(record, time=timestamp(clock.now()))
    return row_of(stamped, msgspec.json.encode(stamped), epoch)


def store_event_row(action: str, details: dict[str, Any], epoch: str) -> AuditRow:
    return audit_row(Record(kind="event", action=action, outcome="ok", details=details), epoch)


def row_of(record: Record, leaf: bytes, epoch: str) -> AuditRow:
    return AuditRow(
        epoch=epoch,
        time=record.time,
        id=record.id,
        kind=record.kind,
        project_id=record.project,
        principal=record.principal,
        action=record.action,
        resource=record.resource,
        outcome=record.outcome,
        leaf=leaf,
        leaf_hash=leaf_hash(leaf)[:KEPT_HASH_BYTES],
    )
