"""An event that an agent posts. It passes the gate as a call by the owner of its push config."""

import time
from contextlib import suppress
from typing import cast

import msgspec

from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.gate.agents import Agents
from a2a_gateway.gate.call import AlsoPermits, Permit
from a2a_gateway.gate.in_force import InForce
from a2a_gateway.gate.line import Line
from a2a_gateway.gate.push_calls import check_webhook_url
from a2a_gateway.gate.revision import Revision, refusal_of
from a2a_gateway.identity.principal import Principal
from a2a_gateway.policy.vocabulary import A2A_ACTIONS, Demand
from a2a_gateway.protocol import model
from a2a_gateway.protocol.dialect import CURRENT
from a2a_gateway.protocol.legacy_json import LEGACY_JSON
from a2a_gateway.protocol.operations import CREATE_CONFIG, LEGACY_VERSION, STREAM
from a2a_gateway.store.tables import lookup_of
from a2a_gateway.upstream.agent_client import Extensions, check_subject
from a2a_gateway.upstream.outbox import Grant
from a2a_gateway.upstream.push_configs import PushConfigRow


def authorize_delivery(in_force: InForce, config: PushConfigRow, url: str) -> Grant:
    """Asked again before each attempt, so that a right which is taken away stops the retries too."""
    revision = in_force.revision
    owner, demand = _owner(config, revision), _demand(config, revision)
    if not ((verdict := revision.decide(owner, demand)) and verdict.allowed):
        raise refusal_of(demand, verdict)
    client = revision.clients[owner.name].entry
    check_webhook_url(url, client)
    return Grant(owner, str(demand.resource), client.webhook_networks)


class RelayKey:
    def __init__(self, agents: Agents, relay_id: str, secret: str) -> None:
        self._agents, self._relay_id, self._secret = agents, relay_id, secret

    async def owner(self, revision: Revision) -> Principal:
        push = self._agents.optional_push
        config = await push.configs.opened_by(self._relay_id, self._secret) if push else None
        if config is None:
            raise _not_valid("no such push config, or not its credential")
        if not config.task_id and time.time() - config.made_at > self._agents.limits.stream_seconds:
            raise _not_valid("its message never began a task")
        self._config = config
        return _owner(config, revision)

    def call(self, event: model.StreamResponse, owner: Principal, revision: Revision) -> "PushCall":
        return PushCall(self._agents, revision, owner, self._config, event)


class PushCall:
    streams = False

    def __init__(
        self, agents: Agents, revision: Revision, owner: Principal, config: PushConfigRow, event: model.StreamResponse
    ) -> None:
        self._agents, self._revision, self._owner, self._config = agents, revision, owner, config
        self.content = event
        self.demands = [_demand(config, revision)]

    async def check(self, also_permits: AlsoPermits) -> None:
        if webhook := self._agents.push.configs.webhook_of(self._config):
            check_webhook_url(webhook.url, self._revision.clients[self._owner.name].entry)
        link = await self._agents.directory.link(self._revision.agents_by_uid[self._config.agent_uid])
        required = frozenset(uri for uri, is_required in link.route.extensions.items() if is_required)
        self._line = Line.to(self._agents, link, self._owner, Extensions(required))

    async def perform(self, permit: Permit) -> model.Empty:
        push, line, changes, event = self._agents.push, self._line, permit.changes, self.content.payload
        await changes.lock([lookup_of(PushConfigRow, self._config.id)])
        config = await push.configs.live(self._config.id)
        if config is None:
            raise _not_valid("the push config was deleted")
        try:
            task_id = check_subject(event, config.task_id)
            if config.context_id:
                line.ownership.context_for_agent(config.context_id)
            await line.take_in(event, changes)
        except Refusal as refusal:
            if refusal.reason is not Reason.INVALID_AGENT_RESPONSE:
                raise
            raise Refusal(Reason.INVALID_PARAMS, refusal.message, cause=refusal.cause) from None
        if task_id != config.task_id:
            changes.add(msgspec.structs.replace(config, task_id=task_id))
        if config.version == LEGACY_VERSION:
            await changes.commit()
            body = LEGACY_JSON.write_reply(STREAM, await self._as_whole_task(permit))
        else:
            body = CURRENT.write_reply(STREAM, self.content)
        await push.outbox.accept(config, msgspec.json.encode(body), permit.decision_id, changes)
        return model.Empty()

    async def _as_whole_task(self, permit: Permit) -> model.StreamResponse:
        """A 0.3 webhook expects the task, and not what changed in it."""
        event = self.content.payload
        if isinstance(event, model.Task | model.Message):
            return self.content
        state = cast(model.TaskState, self._line.ownership.last_state(event.task_id) or "TASK_STATE_WORKING")
        artifacts = [event.artifact] if isinstance(event, model.TaskArtifactUpdateEvent) else []
        task = model.Task(event.task_id, model.TaskStatus(state), event.context_id, artifacts)
        status = model.status_of(event) or task.status
        with suppress(Refusal):  # The event alone is better than none.
            task = await self._line.get_task(event.task_id, None, permit.decision_id)
        return model.StreamResponse(task=msgspec.structs.replace(task, status=status))


def _owner(config: PushConfigRow, revision: Revision) -> Principal:
    client = revision.clients_by_uid.get(config.owner_uid)
    if client is None or client.entry.project != config.project_id or config.agent_uid not in revision.agents_by_uid:
        raise _not_valid("its client or its agent was removed")
    return client.as_principal(client.entry.scopes, config.auth_method)


def _demand(config: PushConfigRow, revision: Revision) -> Demand:
    return Demand(A2A_ACTIONS[CREATE_CONFIG.name], revision.agents_by_uid[config.agent_uid].entity)


def _not_valid(cause: str) -> Refusal:
    return Refusal(Reason.INVALID_TOKEN, "This credential is not valid at this URL.", cause=cause)
