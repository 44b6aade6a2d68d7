"""The wait for a new task's answer, in a way that reveals the task's id as soon as the task exists."""

import asyncio
import uuid
from collections.abc import Callable

import msgspec

from a2a_gateway._lib.strict_json import JsonOverLimit
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.handlers.a2a.agent_proxy import AgentProxy
from a2a_gateway.net.byte_budget import REPLIES, SMALL_BYTES
from a2a_gateway.protocol import model
from a2a_gateway.protocol.operations import GET_TASK, SEND, STREAM, SUBSCRIBE, A2aOperation
from a2a_gateway.protocol.repair.events import is_echo
from a2a_gateway.protocol.repair.streams import (
    SECONDS_AFTER_DOUBTFUL_END,
    SECONDS_AFTER_OUTCOME,
    seconds_after_messages,
)
from a2a_gateway.protocol.task_fold import TaskFold, completed_from, is_settled
from a2a_gateway.upstream.a2a.stream_reader import budget_parties
from a2a_gateway.upstream.a2a.transport import broke_off
from a2a_gateway.upstream.errors import invalid_reply, timed_out

# A stream is read to its end, since some agents send more of the answer after the final status. A correct agent may
# keep the stream open while its task needs input, so that wait is short.
_SECONDS_AFTER_INTERRUPTION = 0.25
_NO_SUCH_METHOD = tuple(f"HTTP{word} {status}" for word in ("", " status") for status in (404, 405, 406, 501))
# The longest pause outlasts an idle connection, so that a load balancer gets to choose another replica.
_SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.01, 5
_PAUSE_SHARE = 0.25  # Of the time waited so far, which bounds how much later than the agent the gateway answers.
_PASSING_FAILURES = (Reason.UPSTREAM_UNAVAILABLE, Reason.UPSTREAM_TIMEOUT, Reason.UPSTREAM_ERROR, Reason.OVERLOADED)

UNREPORTED: model.TaskState = "TASK_STATE_UNSPECIFIED"
"""The state of a task that only a message has named so far."""


