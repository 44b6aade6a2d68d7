"""The handler for A2A operations on upstream agents, and the call that it builds."""

from collections.abc import Awaitable, Sequence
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
from a2a_gateway.handlers.a2a.push_config_calls import PendingPushConfig, PushConfigHandler, check_new_config
from a2a_gateway.handlers.a2a.request import A2aRequest, require_representable, require_supported
from a2a_gateway.handlers.a2a.stream_relay import StreamRelay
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

    _handler: "AgentHandler"
    _revision: Revision
    _principal: Principal
    _name: str
    _request: A2aRequest

    def __post_init__(self) -> None:
        request = self._request
        self.content, self.streams = request.params, request.operation.streams
        if request.extensions.requested:
            self.extensions = sorted(request.extensions.requested)
        self._has_webhook = model.webhook_in(self.content) is not None
        self.access_requests = self.access_requests_under(self._revision)
        self.is_read_only = A2A_ACTIONS[request.operation.name].group == "read"
        self.changes_agent = None if self.is_read_only else self._name
        self.is_a_send = isinstance(self.content, model.SendMessageRequest)

    def access_requests_under(self, revision: Revision) -> list[AccessRequest]:
        agent = revision.agent_entity(self._name)
        requests = [AccessRequest(A2A_ACTIONS[self._request.operation.name], agent)]
        if self._has_webhook:  # A webhook inside a message is a push config like any other.
            requests.append(AccessRequest(A2A_ACTIONS[operations.CREATE_CONFIG.name], agent))
        return requests

    def recheck_upstream(self, revision: Revision) -> None:
        agent = revision.agents.get(self._name)
        if agent is None or agent.entry.uid != self._proxy.agent_uid:
            raise Refusal(Reason.AGENT_NOT_FOUND, "The agent has been removed.")
        self._handler.lookup.require_still_trusted(agent)

    async def inspect(self) -> Sequence[Finding]:
        agent, route = self._revision.agents.get(self._name), self._handler.lookup.known_route(self._name)
        checks = agent.checks if agent else self._revision.checks
        hosts, types = (route.internal_hosts, route.input_types) if route else ((), ())
        inspection = ContentInspection.of_request(checks, self._handler.marker_tag, hosts, types)
        table = f"agents.{self._name}.guard"
        await run_guard(self.content, "request", lambda: check_request(inspection, self.content), table)
        self._findings = inspection.findings
        return self._findings

    async def check(self, also_permits: AlsoPermits) -> None:
        def supervises() -> bool:
            action = _SUPERVISION.get(self._request.operation)
            return action is not None and also_permits(AccessRequest(action, GATEWAY))

        target = await self._handler.lookup.target(self._name, self._revision)
        require_supported(self._request, target.route.capabilities)
        self._proxy = self._handler.new_proxy(target, self._principal, self._request.extensions)
        self._for_agent = await self._proxy.ownership.check_request(self.content, supervises)
        require_representable(self.content, target.route.wire, self._proxy.agent.entry.legacy_rest)
        self._turn = self._proxy.ownership.count_turn(self.content)
        self._findings += check_turn(self._proxy.agent.checks, self._turn)
        if isinstance(self.content, model.ListTasksRequest):
            self._lister = self._handler.new_lister(self._proxy, self.content, supervises())
        if self._has_webhook:
            check_new_config(self.content, self._principal.limits)

    async def perform(self, context: CallContext) -> object:
        proxy, request = self._proxy, self._for_agent
        try:
            if isinstance(request, model.SendMessageRequest) and not request.message.task_id:
                await proxy.reserve_task(context.decision_id)
            proxy.principal, proxy.caller_version = context.principal, self._request.version
            if self._turn:
                context.details["input_turn"] = self._turn
                note_findings(proxy.details, [finding for finding in self._findings if finding.check == "turns"])
            if isinstance(request, model.SendMessageRequest):
                label(request.message, origin_of_caller(context.principal, self._findings, context.decision_id))
            if context.principal.request_context.tainted_by and isinstance(request, _WITH_CALLER_CONTENT):
                await proxy.relay_taint(self._revision.agents[self._name], context.decision_id)
            if proxy.ownership.owner_uid != self._principal.subject_uid:
                context.details["task_owner"] = proxy.ownership.owner_uid
            return await self._operation(context)
        finally:
            proxy.ownership.release_reservation()
            context.details.update(proxy.details)

    def _operation(self, context: CallContext) -> Awaitable[model.Reply | None]:
        """Choose the work that performs the request."""
        proxy, version = self._proxy, self._request.version
        if self.is_a_send and self._has_webhook:
            return self._forward_with_webhook(context)
        if self.is_a_send:
            return self._forward(self._for_agent, None, context)
        match request := self.content:
            case model.ListTasksRequest():
                return self._lister.page(context.decision_id)
            case model.GetExtendedAgentCardRequest():
                return self._handler.cards.extended_card(proxy, self._revision, version, context)
            case model.SubscribeToTaskRequest() if version != proxy.route.wire.version == LEGACY_VERSION:
                return self._subscribe_in_legacy(request.id, context)
            case _ if self._request.operation in operations.CONFIG_OPERATIONS:
                return self._handler.push_configs.perform(proxy, self._request, context)
            case _:
                return self._forward(self._for_agent, None, context)

    async def _subscribe_in_legacy(self, task_id: str, context: CallContext) -> model.Reply | None:
        """Subscribe at a 0.3 agent, which need not send the task as the first event, as 1.0 promises (§3.1.6)."""
        task = await self._proxy.get_task(task_id, None, context.decision_id)
        if task.status.state in model.TERMINAL_STATES:
            raise Refusal(Reason.UNSUPPORTED_OPERATION, "The task has ended, so there is nothing to subscribe to.")
        await context.emit(model.StreamResponse(task=task))
        try:
            return await self._forward(self._for_agent, None, context)
        except Refusal:  # The task may have ended between the two calls.
            context.changes.abandon()
            task = await self._proxy.get_task(task_id, None, context.decision_id)
            if task.status.state not in model.TERMINAL_STATES:
                raise
            return model.StreamResponse(task=task)

    async def _forward_with_webhook(self, context: CallContext) -> model.Reply | None:
        async with (inline := self._handler.push_configs.pending(self._proxy, self._request, context)):
            reply = await self._forward(inline.put_into(self._for_agent), inline, context)
            if isinstance(reply, model.SendMessageResponse):
                await inline.confirm(model.task_id_of(reply.payload))
            return reply

    def _forward(
        self, request: model.Request, inline: PendingPushConfig | None, context: CallContext
    ) -> Awaitable[model.Reply | None]:
        """Send the request to the agent, emit its stream's events, and return its last response."""
        proxy, operation = self._proxy, self._request.operation
        if self.streams:
            return StreamRelay(proxy, request, inline, context).perform(operation)
        if blocks_on_new_task(request, operation) and not proxy.agent.entry.forward_blocking:
            return BlockingSend(proxy, request, inline, context).perform()
        return proxy.ask(operation, request, context)


@dataclass(frozen=True)
class AgentHandler:
    """The agent handler builds the call for an A2A request to an upstream agent."""

    lookup: AgentLookup
    new_proxy: AgentProxyFactory
    new_lister: TaskListerFactory
    push_configs: PushConfigHandler
    cards: CardHandler
    marker_tag: str

    def call(self, revision: Revision, principal: Principal, name: str, request: A2aRequest) -> AgentCall:
        return AgentCall(self, revision, principal, name, request)
