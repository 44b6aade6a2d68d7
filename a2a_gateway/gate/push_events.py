"""An event that an agent posts. It passes the gate as a call by the owner of its push config."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, replace

import msgspec

from a2a_gateway import clock
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.gate.agents import Agents
from a2a_gateway.gate.arrivals import Arrivals, taint_if_due
from a2a_gateway.gate.call import AlsoPermits, Permit, Storing
from a2a_gateway.gate.in_force import InForce
from a2a_gateway.gate.line import Line, take_in
from a2a_gateway.gate.ownership import Ownership
from a2a_gateway.gate.push_calls import check_webhook_url
from a2a_gateway.gate.revision import Revision
from a2a_gateway.guard.origin import Origin
from a2a_gateway.identity.principal import Principal
from a2a_gateway.policy.vocabulary import A2A_ACTIONS, Demand
from a2a_gateway.protocol import model
from a2a_gateway.protocol.operations import CREATE_CONFIG, GET_TASK
from a2a_gateway.store.tables import lookup_of
from a2a_gateway.upstream.agent_client import Extensions, check_subject
from a2a_gateway.upstream.outbox import Grant
from a2a_gateway.upstream.push_configs import PushConfigRow


@dataclass(frozen=True)
class Dispatcher:
    """What the outbox asks before each attempt, so that a right which is taken away stops the retries too."""

    in_force: InForce
    agents: Agents

    async def authorize(self, config: PushConfigRow, url: str) -> Grant:
        owner, revision = await self._standing_owner(config)
        revision.require(owner, [demand := _demand(config, revision)])
        check_webhook_url(url, owner.allowances)
        return Grant(owner, str(demand.resource), owner.allowances.webhook_networks)

    async def handing_over(self, config: PushConfigRow, origin: Origin) -> None:
        """The taint that was set when the event came in may have ended since."""
        owner, revision = await self._standing_owner(config)
        marks, agent = self.agents.callers.taints, revision.agents_by_uid[config.agent_uid]
        await taint_if_due(marks, owner, agent, origin, marks.spreads_until(agent.client_uid))

    async def whole_task(self, config: PushConfigRow, task_id: str, decision_id: str) -> model.Task | None:
        """None if its owner may not get it, or the agent does not give it in time."""
        with suppress(Refusal, TimeoutError):
            owner, revision = await self._standing_owner(config)
            agent = revision.agents_by_uid[config.agent_uid]
            # It is another call than the one that was permitted.
            owner = self.agents.callers.taints.onto(owner.given(approved=False))
            revision.require(owner, [Demand(A2A_ACTIONS[GET_TASK.name], agent.entity)])
            async with asyncio.timeout(self.agents.limits.webhook_seconds):
                link = await self.agents.link(agent.name, revision)
                required = frozenset(uri for uri, is_required in link.route.extensions.items() if is_required)
                return await Line.to(self.agents, link, owner, Extensions(required)).get_task(
                    task_id, None, decision_id
                )
        return None

    async def _standing_owner(self, config: PushConfigRow) -> tuple[Principal, Revision]:
        while True:
            revision = self.in_force.revision
            if agent := revision.agents_by_uid.get(config.agent_uid):
                await self.agents.directory.judged(agent)
            owner = await _owner(self.agents, config, revision)
            if revision is self.in_force.revision:
                self.agents.callers.bans.require_standing(owner)
                self.agents.require_still_trusted(revision.agents_by_uid[config.agent_uid])
                return owner, revision


class RelayKey:
    def __init__(self, agents: Agents, relay_id: str, secret: str) -> None:
        self._agents, self._relay_id, self._secret = agents, relay_id, secret

    async def owner(self, revision: Revision) -> Principal:
        config = await self._agents.push.configs.opened_by(self._relay_id, self._secret)
        if config is None:
            raise _not_valid("no such push config, or not its credential")
        if not config.task_id and clock.now() - config.made_at > self._agents.limits.stream_seconds:
            raise _not_valid("its message never began a task")
        self._config = config
        return await _owner(self._agents, config, revision)

    @property
    def agent_uid(self) -> str:
        return self._config.agent_uid

    def call(self, event: model.StreamResponse, owner: Principal, revision: Revision) -> "PushCall":
        return PushCall(self._agents, revision, owner, self._config, event)


class PushCall(Storing):
    """A push event from an agent, as a call on its task owner's behalf."""

    streams = False
    effect = "stores"
    is_never_repeated = True
    is_read_only = False

    def __init__(
        self, agents: Agents, revision: Revision, owner: Principal, config: PushConfigRow, event: model.StreamResponse
    ) -> None:
        self._agents, self._revision, self._owner, self._config = agents, revision, owner, config
        self.content = event
        self.demands = [_demand(config, revision)]

    async def check(self, also_permits: AlsoPermits) -> None:
        if webhook := self._agents.push.configs.webhook_of(self._config):
            check_webhook_url(webhook.url, self._owner.allowances)
        try:
            await self._agents.link(self._revision.agents_by_uid[self._config.agent_uid].name, self._revision)
        except Refusal as refusal:  # A card that is refused stops events. One that is only out of reach does not.
            if refusal.reason is not Reason.UPSTREAM_UNAVAILABLE:
                raise

    async def perform(self, permit: Permit) -> model.Empty:
        agents, changes, event = self._agents, permit.changes, self.content.payload
        await changes.lock([lookup_of(PushConfigRow, self._config.id)])
        config = await agents.push.configs.live(self._config.id)
        if config is None:
            raise _not_valid("the push config was deleted")
        ownership = Ownership(
            agents.state, config.agent_uid, config.project_id, config.owner_uid, agents.limits.identifiers
        )
        if config.context_id:
            ownership.context_for_agent(config.context_id)
        try:
            task_id = check_subject(event, config.task_id)
            await take_in(event, ownership, changes)
            await self._arrivals(permit).admit(event, permit.decision_id)
        except Refusal as refusal:
            if refusal.reason is not Reason.INVALID_AGENT_RESPONSE:
                raise
            raise Refusal(Reason.INVALID_PARAMS, refusal.message, cause=refusal.cause) from None
        if task_id != config.task_id:
            changes.add(msgspec.structs.replace(config, task_id=task_id))
        await agents.push.outbox.accept(config, msgspec.json.encode(self.content), permit.decision_id, changes)
        return model.Empty()

    def _arrivals(self, permit: Permit) -> Arrivals:
        agent = self._revision.agents_by_uid[self._config.agent_uid]
        route, events = self._agents.directory.standing(agent.name).route, self._agents.push.events_of(self._config.id)
        return Arrivals(agent, route, self._owner, self._agents, events, permit.details)


async def _owner(agents: Agents, config: PushConfigRow, revision: Revision) -> Principal:
    kept = agents.push.configs.owner_of(config)
    if kept is None or config.agent_uid not in revision.agents_by_uid:
        raise _not_valid("the push config or its agent was removed")
    identity, situation = kept
    await agents.callers.bans.require_never_revoked(identity.lineage)
    owner = await agents.callers.resolve(identity, revision, None)
    if owner.project != config.project_id:
        raise _not_valid("its owner is now in another project")
    return replace(owner, situation=situation)


def _demand(config: PushConfigRow, revision: Revision) -> Demand:
    return Demand(A2A_ACTIONS[CREATE_CONFIG.name], revision.agents_by_uid[config.agent_uid].entity)


def _not_valid(cause: str) -> Refusal:
    return Refusal(Reason.INVALID_TOKEN, "This credential is not valid at this URL.", cause=cause)
