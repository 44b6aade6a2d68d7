"""ListTasks, answered from the gateway's own record of who owns which task.

The agent is asked only for single tasks, so its own list cannot leak, and it need not implement ListTasks.
"""

import asyncio
import base64
import hashlib
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from dataclasses import astuple, dataclass
from typing import Annotated, cast

import msgspec

from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.gate.call_limits import CallLimiter
from a2a_gateway.guard.a2a import label
from a2a_gateway.guard.origin_label import GATEWAY_ORIGIN
from a2a_gateway.handlers.a2a.agent_proxy import AgentProxy
from a2a_gateway.protocol import model
from a2a_gateway.state.task_owners import OwnerRow, TaskFilter, TaskOwners

_CONCURRENT_FETCHES = 8
_PER_TASK_FAILURES = (
    Reason.CONTENT_BLOCKED,
    Reason.INVALID_AGENT_RESPONSE,
    Reason.UPSTREAM_ERROR,
    Reason.UPSTREAM_UNAVAILABLE,
)

_Cursor = tuple[str, float, Annotated[str, msgspec.Meta(max_length=model.MAX_ID_CHARACTERS)]]


@dataclass
class TaskLister:
    """The task lister builds one page of ListTasks from the ownership rows, and fetches each task from its agent."""

    _owners: TaskOwners
    _call_limiter: CallLimiter
    _limits: Limits
    _proxy: AgentProxy
    _request: model.ListTasksRequest
    _of_everyone: bool
    """Whether the caller is a supervisor, who sees the whole project's tasks."""

    def __post_init__(self) -> None:
        proxy, request, since = self._proxy, self._request, self._request.status_timestamp_after
        self._filter = TaskFilter(
            proxy.agent_uid,
            proxy.principal.project,
            None if self._of_everyone else proxy.principal.uid,
            request.context_id,
            "" if request.status == "TASK_STATE_UNSPECIFIED" else request.status,
            model.seconds_of(since) if since else None,
        )
        # A page token is only a position in the caller's own list. The mark catches mistakes, and is no secret.
        self._mark = hashlib.sha256(msgspec.json.encode([proxy.principal.uid, astuple(self._filter)])).hexdigest()[:16]
        self._after = self._read_token(request.page_token) if request.page_token else None
        self._outage: Refusal | None = None
        self._has_answered = False

    async def page(self, decision_id: str) -> model.ListTasksResponse:
        """Return the page. The first page refreshes the unfinished tasks before it sorts and filters."""
        size = self._request.page_size or model.DEFAULT_PAGE_SIZE
        async with self._call_limiter.list_slot(self._proxy.principal):
            if self._after is None:
                unfinished = await self._owners.unfinished_tasks(self._filter, self._limits.list_refresh)
                async with aclosing(self._fetched(unfinished, 0, decision_id)) as fetched:
                    async for _ in fetched:
                        if self._outage and not self._has_answered:
                            break
            rows, total = await self._owners.tasks(self._filter, self._after, size + 1)
            tasks: list[model.Task] = []
            room, taken = self._limits.message_bytes, 0
            async with aclosing(self._fetched(rows[:size], self._request.history_length, decision_id)) as fetched:
                async for task in fetched:
                    if task is None or self._filter.state not in ("", task.status.state):
                        total -= 1
                    elif (room := room - len(msgspec.json.encode(task))) < 0 and tasks:
                        break
                    else:
                        tasks.append(task)
                    taken += 1
                    if self._outage and not self._has_answered:
                        raise self._outage
        return model.ListTasksResponse(tasks, self._token(rows[taken - 1]) if taken < len(rows) else "", size, total)

    async def _fetched(
        self, rows: Sequence[OwnerRow], history_length: int | None, decision_id: str
    ) -> AsyncGenerator[model.Task | None]:
        for start in range(0, len(rows), _CONCURRENT_FETCHES):
            batch = (self._fetch(row, history_length, decision_id) for row in rows[start : start + _CONCURRENT_FETCHES])
            for outcome in await asyncio.gather(*batch, return_exceptions=True):
                if isinstance(outcome, BaseException):
                    raise outcome
                yield outcome

    async def _fetch(self, row: OwnerRow, history_length: int | None, decision_id: str) -> model.Task | None:
        """Return the task, its last known state if the agent fails on it, or None if the agent has lost it."""
        proxy = self._proxy.for_owner(row.owner_uid)
        try:
            task = await proxy.get_task(row.id, history_length, decision_id)
        except Refusal as refusal:
            if refusal.reason is Reason.UPSTREAM_UNAVAILABLE:
                self._outage = refusal
            else:
                self._has_answered = True
            if refusal.reason in _PER_TASK_FAILURES:  # One bad task must not hide the others for ever.
                state = cast(model.TaskState, row.state or "TASK_STATE_UNSPECIFIED")
                task = model.Task(row.id, model.TaskStatus(state), row.context_id)
                label(task, msgspec.structs.replace(GATEWAY_ORIGIN, decision_id=decision_id))
                return task
            if refusal.reason is not Reason.TASK_NOT_FOUND:
                raise
            if row.owner_uid == self._proxy.principal.uid:  # The agent may only be hiding it from a supervisor.
                await self._owners.mark_gone(row)
            return None
        self._has_answered = True
        return task if self._request.include_artifacts else msgspec.structs.replace(task, artifacts=[])

    def _token(self, last: OwnerRow) -> str:
        cursor = msgspec.json.encode([self._mark, last.updated_at, last.id])
        return base64.urlsafe_b64encode(cursor).decode().rstrip("=")

    def _read_token(self, token: str) -> tuple[float, str]:
        try:
            mark, updated_at, task_id = msgspec.json.decode(base64.urlsafe_b64decode(token + "=="), type=_Cursor)
        except (ValueError, RecursionError):
            mark = None
        if mark != self._mark:
            fault = "It is not one that this list gave; keep the filters the same from page to page."
            raise Refusal(Reason.INVALID_PARAMS, f"Invalid pageToken. {fault}", violations={"pageToken": fault})
        return updated_at, task_id


TaskListerFactory = Callable[[AgentProxy, model.ListTasksRequest, bool], TaskLister]
