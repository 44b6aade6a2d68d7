"""What calls for agents work with, and the checks that they all share."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from a2a_gateway.cards.publish import PublishedCard
from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.gate.authentication import Authenticator
from a2a_gateway.gate.call_limits import CallLimiter
from a2a_gateway.guard.a2a import TaskEventInspector
from a2a_gateway.identity.upstream_tokens import UpstreamTokenMinter
from a2a_gateway.protocol import model
from a2a_gateway.protocol.bindings import A2aWireFormat
from a2a_gateway.protocol.operations import CONFIG_OPERATIONS, EXTENDED_CARD, LEGACY_VERSION, A2aOperation
from a2a_gateway.protocol.rest_binding import RestCodec
from a2a_gateway.revision.revision import Revision
from a2a_gateway.state.task_owners import SharedState
from a2a_gateway.store.store import Store
from a2a_gateway.upstream.a2a.admission import RegisteredAgent
from a2a_gateway.upstream.a2a.card_publisher import CardPublisher
from a2a_gateway.upstream.a2a.card_watcher import AgentTarget
from a2a_gateway.upstream.a2a.client import A2aExtensions, AgentClient
from a2a_gateway.upstream.a2a.registry import AgentRegistry
from a2a_gateway.upstream.push.configs import PushConfigStore
from a2a_gateway.upstream.push.outbox import PushOutbox

_MOST_CONFIGS_FOLLOWED = 1024


@dataclass(frozen=True)
class PushRelay:
    configs: PushConfigStore
    outbox: PushOutbox
    _events: dict[str, TaskEventInspector] = field(default_factory=dict)

    def events_of(self, config_id: str) -> TaskEventInspector:
        """Nothing is held back, since a crash would lose it. So this is only the end of what came before."""
        events = self._events.pop(config_id) if config_id in self._events else TaskEventInspector(holds=False)
        self._events[config_id] = events
        if len(self._events) > _MOST_CONFIGS_FOLLOWED:
            del self._events[next(iter(self._events))]
        return events


@dataclass(frozen=True)
class AgentHandler:
    agent_registry: AgentRegistry
    callers: Authenticator
    client: AgentClient
    tokens: UpstreamTokenMinter
    store: Store
    state: SharedState
    call_limiter: CallLimiter
    limits: Limits
    publisher: CardPublisher
    store_card: PublishedCard
    push: PushRelay
    marker_tag: str

    async def target(self, name: str, revision: Revision) -> AgentTarget:
        if name not in revision.agents:
            raise Refusal(Reason.AGENT_NOT_FOUND, f'There is no agent "{name}".')
        agent = revision.agents[name]
        self.require_unlocked(agent)
        target = await self.agent_registry.target(agent)
        self.require_unlocked(agent)  # Its card's signer may only now be known.
        return target

    def require_unlocked(self, agent: RegisteredAgent) -> None:
        keys = self.agent_registry.card_status(agent.name).lock_names
        self.callers.deny_list.require_unlocked(
            (f"agent:{agent.name}", f"agent:{agent.entry.uid}", *keys), "this agent"
        )

    def require_still_trusted(self, agent: RegisteredAgent) -> None:
        """For what is under way already, which a card that is only out of reach does not stop."""
        self.require_unlocked(agent)
        card_status = self.agent_registry.card_status(agent.name)
        if card_status.is_distrusted:
            raise Refusal(
                Reason.CARD_NOT_VERIFIED, "The agent's card is no longer accepted.", cause=card_status.problem
            )

    def is_available(self, agent: RegisteredAgent) -> bool:
        try:
            self.require_unlocked(agent)
        except Refusal:
            return False
        return self.agent_registry.has_route(agent.name)


class A2aRequest(msgspec.Struct, frozen=True):
    """An A2A request, in whichever binding it came."""

    operation: A2aOperation
    request: model.Request
    version: str
    extensions: A2aExtensions


def require_representable(request: model.Request, wire: A2aWireFormat, legacy_rest: str | None) -> None:
    """What an agent's 0.3 has no field for is refused, where it would otherwise be left out in silence."""
    if wire.version != LEGACY_VERSION:
        return
    is_rest, lost = wire.binding == RestCodec.BINDING, None
    if isinstance(request, model.SendMessageRequest):
        if any(part.filename and part.raw is None and part.url is None for part in request.message.parts):
            lost = "the filename of a text or data part; send the file's bytes in raw"
        if is_rest and request.message.reference_task_ids:
            lost = "referenceTaskIds"
        if is_rest and not legacy_rest and any(part.raw for part in request.message.parts):
            lost = 'a file until an admin sets legacy_rest = "python-sdk" or "proto" in its entry'
    elif is_rest and isinstance(request, model.CancelTaskRequest) and request.metadata:
        lost = "the metadata of CancelTask"
    if lost:
        raise Refusal(Reason.UNSUPPORTED_OPERATION, f"This agent speaks {wire}, which cannot carry {lost}.")


def require_supported(asked: A2aRequest, capabilities: Mapping[str, Any]) -> None:
    """A2A §3.3.4, and what no agent should be sent."""
    operation, request = asked.operation, asked.request
    # Otherwise a caller could plant turns in a task's history that look like the agent's own.
    if isinstance(request, model.SendMessageRequest) and request.message.role != "ROLE_USER":
        raise Refusal(Reason.INVALID_PARAMS, 'A caller\'s message has the role "ROLE_USER", or "user" in 0.3.')
    if operation.streams and not capabilities.get("streaming"):
        raise Refusal(Reason.UNSUPPORTED_OPERATION, "This agent does not stream; use SendMessage and GetTask.")
    if (operation in CONFIG_OPERATIONS or model.webhook_in(request)) and not capabilities.get("pushNotifications"):
        raise Refusal(Reason.PUSH_NOTIFICATION_NOT_SUPPORTED, "This agent does not send push notifications.")
    if operation is EXTENDED_CARD:
        if not capabilities.get("extendedAgentCard"):
            raise Refusal(Reason.UNSUPPORTED_OPERATION, "This agent has no extended card.")
        return
    required = {each.get("uri", "") for each in capabilities.get("extensions", []) if each.get("required")}
    if missing := sorted(required - asked.extensions.requested - {""}):
        message = f"This agent requires extensions that A2A-Extensions does not name: {', '.join(missing)}"
        raise Refusal(Reason.EXTENSION_SUPPORT_REQUIRED, message)
