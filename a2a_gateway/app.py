"""The only place where the parts are wired together."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass

from starlette.routing import Router

from a2a_gateway._lib import clock
from a2a_gateway._lib.offload import tune_garbage_collector
from a2a_gateway._lib.periodic import repeating
from a2a_gateway.admin.operation import Admin
from a2a_gateway.audit.archiving import archive_old_records
from a2a_gateway.audit.checkpoints import CheckpointRow, CheckpointSigner
from a2a_gateway.audit.log import SUMMARY_POLL_SECONDS, AuditLog
from a2a_gateway.audit.records import AuditRow
from a2a_gateway.config.fields import STORE_AGENT
from a2a_gateway.config.home import Home
from a2a_gateway.config.keyring import read_keyring, read_push_key
from a2a_gateway.config.settings import DAY, Settings, StoreSettings
from a2a_gateway.edge.http.exchange import Services
from a2a_gateway.edge.http.peer import PeerResolver
from a2a_gateway.edge.routes import build_router
from a2a_gateway.errors import GatewayError, Refusal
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
from a2a_gateway.net.http import new_session
from a2a_gateway.oauth.client_request import Authority
from a2a_gateway.oauth.grants.authorization_code import RefreshGrantRow
from a2a_gateway.reload.active_policy import ActivePolicy
from a2a_gateway.reload.keys import KeyReloader
from a2a_gateway.schema import STORE_SCHEMA
from a2a_gateway.search.indexes import SearchIndexes, open_indexes
from a2a_gateway.skills.catalog import store_card
from a2a_gateway.skills.idempotency import IdempotencyRow
from a2a_gateway.skills.leases import LeaseRow
from a2a_gateway.skills.memory.notes import NoteRow
from a2a_gateway.skills.work.items import WorkItemRow
from a2a_gateway.skills.work.worker_registry import WorkerRow
from a2a_gateway.state.call_approvals import ApprovalRow, CallApprovals
from a2a_gateway.state.clock_keeper import using_saved_clock
from a2a_gateway.state.deny_list import DenyList, LockRow, RevokedRow
from a2a_gateway.state.taints import TaintRow, TaintTracker
from a2a_gateway.state.task_owners import OwnerRow, SharedState, UsedIdRow
from a2a_gateway.store.disk import SAMPLE_SECONDS, DiskMonitor
from a2a_gateway.store.folder import DataFolder
from a2a_gateway.store.purge import resume_purges
from a2a_gateway.store.recovery.rebuild import StoreRebuilder
from a2a_gateway.store.retention import drop_rows, superseded
from a2a_gateway.store.snapshot_schedule import snapshot_if_due
from a2a_gateway.store.store import Store, open_store
from a2a_gateway.store.tables import Row
from a2a_gateway.store.usage import SUPERSEDED_ACCOUNTS, SUPERSEDED_USAGE, AccountRow, UsageRow
from a2a_gateway.store.usage_recount import ExpiredUsageJob, open_usage
from a2a_gateway.telemetry.sinks import open_telemetry
from a2a_gateway.upstream.a2a.card_approvals import ApprovedCardRow
from a2a_gateway.upstream.a2a.card_publisher import CardPublisher
from a2a_gateway.upstream.a2a.card_watcher import Registry
from a2a_gateway.upstream.a2a.client import AgentClient
from a2a_gateway.upstream.mcp.tool_watcher import ApprovedToolRow
from a2a_gateway.upstream.push.configs import DELETED_CONFIGS, PushConfigRow, PushConfigStore
from a2a_gateway.upstream.push.outbox import FINISHED_EVENTS, PushEventRow, PushOutbox
from a2a_gateway.upstream.refresh import RETRY_SECONDS
from a2a_gateway.upstream.upstreams import Upstreams

_SNAPSHOT_LOOK_SECONDS = 5
_FORGETTING_SECONDS = 20
_DISK_LOOK_SECONDS = 1
_EXPIRY_LOOK_SECONDS = 2
_FIRST_RETENTION_SECONDS = 60  # Soon, for a gateway that never stays up for a whole period.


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
        await stack.enter_async_context(_upkeep(store, indexes, audit, checkpoint_signer, disk, failing_jobs, settings))
        session = await stack.enter_async_context(new_session(limits))
        minter = UpstreamTokenMinter(url, keys.signing["upstream"], limits.upstream_token_seconds, token_epoch)
        upstreams = Upstreams(
            home.root, session, Registry(store, audit, limits, publisher.for_route), minter, settings.tls
        )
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


@asynccontextmanager
async def _upkeep(
    store: Store,
    indexes: SearchIndexes,
    audit: AuditLog,
    checkpoint_signer: CheckpointSigner,
    disk: DiskMonitor,
    failing_jobs: dict[str, str],
    settings: Settings,
) -> AsyncIterator[None]:
    async def retain() -> None:
        await resume_purges(store, indexes.forget)
        async with store.maintenance_lock:
            if (now := clock.read().retention_time) is None:
                return
            old = now - settings.audit.archive_after_seconds
            archived = await archive_old_records(store, checkpoint_signer, old, settings.audit.archive_after_records)
            longest_use = max(settings.store.ownership_seconds, settings.limits.refresh_token_seconds)
            unwanted: dict[type[Row], str] = {
                AuditRow: archived,
                IdempotencyRow: f"made_at < {now - settings.store.retry_seconds}",
                OwnerRow: f"claimed_at < {now - settings.store.ownership_seconds}",
                PushConfigRow: f"made_at < {now - settings.store.ownership_seconds} OR {DELETED_CONFIGS}",
                PushEventRow: FINISHED_EVENTS,
                ApprovedToolRow: superseded(ApprovedToolRow),
                ApprovedCardRow: superseded(ApprovedCardRow),
                TaintRow: f"until < {now} OR {superseded(TaintRow)}",
                ApprovalRow: f"expires_at < {now} OR {superseded(ApprovalRow)}",
                LockRow: superseded(LockRow),
                RevokedRow: f"until < {now - longest_use}",
                RefreshGrantRow: f"began_at < {now - longest_use} OR {superseded(RefreshGrantRow)}",
                # Assertions go by the system's clock, so one is valid again if that steps back.
                UsedIdRow: f"expires_at < {now - DAY}",
                # A lease's newest row stays for ever: it is what keeps its tokens rising.
                LeaseRow: superseded(LeaseRow),
                NoteRow: f"expires_at < {now}",
                WorkerRow: f"greatest(seen_at, expires_at) < {now - DAY} OR {superseded(WorkerRow)}",
                WorkItemRow: superseded(WorkItemRow),
                CheckpointRow: superseded(CheckpointRow),
                UsageRow: SUPERSEDED_USAGE,
                AccountRow: SUPERSEDED_ACCOUNTS,
            }
            await drop_rows(store, unwanted)

    async def resume_after_full_disk() -> None:
        if disk.has_room_again():
            await resume_purges(store, indexes.forget)

    period = settings.store.retention_seconds
    try:
        async with (
            repeating("writing audit summaries", audit.summarise_if_due, SUMMARY_POLL_SECONDS),
            repeating(
                "signing the audit log",
                checkpoint_signer.seal,
                settings.audit.checkpoint_seconds,
                failures=failing_jobs,
            ),
            repeating(
                "a snapshot",
                lambda: snapshot_if_due(store),
                min(settings.store.snapshot_seconds, _SNAPSHOT_LOOK_SECONDS),
                failures=failing_jobs,
            ),
            repeating(
                "retention", retain, period, first_after=min(period, _FIRST_RETENTION_SECONDS), failures=failing_jobs
            ),
            repeating("counting expired notes", ExpiredUsageJob(store, NoteRow).run_if_due, _EXPIRY_LOOK_SECONDS),
            repeating("keeping the disk's reserve", disk.keep_reserve, _DISK_LOOK_SECONDS, first_after=0),
            repeating("resuming purges", resume_after_full_disk, _DISK_LOOK_SECONDS),
            repeating("measuring the store's growth", disk.sample_growth, SAMPLE_SECONDS),
        ):
            yield
    finally:
        with suppress(Refusal, GatewayError, OSError):
            await audit.write_summary()
            await checkpoint_signer.seal()
