"""A blocking send that starts a task. The gateway does the waiting, so that the task has its owner while it runs."""

import asyncio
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


class BlockingSend:
    """A blocking send waits for its answer, and makes the task's owner durable once the task is slow or the call fails.

    The answer passes the ownership check and the guard as a whole. Before that, only the task's ids and state do.
    """

    _task_id = _context_id = ""
    _state: model.TaskState = UNREPORTED
    _timestamp: model.Timestamp | None = None
    """These four are the task as last reported. They are copies, since the checks change the answer in place."""
    _timer: asyncio.TimerHandle | None = None
    _claim: asyncio.Task[None] | None = None
    _waiter: asyncio.Task[object] | None = None
    """The asyncio task that is waiting for the agent, once the timer is set."""
    _cancellations = 0
    """How often the waiter had been cancelled by then."""
    _has_cancelled_wait = False

    def __init__(
        self,
        proxy: AgentProxy,
        request: model.SendMessageRequest,
        inline: PendingPushConfig | None,
        context: CallContext,
    ) -> None:
        self._proxy, self._request, self._inline, self._context = proxy, request, inline, context

    async def perform(self) -> model.SendMessageResponse:
        """Return the checked answer. Raises Refusal."""
        proxy, request, decision_id = self._proxy, self._request, self._context.decision_id
        try:
            try:
                answer = await TaskWait(proxy, decision_id, request, self._note_task).answer()
            except Refusal as refusal:
                self._end_wait()
                raise await proxy.checked_error(refusal, request, decision_id) from None
            except asyncio.CancelledError:
                self._raise_if_claim_cancelled_wait()
                raise
            finally:
                self._end_wait()
            if self._claim:  # It uses the same transaction as the answer's check.
                await asyncio.shield(self._claim)
            await proxy.check(answer, request, decision_id, self._context.changes)
            if isinstance(answer, model.Task):
                reply = model.SendMessageResponse(task=answer)
            else:
                reply = model.SendMessageResponse(message=answer)
                # A 0.3 agent may begin a task, and then answer with a message.
                if self._task_id and not (answer.task_id and self._state == UNREPORTED):
                    await self._claim_unfinished()
            if self._inline:
                await self._inline.confirm(model.task_id_of(answer))
        except (Refusal, asyncio.CancelledError):
            await self._claim_unfinished()
            raise
        finally:
            if self._claim:
                self._claim.cancel()
        return reply

    def _note_task(self, task: model.Task) -> None:
        self._task_id, self._context_id = task.id, task.context_id
        self._state, self._timestamp = task.status.state, task.status.timestamp
        if self._timer is None and self._state not in model.TERMINAL_STATES and (waiter := asyncio.current_task()):
            self._waiter, self._cancellations = waiter, waiter.cancelling()
            self._timer = waiter.get_loop().call_later(_QUICK_SECONDS, self._begin_claim)

    def _end_wait(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._waiter = None

    def _begin_claim(self) -> None:
        if not self._claim:
            task = model.Task(self._task_id, model.TaskStatus(self._state, None, self._timestamp), self._context_id)
            self._claim = asyncio.create_task(self._make_durable(task))
            self._claim.add_done_callback(self._cancel_wait_if_failed)

    def _cancel_wait_if_failed(self, claim: asyncio.Task[None]) -> None:
        if not claim.cancelled() and claim.exception() and self._waiter:
            self._has_cancelled_wait = self._waiter.cancel()

    def _raise_if_claim_cancelled_wait(self) -> None:
        """Raise the claim's failure in place of the cancellation that it caused, unless there was another one too."""
        if self._has_cancelled_wait and self._claim and self._waiter and self._waiter.uncancel() <= self._cancellations:
            self._claim.result()

    async def _claim_unfinished(self) -> None:
        """Give an owner to a task that may still be running. A failure to do so does not replace the call's outcome."""
        if not self._claim and self._task_id and self._state not in model.TERMINAL_STATES:
            if not self._context.changes.contains(OwnerRow):  # A refused check may still hold the ids' locks.
                self._context.changes.abandon()
            self._begin_claim()
        if self._claim:
            await asyncio.wait([self._claim])

    async def _make_durable(self, task: model.Task) -> None:
        await self._proxy.check(task, self._request, self._context.decision_id, self._context.changes)
        await self._context.changes.commit()
        if self._inline:
            await self._inline.confirm(task.id)
        self._context.note_owned_task(task.id)
