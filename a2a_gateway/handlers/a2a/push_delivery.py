"""Authorization of push deliveries, which outlive the call and the token that created their config."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, replace

from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.gate.authentication import Authenticator
from a2a_gateway.guard.origin_label import OriginLabel
from a2a_gateway.handlers.a2a.agent_lookup import AgentLookup
from a2a_gateway.handlers.a2a.agent_proxy import AgentProxyFactory
from a2a_gateway.handlers.a2a.push_config_calls import check_webhook_url
from a2a_gateway.handlers.a2a.response_filter import taint_if_due
from a2a_gateway.identity.principal import Principal
from a2a_gateway.policy.vocabulary import A2A_ACTIONS, AccessRequest
from a2a_gateway.protocol import model
from a2a_gateway.protocol.operations import CREATE_CONFIG, GET_TASK
from a2a_gateway.reload.active_policy import ActivePolicy
from a2a_gateway.revision.revision import Revision
from a2a_gateway.state.deny_list import DenyList
from a2a_gateway.state.taints import TaintTracker
from a2a_gateway.upstream.a2a.transport import A2aExtensions
from a2a_gateway.upstream.push.configs import PushConfigRow, PushConfigStore
from a2a_gateway.upstream.push.outbox import DeliveryGrant


@dataclass(frozen=True)
class PushOwnerAuthorizer:
    """The authorizer that the push outbox asks before each attempt, so that a lost permission also stops retries."""

    _active_policy: ActivePolicy
    _authenticator: Authenticator
    _deny_list: DenyList
    _taints: TaintTracker
    _configs: PushConfigStore
    _lookup: AgentLookup
    _new_proxy: AgentProxyFactory
    _fetch_seconds: float

    async def authorize(self, config: PushConfigRow, url: str) -> DeliveryGrant:
        """Raise Refusal unless the config's owner may still receive events at this URL."""
        owner, revision = await self._active_owner(config)
        revision.require(owner, [request := access_request_for(config, revision)])
        check_webhook_url(url, owner.limits)
        return DeliveryGrant(owner, str(request.resource), owner.limits.webhook_networks)

    async def before_delivery(self, config: PushConfigRow, origin: OriginLabel) -> None:
        """Taint the owner again, since the taint from the event's arrival may have expired."""
        owner, revision = await self._active_owner(config)
        await taint_if_due(self._taints, owner, revision.agents_by_uid[config.agent_uid], origin)

    async def fetch_task(self, config: PushConfigRow, task_id: str, decision_id: str) -> model.Task | None:
        """Return the whole task, or None if the owner may not get it or the agent does not respond in time."""
        with suppress(Refusal, TimeoutError):
            owner, revision = await self._active_owner(config)
            agent = revision.agents_by_uid[config.agent_uid]
            owner = self._taints.apply_to(owner.given(approved=False))  # An approval covered only the earlier call.
            revision.require(owner, [AccessRequest(A2A_ACTIONS[GET_TASK.name], agent.entity)])
            async with asyncio.timeout(self._fetch_seconds):
                target = await self._lookup.target(agent.name, revision)
                required = frozenset(uri for uri, is_required in target.route.extensions.items() if is_required)
                proxy = self._new_proxy(target, owner, A2aExtensions(required))
                return await proxy.get_task(task_id, None, decision_id)
        return None

    async def resolve_owner(self, config: PushConfigRow, revision: Revision) -> Principal:
        """Return the config's owner today, with the request context in which it made the config. Raises Refusal."""
        stored = self._configs.owner_of(config)
        if stored is None or config.agent_uid not in revision.agents_by_uid:
            raise invalid_push_credential("the push config or its agent was removed")
        identity, request_context = stored
        await self._deny_list.require_never_revoked(identity.lineage)
        owner = await self._authenticator.resolve(identity, revision, None)
        if owner.project != config.project_id:
            raise invalid_push_credential("its owner is now in another project")
        return replace(owner, request_context=request_context)

    async def _active_owner(self, config: PushConfigRow) -> tuple[Principal, Revision]:
        """Return the owner under the active revision. Raises Refusal if it or the agent is no longer trusted."""
        while True:
            revision = self._active_policy.revision
            if agent := revision.agents_by_uid.get(config.agent_uid):
                await self._lookup.await_first_fetch(agent)
            owner = await self.resolve_owner(config, revision)
            if revision is self._active_policy.revision:
                self._deny_list.require_active(owner)
                self._lookup.require_still_trusted(revision.agents_by_uid[config.agent_uid])
                return owner, revision


def access_request_for(config: PushConfigRow, revision: Revision) -> AccessRequest:
    """Return what receiving a config's events needs: the permission to create that config."""
    return AccessRequest(A2A_ACTIONS[CREATE_CONFIG.name], revision.agents_by_uid[config.agent_uid].entity)


def invalid_push_credential(cause: str) -> Refusal:
    return Refusal(Reason.INVALID_TOKEN, "This credential is not valid at this URL.", cause=cause)
