"""What calls for agents work with, and the checks that they all share."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from a2a_gateway.cards.publish import PublishedCard
from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.gate.callers import Callers
from a2a_gateway.gate.quotas import Quotas
from a2a_gateway.gate.revision import Revision
from a2a_gateway.gate.state import SharedState
from a2a_gateway.guard.a2a import Events
from a2a_gateway.identity.upstream_tokens import UpstreamTokens
from a2a_gateway.protocol import model
from a2a_gateway.protocol.bindings import Wire
from a2a_gateway.protocol.operations import CONFIG_OPERATIONS, EXTENDED_CARD, LEGACY_VERSION, Operation
from a2a_gateway.protocol.rest import Rest
from a2a_gateway.store.store import Store
from a2a_gateway.upstream.admission import Agent
from a2a_gateway.upstream.agent_client import AgentClient, Extensions
from a2a_gateway.upstream.card_watch import Link
from a2a_gateway.upstream.directory import Directory
from a2a_gateway.upstream.outbox import Outbox
from a2a_gateway.upstream.publisher import Publisher
from a2a_gateway.upstream.push_configs import PushConfigs

_MOST_CONFIGS_FOLLOWED = 1024


@dataclass(frozen=True)
class Push:
    configs: PushConfigs
    outbox: Outbox
    _events: dict[str, Events] = field(default_factory=dict)

    def events_of(self, config_id: str) -> Events:
        """Nothing is held back, since a crash would lose it. So this is only the end of what came before."""
        events = self._events.pop(config_id) if config_id in self._events else Events(holds=False)
        self._events[config_id] = events
        if len(self._events) > _MOST_CONFIGS_FOLLOWED:
            del self._events[next(iter(self._events))]
        return events


@dataclass(frozen=True)
class Agents:
    directory: Directory
    callers: Callers
    client: AgentClient
    tokens: UpstreamTokens
    store: Store
    state: SharedState
    quotas: Quotas
    limits: Limits
    publisher: Publisher
    store_card: PublishedCard
    push: Push
    marker_tag: str

    async def link(self, name: str, revision: Revision) -> Link:
        if name not in revision.agents:
            raise Refusal(Reason.AGENT_NOT_FOUND, f'There is no agent "{name}".')
        agent = revision.agents[name]
        self.require_unlocked(agent)
        link = await self.directory.link(agent)
        self.require_unlocked(agent)  # Its card's signer may only now be known.
        return link

    def require_unlocked(self, agent: Agent) -> None:
        keys = self.directory.standing(agent.name).lock_names
        self.callers.bans.require_unlocked((f"agent:{agent.name}", f"agent:{agent.entry.uid}", *keys), "this agent")

    def require_still_trusted(self, agent: Agent) -> None:
        """For what is under way already, which a card that is only out of reach does not stop."""
        self.require_unlocked(agent)
        standing = self.directory.standing(agent.name)
        if standing.is_distrusted:
            raise Refusal(Reason.CARD_NOT_VERIFIED, "The agent's card is no longer accepted.", cause=standing.problem)

    def is_available(self, agent: Agent) -> bool:
        try:
            self.require_unlocked(agent)
        except Refusal:
            return False
        return self.directory.has_route(agent.name)


class Asked(msgspec.Struct, frozen=True):
    """An A2A request, in whichever binding it came."""

    operation: Operation
    request: model.Request
    version: str
    extensions: Extensions


def require_place_for(request: model.Request, wire: Wire, legacy_rest: str | None) -> None:
    """What an agent's 0.3 has no field for is refused, where it would otherwise be left out in silence."""
    if wire.version != LEGACY_VERSION:
        return
    is_rest, lost = wire.binding == Rest.BINDING, None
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


def check_fit(asked: Asked, capabilities: Mapping[str, Any]) -> None:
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
