"""The handler for A2A operations on upstream agents, and the call that it builds."""

from collections.abc import Sequence
from contextlib import ExitStack, aclosing, nullcontext
from dataclasses import dataclass

from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.gate.call import AlsoPermits, CallContext, InspectedCall, UpstreamCall
from a2a_gateway.gate.content_inspection import check_turn, note_findings, origin_of_caller, run_guard
from a2a_gateway.guard.a2a import check_request, label
from a2a_gateway.guard.findings import Finding
from a2a_gateway.guard.inspection import ContentInspection
from a2a_gateway.handlers.a2a.agent_lookup import AgentLookup
from a2a_gateway.handlers.a2a.agent_proxy import AgentProxyFactory
from a2a_gateway.handlers.a2a.blocking_send import BlockingSend, blocks_on_new_task
from a2a_gateway.handlers.a2a.card_calls import CardHandler
from a2a_gateway.handlers.a2a.push_config_calls import PushConfigHandler, check_new_config
from a2a_gateway.handlers.a2a.request import A2aRequest, require_representable, require_supported
from a2a_gateway.handlers.a2a.task_list import TaskListerFactory
from a2a_gateway.identity.principal import Principal
from a2a_gateway.policy.vocabulary import A2A_ACTIONS, CANCEL_ANY_TASK, GATEWAY, READ_ANY_TASK, AccessRequest
from a2a_gateway.protocol import model, operations
from a2a_gateway.protocol.operations import LEGACY_VERSION
from a2a_gateway.revision.revision import Revision

_WITH_CALLER_CONTENT = (model.SendMessageRequest, model.CancelTaskRequest)
# The permission that lets a supervisor perform each operation on other callers' tasks.
_SUPERVISION = {
    operations.GET_TASK: READ_ANY_TASK,
    operations.LIST_TASKS: READ_ANY_TASK,
    operations.SUBSCRIBE: READ_ANY_TASK,
    operations.CANCEL: CANCEL_ANY_TASK,
}


