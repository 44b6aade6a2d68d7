"""The wiring of the handlers for agents and their push events."""

from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial

from a2a_gateway.app.config import StartupConfig
from a2a_gateway.app.gate import GateParts
from a2a_gateway.app.state import StateParts
from a2a_gateway.app.storage import StorageParts
from a2a_gateway.app.upstreams import UpstreamParts
from a2a_gateway.config.fields import STORE_AGENT
from a2a_gateway.guard.redaction_markers import TAG_CHARACTERS
from a2a_gateway.handlers.a2a.agent_call import AgentHandler
from a2a_gateway.handlers.a2a.agent_lookup import AgentLookup
from a2a_gateway.handlers.a2a.agent_proxy import AgentProxy, AgentProxyParts
from a2a_gateway.handlers.a2a.card_calls import CardHandler
from a2a_gateway.handlers.a2a.push_config_calls import PushConfigHandler
from a2a_gateway.handlers.a2a.push_delivery import PushOwnerAuthorizer
from a2a_gateway.handlers.a2a.push_events import PushEventHandler
from a2a_gateway.handlers.a2a.task_list import TaskLister
from a2a_gateway.jose.cipher import Cipher
from a2a_gateway.skills.catalog import store_card
from a2a_gateway.upstream.a2a.client import AgentClient
from a2a_gateway.upstream.push.configs import PushConfigStore
from a2a_gateway.upstream.push.outbox import PushOutbox


@dataclass(frozen=True)
class AgentHandlerParts:
    """The handlers for agents, and what the handlers for tools and the admin API share with them."""

    marker_tag: str
    lookup: AgentLookup
    cards: CardHandler
    handler: AgentHandler
    outbox: PushOutbox
    push_events: PushEventHandler


async def start_agent_handlers(
    stack: AsyncExitStack,
    config: StartupConfig,
    storage: StorageParts,
    upstream: UpstreamParts,
    state: StateParts,
    gate: GateParts,
) -> AgentHandlerParts:
    """Build the handlers for agents, and start to deliver push events."""
    limits, store, audit, owners, taints = config.limits, storage.store, storage.audit, state.owners, state.taints
    publisher, active_policy, deny_list = upstream.publisher, upstream.active_policy, upstream.deny_list
    marker_tag = str(audit.digest("redaction marker"))[-TAG_CHARACTERS:]
    lookup = AgentLookup(upstream.upstreams.agent_registry, deny_list)
    client = AgentClient(upstream.session, limits, config.outbound_proxy)
    stack.push_async_callback(client.close)
    new_proxy = partial(AgentProxy, AgentProxyParts(client, upstream.minter, store, owners, taints, limits, marker_tag))
    new_lister = partial(TaskLister, owners, state.call_limiter, limits)
    cards = CardHandler(lookup, publisher, publisher.card(store_card(), STORE_AGENT), taints, limits)
    configs = PushConfigStore(store, Cipher(config.push_key), config.url)
    push_configs = PushConfigHandler(configs, limits.push_configs)
    handler = AgentHandler(lookup, new_proxy, new_lister, push_configs, cards, marker_tag)

    outbox = PushOutbox(store, audit, configs, Cipher(config.push_key), limits, config.outbound_proxy)
    push_authorizer = PushOwnerAuthorizer(
        active_policy, gate.authenticator, deny_list, taints, configs, lookup, new_proxy, limits.webhook_seconds
    )
    push_events = PushEventHandler(configs, outbox, push_authorizer, lookup, owners, taints, limits, marker_tag)
    await outbox.load(push_authorizer)
    await stack.enter_async_context(store.replicas.leading("push delivery", outbox.delivering))
    return AgentHandlerParts(marker_tag, lookup, cards, handler, outbox, push_events)
