"""What one agent says to one caller, from the guard to the label."""

from typing import Any

import msgspec

from a2a_gateway.errors import Refusal
from a2a_gateway.gate.customs import cleaned_refusal, inspected, note_findings
from a2a_gateway.gate.taints import Taints
from a2a_gateway.guard.a2a import Events, label
from a2a_gateway.guard.inspection import Inspection, taints
from a2a_gateway.guard.origin import Origin
from a2a_gateway.identity.principal import Principal
from a2a_gateway.protocol import model
from a2a_gateway.upstream.admission import Agent, Route


class Arrivals(msgspec.Struct, frozen=True):
    agent: Agent
    route: Route | None
    """None for a push event from an agent whose card is out of reach."""
    receiver: Principal
    taints: Taints
    events: Events
    details: dict[str, Any]

    async def admit(self, event: model.Event, decision_id: str) -> list[model.TaskArtifactUpdateEvent]:
        """Changes it in place. Returns what was held back and must go before it."""
        inspection = self._inspection()
        released = await inspected(event, "reply", lambda: self.events.check(inspection, event))
        origin = await self._handing_over(inspection, decision_id)
        for each in (*released, event):
            label(each, origin)
        return released

    async def finish(self, decision_id: str) -> list[model.TaskArtifactUpdateEvent]:
        inspection = self._inspection()
        released = await inspected(None, "reply", lambda: self.events.finish(inspection))
        for each in released:
            label(each, await self._handing_over(inspection, decision_id))
        return released

    async def admit_error(self, refusal: Refusal, decision_id: str) -> Refusal:
        cleaned = cleaned_refusal(refusal, inspection := self._inspection())
        if cleaned is refusal:
            origin = await self._handing_over(inspection, decision_id)
            refusal.metadata["origin"] = msgspec.json.encode(origin.as_json()).decode()
        return cleaned

    def _inspection(self) -> Inspection:
        route = self.route
        return Inspection(self.agent.checks, route.internal_hosts if route else (), route.output_types if route else ())

    async def _handing_over(self, inspection: Inspection, decision_id: str) -> Origin:
        findings, agent = inspection.findings, self.agent
        note_findings(self.details, findings)
        origin = agent.origin(self.route.card.kid if self.route else None, findings, decision_id)
        if self.taints.is_on(agent.client_uid):
            origin = msgspec.structs.replace(origin, trust="untrusted")
        await taint_if_due(self.taints, self.receiver, agent, origin)
        return origin


async def taint_if_due(marks: Taints, receiver: Principal, agent: Agent, origin: Origin) -> None:
    if origin.trust == "untrusted" or taints(origin.findings, agent.checks):
        await marks.mark(receiver, f"agent:{agent.name}", origin.decision_id or "")
