"""An A2A operation on an upstream agent."""

from collections.abc import Sequence
from contextlib import aclosing, nullcontext

from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.gate import push_calls
from a2a_gateway.gate.agents import Agents, Asked, check_fit, require_place_for
from a2a_gateway.gate.call import AlsoPermits, Inspected, LongCall, Permit
from a2a_gateway.gate.card_calls import extended_card
from a2a_gateway.gate.customs import inspected, note_findings, origin_of_caller, too_many_turns
from a2a_gateway.gate.line import Line
from a2a_gateway.gate.revision import Revision
from a2a_gateway.gate.task_cap import room_for_task
from a2a_gateway.gate.task_list import TaskList
from a2a_gateway.guard.a2a import check_request, label
from a2a_gateway.guard.findings import Finding
from a2a_gateway.guard.inspection import Inspection
from a2a_gateway.identity.principal import Principal
from a2a_gateway.policy.vocabulary import A2A_ACTIONS, CANCEL_ANY_TASK, GATEWAY, READ_ANY_TASK, Demand, Entity
from a2a_gateway.protocol import model, operations
from a2a_gateway.protocol.operations import LEGACY_VERSION

_WITH_CALLERS_WORDS = (model.SendMessageRequest, model.CancelTaskRequest)
_SUPERVISION = {
    operations.GET_TASK: READ_ANY_TASK,
    operations.LIST_TASKS: READ_ANY_TASK,
    operations.SUBSCRIBE: READ_ANY_TASK,
    operations.CANCEL: CANCEL_ANY_TASK,
}


