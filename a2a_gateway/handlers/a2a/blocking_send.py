"""A blocking send that starts a task. The gateway does the waiting, so that the task has its owner while it runs."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass
from typing import TypeGuard

from a2a_gateway.errors import Refusal
from a2a_gateway.gate.call import CallContext
from a2a_gateway.handlers.a2a.agent_proxy import AgentProxy
from a2a_gateway.handlers.a2a.push_config_calls import PendingPushConfig
from a2a_gateway.handlers.a2a.task_wait import UNREPORTED, TaskWait
from a2a_gateway.protocol import model
from a2a_gateway.protocol.operations import SEND, A2aOperation
from a2a_gateway.state.task_owners import OwnerRow

_QUICK_SECONDS = 0.1  # A task that ends this soon gets its owner with the result's record, which saves a sync.


def blocks_on_new_task(request: model.Request, operation: A2aOperation) -> TypeGuard[model.SendMessageRequest]:
    if not (operation is SEND and isinstance(request, model.SendMessageRequest)):
        return False
    return not (request.message.task_id or (request.configuration and request.configuration.return_immediately))


@dataclass(repr=False)  # The request may contain a webhook's token.
class BlockingSend:
    """A blocking send waits for its answer, and makes the task's owner durable once the task is slow or the call fails.

    The answer passes the ownership check and the guard as a whole. Before that, only the task's ids and state do.
    """

    _proxy: AgentProxy
    _request: model.SendMessageRequest
    _inline: PendingPushConfig | None
    _context: CallContext

    def __post_init__(self) -> None:
        self._task: model.Task | None = None
        """The ids and the state of the task, as last reported."""
        self._timer: asyncio.TimerHandle | None = None
        self._claim: asyncio.Task[None] | None = None
        self._waiting: asyncio.Timeout | None = None

    async def perform(self) -> model.SendMessageResponse:
        """Return the checked answer. Raises Refusal."""
        try:
            reply = await self._checked(self._answer)
            # A 0.3 agent may begin a task, and then answer with a message.
            if reply.message and self._task and not (reply.message.task_id and self._task.status.state == UNREPORTED):
                await self._claim_unfinished()
            if self._inline:
                await self._inline.confirm(model.task_id_of(reply.payload))
        except (Refusal, asyncio.CancelledError):
            await self._claim_unfinished()
            raise
        finally:
            if self._claim:
                self._claim.cancel()
        return reply

    async def _answer(self) -> model.Task | model.Message:
        wait = TaskWait(self._proxy, self._context.decision_id, self._request, self._note_task)
        try:
            async with asyncio.timeout(None) as self._waiting:
                answer = await wait.answer()
        except TimeoutError:
            if self._claim:  # It has failed, and raises the cause.
                self._claim.result()
            raise
        finally:
            self._waiting = None
            if self._timer:
                self._timer.cancel()
        if self._claim:  # It uses the same transaction as the answer's check.
            await asyncio.shield(self._claim)
        return answer

    def _note_task(self, task: model.Task) -> None:
        status = model.TaskStatus(task.status.state, timestamp=task.status.timestamp)
        self._task = model.Task(task.id, status, task.context_id)
        if self._timer is None and status.state not in model.TERMINAL_STATES:
            self._timer = asyncio.get_running_loop().call_later(_QUICK_SECONDS, self._begin_claim)

    def _begin_claim(self) -> None:
        if self._task and not self._claim:
            self._claim = asyncio.create_task(self._make_durable(self._task))
            self._claim.add_done_callback(self._end_wait_if_failed)

    def _end_wait_if_failed(self, claim: asyncio.Task[None]) -> None:
        if not claim.cancelled() and claim.exception() and self._waiting:
            self._waiting.reschedule(0)

    async def _claim_unfinished(self) -> None:
        """Give an owner to a task that may still be running. A failure to do so does not replace the call's outcome."""
        if not self._claim and self._task and self._task.status.state not in model.TERMINAL_STATES:
            if not self._context.changes.contains(OwnerRow):  # A refused check may still hold the ids' locks.
                self._context.changes.abandon()
            self._begin_claim()
        if self._claim:
            await asyncio.wait([self._claim])

    async def _make_durable(self, task: model.Task) -> None:
        async def known() -> model.Task:
            return task

        await self._checked(known)
        await self._context.changes.commit()
        if self._inline:
            await self._inline.confirm(task.id)
        self._context.note_owned_task(task.id)

    async def _checked(self, get: Callable[[], Awaitable[model.Task | model.Message]]) -> model.SendMessageResponse:
        """Pass what `get` returns or raises through the proxy's checks."""

        async def source() -> AsyncGenerator[model.Reply]:
            answer = await get()
            is_task = isinstance(answer, model.Task)
            yield model.SendMessageResponse(**{"task" if is_task else "message": answer})  # type: ignore[arg-type]

        decision_id, changes = self._context.decision_id, self._context.changes
        async with aclosing(self._proxy.checked(source(), SEND, self._request, decision_id, changes)) as replies:
            reply = await anext(replies)
        if not isinstance(reply, model.SendMessageResponse):
            raise TypeError("SendMessage gives a task or a message")
        return reply
