"""What each call consults besides policy. One async interface, so that replicas could share it."""

import time
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from a2a_gateway._lib import clock
from a2a_gateway.protocol.model import INTERRUPTED_STATES, TERMINAL_STATES
from a2a_gateway.state.unfinished_tasks import UnfinishedTasks
from a2a_gateway.store.store import Store
from a2a_gateway.store.tables import Row, lookup_of
from a2a_gateway.store.transaction import Transaction

# What an agent calls a task or a context.
Identifier = tuple[Literal["task", "context"], str]

GONE = "GONE"
"""The state of a task that its agent no longer knows."""


class OwnerRow(Row, kw_only=True):
    TABLE = "owners"
    KEY = ("agent_uid", "kind", "id")
    EXPIRED = "claimed_at < {now} - {settings.store.ownership_seconds}"

    project_id: str
    agent_uid: str
    kind: str
    id: str
    """As the agent knows it."""
    caller_id: str
    """As its owner knows it, or empty if that is the same. It differs for a context id that the owner made up."""
    owner_uid: str
    claimed_at: float
    context_id: str = ""
    """Of a task, as its owner knows it. This and the rest are what the gateway last saw, for ListTasks."""
    state: str = ""
    updated_at: float = 0.0
    turns: int = 0
    """How many of its requests for input were answered."""


class UsedIdRow(Row, kw_only=True):
    """The `jti` of something that works once. Only its lookup is kept."""

    TABLE = "used_ids"
    SHARED = True
    EXPIRED = "expires_at < {now} - {day}"  # An assertion is valid again if the system's clock steps back.

    expires_at: float


@dataclass(frozen=True)
class TaskFilter:
    agent_uid: str
    project: str
    owner_uid: str | None
    """None for everyone in the project."""
    context_id: str = ""
    state: str = ""
    since: float | None = None


