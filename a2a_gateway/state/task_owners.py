"""The owners of the tasks and contexts at agents, and the queries behind ListTasks."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

import msgspec

from a2a_gateway._lib import clock
from a2a_gateway.protocol.model import INTERRUPTED_STATES, TERMINAL_STATES
from a2a_gateway.state.unfinished_tasks import UnfinishedTasks
from a2a_gateway.store.store import Store
from a2a_gateway.store.tables import Row, lookup_of
from a2a_gateway.store.transaction import Transaction

Identifier = tuple[Literal["task", "context"], str]
"""A task or a context, by the id that its agent gave it."""

GONE = "GONE"
"""The state of a task that its agent no longer knows."""


class OwnerRow(Row, kw_only=True):
    """The owner of one task or context."""

    TABLE = "owners"
    KEY = ("agent_uid", "kind", "id")
    EXPIRED = "claimed_at < {now} - {settings.store.ownership_seconds}"

    project_id: str
    agent_uid: str
    kind: str
    id: str
    """The id that the agent knows."""
    caller_id: str
    """The id that the owner knows, or empty if that is the same. It differs for a context id that the owner chose."""
    owner_uid: str
    claimed_at: float
    context_id: str = ""
    """A task's context, as its owner knows it. ListTasks reads this, `state` and `updated_at`, each as last seen."""
    state: str = ""
    updated_at: float = 0.0
    turns: int = 0
    """How many of the task's input requests were answered."""


@dataclass(frozen=True)
class TaskFilter:
    """The conditions of a ListTasks query."""

    agent_uid: str
    project: str
    owner_uid: str | None
    """None for everyone in the project."""
    context_id: str = ""
    state: str = ""
    since: float | None = None


class TaskOwners:
    """The record of which caller owns each task and context at each agent, and of which tasks are unfinished."""

    def __init__(self, store: Store, task_seconds: float) -> None:
        self._store = store
        self.renewal_seconds = store.settings.ownership_seconds / 2
        """The age from which using a task writes its row again, which renews ownership."""
        self._unfinished = defaultdict[tuple[str, str], UnfinishedTasks](lambda: UnfinishedTasks(task_seconds))
        """By agent and owner."""
        store.replicas.follow(OwnerRow, lambda row: self.note_state(row, row.state) if row.state else None)

    async def drop_expired(self) -> None:
        for key in [key for key, tasks in self._unfinished.items() if tasks.is_idle]:
            del self._unfinished[key]

    def unfinished(self, agent_uid: str, owner_uid: str) -> UnfinishedTasks:
        return self._unfinished[agent_uid, owner_uid]

    def note_state(self, task: OwnerRow, state: str) -> None:
        """Add the task to its owner's count of unfinished tasks, or remove it."""
        count = self._unfinished[task.agent_uid, task.owner_uid]
        if state == GONE or state in TERMINAL_STATES:
            count.remove(task.id)
        else:
            count.add(task.id)

    async def mark_gone(self, task: OwnerRow) -> None:
        """Record that the agent has lost the task, so that it is no longer listed."""
        await self._store.append(msgspec.structs.replace(task, state=GONE), admitted=True)

    async def look_up(
        self, agent_uid: str, identifiers: Collection[Identifier], *, hold_in: Transaction | None = None
    ) -> dict[Identifier, OwnerRow]:
        """Return the rows of the ids that have an owner. `hold_in` locks the ids until that transaction commits."""
        lookups = [lookup_of(OwnerRow, agent_uid, *identifier) for identifier in identifiers]
        if hold_in:
            await hold_in.lock(lookups)
        # Ids that are not being claimed come from a caller, who may be guessing and timing the answer.
        rows = await self._store.look_up(OwnerRow, lookups, constant_time=not hold_in)
        if not any(rows):
            return {}
        oldest = clock.confirmed() - self._store.settings.ownership_seconds
        pairs = zip(identifiers, rows, strict=True)
        return {identifier: row for identifier, row in pairs if row and row.claimed_at > oldest}

    async def unfinished_tasks(self, whose: TaskFilter, limit: int) -> list[OwnerRow]:
        """Return the owner's unfinished tasks, starting with those most likely to have changed."""
        where, values = self._matching(TaskFilter(whose.agent_uid, whose.project, whose.owner_uid))
        return await self._store.select(
            OwnerRow,
            f"{where} AND NOT list_contains(?, state) AND context_id IN ('', coalesce(?, context_id)) "
            "ORDER BY list_contains(?, state), updated_at DESC LIMIT ?",
            [*values, sorted(TERMINAL_STATES), whose.context_id or None, sorted(INTERRUPTED_STATES), limit],
        )

    async def tasks(self, which: TaskFilter, after: tuple[float, str] | None, limit: int) -> tuple[list[OwnerRow], int]:
        """Return a page of tasks, the most recently updated first, and the total on all pages."""
        where, values = self._matching(which)
        count = f"SELECT count(*) FROM owners {where}"  # noqa: S608
        [(total,)] = await self._store.scan(lambda database: database.query(count, values))
        beyond = "AND (updated_at < ? OR (updated_at = ? AND id > ?))" if after else ""
        cursor = [after[0], *after] if after else []
        order = f"{where} {beyond} ORDER BY updated_at DESC, id LIMIT ?"
        return await self._store.select(OwnerRow, order, [*values, *cursor, limit]), total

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
