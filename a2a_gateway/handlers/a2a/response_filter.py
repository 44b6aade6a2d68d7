"""What one agent says to one caller, from the guard to the label."""

from typing import Any

import msgspec

from a2a_gateway.errors import Refusal
from a2a_gateway.gate.content_inspection import inspect_refusal, note_findings, run_guard
from a2a_gateway.guard.a2a import TaskEventInspector, label
from a2a_gateway.guard.inspection import ContentInspection, taints
from a2a_gateway.guard.origin import OriginLabel
from a2a_gateway.handlers.a2a.handler import AgentHandler
from a2a_gateway.identity.principal import Principal
from a2a_gateway.protocol import model
from a2a_gateway.state.taints import TaintTracker
from a2a_gateway.upstream.a2a.admission import AgentRoute, RegisteredAgent


class AgentResponseFilter(msgspec.Struct, frozen=True):
    agent: RegisteredAgent
    route: AgentRoute | None
    """None for a push event from an agent whose card is out of reach."""
    receiver: Principal
    agents: AgentHandler
    events: TaskEventInspector
    details: dict[str, Any]

    async def admit(self, event: model.Event, decision_id: str) -> list[model.TaskArtifactUpdateEvent]:
        """Changes it in place. Returns what was held back and must go before it."""
        inspection = self._inspection()
        released = await run_guard(event, "reply", lambda: self.events.check(inspection, event))
        origin = await self._handing_over(inspection, decision_id)
        for each in (*released, event):
            label(each, origin)
        return released

    async def finish(self, decision_id: str) -> list[model.TaskArtifactUpdateEvent]:
        inspection = self._inspection()
        released = await run_guard(None, "reply", lambda: self.events.finish(inspection))
        for each in released:
            label(each, await self._handing_over(inspection, decision_id))
        return released

    async def admit_error(self, refusal: Refusal, decision_id: str) -> Refusal:
        cleaned = inspect_refusal(refusal, inspection := self._inspection())
        if cleaned is refusal:
            origin = await self._handing_over(inspection, decision_id)
            refusal.metadata["origin"] = msgspec.json.encode(origin.as_json()).decode()
        return cleaned

    def _inspection(self) -> ContentInspection:
        hosts, types = (self.route.internal_hosts, self.route.output_types) if self.route else ((), ())
        return ContentInspection.of_reply(self.agent.reply_checks, self.agents.marker_tag, hosts, types)

    async def _handing_over(self, inspection: ContentInspection, decision_id: str) -> OriginLabel:
        findings, agent, taint_tracker = inspection.findings, self.agent, self.agents.callers.taints
        note_findings(self.details, findings)
        origin = agent.origin(self.route.card.kid if self.route else None, findings, decision_id)
        if inherited_until := taint_tracker.spreads_until(agent.client_uid):
            origin = msgspec.structs.replace(origin, trust="untrusted")
        await taint_if_due(taint_tracker, self.receiver, agent, origin, inherited_until)
        return origin


async def taint_if_due(
    taint_tracker: TaintTracker,
    receiver: Principal,
    agent: RegisteredAgent,
    origin: OriginLabel,
    inherited_until: float | None,
) -> None:
    """A taint that the agent only passes on ends with the agent's own, or two agents could keep it up for ever."""
    is_new = agent.entry.untrusted or taints(origin.findings, agent.checks)
    if is_new or origin.trust == "untrusted":
        await taint_tracker.mark(
            receiver, f"agent:{agent.name}", origin.decision_id or "", None if is_new else inherited_until
        )
