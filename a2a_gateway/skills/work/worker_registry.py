"""The table of a project's workers, and the renewal of a worker with its claims."""

from collections.abc import Sequence

import msgspec

from a2a_gateway._lib import clock
from a2a_gateway._lib.text import quoted
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.policy.vocabulary import CedarAction
from a2a_gateway.skills import leases
from a2a_gateway.skills.authors import Authorship
from a2a_gateway.skills.leases import LeaseRow, lease_of_item
from a2a_gateway.skills.skill import SkillContext
from a2a_gateway.skills.work.inputs import CLAIM_ACTION, item_request, item_store_of
from a2a_gateway.skills.work.items import lock_of
from a2a_gateway.store.store import Store
from a2a_gateway.store.tables import Row, lookup_of

LIST_ACTION = CedarAction("workers.list", "read", "Agent")


class RegisteredWorker(msgspec.Struct, kw_only=True):
    """One run of an agent, with the items and files that it has claimed."""

    name: str
    about: str
    ttl_seconds: float
    items: dict[str, int] = {}
    """The fencing token of each claimed item."""
    paths: list[str] = []
    provenance: Authorship


class WorkerRow(Row, kw_only=True):
    """One stored version of a worker."""

    TABLE = "workers"
    KEY = ("project_id", "name")
    LARGE = "body"
    EXPIRED = "greatest(seen_at, expires_at) < {now} - {day} OR {superseded}"

    project_id: str
    name: str
    owner_uid: str
    seen_at: float
    expires_at: float
    """0 once the worker has left."""
    body: bytes

    def worker(self) -> RegisteredWorker:
        return msgspec.json.decode(self.body, type=RegisteredWorker)


def lock_of_worker(call: SkillContext, name: str) -> bytes:
    """Return a worker's lock. Take it in a separate step, before the locks of items."""
    return lookup_of(WorkerRow, call.principal.project, name)


async def alive_at(store: Store, project: str, moment: float | None) -> list[WorkerRow]:
    """Return the workers that are alive at `moment`.

    If it is None, use the project's latest heartbeat, which needs no clock.
    """
    newest = """SELECT max(position) FROM workers WHERE project_id = $1 GROUP BY lookup
                HAVING arg_max(expires_at, position)
                    > coalesce($2, (SELECT max(seen_at) FROM workers WHERE project_id = $1))"""
    return await store.select(WorkerRow, f"WHERE position IN ({newest}) ORDER BY name", [project, moment])


async def own_worker(call: SkillContext, name: str) -> RegisteredWorker:
    """Return the caller's live worker of this name. The worker must be locked already."""
    row = await call.store.latest(WorkerRow, call.principal.project, name)
    if row is None or row.owner_uid != call.principal.uid or row.expires_at <= clock.now():
        message = f"You have no live worker {quoted(name)}. Register it, and claim its work again."
        raise Refusal(Reason.WORKER_NOT_FOUND, message)
    return row.worker()


async def lock_own_worker(call: SkillContext, name: str, *other_locks: bytes) -> RegisteredWorker:
    await call.changes.lock([lock_of_worker(call, name), *other_locks])
    return await own_worker(call, name)


async def live_claims(call: SkillContext, worker: RegisteredWorker, items: Sequence[str]) -> dict[str, LeaseRow]:
    """Return the leases, by item, that are live and still have the token which the worker was given."""
    rows = await call.store.latest_of_each(LeaseRow, [(call.principal.project, lease_of_item(each)) for each in items])
    live = {item: row for item, row in zip(items, rows, strict=True) if row and leases.is_live(call.store, row)}
    return {item: row for item, row in live.items() if row.token == worker.items[item]}


async def lock_items(call: SkillContext, worker: RegisteredWorker, also: Sequence[str] = ()) -> dict[str, LeaseRow]:
    """Lock the worker's items and those in `also`. Return the leases that the worker still holds, by item."""
    await call.changes.lock(lock_of(call.principal.project, item) for item in (*worker.items, *also))
    claims = await live_claims(call, worker, list(worker.items))
    return {item: row for item, row in claims.items() if row.holder_uid == call.principal.uid}


async def renew(call: SkillContext, worker: RegisteredWorker, held: dict[str, LeaseRow]) -> list[str]:
    """Renew the worker's claims, and return the items that have exhausted their budget.

    Those are left to expire, as are items that policy no longer lets the worker claim.
    """
    project, item_store, exhausted = call.principal.project, item_store_of(call), []
    worker.items = {item: row.token for item, row in held.items()}
    for item, row in held.items():
        if (await item_store.spending(await item_store.item(item))).exhausted:
            exhausted.append(item)
        elif call.permissions.permits(item_request(CLAIM_ACTION, project, item), if_approved=True):
            leases.hold(call, row.name, row.token, worker.ttl_seconds)
    return sorted(exhausted)


def save(call: SkillContext, worker: RegisteredWorker, *, leaves: bool = False) -> float:
    """Write the worker and return its expiry. Call this after `renew`, so that the worker outlives its leases."""
    row = WorkerRow(
        project_id=call.principal.project,
        name=worker.name,
        owner_uid=call.principal.uid,
        seen_at=clock.now(),
        expires_at=0.0 if leaves else clock.now() + worker.ttl_seconds,
        body=msgspec.json.encode(worker),
    )
    call.changes.add(row)
    return row.expires_at
