"""Calls to one upstream agent on one caller's behalf."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from a2a_gateway._lib import clock
from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.gate.call import CallContext
from a2a_gateway.gate.call_limits import rate_limited
from a2a_gateway.guard.a2a import TaskEventInspector
from a2a_gateway.handlers.a2a.ownership import TaskOwnershipCheck
from a2a_gateway.handlers.a2a.response_filter import AgentResponseFilter
from a2a_gateway.identity.principal import Principal
from a2a_gateway.identity.upstream_tokens import UpstreamTokenMinter
from a2a_gateway.policy.vocabulary import CedarEntity
from a2a_gateway.protocol import model
from a2a_gateway.protocol.operations import GET_TASK, VERSION, A2aOperation
from a2a_gateway.state.taints import TaintTracker
from a2a_gateway.state.task_owners import GONE, TaskOwners
from a2a_gateway.store.store import Store
from a2a_gateway.store.transaction import Transaction
from a2a_gateway.upstream.a2a.admission import RegisteredAgent
from a2a_gateway.upstream.a2a.card_watcher import AgentTarget
from a2a_gateway.upstream.a2a.client import AgentClient
from a2a_gateway.upstream.a2a.replies import AgentReplies
from a2a_gateway.upstream.a2a.transport import A2aExtensions

# For any other request, the same error may be about a push config or a task that is only referred to.
_ABOUT_THE_TASK_ALONE = (model.GetTaskRequest, model.CancelTaskRequest)
UPSTREAM_FAILURES = (Reason.UPSTREAM_UNAVAILABLE, Reason.UPSTREAM_TIMEOUT, Reason.UPSTREAM_ERROR)
_RETRY_SECONDS = 5  # Nobody knows when a task will end, and each retry costs the agent calls.


@dataclass(frozen=True)
class AgentProxyParts:
    """The parts that all agent proxies share."""

    client: AgentClient
    tokens: UpstreamTokenMinter
    store: Store
    owners: TaskOwners
    taints: TaintTracker
    limits: Limits
    marker_tag: str


class AgentProxy:
    """The agent proxy calls one agent for one caller. It passes responses through the ownership check and guard."""

    caller_version = VERSION

    def __init__(
        self,
        parts: AgentProxyParts,
        target: AgentTarget,
        principal: Principal,
        extensions: A2aExtensions,
        owner_uid: str = "",
    ) -> None:
        """`owner_uid` is the owner of the tasks in question, if that is not the principal."""
        self._parts, self.limits = parts, parts.limits
        self.target, self.route, self.agent = target, target.route, target.route.agent
        self.agent_uid = self.agent.entry.uid
        self.principal, self.extensions = principal, extensions
        self.details: dict[str, Any] = {}
        """Facts for the result's audit record."""
        self.ownership = TaskOwnershipCheck(
            parts.owners, self.agent_uid, principal.project, owner_uid or principal.uid, parts.limits.identifiers
        )

    def for_owner(self, owner_uid: str) -> "AgentProxy":
        """Return a proxy for the same call, with an ownership check of its own for this owner's tasks."""
        proxy = AgentProxy(self._parts, self.target, self.principal, self.extensions, owner_uid)
        proxy.details, proxy.caller_version = self.details, self.caller_version
        return proxy

    async def ask(self, operation: A2aOperation, request: model.Request, context: CallContext) -> model.Reply:
        """Return the agent's checked response to an operation that does not stream. Raises Refusal."""
        return await self._checked_reply(operation, request, context.decision_id, context.changes)

    async def get_task(self, task_id: str, history_length: int | None, decision_id: str) -> model.Task:
        """Fetch a task in a transaction of its own, so that several fetches can run at once."""
        with self._parts.store.transaction() as changes:
            request = model.GetTaskRequest(task_id, history_length)
            task = await self._checked_reply(GET_TASK, request, decision_id, changes)
            await changes.commit()
        if not isinstance(task, model.Task):
            raise TypeError("GetTask gives a task")
        return task

    async def _checked_reply(
        self, operation: A2aOperation, request: model.Request, decision_id: str, changes: Transaction
    ) -> model.Reply:
        try:
            reply = await self.unchecked_reply(operation, request, decision_id)
        except Refusal as refusal:
            raise await self.checked_error(refusal, request, decision_id) from None
        if isinstance(reply, model.Task | model.SendMessageResponse):
            await self.check(model.payload_of(reply), request, decision_id, changes)
        return reply

    async def check(self, answer: model.Event, request: model.Request, decision_id: str, changes: Transaction) -> None:
        """Pass a whole answer through the ownership check and the guard, in place. New owners' rows go in `changes`."""
        if isinstance(answer, model.Task) and answer.history:
            trim_history(answer, request)
        await self.ownership.check_reply(answer, changes)
        await self.response_filter().inspect(answer, decision_id)

    async def checked_error(self, refusal: Refusal, request: model.Request, decision_id: str) -> Refusal:
        """Return a failed call's refusal as the caller may see it."""
        is_missing = refusal.reason is Reason.TASK_NOT_FOUND and isinstance(request, _ABOUT_THE_TASK_ALONE)
        # The agent may only be hiding the task from a supervisor.
        if is_missing and self.ownership.owner_uid == self.principal.uid:
            await self.ownership.note_missing(request)
        return await self.response_filter().inspect_error(refusal, decision_id) if refusal.quotes_upstream else refusal

    def response_filter(self, *, is_stream: bool = False) -> AgentResponseFilter:
        parts, events = self._parts, TaskEventInspector(hold_back=is_stream)
        return AgentResponseFilter(
            parts.taints, parts.marker_tag, self.agent, self.route, self.principal, events, self.details, is_stream
        )

    async def relay_taint(self, agent: RegisteredAgent, decision_id: str) -> None:
        """Pass the caller's taints to the agent's client, or the agent could make a call that the caller may not."""
        if agent.entry.client:
            client = str(CedarEntity("Client", agent.entry.client))
            await self._parts.taints.relay(self.principal, agent.client_uid, client, decision_id)

    async def reserve_task(self, decision_id: str) -> None:
        """Count a send against the limit on unfinished tasks, until the ownership check releases the reservation.

        At the limit the agent is asked about old tasks, so the decision must be durable first. Raises Refusal.
        """
        tasks = self._parts.owners.unfinished(self.agent_uid, self.principal.uid)
        limit = self.principal.limits.unfinished_tasks or self.limits.unfinished_tasks
        if not (
            tasks.try_reserve(limit)
            or await tasks.reserve(limit, partial(self._has_ended, decision_id), self.limits.connect_seconds)
        ):
            raise rate_limited("unfinished_tasks", limit, _RETRY_SECONDS)
        self.ownership.reservation = tasks

    async def _has_ended(self, decision_id: str, task_id: str) -> bool:
        state = await self.state_of(task_id, decision_id)
        return state == GONE or state in model.TERMINAL_STATES

    async def state_of(self, task_id: str, decision_id: str) -> str | None:
        """Ask the agent for a task's state. Nothing reaches the caller, so nothing is inspected or tainted."""
        request, extensions = model.GetTaskRequest(task_id, 0), A2aExtensions(self.extensions.requested)
        try:
            task = await self.unchecked_reply(GET_TASK, request, decision_id, extensions)
        except Refusal as refusal:
            return GONE if refusal.reason is Reason.TASK_NOT_FOUND else None
        return task.status.state if isinstance(task, model.Task) else None

    async def unchecked_reply(
        self, operation: A2aOperation, request: model.Request, decision_id: str, extensions: A2aExtensions | None = None
    ) -> model.Reply:
        """Return the agent's response, or the first event of its stream."""
        with self.unchecked_replies(operation, request, decision_id, extensions) as replies:
            return await replies.next() or model.Empty()

    def unchecked_replies(
        self, operation: A2aOperation, request: model.Request, decision_id: str, extensions: A2aExtensions | None = None
    ) -> AgentReplies:
        """Call the agent with a token minted for it alone. Only what has then been checked may reach a caller."""
        agent, owner, ahead = self.agent, self.ownership.owner_uid, clock.ahead()
        token = self._parts.tokens.mint(
            self.principal, agent.name, agent.entry, decision_id, clock.system(), owner, ahead=ahead
        )
        return self._parts.client.call(
            self.target,
            operation,
            request,
            request_id=decision_id,
            token=token,
            extensions=extensions or self.extensions,
        )


AgentProxyFactory = Callable[[AgentTarget, Principal, A2aExtensions], AgentProxy]


def trim_history(task: model.Task, request: model.Request) -> None:
    """Cut a task's history to the requested length, which not every agent honours."""
    if (length := model.history_length_of(request)) is not None:
        task.history = task.history[-length:] if length else []