class TaskWait:
    """A task wait sends one message as a stream, or else without blocking and then polls. Nothing in it is checked."""

    def __init__(
        self,
        proxy: AgentProxy,
        decision_id: str,
        request: model.SendMessageRequest,
        note_task: Callable[[model.Task], None],
    ) -> None:
        """`note_task` is given the task whenever the agent has reported on it."""
        self._proxy, self._decision_id, self._request, self._note_task = proxy, decision_id, request, note_task
        self._route, self._limits = proxy.route, proxy.limits

    async def answer(self) -> model.Task | model.Message:
        """Return what a blocking send would. Raises Refusal."""
        route, requested = self._route, self._proxy.extensions.requested
        # The SDKs send a stream's headers before the agent can name the extensions that it activates.
        may_stream = route.capabilities.get("streaming") and requested.isdisjoint(route.extensions)
        if may_stream and route.offers.get(STREAM, True):
            fold = TaskFold(self._limits.message_bytes, self._limits.json_values)
            try:
                await self._read_stream(fold)
                return await self._answer_in(fold)
            except JsonOverLimit as error:
                raise invalid_reply(str(error)) from None
            except Refusal as refusal:
                if fold.answer or not await self._refuses_streams(refusal):
                    raise
                route.offers[STREAM] = False
        request, may_poll = self._request, await self._offers_get_task()
        if may_poll:
            configuration = request.configuration or model.SendMessageConfiguration()
            configuration = msgspec.structs.replace(configuration, return_immediately=True)
            request = msgspec.structs.replace(request, configuration=configuration)
        try:
            first = await self._send(request)
        except Refusal:
            # During a redeployment a proxy refuses every method, which says nothing about those that the agent has.
            for operation in [operation for operation, is_offered in route.offers.items() if not is_offered]:
                del route.offers[operation]
            raise
        return await self._polled(first) if may_poll and isinstance(first, model.Task) else first

    async def _answer_in(self, fold: TaskFold) -> model.Task | model.Message:
        if (answer := fold.answer) is None:
            raise broke_off()
        if isinstance(answer, model.Message):
            if fold.task and fold.message_count > 1:  # They are chunks, and no status has said that they are all.
                raise broke_off()
            return answer
        if fold.is_exact and not (fold.overflow or fold.message_count):
            return answer
        length = model.history_length_of(self._request)
        if fold.overflow or not fold.is_exact:
            record = await self._attempt(GET_TASK, model.GetTaskRequest(answer.id, length))
            if isinstance(record, model.Task):
                self._note_task(answer := completed_from(record, answer))
        is_in_history = fold.message_count and not (answer.artifacts or answer.status.message)
        if fold.overflow and (length != 0 or is_in_history) and not answer.history:
            raise invalid_reply(str(fold.overflow))
        if length == 0 and is_in_history:  # The caller wants no history, which is the only place that has the answer.
            answer.status.message = next((each for each in answer.history[::-1] if each.role == "ROLE_AGENT"), None)
        return answer

    async def _read_stream(self, fold: TaskFold) -> None:
        seconds_until_end, reservation = 0.0, None
        with self._proxy.unchecked_replies(STREAM, self._request, self._decision_id) as replies:
            while reply := await replies.next(seconds_until_end):
                if not isinstance(reply, model.StreamResponse):
                    raise TypeError("a stream gives events")
                event, message = reply.payload, reply.message
                if message and is_echo(message, self._request.message):
                    continue
                if fold.task and _goes_on(fold.task, event):
                    break
                if reservation or fold.size > SMALL_BYTES:  # The stream's reader counts the latest event.
                    reservation = reservation or REPLIES.claim_for_this_task(*budget_parties(self._route))
                    reservation.resize(fold.size)
                fold.add(event)
                if fold.task:
                    self._note_task(fold.task)
                elif message and message.task_id:
                    self._note_task(model.Task(message.task_id, model.TaskStatus(UNREPORTED), message.context_id))
                seconds_until_end = _seconds_until_end(fold, is_final=isinstance(reply, model.FinalStreamResponse))
        if fold.size > SMALL_BYTES:
            REPLIES.release_for_this_task()
            REPLIES.claim_for_this_task(*budget_parties(self._route)).resize(fold.size)

    async def _refuses_streams(self, refusal: Refusal) -> bool:
        """Whether the agent refused the method, and so cannot have acted on the message."""
        if refusal.reason is not Reason.UNSUPPORTED_OPERATION:
            return (refusal.cause or "").endswith(_NO_SUCH_METHOD)
        if not refusal.quotes_upstream:  # The agent does not know the method.
            return True
        # An agent's own code may raise this error after it has acted. An agent with no streams gives it for any stream.
        other = await self._attempt(SUBSCRIBE, model.SubscribeToTaskRequest(str(uuid.uuid4())))
        return isinstance(other, Refusal) and (other.reason, other.quotes_upstream) == (refusal.reason, True)

    async def _offers_get_task(self) -> bool:
        """Ask once for a task that cannot exist. After the send it would be too late, as the answer would be lost."""
        offers = self._route.offers
        if GET_TASK not in offers:
            outcome = await self._attempt(GET_TASK, model.GetTaskRequest(str(uuid.uuid4()), 0))
            reason = outcome.reason if isinstance(outcome, Refusal) else None
            if reason in (Reason.UPSTREAM_UNAVAILABLE, Reason.UPSTREAM_TIMEOUT, Reason.OVERLOADED):
                return False
            offers[GET_TASK] = reason is Reason.TASK_NOT_FOUND
        return offers[GET_TASK]

    async def _polled(self, task: model.Task) -> model.Task:
        """Poll until the task is settled. A task that does not change counts as the agent's silence."""
        now, limits = asyncio.get_running_loop().time, self._limits
        request = model.GetTaskRequest(task.id, model.history_length_of(self._request))
        began = changed_at = answered_at = now()
        self._note_task(task)
        while not is_settled(task):
            pause = min(max(_PAUSE_SHARE * (now() - began), _SHORTEST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS)
            if (time_left := changed_at + limits.upstream_silence_seconds - now()) <= 0:
                raise timed_out("agent", limits.upstream_silence_seconds)
            await asyncio.sleep(min(pause, time_left))
            REPLIES.release_for_this_task()  # Otherwise every response would count until the call ends.
            try:
                latest = await self._proxy.unchecked_reply(GET_TASK, request, self._decision_id)
            except Refusal as refusal:
                if refusal.reason is Reason.TASK_NOT_FOUND:  # Another replica may have answered.
                    answered_at = now()
                elif refusal.reason not in _PASSING_FAILURES or now() - answered_at > limits.connect_seconds:
                    raise
                continue
            answered_at = now()
            if isinstance(latest, model.Task):
                changed_at, task = (changed_at if latest == task else answered_at), latest
                self._note_task(task)
        return task

    async def _send(self, request: model.SendMessageRequest) -> model.Task | model.Message:
        reply = await self._proxy.unchecked_reply(SEND, request, self._decision_id)
        if not (isinstance(reply, model.SendMessageResponse) and (answer := reply.task or reply.message)):
            raise TypeError("SendMessage gives a task or a message")
        if reply.task:
            self._note_task(reply.task)
        return answer

    async def _attempt(self, operation: A2aOperation, request: model.Request) -> model.Reply | Refusal:
        """Make a call that the send can do without."""
        try:
            async with asyncio.timeout(self._limits.connect_seconds):
                return await self._proxy.unchecked_reply(operation, request, self._decision_id)
        except TimeoutError:
            return Refusal(Reason.UPSTREAM_TIMEOUT, "The agent did not answer within connect_seconds.")
        except Refusal as refusal:
            return refusal


def _seconds_until_end(fold: TaskFold, *, is_final: bool) -> float:
    """Return how long a pause would now mean that the stream has ended, or 0 if none would."""
    if not fold.task:
        message = fold.answer
        return (isinstance(message, model.Message) and seconds_after_messages(message, fold.message_count)) or 0
    if fold.task.status.state in model.TERMINAL_STATES:
        return SECONDS_AFTER_OUTCOME
    if fold.task.status.state in model.INTERRUPTED_STATES:
        return _SECONDS_AFTER_INTERRUPTION
    return SECONDS_AFTER_DOUBTFUL_END if is_final else 0


def _goes_on(task: model.Task, event: model.Event) -> bool:
    """Whether an event after an interruption is about further work, as after an authorization, and not the answer."""
    if task.status.state not in model.INTERRUPTED_STATES or isinstance(event, model.Message):
        return False
    status = model.status_of(event)
    return status is None or status.state != task.status.state
