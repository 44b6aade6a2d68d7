"""A page, or a form's answer, as one call through the gate."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from a2a_gateway.admin.api import OPERATIONS
from a2a_gateway.admin.operation import Admin, AdminCall
from a2a_gateway.errors import Problem, Reason, Refusal
from a2a_gateway.gate.call import AlsoPermits, CallContext
from a2a_gateway.identity.principal import Principal
from a2a_gateway.policy.vocabulary import GATEWAY, OPEN_CONSOLE, AccessRequest
from a2a_gateway.store.export import ExportFile

_OF_THE_ASKING = (Reason.INVALID_PARAMS, Reason.INVALID_POLICY, Reason.NOT_FOUND, Reason.OPERATION_FAILED)


@dataclass(frozen=True)
class PageQuery:
    """An admin operation. The page is shown without one that is `optional`, if that is not permitted or fails."""

    path: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    optional: bool = False


@dataclass(frozen=True)
class MissingReply:
    """In place of an optional operation's reply. It is false."""

    message: str
    problems: tuple[Problem, ...] = ()

    def __bool__(self) -> bool:
        return False


class ConsoleCall:
    streams = False

    def __init__(
        self,
        admin: Admin,
        principal: Principal,
        queries: Mapping[str, PageQuery],
        conclude: Callable[[dict[str, Any]], Awaitable[object]],
    ) -> None:
        self._queries, self._conclude = queries, conclude
        self._calls: dict[str, AdminCall] = {}
        self._missing: dict[str, MissingReply] = {}
        for name, need in queries.items():
            operation = OPERATIONS[need.path]
            try:
                arguments = operation.read_arguments(need.arguments, as_text=True)
                self._calls[name] = AdminCall(admin, principal, operation, arguments)
            except Refusal as refusal:
                self._do_without(name, refusal)
        required = (call for name, call in self._calls.items() if not queries[name].optional)
        self.access_requests = [
            *(access_request for call in required for access_request in call.access_requests),
            AccessRequest(OPEN_CONSOLE, GATEWAY),
        ]
        self.is_read_only = all(call.is_read_only for call in self._calls.values())
        self.content = [call.content for call in self._calls.values()]

    async def check(self, also_permits: AlsoPermits) -> None:
        permitted = dict.fromkeys(self.access_requests, True)
        for name, call in self._calls.items():
            for access_request in call.access_requests:
                if access_request not in permitted:
                    permitted[access_request] = also_permits(access_request)
                if not permitted[access_request]:
                    self._missing[name] = MissingReply(f"Policy does not permit you {access_request.action.name}.")

    async def perform(self, permit: CallContext) -> object:
        """A page is given each reply as the admin API would send it."""
        replies: dict[str, Any] = {}
        for name in [name for name in self._calls if name not in self._missing]:
            try:
                reply = await self._calls[name].perform(permit)
            except Refusal as refusal:
                self._do_without(name, refusal)
            else:
                if isinstance(reply, ExportFile):
                    return reply
                replies[name] = msgspec.json.decode(msgspec.json.encode(reply))
        if replies:
            permit.details["operation"] = " ".join(dict.fromkeys(self._queries[name].path for name in replies))
        return await self._conclude(replies | self._missing)

    def _do_without(self, name: str, refusal: Refusal) -> None:
        if not (self._queries[name].optional and refusal.reason in _OF_THE_ASKING):
            raise refusal
        self._missing[name] = MissingReply(refusal.message, refusal.problems)
