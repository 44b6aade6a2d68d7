"""Push events that agents post. Each passes the gate as a call by the owner of its push config."""

from dataclasses import dataclass, field

import msgspec
from cachetools import LRUCache

from a2a_gateway._lib import clock
from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.gate.call import AlsoPermits, CallContext, StoringCall
from a2a_gateway.guard.a2a import TaskEventInspector
from a2a_gateway.handlers.a2a.agent_lookup import AgentLookup
from a2a_gateway.handlers.a2a.ownership import TaskOwnershipCheck
from a2a_gateway.handlers.a2a.push_config_calls import check_webhook_url
from a2a_gateway.handlers.a2a.push_delivery import PushOwnerAuthorizer, access_request_for, invalid_push_credential
from a2a_gateway.handlers.a2a.response_filter import AgentResponseFilter
from a2a_gateway.identity.principal import Principal
from a2a_gateway.protocol import model
from a2a_gateway.protocol.repair.events import complete
from a2a_gateway.revision.revision import Revision
from a2a_gateway.state.taints import TaintTracker
from a2a_gateway.state.task_owners import TaskOwners
from a2a_gateway.store.tables import lookup_of
from a2a_gateway.upstream.a2a.replies import check_subject
from a2a_gateway.upstream.push.configs import PushConfigRow, PushConfigStore
from a2a_gateway.upstream.push.outbox import PushOutbox

_MAX_INSPECTORS = 1024


@dataclass(frozen=True)
class PushEventHandler:
    """The push event handler authenticates an agent's post, inspects the event and queues it for the webhook."""

    _configs: PushConfigStore
    _outbox: PushOutbox
    _authorizer: PushOwnerAuthorizer
    _lookup: AgentLookup
    _owners: TaskOwners
    _taints: TaintTracker
    _limits: Limits
    _marker_tag: str
    _inspectors: LRUCache[str, TaskEventInspector] = field(default_factory=lambda: LRUCache(_MAX_INSPECTORS))
    """By config id. An inspector remembers the previous event's end. It holds no text back: a crash would lose it."""

    async def authenticate(self, config_id: str, secret: str, revision: Revision) -> tuple[PushConfigRow, Principal]:
        """Return the push config that the secret belongs to, and its owner. Raises Refusal."""
        config = await self._configs.authenticate(config_id, secret)
        if config is None:
            raise invalid_push_credential("no such push config, or not its credential")
        if not config.task_id and clock.now() - config.made_at > self._limits.stream_seconds:
            raise invalid_push_credential("its message never began a task")
        return config, await self._authorizer.resolve_owner(config, revision)

    async def check(self, call: "PushEventCall") -> None:
        """Refuse the event if its webhook is no longer allowed, or its agent is no longer trusted."""
        if webhook := self._configs.webhook_of(call.config):
            check_webhook_url(webhook.url, call.owner.limits)
        try:
            await self._lookup.target(call.agent.name, call.revision)
        except Refusal as refusal:  # A rejected card stops events, and an unreachable card does not.
            if refusal.reason is not Reason.UPSTREAM_UNAVAILABLE:
                raise

    async def accept(self, call: "PushEventCall", context: CallContext) -> None:
        """Check the event's task and content as for any response of the agent, and add it to the outbox."""
        changes, event, max_ids = context.changes, call.content.payload, self._limits.identifiers
        await changes.lock([lookup_of(PushConfigRow, call.config.id)])
        if (config := await self._configs.live(call.config.id)) is None:
            raise invalid_push_credential("the push config was deleted")
        ownership = TaskOwnershipCheck(self._owners, config.agent_uid, config.project_id, config.owner_uid, max_ids)
        context_id = ownership.context_for_agent(config.context_id) if config.context_id else ""
        try:
            task_id = check_subject(event, config.task_id)
            complete(event, task_id, context_id, None)
            await ownership.check_reply(event, changes)
            await self._filter_for(call, context).inspect(event, context.decision_id)
        except Refusal as refusal:
            if refusal.reason is not Reason.INVALID_AGENT_RESPONSE:
                raise
            raise Refusal(Reason.INVALID_PARAMS, refusal.message, cause=refusal.cause) from None
        if task_id != config.task_id:
            changes.add(msgspec.structs.replace(config, task_id=task_id))
        await self._outbox.accept(config, msgspec.json.encode(call.content), context.decision_id, changes)

    def _filter_for(self, call: "PushEventCall", context: CallContext) -> AgentResponseFilter:
        agent, route = call.agent, self._lookup.known_route(call.agent.name)
        events = self._inspectors.setdefault(call.config.id, TaskEventInspector(hold_back=False))
        return AgentResponseFilter(self._taints, self._marker_tag, agent, route, call.owner, events, context.details)


class PushCredential:
    """The secret that an agent sends with a push event, for the config that the URL names."""

    def __init__(self, handler: PushEventHandler, config_id: str, secret: str) -> None:
        self._handler, self._config_id, self._secret = handler, config_id, secret

    async def owner(self, revision: Revision) -> Principal:
        self._config, owner = await self._handler.authenticate(self._config_id, self._secret, revision)
        self.agent_uid, self.owner_uid = self._config.agent_uid, self._config.owner_uid
        return owner

    def call(self, event: model.StreamResponse, owner: Principal, revision: Revision) -> "PushEventCall":
        return PushEventCall(self._handler, revision, owner, self._config, event)


@dataclass(repr=False)  # The event may contain a secret.
class PushEventCall(StoringCall):
    """A push event from an agent, as a call on behalf of the task's owner."""

    _handler: PushEventHandler
    revision: Revision
    owner: Principal
    config: PushConfigRow
    content: model.StreamResponse

    streams = is_read_only = False
    effect = "stores"
    is_never_repeated = True

    def __post_init__(self) -> None:
        self.agent = self.revision.agents_by_uid[self.config.agent_uid]
        self.access_requests = [access_request_for(self.config, self.revision)]

    async def check(self, also_permits: AlsoPermits) -> None:
        await self._handler.check(self)

    async def perform(self, context: CallContext) -> model.Empty:
        await self._handler.accept(self, context)
        return model.Empty()