@dataclass(repr=False)  # The request may contain a webhook's credentials.
class AgentCall(InspectedCall, UpstreamCall):
    """One A2A operation on an upstream agent."""

    _lookup: AgentLookup
    _new_proxy: AgentProxyFactory
    _new_lister: TaskListerFactory
    _push_configs: PushConfigHandler
    _cards: CardHandler
    _marker_tag: str
    _revision: Revision
    _principal: Principal
    _name: str
    _request: A2aRequest

    def __post_init__(self) -> None:
        self.content, self.extensions = self._request.params, sorted(self._request.extensions.requested)
        self.streams = self._request.operation.streams
        self.access_requests = self.access_requests_under(self._revision)
        self.is_read_only = A2A_ACTIONS[self._request.operation.name].group == "read"
        self.changes_agent = None if self.is_read_only else self._name
        self.is_a_send = isinstance(self.content, model.SendMessageRequest)

    def access_requests_under(self, revision: Revision) -> list[AccessRequest]:
        # A webhook inside a message is a push config like any other.
        performed = [self._request.operation, *([operations.CREATE_CONFIG] if model.webhook_in(self.content) else [])]
        return [AccessRequest(A2A_ACTIONS[each.name], revision.agent_entity(self._name)) for each in performed]

    def recheck_upstream(self, revision: Revision) -> None:
        agent = revision.agents.get(self._name)
        if agent is None or agent.entry.uid != self._proxy.agent_uid:
            raise Refusal(Reason.AGENT_NOT_FOUND, "The agent has been removed.")
        self._lookup.require_still_trusted(agent)

    async def inspect(self) -> Sequence[Finding]:
        agent, route = self._revision.agents.get(self._name), self._lookup.known_route(self._name)
        checks = agent.checks if agent else self._revision.checks
        hosts, types = (route.internal_hosts, route.input_types) if route else ((), ())
        inspection = ContentInspection.of_request(checks, self._marker_tag, hosts, types)
        table = f"agents.{self._name}.guard"
        await run_guard(self.content, "request", lambda: check_request(inspection, self.content), table)
        self._findings = inspection.findings
        return self._findings

    async def check(self, also_permits: AlsoPermits) -> None:
        def supervises() -> bool:
            action = _SUPERVISION.get(self._request.operation)
            return action is not None and also_permits(AccessRequest(action, GATEWAY))

        target = await self._lookup.target(self._name, self._revision)
        require_supported(self._request, target.route.capabilities)
        self._proxy = self._new_proxy(target, self._principal, self._request.extensions)
        self._for_agent = await self._proxy.ownership.check_request(self.content, supervises)
        require_representable(self.content, target.route.wire, self._proxy.agent.entry.legacy_rest)
        self._turn = self._proxy.ownership.count_turn(self.content)
        self._findings += check_turn(self._proxy.agent.checks, self._turn)
        if isinstance(self.content, model.ListTasksRequest):
            self._lister = self._new_lister(self._proxy, self.content, supervises())
        if model.webhook_in(self.content):
            check_new_config(self.content, self._principal.limits)

    async def perform(self, context: CallContext) -> object:
        try:
            with ExitStack() as reservation:
                if isinstance(self.content, model.SendMessageRequest) and not self.content.message.task_id:
                    await self._proxy.reserve_task(reservation, context.decision_id)
                return await self._perform(context)
        finally:
            context.details.update(self._proxy.details)

    async def _perform(self, context: CallContext) -> model.Reply | None:
        proxy, request, version = self._proxy, self.content, self._request.version
        proxy.principal, proxy.caller_version = context.principal, version
        if self._turn:
            context.details["input_turn"] = self._turn
            note_findings(proxy.details, [finding for finding in self._findings if finding.check == "turns"])
        if isinstance(self._for_agent, model.SendMessageRequest):
            label(self._for_agent.message, origin_of_caller(context.principal, self._findings, context.decision_id))
        if context.principal.request_context.tainted_by and isinstance(request, _WITH_CALLER_CONTENT):
            await proxy.relay_taint(self._revision.agents[self._name], context.decision_id)
        if proxy.ownership.owner_uid != self._principal.subject_uid:
            context.details["task_owner"] = proxy.ownership.owner_uid
        match request:
            case model.ListTasksRequest():
                return await self._lister.page(context.decision_id)
            case model.GetExtendedAgentCardRequest():
                return await self._cards.extended_card(proxy, self._revision, version, context)
            case model.SubscribeToTaskRequest() if version != proxy.route.wire.version == LEGACY_VERSION:
                return await self._subscribe_in_legacy(request.id, context)
            case _ if self._request.operation in operations.CONFIG_OPERATIONS:
                return await self._push_configs.perform(proxy, self._request, context)
            case _:
                return await self._forward(context)

    async def _subscribe_in_legacy(self, task_id: str, context: CallContext) -> model.Reply | None:
        """Subscribe at a 0.3 agent, which need not send the task as the first event, as 1.0 promises (§3.1.6)."""
        task = await self._proxy.get_task(task_id, None, context.decision_id)
        if task.status.state in model.TERMINAL_STATES:
            raise Refusal(Reason.UNSUPPORTED_OPERATION, "The task has ended, so there is nothing to subscribe to.")
        await context.emit(model.StreamResponse(task=task))
        try:
            return await self._forward(context)
        except Refusal:  # The task may have ended between the two calls.
            context.changes.abandon()
            task = await self._proxy.get_task(task_id, None, context.decision_id)
            if task.status.state not in model.TERMINAL_STATES:
                raise
            return model.StreamResponse(task=task)

    async def _forward(self, context: CallContext) -> model.Reply | None:
        """Send the request to the agent, emit its stream's events, and return its last response."""
        proxy, request = self._proxy, self._for_agent
        inline = self._push_configs.pending(proxy, self._request, context) if model.webhook_in(request) else None
        async with inline or nullcontext():
            request = inline.put_into(request) if inline else request
            if blocks_on_new_task(request, self._request.operation) and not proxy.agent.entry.forward_blocking:
                return await BlockingSend(proxy, request, inline, context).perform()
            replies = proxy.replies(self._request.operation, request, context.decision_id, context.changes)
            async with aclosing(replies):
                async for reply in replies:
                    if inline and isinstance(reply, model.SendMessageResponse):
                        await inline.confirm(model.task_id_of(reply.payload))
                    if not isinstance(reply, model.StreamResponse) or model.ends_stream(reply):
                        return reply
                    await context.emit(reply)
        return None


@dataclass(frozen=True)
class AgentHandler:
    """The agent handler builds the call for an A2A request to an upstream agent."""

    _lookup: AgentLookup
    _new_proxy: AgentProxyFactory
    _new_lister: TaskListerFactory
    _push_configs: PushConfigHandler
    _cards: CardHandler
    _marker_tag: str

    @property
    def parts(self) -> tuple[AgentLookup, AgentProxyFactory, TaskListerFactory, PushConfigHandler, CardHandler, str]:
        """The first fields of an `AgentCall`."""
        return self._lookup, self._new_proxy, self._new_lister, self._push_configs, self._cards, self._marker_tag

    def call(self, revision: Revision, principal: Principal, name: str, request: A2aRequest) -> AgentCall:
        return AgentCall(*self.parts, revision, principal, name, request)
