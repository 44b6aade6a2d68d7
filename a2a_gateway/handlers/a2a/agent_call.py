"""An A2A operation on an upstream agent."""

from collections.abc import Sequence
from contextlib import aclosing, nullcontext

from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.gate.call import AlsoPermits, CallContext, InspectedCall, UpstreamCall
from a2a_gateway.gate.content_inspection import note_findings, origin_of_caller, run_guard, too_many_turns
from a2a_gateway.guard.a2a import check_request, label
from a2a_gateway.guard.findings import Finding
from a2a_gateway.guard.inspection import ContentInspection
from a2a_gateway.handlers.a2a import push_config_calls
from a2a_gateway.handlers.a2a.agent_proxy import AgentProxy
from a2a_gateway.handlers.a2a.card_calls import extended_card
from a2a_gateway.handlers.a2a.handler import A2aRequest, AgentHandler, require_representable, require_supported
from a2a_gateway.handlers.a2a.task_limit import reserve_task
from a2a_gateway.handlers.a2a.task_list import TaskLister
from a2a_gateway.identity.principal import Principal
from a2a_gateway.policy.vocabulary import (
    A2A_ACTIONS,
    CANCEL_ANY_TASK,
    GATEWAY,
    READ_ANY_TASK,
    AccessRequest,
    CedarEntity,
)
from a2a_gateway.protocol import model, operations
from a2a_gateway.protocol.operations import LEGACY_VERSION
from a2a_gateway.revision.revision import Revision

_WITH_CALLERS_WORDS = (model.SendMessageRequest, model.CancelTaskRequest)
_SUPERVISION = {
    operations.GET_TASK: READ_ANY_TASK,
    operations.LIST_TASKS: READ_ANY_TASK,
    operations.SUBSCRIBE: READ_ANY_TASK,
    operations.CANCEL: CANCEL_ANY_TASK,
}


