"""The call of an agent's tool: an A2A call that stops waiting before an MCP client would give up."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.gate.call import CallContext
from a2a_gateway.handlers.a2a.agent_call import AgentCall, AgentHandler
from a2a_gateway.handlers.mcp.open_calls import OpenToolCalls, RequestKey
from a2a_gateway.handlers.mcp.request import McpRequest
from a2a_gateway.handlers.mcp_agents.arguments import read_arguments
from a2a_gateway.handlers.mcp_agents.result import tool_result
from a2a_gateway.net.byte_budget import REPLIES
from a2a_gateway.policy.vocabulary import A2A_ACTIONS, AccessRequest
from a2a_gateway.protocol import mcp, model
from a2a_gateway.protocol.operations import CANCEL, GET_TASK
from a2a_gateway.upstream.errors import NotSent

_AT_WORK = ("TASK_STATE_SUBMITTED", "TASK_STATE_WORKING")
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.05, 2


@dataclass(repr=False)
class AgentToolCall(AgentCall):
    """One A2A operation that was asked for as an MCP tool. Only its waiting and its result's form are its own."""

    _open_calls: OpenToolCalls
    _key: RequestKey
    _wait_seconds: float
    may_have_sent: bool = False
    """Whether the agent may have acted on the message, so that no refusal may invite the caller to send it again."""

    async def perform(self, context: CallContext) -> mcp.ToolResult:
        try:
            if isinstance(self.content, model.SendMessageRequest):
                self.may_have_sent = True
                reply = await self._send(self.content.message.task_id, context)
            elif self.is_read_only:
                with self._open_calls.cancellable(self._principal.uid, self._key):
                    reply = await self._read(context)
            else:
                reply = await super().perform(context)
        except Refusal as refusal:  # The limit on tasks comes before the send, and an agent's own error is its answer.
            is_unsent = isinstance(refusal, NotSent) or refusal.reason is Reason.RATE_LIMITED
            self.may_have_sent &= not (is_unsent or refusal.quotes_upstream)
            raise
        finally:
            context.details.update(self._proxy.details)
        return tool_result(reply, was_cancelling=self._request.operation is CANCEL)

    async def _read(self, context: CallContext) -> object:
        """Perform the read. If its task is at work, wait for it, so that a model need not ask again and again."""
        reply = await super().perform(context)
        if not (isinstance(reply, model.Task) and reply.status.state in _AT_WORK and self._wait_seconds):
            return reply
        with suppress(TimeoutError):
            async with asyncio.timeout(self._wait_seconds):
                await self._poll(reply.id, context, until_at_work=False)
        return await super().perform(context)

    async def _send(self, task_id: str, context: CallContext) -> object:
        """Perform the send. If the wait for it is ended, return the task as the agent then reports it."""
        owned_task = asyncio.Future[str]()
        if task_id:
            owned_task.set_result(task_id)

        def note_owned_task(new_id: str) -> None:
            context.note_owned_task(new_id)
            owned_task.set_result(new_id)

        try:
            async with asyncio.timeout(None) as waiting:
                ending = asyncio.create_task(self._end_wait(waiting, owned_task, context))
                try:
                    return await super().perform(msgspec.structs.replace(context, note_owned_task=note_owned_task))
                finally:
                    ending.cancel()
        except TimeoutError:
            if not waiting.expired():
                raise
        if ending.result():
            raise Refusal(Reason.CANCELLED, "The caller cancelled this call.")
        # As the send's response, this also stores the count of the task's turns.
        return await self._proxy.ask(GET_TASK, model.GetTaskRequest(owned_task.result()), context)

    async def _end_wait(self, waiting: asyncio.Timeout, owned_task: asyncio.Future[str], context: CallContext) -> bool:
        """End a send's wait once its time is over or it is cancelled, but never before that loses nothing.

        Return whether the call then ends without a result.
        """
        try:
            with self._open_calls.cancellable(self._principal.uid, self._key):
                await asyncio.sleep(self._wait_seconds)
                if not self._can_be_read_later():
                    await asyncio.Event().wait()
                await self._poll(await asyncio.shield(owned_task), context, until_at_work=True)
                is_dropped = False
        except Refusal:  # As after a disconnect, a new task must get its owner, and a follow-up must be counted.
            task_id = await asyncio.shield(owned_task)
            if not (is_dropped := not model.task_named_by(self.content)):
                await self._poll(task_id, context, until_at_work=True)
        waiting.reschedule(0)
        return is_dropped

    def _can_be_read_later(self) -> bool:
        reading = AccessRequest(A2A_ACTIONS[GET_TASK.name], self._revision.agent_entity(self._name))
        return self._revision.permits(self._principal, reading) and not self._proxy.agent.entry.forward_blocking

    async def _poll(self, task_id: str, context: CallContext, *, until_at_work: bool) -> None:
        """Return once the agent reports the task as at work, or else once it does not."""
        pause = _FIRST_PAUSE_SECONDS
        while (await self._proxy.state_of(task_id, context.decision_id) in _AT_WORK) != until_at_work:
            await asyncio.sleep(pause)
            REPLIES.release_for_this_task()  # Otherwise every response would count until the call ends.
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)


@dataclass(frozen=True)
class AgentToolHandler:
    """The agent tool handler builds the call for an agent's tool."""

    _agents: AgentHandler
    _open_calls: OpenToolCalls

    def call(self, request: McpRequest, agent: str, params: mcp.CallParams) -> AgentToolCall:
        if params.request_state is not None or params.input_responses:
            raise Refusal(Reason.INVALID_REQUEST_STATE, "An agent's tool takes its follow-up turns as arguments.")
        asked, wait_seconds = read_arguments(params.arguments or {})
        own = self._open_calls, request.key, wait_seconds
        return AgentToolCall(self._agents, request.revision, request.principal, agent, asked, *own)
