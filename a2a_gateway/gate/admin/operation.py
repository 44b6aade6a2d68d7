"""An admin operation, and the call that takes it through the gate."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

import msgspec

from a2a_gateway.audit.log import AuditLog
from a2a_gateway.audit.sealing import Sealer
from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import GatewayError, Reason, Refusal
from a2a_gateway.gate.approvals import Approvals
from a2a_gateway.gate.bans import Bans
from a2a_gateway.gate.call import AlsoPermits, Permit
from a2a_gateway.gate.in_force import InForce
from a2a_gateway.gate.own_keys import OwnKeys
from a2a_gateway.gate.taints import Taints
from a2a_gateway.identity.principal import Principal
from a2a_gateway.identity.tickets import Tickets
from a2a_gateway.policy.vocabulary import GATEWAY, Action, Demand
from a2a_gateway.store.faults import DATABASE_ERRORS, describe
from a2a_gateway.store.store import Store
from a2a_gateway.upstream.remotes import Remotes

ArgumentsT = TypeVar("ArgumentsT", bound=msgspec.Struct)


class Arguments(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """Also stands for none at all."""


@dataclass(frozen=True)
class Admin:
    """What the operations work on."""

    public_url: str
    started_at: float
    in_force: InForce
    remotes: Remotes
    bans: Bans
    taints: Taints
    approvals: Approvals
    keys: OwnKeys
    tickets: Tickets
    limits: Limits
    audit: AuditLog
    sealer: Sealer
    store: Store


@dataclass(frozen=True)
class Errand:
    admin: Admin
    principal: Principal
    permit: Permit


@dataclass(frozen=True)
class Operation(Generic[ArgumentsT]):
    method: Literal["GET", "POST"]
    path: str
    action: Action
    arguments: type[ArgumentsT]
    run: Callable[[Errand, ArgumentsT], Awaitable[object]]


class AdminCall:
    streams = False

    def __init__(
        self, admin: Admin, principal: Principal, operation: Operation[Any], arguments: msgspec.Struct
    ) -> None:
        self._admin, self._principal, self._operation = admin, principal, operation
        self.demands = [Demand(operation.action, GATEWAY)]
        self.content = arguments

    async def check(self, also_permits: AlsoPermits) -> None:
        pass

    async def perform(self, permit: Permit) -> object:
        permit.details["operation"] = self._operation.path
        try:
            return await self._operation.run(Errand(self._admin, self._principal, permit), self.content)
        except (GatewayError, OSError) as error:  # Their text is for operators, and an admin is one.
            raise Refusal(Reason.OPERATION_FAILED, f"{error}.".replace("?.", "?"), cause=str(error)) from None
        except DATABASE_ERRORS as error:
            raise Refusal(Reason.OPERATION_FAILED, f"{describe(error)}.", cause=describe(error)) from None
