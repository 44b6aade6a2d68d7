"""An event that an agent posts. It passes the gate as a call by the owner of its push config."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, replace

import msgspec

from a2a_gateway._lib import clock
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.gate.call import AlsoPermits, CallContext, StoringCall
from a2a_gateway.guard.origin import OriginLabel
from a2a_gateway.handlers.a2a.agent_proxy import AgentProxy, take_in
from a2a_gateway.handlers.a2a.handler import AgentHandler
from a2a_gateway.handlers.a2a.ownership import TaskOwnershipCheck
from a2a_gateway.handlers.a2a.push_config_calls import check_webhook_url
from a2a_gateway.handlers.a2a.response_filter import AgentResponseFilter, taint_if_due
from a2a_gateway.identity.principal import Principal
from a2a_gateway.policy.vocabulary import A2A_ACTIONS, AccessRequest
from a2a_gateway.protocol import model
from a2a_gateway.protocol.operations import CREATE_CONFIG, GET_TASK
from a2a_gateway.reload.active_policy import ActivePolicy
from a2a_gateway.revision.revision import Revision
from a2a_gateway.store.tables import lookup_of
from a2a_gateway.upstream.a2a.client import A2aExtensions, check_subject
from a2a_gateway.upstream.push.configs import PushConfigRow
from a2a_gateway.upstream.push.outbox import DeliveryGrant


@dataclass(frozen=True)
class PushOwnerAuthorizer:
    """What the outbox asks before each attempt, so that a right which is taken away stops the retries too."""

    active_policy: ActivePolicy
    agents: AgentHandler

    async def authorize(self, config: PushConfigRow, url: str) -> DeliveryGrant:
        owner, revision = await self._standing_owner(config)
        revision.require(owner, [access_request := _demand(config, revision)])
        check_webhook_url(url, owner.allowances)
        return DeliveryGrant(owner, str(access_request.resource), owner.allowances.webhook_networks)

    async def before_delivery(self, config: PushConfigRow, origin: OriginLabel) -> None:
        """The taint that was set when the event came in may have ended since."""
        owner, revision = await self._standing_owner(config)
        taint_tracker, agent = self.agents.callers.taints, revision.agents_by_uid[config.agent_uid]
        await taint_if_due(taint_tracker, owner, agent, origin, taint_tracker.spreads_until(agent.client_uid))

    async def fetch_task(self, config: PushConfigRow, task_id: str, decision_id: str) -> model.Task | None:
        """None if its owner may not get it, or the agent does not give it in time."""
        with suppress(Refusal, TimeoutError):
            owner, revision = await self._standing_owner(config)
            agent = revision.agents_by_uid[config.agent_uid]
            # It is another call than the one that was permitted.
            owner = self.agents.callers.taints.onto(owner.given(approved=False))
            revision.require(owner, [AccessRequest(A2A_ACTIONS[GET_TASK.name], agent.entity)])
            async with asyncio.timeout(self.agents.limits.webhook_seconds):
                target = await self.agents.target(agent.name, revision)
                required = frozenset(uri for uri, is_required in target.route.extensions.items() if is_required)
                return await AgentProxy.to(self.agents, target, owner, A2aExtensions(required)).get_task(
                    task_id, None, decision_id
                )
        return None

    async def _standing_owner(self, config: PushConfigRow) -> tuple[Principal, Revision]:
        while True:
            revision = self.active_policy.revision
            if agent := revision.agents_by_uid.get(config.agent_uid):
                await self.agents.agent_registry.await_first_fetch(agent)
            owner = await _owner(self.agents, config, revision)
            if revision is self.active_policy.revision:
                self.agents.callers.deny_list.require_active(owner)
                self.agents.require_still_trusted(revision.agents_by_uid[config.agent_uid])
                return owner, revision


class PushCredential:
    def __init__(self, agents: AgentHandler, relay_id: str, secret: str) -> None:
        self._agents, self._relay_id, self._secret = agents, relay_id, secret

    async def owner(self, revision: Revision) -> Principal:
        config = await self._agents.push.configs.authenticate(self._relay_id, self._secret)
        if config is None:
            raise _not_valid("no such push config, or not its credential")
        if not config.task_id and clock.now() - config.made_at > self._agents.limits.stream_seconds:
            raise _not_valid("its message never began a task")
        self._config = config
        return await _owner(self._agents, config, revision)

    @property
    def agent_uid(self) -> str:
        return self._config.agent_uid

    def call(self, event: model.StreamResponse, owner: Principal, revision: Revision) -> "PushEventCall":
        return PushEventCall(self._agents, revision, owner, self._config, event)


class PushEventCall(StoringCall):
    """A push event from an agent, as a call on its task owner's behalf."""

    streams = False
    effect = "stores"
    is_never_repeated = True
    is_read_only = False

    def __init__(
        self,
        agents: AgentHandler,
        revision: Revision,
        owner: Principal,
        config: PushConfigRow,
        event: model.StreamResponse,
    ) -> None:
        self._agents, self._revision, self._owner, self._config = agents, revision, owner, config
        self.content = event
        self.access_requests = [_demand(config, revision)]

    async def check(self, also_permits: AlsoPermits) -> None:
        if webhook := self._agents.push.configs.webhook_of(self._config):
            check_webhook_url(webhook.url, self._owner.allowances)
        try:
            await self._agents.target(self._revision.agents_by_uid[self._config.agent_uid].name, self._revision)
        except Refusal as refusal:  # A card that is refused stops events. One that is only out of reach does not.
            if refusal.reason is not Reason.UPSTREAM_UNAVAILABLE:
                raise

    async def perform(self, context: CallContext) -> model.Empty:
        agents, changes, event = self._agents, context.changes, self.content.payload
        await changes.lock([lookup_of(PushConfigRow, self._config.id)])
        config = await agents.push.configs.live(self._config.id)
        if config is None:
            raise _not_valid("the push config was deleted")
        ownership = TaskOwnershipCheck(
            agents.state, config.agent_uid, config.project_id, config.owner_uid, agents.limits.identifiers
        )
        if config.context_id:
            ownership.context_for_agent(config.context_id)
        try:
            task_id = check_subject(event, config.task_id)
            await take_in(event, ownership, changes)
            await self._arrivals(context).admit(event, context.decision_id)
        except Refusal as refusal:
            if refusal.reason is not Reason.INVALID_AGENT_RESPONSE:
                raise
            raise Refusal(Reason.INVALID_PARAMS, refusal.message, cause=refusal.cause) from None
        if task_id != config.task_id:
            changes.add(msgspec.structs.replace(config, task_id=task_id))
        await agents.push.outbox.accept(config, msgspec.json.encode(self.content), context.decision_id, changes)
        return model.Empty()

    def _arrivals(self, context: CallContext) -> AgentResponseFilter:
        agent = self._revision.agents_by_uid[self._config.agent_uid]
        route, events = (
            self._agents.agent_registry.card_status(agent.name).route,
            self._agents.push.events_of(self._config.id),
        )
        return AgentResponseFilter(agent, route, self._owner, self._agents, events, context.details)


async def _owner(agents: AgentHandler, config: PushConfigRow, revision: Revision) -> Principal:
    kept = agents.push.configs.owner_of(config)
    if kept is None or config.agent_uid not in revision.agents_by_uid:
        raise _not_valid("the push config or its agent was removed")
    identity, request_context = kept
    await agents.callers.deny_list.require_never_revoked(identity.lineage)
    owner = await agents.callers.resolve(identity, revision, None)
    if owner.project != config.project_id:
        raise _not_valid("its owner is now in another project")
    return replace(owner, request_context=request_context)


def _demand(config: PushConfigRow, revision: Revision) -> AccessRequest:
    return AccessRequest(A2A_ACTIONS[CREATE_CONFIG.name], revision.agents_by_uid[config.agent_uid].entity)


def _not_valid(cause: str) -> Refusal:
    return Refusal(Reason.INVALID_TOKEN, "This credential is not valid at this URL.", cause=cause)