class AgentCall(Inspected, LongCall):
    def __init__(self, agents: Agents, revision: Revision, principal: Principal, name: str, asked: Asked) -> None:
        self._agents, self._revision, self._principal = agents, revision, principal
        self._name, self._asked = name, asked
        self.content, self.extensions = asked.request, sorted(asked.extensions.requested)
        self.streams = asked.operation.streams
        self.demands = self.demands_under(revision)
        self.is_read_only = A2A_ACTIONS[asked.operation.name].group == "read"
        self.changes_agent = None if self.is_read_only else name
        self.is_a_send = isinstance(asked.request, model.SendMessageRequest)

    def demands_under(self, revision: Revision) -> list[Demand]:
        # A webhook inside a message is a push config like any other.
        performed = [self._asked.operation, *([operations.CREATE_CONFIG] if model.webhook_in(self.content) else [])]
        return [Demand(A2A_ACTIONS[each.name], revision.agent_entity(self._name)) for each in performed]

    def check_again(self, revision: Revision) -> None:
        agent = revision.agents.get(self._name)
        if agent is None or agent.entry.uid != self._line.agent_uid:
            raise Refusal(Reason.AGENT_NOT_FOUND, "The agent has been removed.")
        self._agents.require_still_trusted(agent)

    async def inspect(self) -> Sequence[Finding]:
        agent, route = self._revision.agents.get(self._name), self._agents.directory.standing(self._name).route
        checks = agent.checks if agent else self._revision.checks
        hosts, types = (route.internal_hosts, route.input_types) if route else ((), ())
        inspection = Inspection.of_request(checks, self._agents.marker_tag, hosts, types)
        table = f"agents.{self._name}.guard"
        await inspected(self.content, "request", lambda: check_request(inspection, self.content), table)
        self._findings = inspection.findings
        return self._findings

    async def check(self, also_permits: AlsoPermits) -> None:
        def supervises() -> bool:
            action = _SUPERVISION.get(self._asked.operation)
            return action is not None and also_permits(Demand(action, GATEWAY))

        link = await self._agents.link(self._name, self._revision)
        check_fit(self._asked, link.route.capabilities)
        self._line = Line.to(self._agents, link, self._principal, self._asked.extensions)
        self._for_agent = await self._line.ownership.check_request(self.content, supervises)
        require_place_for(self.content, link.route.wire, link.route.agent.entry.legacy_rest)
        self._turn = self._line.ownership.count_turn(self.content)
        if (agent_checks := link.route.agent.checks).turns != "off" and self._turn > agent_checks.input_turns:
            self._findings.append(too_many_turns(agent_checks))
        if isinstance(self.content, model.ListTasksRequest):
            self._list = TaskList(self._line, self.content, of_everyone=supervises())
        if model.webhook_in(self.content):
            push_calls.check_new_config(self.content, self._principal.allowances)

    async def perform(self, permit: Permit) -> model.Reply | None:
        try:
            async with room_for_task(self._line, self.content, permit.decision_id):
                return await self._perform(permit)
        finally:
            permit.details.update(self._line.details)

    async def _perform(self, permit: Permit) -> model.Reply | None:
        line, request = self._line, self.content
        line.principal = permit.principal
        if self._turn:
            permit.details["input_turn"] = self._turn
            note_findings(line.details, [finding for finding in self._findings if finding.check == "turns"])
        if isinstance(self._for_agent, model.SendMessageRequest):
            label(self._for_agent.message, origin_of_caller(permit.principal, self._findings, permit.decision_id))
        if permit.principal.situation.tainted_by and isinstance(request, _WITH_CALLERS_WORDS):
            await self._relay_taint(permit)
        if line.ownership.owner_uid != self._principal.subject_uid:
            permit.details["task_owner"] = line.ownership.owner_uid
        match request:
            case model.ListTasksRequest():
                return await self._list.page(permit.decision_id)
            case model.GetExtendedAgentCardRequest():
                return await extended_card(line, self._revision, permit)
            case model.TaskPushNotificationConfig():
                return await push_calls.create(line, request, self._asked.version, permit)
            case model.GetTaskPushNotificationConfigRequest():
                return await push_calls.get(line, request)
            case model.ListTaskPushNotificationConfigsRequest():
                return await push_calls.list_all(line, request)
            case model.DeleteTaskPushNotificationConfigRequest():
                return await push_calls.delete(line, request, permit)
            case model.SubscribeToTaskRequest() if (
                self._asked.version != line.link.route.wire.version == LEGACY_VERSION
            ):
                return await self._subscribe_in_legacy(request, permit)
            case _:
                return await self._relay(permit)

    async def _relay_taint(self, permit: Permit) -> None:
        """Otherwise a tainted caller could have an agent make the call that it may not make itself."""
        agent = self._revision.agents[self._name]
        if agent.entry.client:
            client = str(Entity("Client", agent.entry.client))
            await self._agents.callers.taints.relay(permit.principal, agent.client_uid, client, permit.decision_id)

    async def _subscribe_in_legacy(self, request: model.SubscribeToTaskRequest, permit: Permit) -> model.Reply | None:
        """1.0 promises the task as the first event (A2A §3.1.6), and a 0.3 agent need not send it."""
        task = await self._line.get_task(request.id, None, permit.decision_id)
        if task.status.state in model.TERMINAL_STATES:
            raise Refusal(Reason.UNSUPPORTED_OPERATION, "The task has ended, so there is nothing to subscribe to.")
        await permit.emit(model.StreamResponse(task=task))
        try:
            return await self._relay(permit)
        except Refusal:  # It may only have ended between the two calls.
            permit.changes.abandon()
            task = await self._line.get_task(request.id, None, permit.decision_id)
            if task.status.state not in model.TERMINAL_STATES:
                raise
            return model.StreamResponse(task=task)

    async def _relay(self, permit: Permit) -> model.Reply | None:
        line, asked, request = self._line, self._asked, self._for_agent
        inline = push_calls.NewConfig(line, asked.request, asked.version, permit) if model.webhook_in(request) else None
        async with inline or nullcontext():
            request = inline.put_into(request) if inline else request
            async with aclosing(line.replies(asked.operation, request, permit.decision_id, permit.changes)) as replies:
                async for reply in replies:
                    if inline and isinstance(reply, model.SendMessageResponse):
                        await inline.settle(model.task_id_of(reply.payload))
                    if not isinstance(reply, model.StreamResponse) or model.ends_stream(reply):
                        return reply
                    await permit.emit(reply)
        return None
