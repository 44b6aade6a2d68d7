"""The only place where the parts are wired together."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass

from starlette.routing import Router

from a2a_gateway import clock
from a2a_gateway.audit.archiving import archive_old_records
from a2a_gateway.audit.log import LOOK_SECONDS, AuditLog
from a2a_gateway.audit.records import AuditRow
from a2a_gateway.audit.sealing import CheckpointRow, Sealer
from a2a_gateway.blueprint import BLUEPRINT
from a2a_gateway.config.fields import STORE_AGENT
from a2a_gateway.config.home import Home
from a2a_gateway.config.keyring import read_keyring, read_push_key
from a2a_gateway.config.settings import DAY, Settings, StoreSettings
from a2a_gateway.edge.exchange import Services
from a2a_gateway.edge.peer import Peers
from a2a_gateway.edge.routes import build_router
from a2a_gateway.errors import GatewayError, Refusal
from a2a_gateway.gate.admin.operation import Admin
from a2a_gateway.gate.agents import Agents, Push
from a2a_gateway.gate.approvals import ApprovalRow, Approvals
from a2a_gateway.gate.bans import Bans, LockRow, RevokedRow
from a2a_gateway.gate.callers import Callers
from a2a_gateway.gate.gate import Gate
from a2a_gateway.gate.in_force import InForce
from a2a_gateway.gate.own_keys import OwnKeys
from a2a_gateway.gate.push_events import Dispatcher
from a2a_gateway.gate.quotas import Quotas
from a2a_gateway.gate.skill_calls import StoreAgent
from a2a_gateway.gate.state import OwnerRow, SharedState, UsedIdRow
from a2a_gateway.gate.storage import Storage
from a2a_gateway.gate.taints import TaintRow, Taints
from a2a_gateway.gate.timekeeping import keeping_time
from a2a_gateway.gate.tool_calls import Tools
from a2a_gateway.gate.tool_inputs import Inputs
from a2a_gateway.gate.vigil import ROUND_SECONDS, Vigil
from a2a_gateway.guard.markers import TAG_CHARACTERS
from a2a_gateway.heavy import spare_the_collector
from a2a_gateway.identity.tickets import Tickets
from a2a_gateway.identity.tokens import AccessTokens
from a2a_gateway.identity.upstream_tokens import UpstreamTokens
from a2a_gateway.jose.sealing import Seal
from a2a_gateway.oauth.authority import Authority
from a2a_gateway.oauth.consents import GrantRow
from a2a_gateway.periodic import repeating
from a2a_gateway.search.indexes import Indexes, open_indexes
from a2a_gateway.skills.catalog import store_card
from a2a_gateway.skills.leases import LeaseRow
from a2a_gateway.skills.memory.notes import NoteRow
from a2a_gateway.skills.retries import RetryRow
from a2a_gateway.skills.work.items import ItemRow
from a2a_gateway.skills.work.roll import WorkerRow
from a2a_gateway.store.disk import SAMPLE_SECONDS, Disk
from a2a_gateway.store.folder import DataFolder
from a2a_gateway.store.purge import resume_purges
from a2a_gateway.store.rebuild import Rebuilder
from a2a_gateway.store.recount import ExpiryCount, open_usage
from a2a_gateway.store.retention import drop_rows, superseded
from a2a_gateway.store.store import Store, open_store
from a2a_gateway.store.tables import Row
from a2a_gateway.store.upkeep import snapshot_if_due
from a2a_gateway.store.usage import SUPERSEDED_ACCOUNTS, SUPERSEDED_USAGE, AccountRow, UsageRow
from a2a_gateway.telemetry.observer import open_observer
from a2a_gateway.upstream.agent_client import AgentClient
from a2a_gateway.upstream.approvals import CardRow
from a2a_gateway.upstream.card_watch import Registry
from a2a_gateway.upstream.http import new_session
from a2a_gateway.upstream.outbox import FINISHED_EVENTS, Outbox, PushEventRow
from a2a_gateway.upstream.publisher import Publisher
from a2a_gateway.upstream.push_configs import DELETED_CONFIGS, PushConfigRow, PushConfigs
from a2a_gateway.upstream.refreshing import RETRY_SECONDS
from a2a_gateway.upstream.remotes import Remotes
from a2a_gateway.upstream.tools.watch import ToolRow

_SNAPSHOT_LOOK_SECONDS = 5
_FORGETTING_SECONDS = 20
_DISK_LOOK_SECONDS = 1
_EXPIRY_LOOK_SECONDS = 2
_FIRST_RETENTION_SECONDS = 60  # Soon, for a gateway that never stays up for a whole period.


@dataclass(frozen=True)
class Gateway:
    app: Router
    in_force: InForce
    keys: OwnKeys
    store: Store
    audit: AuditLog


def rebuilder_for(home: Home, settings: StoreSettings) -> Rebuilder:
    return Rebuilder(DataFolder(home.data), BLUEPRINT, settings)


@asynccontextmanager
async def open_gateway(home: Home, settings: Settings) -> AsyncIterator[Gateway]:
    """Everything that can fail does so here, with its own exit code, before a request is accepted."""
    url, limits, keys = settings.public_url, settings.limits, read_keyring(home)

    push_key = read_push_key(home)
    publisher = Publisher(url, keys.signing["card"])

    async with AsyncExitStack() as stack:
        observer = stack.enter_context(open_observer(home, settings))
        disk, failing_jobs = Disk(DataFolder(home.data), settings.store), dict[str, str]()
        disk.make_room_for_admin()
        timekeeper = stack.enter_context(keeping_time(DataFolder(home.data)))
        store = await stack.enter_async_context(open_store(rebuilder_for(home, settings.store)))
        await stack.enter_async_context(timekeeper.watching(store))
        token_epoch = timekeeper.token_epoch(store)
        audit = AuditLog(store, keys.digest, limits, settings.audit.reserve_bytes)
        sealer = Sealer(store, keys.signing["audit"])
        await sealer.resume()
        indexes = await open_indexes(store.folder.index, settings.search, home.root)
        stack.push_async_callback(indexes.close)
        await open_usage(store)
        await resume_purges(store, indexes.forget)
        await stack.enter_async_context(_upkeep(store, indexes, audit, sealer, disk, failing_jobs, settings))
        session = await stack.enter_async_context(new_session(limits))
        minter = UpstreamTokens(url, keys.signing["upstream"], limits.upstream_token_seconds, token_epoch)
        remotes = Remotes(home.root, session, Registry(store, audit, limits, publisher.for_route), minter, settings.tls)
        stack.push_async_callback(remotes.close)
        bans, own_keys = await Bans.load(store), OwnKeys(home, keys, audit)
        in_force = await InForce.start(home, store, audit, remotes, bans)
        look_seconds = min(limits.card_refresh_seconds, RETRY_SECONDS)
        await stack.enter_async_context(repeating("refreshing cards and keys", remotes.refresh_due, look_seconds))
        await audit.summarise_if_due()
        await sealer.seal()

        configs = PushConfigs(store, Seal(push_key), url)
        push = Push(configs, Outbox(store, audit, configs, Seal(push_key), limits))
        marker_tag = str(audit.digest("redaction marker"))[-TAG_CHARACTERS:]

        state = SharedState(store, limits.unfinished_task_seconds)
        quotas = Quotas(state, limits)
        tokens = AccessTokens(url, keys.signing["token"], limits.access_token_seconds, token_epoch)
        taints, approvals = (
            await Taints.load(store, audit, limits.taint_seconds),
            await Approvals.load(store, audit, limits),
        )
        callers, tickets = Callers(tokens, bans, taints, remotes, state, limits), Tickets()
        vigil = Vigil(in_force, callers, ends_streams_at_expiry=settings.oauth.strict)
        await stack.enter_async_context(repeating("looking at open calls", vigil.go_round, ROUND_SECONDS))
        tools = Tools(remotes.tool_servers, Inputs(limits), minter, bans, taints, limits, marker_tag)
        stack.push_async_callback(tools.inputs.forget_old, float("inf"))
        storage = Storage(store, disk, limits)
        for keeper in (storage, state, bans, taints, approvals, tools.inputs):
            await stack.enter_async_context(repeating("freeing memory", keeper.forget_old, _FORGETTING_SECONDS))
        agents = Agents(
            remotes.directory,
            callers,
            AgentClient(session, limits),
            minter,
            store,
            state,
            quotas,
            limits,
            publisher,
            publisher.card(store_card(), STORE_AGENT),
            push,
            marker_tag,
        )
        stack.push_async_callback(push.outbox.close)
        await push.outbox.start(Dispatcher(in_force, agents))
        gate = Gate(in_force, callers, vigil, approvals, quotas, audit, storage, limits)
        admin = Admin(
            url,
            clock.now(),
            in_force,
            remotes,
            bans,
            taints,
            approvals,
            own_keys,
            tickets,
            limits,
            audit,
            sealer,
            store,
            indexes,
            disk,
            failing_jobs,
            timekeeper,
        )
        services = Services(
            url,
            limits,
            Peers(settings),
            gate,
            agents,
            StoreAgent(store, audit, limits, publisher, agents, tools, indexes),
            admin,
            observer,
        )
        authority = Authority(
            settings,
            url,
            in_force,
            callers,
            agents.tokens,
            remotes.providers,
            tickets,
            state,
            quotas,
            audit,
            store,
            storage,
        )
        router = build_router(services, authority)
        spare_the_collector()
        yield Gateway(router, in_force, own_keys, store, audit)


@asynccontextmanager
async def _upkeep(
    store: Store,
    indexes: Indexes,
    audit: AuditLog,
    sealer: Sealer,
    disk: Disk,
    failing_jobs: dict[str, str],
    settings: Settings,
) -> AsyncIterator[None]:
    async def retain() -> None:
        await resume_purges(store, indexes.forget)
        async with store.chore:
            if (now := clock.read().retention_time) is None:
                return
            old = now - settings.audit.archive_after_seconds
            archived = await archive_old_records(store, sealer, old, settings.audit.archive_after_records)
            longest_use = max(settings.store.ownership_seconds, settings.limits.refresh_token_seconds)
            unwanted: dict[type[Row], str] = {
                AuditRow: archived,
                RetryRow: f"made_at < {now - settings.store.retry_seconds}",
                OwnerRow: f"claimed_at < {now - settings.store.ownership_seconds}",
                PushConfigRow: f"made_at < {now - settings.store.ownership_seconds} OR {DELETED_CONFIGS}",
                PushEventRow: FINISHED_EVENTS,
                ToolRow: superseded(ToolRow),
                CardRow: superseded(CardRow),
                TaintRow: f"until < {now} OR {superseded(TaintRow)}",
                ApprovalRow: f"expires_at < {now} OR {superseded(ApprovalRow)}",
                LockRow: superseded(LockRow),
                RevokedRow: f"until < {now - longest_use}",
                GrantRow: f"began_at < {now - longest_use} OR {superseded(GrantRow)}",
                # Assertions go by the system's clock, so one is valid again if that steps back.
                UsedIdRow: f"expires_at < {now - DAY}",
                # A lease's newest row stays for ever: it is what keeps its tokens rising.
                LeaseRow: superseded(LeaseRow),
                NoteRow: f"expires_at < {now}",
                WorkerRow: f"greatest(seen_at, expires_at) < {now - DAY} OR {superseded(WorkerRow)}",
                ItemRow: superseded(ItemRow),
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
            repeating("writing audit summaries", audit.summarise_if_due, LOOK_SECONDS),
            repeating("signing the audit log", sealer.seal, settings.audit.checkpoint_seconds, failures=failing_jobs),
            repeating(
                "a snapshot",
                lambda: snapshot_if_due(store),
                min(settings.store.snapshot_seconds, _SNAPSHOT_LOOK_SECONDS),
                failures=failing_jobs,
            ),
            repeating(
                "retention", retain, period, first_after=min(period, _FIRST_RETENTION_SECONDS), failures=failing_jobs
            ),
            repeating("counting expired notes", ExpiryCount(store, NoteRow).run_if_due, _EXPIRY_LOOK_SECONDS),
            repeating("keeping the disk's reserve", disk.keep_reserve, _DISK_LOOK_SECONDS, first_after=0),
            repeating("resuming purges", resume_after_full_disk, _DISK_LOOK_SECONDS),
            repeating("measuring the store's growth", disk.sample_growth, SAMPLE_SECONDS),
        ):
            yield
    finally:
        with suppress(Refusal, GatewayError, OSError):
            await audit.write_summary()
            await sealer.seal()