class SharedState:
    def __init__(self, store: Store, unfinished_task_seconds: float) -> None:
        self._store, self._task_seconds = store, unfinished_task_seconds
        self._buckets: dict[str, tuple[float, float, float]] = {}
        """Each one's level, when that was, and when it will be full."""
        self._used: dict[bytes, float] = {}
        self._kept: dict[str, tuple[bytes, float]] = {}
        self._slots: Counter[str] = Counter()
        self._unfinished: dict[tuple[str, str], UnfinishedTasks] = {}
        """By agent and owner."""

    async def spend(self, bucket: str, rate: float, burst: float) -> float:
        """Take one call from a token bucket. Returns 0, or the seconds until there is one to take."""
        now = time.monotonic()
        level, filled_at, _ = self._buckets.get(bucket, (burst, now, now))
        level = min(burst, level + (now - filled_at) * rate)
        if level < 1:
            return (1 - level) / rate
        self._buckets[bucket] = (level - 1, now, now + (burst - level + 1) / rate)
        return 0

    async def is_first_use(self, name: tuple[str, ...], until: float) -> bool:
        """For what dies with the process anyway, and at `until` by the gateway's clock. See also `use_once`."""
        key = lookup_of(UsedIdRow, *name)
        if key in self._used or clock.now() > until:
            return False
        self._used[key] = until
        return True

    async def keep(self, name: str, content: bytes, until: float) -> None:
        self._kept[name] = content, until

    async def recall(self, name: str, *, and_forget: bool = False) -> bytes | None:
        content, until = self._kept.pop(name, (None, 0)) if and_forget else self._kept.get(name, (None, 0))
        return content if clock.now() < until else None

    async def drop_expired(self) -> None:
        now, moment = clock.now(), time.monotonic()
        self._kept = {name: kept for name, kept in self._kept.items() if kept[1] > now}
        self._used = {key: until for key, until in self._used.items() if until >= now}
        self._buckets = {name: bucket for name, bucket in self._buckets.items() if bucket[2] > moment}
        self._unfinished = {whose: count for whose, count in self._unfinished.items() if not count.is_idle}

    def task_count(self, agent_uid: str, owner_uid: str) -> UnfinishedTasks:
        if (agent_uid, owner_uid) not in self._unfinished:
            self._unfinished[agent_uid, owner_uid] = UnfinishedTasks(self._task_seconds)
        return self._unfinished[agent_uid, owner_uid]

    async def note_state(self, task: OwnerRow, state: str) -> None:
        count = self.task_count(task.agent_uid, task.owner_uid)
        if state == GONE or state in TERMINAL_STATES:
            count.remove(task.id)
        else:
            count.add(task.id)

    async def take_slot(self, pool: str, most: int) -> bool:
        if self._slots[pool] >= most:
            return False
        self._slots[pool] += 1
        return True

    def slots_taken(self, pool: str) -> int:
        return self._slots[pool]

    async def free_slot(self, pool: str) -> None:
        self._slots[pool] -= 1
        if not self._slots[pool]:
            del self._slots[pool]

    async def use_once(self, changes: Transaction, uid: str, jti: str, expires_at: float) -> bool:
        """Whether this is the first use. It is used up once `changes` is committed. A peer set its expiry."""
        lookup = lookup_of(UsedIdRow, uid, jti)
        # Also in memory, as `changes` is dropped if the request is refused and only counted.
        if not await self.is_first_use((uid, jti), expires_at + clock.ahead()):
            return False
        await changes.lock([lookup])
        earlier = await self._store.latest(UsedIdRow, uid, jti)
        if earlier and earlier.expires_at > time.time():
            return False
        changes.add(UsedIdRow(lookup=lookup, expires_at=expires_at))
        return True

    async def forget_use(self, uid: str, jti: str) -> None:
        """Undo `use_once` in memory. The id stays used if its transaction is committed all the same."""
        self._used.pop(lookup_of(UsedIdRow, uid, jti), None)

    async def owners(
        self, agent_uid: str, identifiers: Collection[Identifier], *, hold_in: Transaction | None = None
    ) -> dict[Identifier, OwnerRow]:
        """The rows of those that have an owner. With `hold_in`, nobody else can claim them until it commits."""
        lookups = [lookup_of(OwnerRow, agent_uid, *identifier) for identifier in identifiers]
        if hold_in:
            await hold_in.lock(lookups)
        # Only an agent's own ids are claimed. The others are a caller's, who may be guessing at tasks.
        rows = await self._store.look_up(OwnerRow, lookups, constant_time=not hold_in)
        oldest = clock.confirmed() - self._store.settings.ownership_seconds
        return {
            identifier: row
            for identifier, row in zip(identifiers, rows, strict=True)
            if row and row.claimed_at > oldest
        }

    def is_ageing(self, row: OwnerRow) -> bool:
        """Use keeps ownership alive, at the cost of one row in half its life."""
        return clock.now() - row.claimed_at > self._store.settings.ownership_seconds / 2

    async def unfinished_tasks(self, whose: TaskFilter, most: int) -> list[OwnerRow]:
        """Those that are likeliest to have changed come first."""
        where, values = self._matching(TaskFilter(whose.agent_uid, whose.project, whose.owner_uid))
        return await self._store.select(
            OwnerRow,
            f"{where} AND NOT list_contains(?, state) AND context_id IN ('', coalesce(?, context_id)) "
            "ORDER BY list_contains(?, state), updated_at DESC LIMIT ?",
            [*values, sorted(TERMINAL_STATES), whose.context_id or None, sorted(INTERRUPTED_STATES), most],
        )

    async def tasks(self, which: TaskFilter, after: tuple[float, str] | None, most: int) -> tuple[list[OwnerRow], int]:
        """Last updated first, and how many there are on all pages."""
        where, values = self._matching(which)
        count = f"SELECT count(*) FROM owners {where}"  # noqa: S608
        [(total,)] = await self._store.scan(lambda database: database.query(count, values))
        beyond = "AND (updated_at < ? OR (updated_at = ? AND id > ?))" if after else ""
        cursor = [after[0], *after] if after else []
        order = f"{where} {beyond} ORDER BY updated_at DESC, id LIMIT ?"
        return await self._store.select(OwnerRow, order, [*values, *cursor, most]), total

    def _matching(self, which: TaskFilter) -> tuple[str, list[object]]:
        whose = {"agent_uid = ?": which.agent_uid, "project_id = ?": which.project, "owner_uid = ?": which.owner_uid}
        what = {
            "claimed_at > ?": clock.confirmed() - self._store.settings.ownership_seconds,
            "state <> ?": GONE,
            "context_id = ?": which.context_id or None,
            "state = ?": which.state or None,
            "updated_at >= ?": which.since,
        }
        inner, outer = ({test: value for test, value in each.items() if value is not None} for each in (whose, what))
        newest = f"SELECT max(position) FROM owners WHERE kind = 'task' AND {' AND '.join(inner)} GROUP BY id"  # noqa: S608
        return f"WHERE position IN ({newest}) AND {' AND '.join(outer)}", [*inner.values(), *outer.values()]
