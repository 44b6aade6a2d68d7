"""What callers keep in the store, and how the store and its disk stand."""

from contextlib import suppress
from typing import TypedDict

from a2a_gateway.admin.operation import Admin, AdminContext, AdminOperation, Arguments
from a2a_gateway.config.trust_callers import LOCAL_ISSUER
from a2a_gateway.errors import Refusal
from a2a_gateway.gate.write_limits import quota_of
from a2a_gateway.policy.vocabulary import READ_STATUS, READ_TRUST, CedarEntity
from a2a_gateway.store.disk import DiskState
from a2a_gateway.store.purge import unfinished_purges

NEARLY_FULL = 0.9
_MOST_NAMED = 5


class CallerUsage(TypedDict):
    """One client's or person's live values."""

    uid: str
    principal: str | None
    """None for one that is not in trust.toml, and has not written since there are quotas."""
    used_bytes: int
    quota_bytes: int | None
    """None for no limit, and for one that can no longer call."""
    exempt: bool
    """It has no limit only because it was over the default before there were quotas."""


class CallerUsageInFull(CallerUsage):
    """The same, by table."""

    tables: dict[str, int]


class UsageList(TypedDict):
    """Every caller that has anything in the store."""

    callers: list[CallerUsageInFull]
    """The largest first."""


class UsageSummary(TypedDict):
    """The live values of all callers."""

    used_bytes: int
    callers: int
    nearly_full: int
    """The callers that have used nine tenths of their quota."""
    exempt: int
    largest: list[CallerUsage]
    fullest: list[CallerUsage]
    """The first of those that are nearly full."""


class DiskReport(TypedDict):
    """The disk that data/ is on."""

    state: DiskState
    free_bytes: int
    reserve_bytes: int
    """What writes leave free, for a purge and the admin's other calls."""
    growth_bytes_a_day: int | None
    """None for the first five minutes after a start."""
    measured_seconds: int
    """The time over which the growth was measured."""
    days_left: float | None
    """Until writes are refused. None if the growth is not known, or is 0."""


def usage_of_callers(admin: Admin) -> list[CallerUsage]:
    """The largest first. It reads only memory."""
    revision, usage = admin.in_force.revision, admin.store.writer.usage
    entries = {
        each.entry.uid: (CedarEntity("Client", name), each.entry.quota) for name, each in revision.clients.items()
    }
    entries |= {
        each.uid: (CedarEntity("User", f"{LOCAL_ISSUER}/{name}"), each.quota) for name, each in revision.users.items()
    }
    names = {account.subject_uid: account.name for account in usage.accounts.values() if account.name}
    reports: list[CallerUsage] = []
    for uid, used in usage.by_subject.most_common():
        name, own_quota = names.get(uid), None
        if uid in entries:
            name, own_quota = str(entries[uid][0]), entries[uid][1]
        elif name and (issuer := revision.issuers.get(name.removeprefix('User::"').partition("/")[0])):
            own_quota = issuer.entry.quota
        else:
            own_quota = 0
        quota = quota_of(own_quota, usage.inherited[uid], admin.limits)
        exempt = own_quota is None and not quota
        reports.append(
            {"uid": uid, "principal": name, "used_bytes": used, "quota_bytes": quota or None, "exempt": exempt}
        )
    return reports


def share_of_quota(caller: CallerUsage) -> float:
    return caller["used_bytes"] / caller["quota_bytes"] if caller["quota_bytes"] else 0


def usage_summary(admin: Admin) -> UsageSummary:
    callers = usage_of_callers(admin)
    full = sorted((each for each in callers if share_of_quota(each) >= NEARLY_FULL), key=share_of_quota, reverse=True)
    return {
        "used_bytes": sum(each["used_bytes"] for each in callers),
        "callers": len(callers),
        "nearly_full": len(full),
        "exempt": sum(each["exempt"] for each in callers),
        "largest": callers[:_MOST_NAMED],
        "fullest": full[:_MOST_NAMED],
    }


def disk_report(admin: Admin) -> DiskReport:
    disk = admin.disk
    space, growth = disk.space, disk.growth_bytes_a_day
    return {
        "state": space.state,
        "free_bytes": space.free_bytes,
        "reserve_bytes": space.reserve_bytes,
        "growth_bytes_a_day": None if growth is None else round(growth),
        "measured_seconds": round(disk.measured_seconds),
        "days_left": disk.days_left,
    }


async def store_warnings(admin: Admin) -> list[str]:
    """What is wrong although calls are served. It waits for no chore."""
    store, warnings = admin.store, [f"{job} failed: {cause}" for job, cause in admin.failing_jobs.items()]
    if store.writer.backlog.is_full_for(""):
        warnings.append("its queue is full, so new calls are refused")
    if not (store.failure or store.maintenance_lock.locked()):
        with suppress(Refusal):  # The store then has a `problem`.
            if purges := await unfinished_purges(store):
                warnings.append(f"the purge of decision {purges[0].decision_id} is not finished")
    return warnings


async def list_usage(context: AdminContext, _: Arguments) -> UsageList:
    usage, callers = context.admin.store.writer.usage, usage_of_callers(context.admin)
    tables: dict[str, dict[str, int]] = {each["uid"]: {} for each in callers}
    for uid, kinds in usage.of_owners():
        for kind, size in kinds.items():
            if size:
                of_subject = tables[usage.subject_of(uid)]
                of_subject[kind] = of_subject.get(kind, 0) + size
    return {"callers": [{**each, "tables": tables[each["uid"]]} for each in callers]}


OPERATIONS = (
    AdminOperation(
        "GET",
        "store/usage",
        READ_STATUS,
        Arguments,
        list_usage,
        also_needs=(READ_TRUST,),
        summary="List what each caller keeps in the store, and its quota",
    ),
)
