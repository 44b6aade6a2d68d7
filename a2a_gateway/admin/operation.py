"""An admin operation, and the call that takes it through the gate."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Generic, Literal, TypeVar

import msgspec

from a2a_gateway._lib.shares import share_lock
from a2a_gateway.analysis.entity_names import PolicyQueryError
from a2a_gateway.audit.checkpoints import CheckpointSigner
from a2a_gateway.audit.log import AuditLog
from a2a_gateway.audit.reader import AuditReader
from a2a_gateway.audit.records import Record
from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import GatewayError, Reason, Refusal
from a2a_gateway.gate.call import AlsoPermits, CallContext, StoringCall
from a2a_gateway.gate.content_inspection import run_guard
from a2a_gateway.guard.inspection import ContentInspection
from a2a_gateway.identity.principal import Principal
from a2a_gateway.identity.tickets import TicketCodec
from a2a_gateway.policy.vocabulary import GATEWAY, READ_AUDIT, READ_STATUS, READ_TRUST, AccessRequest, CedarAction
from a2a_gateway.protocol.pattern_errors import in_plain_words
from a2a_gateway.reload.active_policy import ActivePolicy
from a2a_gateway.reload.keys import KeyReloader
from a2a_gateway.search.indexes import SearchIndexes
from a2a_gateway.skills.authors import Authorship, authorship
from a2a_gateway.state.call_approvals import CallApprovals
from a2a_gateway.state.clock_keeper import ClockKeeper
from a2a_gateway.state.deny_list import DenyList
from a2a_gateway.state.taints import TaintTracker
from a2a_gateway.store.disk import DiskMonitor
from a2a_gateway.store.errors import DATABASE_ERRORS, describe
from a2a_gateway.store.export import ExportFile
from a2a_gateway.store.store import Store
from a2a_gateway.upstream.upstreams import Upstreams

T = TypeVar("T")
ArgumentsT = TypeVar("ArgumentsT", bound=msgspec.Struct)
Reply = msgspec.Struct | Mapping[str, object] | ExportFile
Timestamp = Annotated[str, msgspec.Meta(extra_json_schema={"format": "date-time"})]


class Arguments(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """Also stands for none at all."""


class Freshness(Arguments, kw_only=True):
    refresh: bool = True
    """False gives what is known, without waiting for anything to be fetched."""


@dataclass(frozen=True)
class Admin:
    """What the operations work on."""

    public_url: str
    started_at: float
    in_force: ActivePolicy
    upstreams: Upstreams
    deny_list: DenyList
    taints: TaintTracker
    approvals: CallApprovals
    keys: KeyReloader
    tickets: TicketCodec
    limits: Limits
    audit: AuditLog
    checkpoint_signer: CheckpointSigner
    store: Store
    indexes: SearchIndexes
    disk: DiskMonitor
    failing_jobs: Mapping[str, str]
    """The store's periodic jobs whose latest try failed, and why."""
    clock_keeper: ClockKeeper


@dataclass(frozen=True)
class AdminContext:
    admin: Admin
    principal: Principal
    permit: CallContext

    @property
    def authorship(self) -> Authorship:
        return authorship(self.permit.principal, self.permit.decision_id)

    async def inspected(self, text: str) -> str:
        """For an admin's words that agents will be handed. Raises Refusal."""
        inspection = ContentInspection.of_request(self.admin.in_force.revision.checks.blocking_secrets)
        return str(await run_guard(text, "request", lambda: inspection.value(text)))

    async def read_audit(self, work: Callable[[AuditReader], T]) -> T:
        store = self.admin.store
        await self.admin.audit.write_summary()
        # Without the store's lock, rows could move to an archive in mid-read.
        async with share_lock(store.maintenance_lock), store.maintenance_lock:
            return await store.long_scan(lambda database: work(AuditReader(database, store.folder)))

    def event(self, action: str, resource: str | None = None, **details: Any) -> Record:
        details["decision_id"] = self.permit.decision_id
        record = Record(kind="event", action=action, resource=resource, outcome="ok", details=details)
        record.name_principal(self.principal)
        return record


@dataclass(frozen=True)
class AdminOperation(Generic[ArgumentsT]):
    method: Literal["GET", "POST"]
    path: str
    action: CedarAction
    arguments: type[ArgumentsT]
    run: Callable[[AdminContext, ArgumentsT], Awaitable[Reply]]
    """It declares what it returns: a Struct, a TypedDict or an Export."""
    also_needs: tuple[CedarAction, ...] = ()
    takes_files: bool = False
    """Its body may be as large as any message."""
    stores: bool = False
    """It puts its body in the store, and so is held to the limits on writes."""
    summary: str = field(kw_only=True)
    """One line."""

    @property
    def reply(self) -> object:
        """The type that mypy holds `run` to, so that what is published cannot be another."""
        return inspect.get_annotations(self.run)["return"]

    @property
    def access_requests(self) -> list[AccessRequest]:
        return [AccessRequest(action, GATEWAY) for action in (self.action, *self.also_needs)]

    def read_arguments(self, given: object, *, as_text: bool) -> ArgumentsT:
        """`as_text` is for a query or a form, where numbers are written as text."""
        try:
            return msgspec.convert(given, self.arguments, strict=not as_text)
        except msgspec.ValidationError as error:
            raise Refusal(
                Reason.INVALID_PARAMS, f"Invalid arguments: {in_plain_words(str(error), self.arguments)[:300]}"
            ) from None


class AdminCall(StoringCall):
    """A call of one admin operation."""

    streams = False

    def __init__(
        self, admin: Admin, principal: Principal, operation: AdminOperation[Any], arguments: msgspec.Struct
    ) -> None:
        self._admin, self._principal, self._operation = admin, principal, operation
        self.access_requests = operation.access_requests
        self.content = arguments
        self.is_read_only = operation.method == "GET" or operation.action in (READ_AUDIT, READ_STATUS, READ_TRUST)
        self.effect = "stores" if operation.stores else None

    async def check(self, also_permits: AlsoPermits) -> None:
        pass

    async def perform(self, permit: CallContext) -> object:
        permit.details["operation"] = self._operation.path
        try:
            return await self._operation.run(AdminContext(self._admin, self._principal, permit), self.content)
        except PolicyQueryError as error:
            raise Refusal(Reason.INVALID_PARAMS, str(error)) from None
        except (GatewayError, OSError) as error:  # Their text is for operators, and an admin is one.
            raise Refusal(Reason.OPERATION_FAILED, f"{error}.".replace("?.", "?"), cause=str(error)) from None
        except DATABASE_ERRORS as error:
            raise Refusal(Reason.OPERATION_FAILED, f"{describe(error)}.", cause=describe(error)) from None
