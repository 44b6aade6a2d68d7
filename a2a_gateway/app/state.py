"""The wiring of the runtime state that decisions read."""

from contextlib import AsyncExitStack
from dataclasses import dataclass

from a2a_gateway._lib.periodic import repeating
from a2a_gateway.app.config import StartupConfig
from a2a_gateway.app.storage import StorageParts
from a2a_gateway.app.upstreams import UpstreamParts
from a2a_gateway.gate.call_limits import CallLimiter, network_of
from a2a_gateway.gate.write_limits import WriteLimiter
from a2a_gateway.handlers.mcp.open_calls import OpenToolCalls
from a2a_gateway.reload.enrollment import EnrollmentRegistrar
from a2a_gateway.state.apps import AppRegistry
from a2a_gateway.state.call_approvals import CallApprovals
from a2a_gateway.state.enrollment_requests import EnrollmentRequests
from a2a_gateway.state.rate_limiter import RateLimiter
from a2a_gateway.state.refused_redirects import RefusedRedirects
from a2a_gateway.state.replay_cache import ReplayCache
from a2a_gateway.state.sessions import SessionStore
from a2a_gateway.state.shared_limits import REPORT_SECONDS, SharedRateLimiter
from a2a_gateway.state.taints import TaintTracker
from a2a_gateway.state.task_owners import TaskOwners

_DROP_EXPIRED_SECONDS = 20


@dataclass(frozen=True)
class StateParts:
    """The runtime state, and the limiters that count in it."""

    replay_cache: ReplayCache
    sessions: SessionStore
    rate_limiter: RateLimiter
    owners: TaskOwners
    open_tool_calls: OpenToolCalls
    taints: TaintTracker
    approvals: CallApprovals
    call_limiter: CallLimiter
    write_limiter: WriteLimiter
    apps: AppRegistry
    refused_redirects: RefusedRedirects
    enrollments: EnrollmentRequests
    registrar: EnrollmentRegistrar


async def start_state(
    stack: AsyncExitStack, config: StartupConfig, storage: StorageParts, upstream: UpstreamParts
) -> StateParts:
    """Load the runtime state from the store, and start the jobs that drop what has expired."""
    settings, limits, deny_list = config.settings, config.limits, upstream.deny_list
    store, short_lived, audit = storage.store, storage.short_lived, storage.audit
    replay_cache, sessions = ReplayCache(store, short_lived), SessionStore(short_lived)
    rate_limiter = RateLimiter()
    if store.postgres:
        rate_limiter = shared = SharedRateLimiter(short_lived, store.replicas)
        await stack.enter_async_context(repeating("sharing rates", shared.exchange_reports, REPORT_SECONDS))
    owners, open_tool_calls = TaskOwners(store, limits.unfinished_task_seconds), OpenToolCalls(limits, storage.channels)
    stack.push_async_callback(open_tool_calls.drop_expired, float("inf"))
    taints = await TaintTracker.load(store, audit, limits.taint_seconds)
    approvals = await CallApprovals.load(store, short_lived, audit, limits)
    call_limiter = CallLimiter(rate_limiter, limits)
    write_limiter = WriteLimiter(store, storage.disk, rate_limiter, limits)
    apps, refused_redirects = AppRegistry(store, deny_list, limits), RefusedRedirects(store, sessions, network_of)
    await refused_redirects.load()
    enrollments = await EnrollmentRequests.load(store, settings.enrollment)
    registrar = EnrollmentRegistrar(enrollments, upstream.active_policy, deny_list, store, audit, settings.enrollment)
    in_memory = rate_limiter, short_lived, owners, open_tool_calls
    for state in (*in_memory, taints, approvals, enrollments, deny_list):
        await stack.enter_async_context(repeating("freeing memory", state.drop_expired, _DROP_EXPIRED_SECONDS))
    return StateParts(
        replay_cache,
        sessions,
        rate_limiter,
        owners,
        open_tool_calls,
        taints,
        approvals,
        call_limiter,
        write_limiter,
        apps,
        refused_redirects,
        enrollments,
        registrar,
    )
