"""The only place where the parts are wired together."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from starlette.routing import Router

from a2a_gateway._lib import clock
from a2a_gateway._lib.offload import tune_garbage_collector
from a2a_gateway._lib.periodic import repeating
from a2a_gateway.admin.operation import Admin
from a2a_gateway.audit.checkpoints import CheckpointSigner
from a2a_gateway.audit.log import AuditLog
from a2a_gateway.config.fields import STORE_AGENT
from a2a_gateway.config.home import Home
from a2a_gateway.config.keyring import read_keyring, read_push_key
from a2a_gateway.config.settings import Settings, StoreSettings
from a2a_gateway.edge.http.exchange import Services
from a2a_gateway.edge.http.peer import PeerResolver
from a2a_gateway.edge.routes import build_router
from a2a_gateway.gate.authentication import Authenticator
from a2a_gateway.gate.call_limits import CallLimiter
from a2a_gateway.gate.gate import Gate
from a2a_gateway.gate.reauthorization import RECHECK_SECONDS, Reauthorizer
from a2a_gateway.gate.write_limits import WriteLimiter
from a2a_gateway.guard.markers import TAG_CHARACTERS
from a2a_gateway.handlers.a2a.handler import AgentHandler, PushRelay
from a2a_gateway.handlers.a2a.push_events import PushOwnerAuthorizer
from a2a_gateway.handlers.mcp.open_calls import OpenToolCalls
from a2a_gateway.handlers.mcp.tool_call import ToolHandler
from a2a_gateway.handlers.store.skill_call import StoreHandler
from a2a_gateway.identity.tickets import TicketCodec
from a2a_gateway.identity.tokens import AccessTokenCodec
from a2a_gateway.identity.upstream_tokens import UpstreamTokenMinter
from a2a_gateway.jose.cipher import Cipher
from a2a_gateway.maintenance import run_maintenance
from a2a_gateway.net.http import new_session
from a2a_gateway.oauth.client_request import Authority
from a2a_gateway.reload.active_policy import ActivePolicy
from a2a_gateway.reload.keys import KeyReloader
from a2a_gateway.schema import STORE_SCHEMA
from a2a_gateway.search.indexes import open_indexes
from a2a_gateway.skills.catalog import store_card
from a2a_gateway.state.call_approvals import CallApprovals
from a2a_gateway.state.clock_keeper import using_saved_clock
from a2a_gateway.state.deny_list import DenyList
from a2a_gateway.state.taints import TaintTracker
from a2a_gateway.state.task_owners import SharedState
from a2a_gateway.store.disk import DiskMonitor
from a2a_gateway.store.folder import DataFolder
from a2a_gateway.store.purge import resume_purges
from a2a_gateway.store.recovery.rebuild import StoreRebuilder
from a2a_gateway.store.store import Store, open_store
from a2a_gateway.store.usage_recount import open_usage
from a2a_gateway.telemetry.sinks import open_telemetry
from a2a_gateway.upstream.a2a.card_publisher import CardPublisher
from a2a_gateway.upstream.a2a.client import AgentClient
from a2a_gateway.upstream.push.configs import PushConfigStore
from a2a_gateway.upstream.push.outbox import PushOutbox
from a2a_gateway.upstream.refresh import RETRY_SECONDS
from a2a_gateway.upstream.upstreams import Upstreams

_FORGETTING_SECONDS = 20


@dataclass(frozen=True)
class Gateway:
    app: Router
    active_policy: ActivePolicy
    keys: KeyReloader
    store: Store
    audit: AuditLog


def rebuilder_for(home: Home, settings: StoreSettings) -> StoreRebuilder:
    return StoreRebuilder(DataFolder(home.data), STORE_SCHEMA, settings)


@asynccontextmanager
async def open_gateway(home: Home, settings: Settings) -> AsyncIterator[Gateway]:
    """Everything that can fail does so here, with its own exit code, before a request is accepted."""
    url, limits, keys = settings.public_url, settings.limits, read_keyring(home)

    push_key = read_push_key(home)
    publisher = CardPublisher(url, keys.signing["card"])

    async with AsyncExitStack() as stack:
        observer = stack.enter_context(open_telemetry(home, settings))
        disk, failing_jobs = DiskMonitor(DataFolder(home.data), settings.store), dict[str, str]()
        disk.make_room_for_admin()
        clock_keeper = stack.enter_context(using_saved_clock(DataFolder(home.data)))
        store = await stack.enter_async_context(open_store(rebuilder_for(home, settings.store)))
        await stack.enter_async_context(clock_keeper.watching(store))
        token_epoch = clock_keeper.token_epoch(store)
        audit = AuditLog(store, keys.digest, limits, settings.audit.reserve_bytes)
        checkpoint_signer = CheckpointSigner(store, keys.signing["audit"])
        await checkpoint_signer.resume()
        indexes = await open_indexes(store.folder.index, settings.search, home.root)
        stack.push_async_callback(indexes.close)
        await open_usage(store)
        await resume_purges(store, indexes.forget)
        await stack.enter_async_context(
            run_maintenance(store, indexes, audit, checkpoint_signer, disk, failing_jobs, settings)
        )
        session = await stack.enter_async_context(new_session(limits))
        minter = UpstreamTokenMinter(url, keys.signing["upstream"], limits.upstream_token_seconds, token_epoch)
        upstreams = Upstreams(home.root, session, store, audit, limits, publisher, minter, settings.tls)
        stack.push_async_callback(upstreams.close)
        deny_list, key_reloader = await DenyList.load(store), KeyReloader(home, keys, audit)
        active_policy = await ActivePolicy.start(home, store, audit, upstreams, deny_list)
        look_seconds = min(limits.card_refresh_seconds, RETRY_SECONDS)
        await stack.enter_async_context(repeating("refreshing cards and keys", upstreams.refresh_due, look_seconds))
        await audit.summarise_if_due()
        await checkpoint_signer.seal()

        configs = PushConfigStore(store, Cipher(push_key), url)
        push = PushRelay(configs, PushOutbox(store, audit, configs, Cipher(push_key), limits))
        marker_tag = str(audit.digest("redaction marker"))[-TAG_CHARACTERS:]

        state = SharedState(store, limits.unfinished_task_seconds)
        call_limiter = CallLimiter(state, limits)
        tokens = AccessTokenCodec(url, keys.signing["token"], limits.access_token_seconds, token_epoch)
        taints, approvals = (
            await TaintTracker.load(store, audit, limits.taint_seconds),
            await CallApprovals.load(store, audit, limits),
        )
        callers, tickets = Authenticator(tokens, deny_list, taints, upstreams, state, limits), TicketCodec()
        reauthorizer = Reauthorizer(active_policy, callers, ends_streams_at_expiry=settings.oauth.strict)
        await stack.enter_async_context(repeating("looking at open calls", reauthorizer.recheck_all, RECHECK_SECONDS))
        tools = ToolHandler(
            upstreams.tool_servers, OpenToolCalls(limits), minter, deny_list, taints, limits, marker_tag
        )
        stack.push_async_callback(tools.inputs.drop_expired, float("inf"))
        write_limiter = WriteLimiter(store, disk, limits)
        for keeper in (write_limiter, state, deny_list, taints, approvals, tools.inputs):
            await stack.enter_async_context(repeating("freeing memory", keeper.drop_expired, _FORGETTING_SECONDS))
        agents = AgentHandler(
            upstreams.agent_registry,
            callers,
            AgentClient(session, limits),
            minter,
            store,
            state,
            call_limiter,
            limits,
            publisher,
            publisher.card(store_card(), STORE_AGENT),
            push,
            marker_tag,
        )
        stack.push_async_callback(push.outbox.close)
        await push.outbox.start(PushOwnerAuthorizer(active_policy, agents))
        gate = Gate(active_policy, callers, reauthorizer, approvals, call_limiter, audit, write_limiter, limits)
        admin = Admin(
            url,
            clock.now(),
            active_policy,
            upstreams,
            deny_list,
            taints,
            approvals,
            key_reloader,
            tickets,
            limits,
            audit,
            checkpoint_signer,
            store,
            indexes,
            disk,
            failing_jobs,
            clock_keeper,
        )
        services = Services(
            url,
            limits,
            PeerResolver(settings),
            gate,
            agents,
            StoreHandler(store, audit, limits, publisher, agents, tools, indexes),
            admin,
            observer,
        )
        authority = Authority(
            settings,
            url,
            active_policy,
            callers,
            agents.tokens,
            upstreams.providers,
            tickets,
            state,
            call_limiter,
            audit,
            store,
            write_limiter,
        )
        router = build_router(services, authority)
        tune_garbage_collector()
        yield Gateway(router, active_policy, key_reloader, store, audit)
