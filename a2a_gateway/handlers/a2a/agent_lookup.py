"""Finding the agent that a call names."""

from dataclasses import dataclass

from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.revision.revision import Revision
from a2a_gateway.state.deny_list import DenyList
from a2a_gateway.upstream.a2a.admission import AgentRoute, RegisteredAgent
from a2a_gateway.upstream.a2a.card_status import CardStatus
from a2a_gateway.upstream.a2a.card_watcher import AgentTarget
from a2a_gateway.upstream.a2a.registry import AgentRegistry


@dataclass(frozen=True)
class AgentLookup:
    """The agent lookup finds an agent's route, and refuses an agent that is locked or whose card is not trusted."""

    _registry: AgentRegistry
    _deny_list: DenyList

    async def target(self, name: str, revision: Revision) -> AgentTarget:
        """Return the route and the credentials for calling the agent. Raises Refusal."""
        if (agent := revision.agents.get(name)) is None:
            raise Refusal(Reason.AGENT_NOT_FOUND, f'There is no agent "{name}".')
        self._require_unlocked(agent)
        if (target := self._registry.ready_target(agent)) is None:
            target = await self._registry.target(agent)
            self._require_unlocked(agent)  # The signer of its card may only now be known.
        return target

    async def await_first_fetch(self, agent: RegisteredAgent) -> None:
        await self._registry.await_first_fetch(agent)

    def known_route(self, name: str) -> AgentRoute | None:
        """Return the agent's current route, without waiting for its card or checking locks."""
        return self._registry.card_status(name).route

    def require_still_trusted(self, agent: RegisteredAgent) -> None:
        """Refuse work in progress if the agent is locked or its card is rejected. An unreachable card passes."""
        if (status := self._require_unlocked(agent)).is_distrusted:
            raise Refusal(Reason.CARD_NOT_VERIFIED, "The agent's card is no longer accepted.", cause=status.problem)

    def is_available(self, agent: RegisteredAgent) -> bool:
        try:
            self._require_unlocked(agent)
        except Refusal:
            return False
        return self._registry.has_route(agent.name)

    def _require_unlocked(self, agent: RegisteredAgent) -> CardStatus:
        """Refuse an agent that is locked, or whose card's signer is. Returns the status of that card."""
        status = self._registry.card_status(agent.name)
        self._deny_list.require_unlocked((*agent.lock_names, *status.lock_names), "this agent")
        return status
