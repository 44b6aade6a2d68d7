"""An audit record describes one decision, result or event, and its row keeps the record's exact bytes."""

import secrets
from typing import Annotated, Any, Literal, cast

import msgspec
from msgspec import Meta

from a2a_gateway._lib import clock
from a2a_gateway._lib.text import timestamp
from a2a_gateway.audit.merkle import leaf_hash
from a2a_gateway.config.arguments import ArgumentKind
from a2a_gateway.identity.principal import DelegatedActor, Principal
from a2a_gateway.policy.vocabulary import ArgumentValue, CedarEntity
from a2a_gateway.store.tables import Row

Kind = Literal["decision", "result", "event", "summary"]
Proof = Literal["bearer", "dpop", "mtls"]

KEPT_HASH_BYTES = 4
"""The length of `AuditRow.leaf_hash`. Rows from formats 1 to 3 have all 32 bytes."""


def new_id() -> str:
    return secrets.token_hex(16)


class Step(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """One actor in a delegated call."""

    client: str
    toward: Annotated[str | None, Meta(description="The agent that this actor asked to call.")] = None
    """The agent that the actor asked to call."""
    auth_method: str | None = None
    proof: Proof | None = None
    card_signer: str | None = None
    card_provider: str | None = None


class Dissent(msgspec.Struct):
    """A decision that the draft policy in shadow would have made differently."""

    draft: str
    action: str
    resource: str
    in_force: str
    would: str
    rules: tuple[str, ...]


class RecordedArgument(msgspec.Struct, forbid_unknown_fields=True):
    """What policy saw of one argument of a tool call."""

    kind: ArgumentKind
    values: list[ArgumentValue]


class Record(msgspec.Struct, kw_only=True, omit_defaults=True):
    """One entry of the audit log. It never contains a token, a secret or a message's text."""

    kind: Kind
    id: Annotated[str, Meta(description="The call's Decision-Id header.")] = msgspec.field(default_factory=new_id)
    """The id that a decision and its result share, and that the Decision-Id header gives."""
    time: str = ""
    outcome: Annotated[str, Meta(description="For a decision, allow or deny. Otherwise ok or failed.")] = ""
    """For a decision, allow or deny. For a result or an event, ok or failed."""
    principal: str | None = None
    principal_uid: str | None = None
    project: str | None = None
    auth_method: str | None = None
    proof: str | None = None
    scopes: list[str] | None = None
    issuer_groups: Annotated[list[str], Meta(description="An external user's mapped groups, as issued.")] = []
    """The mapped groups of an external user, as its issuer names them."""
    card_signer: str | None = None
    card_provider: str | None = None
    client: Annotated[str | None, Meta(description="The client that a user acts through.")] = None
    """The client that a user acts through."""
    actors: Annotated[list[str], Meta(description="The clients that act for the principal, in calling order.")] = []
    """The clients that act for the principal, in the order in which they were called."""
    steps: Annotated[list[Step], Meta(description="The actors, with all that rules can ask about them.")] = []
    """The same actors, with all that rules can ask about them."""
    tokens: Annotated[list[str], Meta(description="The ids of the token's ancestors, and then its own id.")] = []
    """The ids of the tokens that this call's token derives from, and last its own."""
    address: str | None = None
    via: Annotated[
        str | None, Meta(description="`grpc`, `mcp`, `listing`, `console`, or `push` for an agent's push event.")
    ] = None
    """One of "push" (an event that an agent sent on the principal's behalf), "listing" and "console"."""
    trace_id: Annotated[str | None, Meta(description="The W3C trace id, which a caller can forge.")] = None
    """The W3C Trace Context id. A caller can choose it, so it proves nothing."""
    action: str | None = None
    resource: str | None = None
    arguments: Annotated[
        dict[str, RecordedArgument], Meta(description="A tool's arguments that are declared with `audit = true`.")
    ] = {}
    stage: str | None = None
    reason: str | None = None
    cause: str | None = None
    rules: list[str] = []
    findings: Annotated[list[str], Meta(description="The request's. A result has the response's in `details`.")] = []
    """The guard's findings in the request. Those in the response are in the result's details."""
    tainted_by: list[str] = []
    approval: str | None = None
    revision: str | None = None
    shadow: Dissent | None = None
    request_digest: str | None = None
    reply_digest: str | None = None
    details: dict[str, Any] = {}

    def name_principal(self, principal: Principal) -> None:
        for name, value in principal_fields(principal).items():
            setattr(self, name, value)


def principal_fields(principal: Principal) -> dict[str, Any]:
    """Return the fields of a record that say who acted."""
    identity, (card_signer, card_provider) = principal.identity, _card_facts(principal.entity)
    if principal.is_anonymous:
        return {"principal": str(principal.entity), "auth_method": identity.subject.auth_method}
    return {
        "principal": str(principal.entity),
        "principal_uid": principal.subject_uid,
        "project": principal.project,
        "auth_method": identity.subject.auth_method,
        "proof": principal.auth_context.proof,
        "scopes": sorted(principal.scopes),
        "issuer_groups": list(principal.issuer_groups),
        "card_signer": card_signer,
        "card_provider": card_provider,
        "client": principal.consented_client,
        "actors": [str(actor.entity) for actor in principal.actors],
        "steps": list(map(_step, principal.actors)),
        "tokens": list(identity.lineage),
    }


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
    """An audit row stores a record as `leaf`. The other columns repeat parts of the record, for searching."""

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
    """The start of the leaf's hash. It proves nothing, but lets a check name the very record that was edited."""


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
