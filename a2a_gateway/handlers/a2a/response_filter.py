"""Inspection and labelling of all that an agent sends to a caller."""

from typing import Any

import msgspec

from a2a_gateway.errors import Refusal
from a2a_gateway.gate.content_inspection import inspect_refusal, note_findings, run_guard
from a2a_gateway.guard.a2a import TaskEventInspector, add_label
from a2a_gateway.guard.inspection import ContentInspection, taints
from a2a_gateway.guard.origin_label import OriginLabel
from a2a_gateway.identity.principal import Principal
from a2a_gateway.protocol import model
from a2a_gateway.state.taints import TaintTracker
from a2a_gateway.upstream.a2a.admission import AgentRoute, RegisteredAgent


class AgentResponseFilter(msgspec.Struct):
    """The filter for one agent's responses to one caller. It inspects and labels them, and taints the receiver."""

    _taints: TaintTracker
    _marker_tag: str
    _agent: RegisteredAgent
    _route: AgentRoute | None
    """None for a push event from an agent whose card is unreachable."""
    _receiver: Principal
    _events: TaskEventInspector
    _details: dict[str, Any]
    _is_stream: bool = False
    _plain_label: dict[str, Any] | None = None
    """The label of a stream's events that have no finding and taint nobody, once there has been one."""
    _was_plain: bool = False
    """Whether the last event got that label."""

    async def inspect(self, event: model.Event, decision_id: str) -> list[model.TaskArtifactUpdateEvent]:
        """Inspect and label the event in place. Returns the held-back chunks that must be sent before it."""
        inspection = self._inspection()
        released = await run_guard(event, "reply", lambda: self._events.check(inspection, event))
        members = self._plain_label
        if members is None or inspection.findings or self._is_agent_tainted():
            members = self._label_for(await self._record_and_taint(inspection, decision_id))
        self._was_plain = members is self._plain_label
        for each in (*released, event):
            add_label(each, members)
        return released

    def count_plain(self, chunk: model.TaskArtifactUpdateEvent, texts: list[str]) -> int:
        """Inspect the repeats of the last event, and return how many in a row may be sent as that one was."""
        return self._events.skip_plain(chunk, texts) if self._was_plain and not self._is_agent_tainted() else 0

    async def finish(self, decision_id: str) -> list[model.TaskArtifactUpdateEvent]:
        """Return the chunks that are still held back when the stream ends."""
        inspection = self._inspection()
        released = await run_guard(None, "reply", lambda: self._events.finish(inspection))
        for each in released:
            add_label(each, self._label_for(await self._record_and_taint(inspection, decision_id)))
        return released

    async def inspect_error(self, refusal: Refusal, decision_id: str) -> Refusal:
        """Inspect and label a refusal that quotes the agent."""
        cleaned = inspect_refusal(refusal, inspection := self._inspection())
        if cleaned is refusal:
            origin = await self._record_and_taint(inspection, decision_id)
            refusal.metadata["origin"] = msgspec.json.encode(origin.as_json()).decode()
        return cleaned

    def _label_for(self, origin: OriginLabel) -> dict[str, Any]:
        if not self._is_stream:
            return origin.as_json()
        # Every stream of a task must carry the same events (A2A §3.5.2), and each stream has its own decision id.
        members = msgspec.structs.replace(origin, decision_id=None).as_json()
        if not origin.findings and origin.trust != "untrusted":
            self._plain_label = members
        return members

    def _is_agent_tainted(self) -> bool:
        uid = self._agent.client_uid
        return uid != "" and self._taints.spreads_until(uid) is not None

    def _inspection(self) -> ContentInspection:
        hosts, types = (self._route.internal_hosts, self._route.output_types) if self._route else ((), ())
        return ContentInspection.of_reply(self._agent.reply_checks, self._marker_tag, hosts, types)

    async def _record_and_taint(self, inspection: ContentInspection, decision_id: str) -> OriginLabel:
        """Record the findings, taint the receiver if that is due, and return the label for the content."""
        note_findings(self._details, inspection.findings)
        origin = self._agent.origin(self._route.card.kid if self._route else None, inspection.findings, decision_id)
        if self._is_agent_tainted():
            origin = msgspec.structs.replace(origin, trust="untrusted")
        if origin.findings or origin.trust == "untrusted":
            await taint_if_due(self._taints, self._receiver, self._agent, origin)
        return origin


async def taint_if_due(tracker: TaintTracker, receiver: Principal, agent: RegisteredAgent, origin: OriginLabel) -> None:
    """Taint the receiver of an agent's content, if the agent is untrusted or tainted or a finding calls for it.

    A taint that the agent only passes on ends with the agent's own, or two agents could renew it for ever.
    """
    is_new = agent.entry.untrusted or taints(origin.findings, agent.checks)
    if is_new or origin.trust == "untrusted":
        until = None if is_new else tracker.spreads_until(agent.client_uid)
        await tracker.mark(receiver, f"agent:{agent.name}", origin.decision_id or "", until)