class AgentCall(InspectedCall, UpstreamCall):
    def __init__(
        self, agents: AgentHandler, revision: Revision, principal: Principal, name: str, asked: A2aRequest
    ) -> None:
        self._agents, self._revision, self._principal = agents, revision, principal
        self._name, self._asked = name, asked
        self.content, self.extensions = asked.request, sorted(asked.extensions.requested)
        self.streams = asked.operation.streams
        self.access_requests = self.access_requests_under(revision)
        self.is_read_only = A2A_ACTIONS[asked.operation.name].group == "read"
        self.changes_agent = None if self.is_read_only else name
        self.is_a_send = isinstance(asked.request, model.SendMessageRequest)

    def access_requests_under(self, revision: Revision) -> list[AccessRequest]:
        # A webhook inside a message is a push config like any other.
        performed = [self._asked.operation, *([operations.CREATE_CONFIG] if model.webhook_in(self.content) else [])]
        return [AccessRequest(A2A_ACTIONS[each.name], revision.agent_entity(self._name)) for each in performed]

    def recheck_upstream(self, revision: Revision) -> None:
        agent = revision.agents.get(self._name)
        if agent is None or agent.entry.uid != self._proxy.agent_uid:
            raise Refusal(Reason.AGENT_NOT_FOUND, "The agent has been removed.")
        self._agents.require_still_trusted(agent)

    async def inspect(self) -> Sequence[Finding]:
        agent, route = self._revision.agents.get(self._name), self._agents.agent_registry.card_status(self._name).route
        checks = agent.checks if agent else self._revision.checks
        hosts, types = (route.internal_hosts, route.input_types) if route else ((), ())
        inspection = ContentInspection.of_request(checks, self._agents.marker_tag, hosts, types)
        table = f"agents.{self._name}.guard"
        await run_guard(self.content, "request", lambda: check_request(inspection, self.content), table)
        self._findings = inspection.findings
        return self._findings

    async def check(self, also_permits: AlsoPermits) -> None:
        def supervises() -> bool:
            action = _SUPERVISION.get(self._asked.operation)
            return action is not None and also_permits(AccessRequest(action, GATEWAY))

        target = await self._agents.target(self._name, self._revision)
        require_supported(self._asked, target.route.capabilities)
        self._proxy = AgentProxy.to(self._agents, target, self._principal, self._asked.extensions)
        self._for_agent = await self._proxy.ownership.check_request(self.content, supervises)
        require_representable(self.content, target.route.wire, target.route.agent.entry.legacy_rest)
        self._turn = self._proxy.ownership.count_turn(self.content)
        if (agent_checks := target.route.agent.checks).turns != "off" and self._turn > agent_checks.input_turns:
            self._findings.append(too_many_turns(agent_checks))
        if isinstance(self.content, model.ListTasksRequest):
            self._list = TaskLister(self._proxy, self.content, of_everyone=supervises())
        if model.webhook_in(self.content):
            push_config_calls.check_new_config(self.content, self._principal.allowances)

    async def perform(self, context: CallContext) -> model.Reply | None:
        try:
            async with reserve_task(self._proxy, self.content, context.decision_id):
                return await self._perform(context)
        finally:
            context.details.update(self._proxy.details)

    async def _perform(self, context: CallContext) -> model.Reply | None:
        proxy, request = self._proxy, self.content
        proxy.principal = context.principal
        if self._turn:
            context.details["input_turn"] = self._turn
            note_findings(proxy.details, [finding for finding in self._findings if finding.check == "turns"])
        if isinstance(self._for_agent, model.SendMessageRequest):
            label(self._for_agent.message, origin_of_caller(context.principal, self._findings, context.decision_id))
        if context.principal.request_context.tainted_by and isinstance(request, _WITH_CALLERS_WORDS):
            await self._relay_taint(context)
        if proxy.ownership.owner_uid != self._principal.subject_uid:
            context.details["task_owner"] = proxy.ownership.owner_uid
        match request:
            case model.ListTasksRequest():
                return await self._list.page(context.decision_id)
            case model.GetExtendedAgentCardRequest():
                return await extended_card(proxy, self._revision, context)
            case model.TaskPushNotificationConfig():
                return await push_config_calls.create(proxy, request, self._asked.version, context)
            case model.GetTaskPushNotificationConfigRequest():
                return await push_config_calls.get(proxy, request)
            case model.ListTaskPushNotificationConfigsRequest():
                return await push_config_calls.list_all(proxy, request)
            case model.DeleteTaskPushNotificationConfigRequest():
                return await push_config_calls.delete(proxy, request, context)
            case model.SubscribeToTaskRequest() if (
                self._asked.version != proxy.target.route.wire.version == LEGACY_VERSION
            ):
                return await self._subscribe_in_legacy(request, context)
            case _:
                return await self._relay(context)

    async def _relay_taint(self, context: CallContext) -> None:
        """Otherwise a tainted caller could have an agent make the call that it may not make itself."""
        agent = self._revision.agents[self._name]
        if agent.entry.client:
            client = str(CedarEntity("Client", agent.entry.client))
            await self._agents.callers.taints.relay(context.principal, agent.client_uid, client, context.decision_id)

    async def _subscribe_in_legacy(
        self, request: model.SubscribeToTaskRequest, context: CallContext
    ) -> model.Reply | None:
        """1.0 promises the task as the first event (A2A §3.1.6), and a 0.3 agent need not send it."""
        task = await self._proxy.get_task(request.id, None, context.decision_id)
        if task.status.state in model.TERMINAL_STATES:
            raise Refusal(Reason.UNSUPPORTED_OPERATION, "The task has ended, so there is nothing to subscribe to.")
        await context.emit(model.StreamResponse(task=task))
        try:
            return await self._relay(context)
        except Refusal:  # It may only have ended between the two calls.
            context.changes.abandon()
            task = await self._proxy.get_task(request.id, None, context.decision_id)
            if task.status.state not in model.TERMINAL_STATES:
                raise
            return model.StreamResponse(task=task)

    async def _relay(self, context: CallContext) -> model.Reply | None:
        proxy, asked, request = self._proxy, self._asked, self._for_agent
        inline = (
            push_config_calls.PendingPushConfig(proxy, asked.request, asked.version, context)
            if model.webhook_in(request)
            else None
        )
        async with inline or nullcontext():
            request = inline.put_into(request) if inline else request
            async with aclosing(
                proxy.replies(asked.operation, request, context.decision_id, context.changes)
            ) as replies:
                async for reply in replies:
                    if inline and isinstance(reply, model.SendMessageResponse):
                        await inline.settle(model.task_id_of(reply.payload))
                    if not isinstance(reply, model.StreamResponse) or model.ends_stream(reply):
                        return reply
                    await context.emit(reply)
        return None
