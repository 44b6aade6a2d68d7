"""The gauges, which are read from the gateway's parts at each scrape. None waits for the store or an upstream."""

import math
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, get_args

from prometheus_client import Metric

from a2a_gateway import __version__
from a2a_gateway._lib import clock
from a2a_gateway.admin.operation import Admin
from a2a_gateway.admin.store_usage import NEARLY_FULL, share_of_quota, usage_of_callers
from a2a_gateway.store.disk import DiskState
from a2a_gateway.store.snapshots import snapshots
from a2a_gateway.store.store import Store
from a2a_gateway.store.usage import MeteredRow
from a2a_gateway.telemetry.metrics import PREFIX, UpstreamLabels
from a2a_gateway.upstream.a2a.card_status import CardState
from a2a_gateway.upstream.push.outbox import PushOutbox


def upstreams_of(admin: Admin) -> dict[UpstreamLabels, bool]:
    """Those of the revision in force, and whether each can be called."""
    upstreams, usable = admin.upstreams, dict[UpstreamLabels, bool]()
    for name in admin.in_force.revision.agents:
        usable["agent", name] = upstreams.agent_registry.has_route(name)
    for name, watcher in upstreams.tool_servers.watchers.items():
        usable["tool_server", name] = watcher.problem is None
    return usable


def gauges(admin: Admin, outbox: PushOutbox) -> Iterator[Metric]:
    revision, trial, upstreams = admin.in_force.revision, admin.in_force.shadow.trial, admin.upstreams
    yield _labelled("build_info", "The gateway's version.", {(__version__,): 1}, "version")
    drafted = {(revision.id, trial.draft.id if trial else ""): 1}
    yield _labelled("policy_info", "The revision in force, and the draft in shadow.", drafted, "revision", "shadow")

    states = Counter(upstreams.agent_registry.card_status(name).state for name in revision.agents)
    yield _labelled("agents", "Agents by their card's state.", {(s,): states[s] for s in get_args(CardState)}, "state")
    ready = upstreams_of(admin)
    yield _labelled("upstream_ready", "Whether it has a route, or its tools were listed.", ready, "kind", "upstream")
    withheld = {(name,): watcher.withheld for name, watcher in upstreams.tool_servers.watchers.items()}
    yield _labelled("tools_withheld", "Tools that are new, changed or refused.", withheld, "upstream")

    pending = sum(row.state == "pending" for row in admin.approvals.rows)
    yield _gauge("approvals_pending", "Calls that wait for an admin.", pending)
    yield _gauge("locks", "Locks in force.", len(admin.deny_list.locks))
    yield _gauge("tainted_callers", "Callers that are tainted.", len({row.uid for row in admin.taints.rows}))

    events, size, seconds = outbox.backlog()
    yield _gauge("push_backlog_events", "Push events that wait for delivery.", events)
    yield _gauge("push_backlog_bytes", "What they count for against push_backlog_bytes.", size)
    yield _gauge("push_backlog_age_seconds", "How long the oldest has waited.", seconds)
    yield from _of_store(admin.store)
    yield from _of_usage(admin)

    reading = clock.read()
    yield _gauge("clock_ahead_seconds", "How far the gateway's clock is ahead of the system's.", reading.ahead)
    yield _gauge("clock_unconfirmed_seconds", "Steps forward that were followed and not accepted.", reading.unconfirmed)
    yield _gauge("retention_paused", "Whether a step of the clock has paused it.", reading.retention_time is None)


def _of_store(store: Store) -> Iterator[Metric]:
    yield _gauge("store_healthy", "Whether the store can be written and read.", store.failure is None)
    yield _gauge("store_queue_bytes", "Rows that wait to reach DuckDB.", store.writer.backlog_bytes)
    yield _gauge("store_queue_limit_bytes", "The queue at which new calls are refused.", store.settings.queue_bytes)
    with suppress(OSError):  # A purge may be replacing the snapshot.
        taken = snapshots(store.folder, store.epoch.id)
        age = time.time() - (taken[-1].path.stat().st_mtime if taken else store.epoch.began_at)
        yield _gauge("store_snapshot_age_seconds", "The newest snapshot's age, or the store's if it has none.", age)


def _of_usage(admin: Admin) -> Iterator[Metric]:
    writer, disk, space = admin.store.writer, admin.disk, admin.disk.space
    used = {(t.TABLE,): writer.usage.by_kind[t.TABLE] for t in admin.store.schema.tables if issubclass(t, MeteredRow)}
    yield _labelled("store_used_bytes", "Live values, which count against quotas.", used, "table")
    shares = list(map(share_of_quota, usage_of_callers(admin)))
    yield _gauge("store_quota_used_ratio", "The fullest caller's share of its quota.", max(shares, default=0))
    nearly_full = sum(share >= NEARLY_FULL for share in shares)
    yield _gauge("store_quotas_nearly_full", "Callers that have used nine tenths of their quota.", nearly_full)
    yield _gauge("store_failing_jobs", "Periodic jobs whose latest try failed.", len(admin.failing_jobs))
    yield _gauge("store_disk_free_bytes", "Free space under data/.", space.free_bytes)
    yield _gauge("store_disk_reserve_bytes", "The free space below which writes are refused.", space.reserve_bytes)
    states = {(state,): state == space.state for state in get_args(DiskState)}
    yield _labelled("store_disk_state", "Which calls the disk has room for.", states, "state")
    days = disk.days_left
    if days is None:
        days = math.nan if disk.growth_bytes_a_day is None else math.inf
    yield _gauge("store_disk_days_left", "Until writes are refused. NaN until the growth is known.", days)


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return _labelled(name, meaning, {(): value})


def _labelled(name: str, meaning: str, values: Mapping[Any, float], *labels: str) -> Metric:
    metric = Metric(PREFIX + name, meaning, "gauge")
    for key, value in values.items():
        metric.add_sample(metric.name, dict(zip(labels, key, strict=True)), value)
    return metric
