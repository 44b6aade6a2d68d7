"""This module reads an agent's replies to one call, whatever the transport, and checks that they belong to the call."""

import asyncio
from typing import Self

from a2a_gateway.protocol import model
from a2a_gateway.protocol.error_details import UpstreamRpcError
from a2a_gateway.protocol.repair.events import complete
from a2a_gateway.telemetry.upstream_observation import UpstreamObservation
from a2a_gateway.upstream.a2a.transport import AgentTransport, OutboundAgentCall
from a2a_gateway.upstream.credentials import CredentialError
from a2a_gateway.upstream.errors import from_agent_error, invalid_reply

NOT_YET = model.Empty()
"""What a read that may not wait returns if the next event has not arrived."""
# One look could fall just after a stall of the event loop, before the bytes that arrived meanwhile have been read.
_IDLE_LOOKS = 4


class AgentReplies:
    """Agent replies are the response to one call, or the events of its stream. Closing them frees the connection."""

    failure: BaseException | None = None
    """Why the call failed, for the agent's health and metrics. An error in the code that reads is not the agent's."""
    is_agents_error = False
    """Whether the failure is an A2A error that the agent sent."""
    _has_event = _has_keep_alive = _is_closed = False

    def __init__(self, transport: AgentTransport, call: OutboundAgentCall) -> None:
        self.call, self._transport = call, transport
        self._observation = UpstreamObservation(("agent", call.target.route.agent.name), call.operation.name)
        self._sent = sent = model.message_in(call.request)
        self._task_id = sent.task_id if sent else model.task_named_by(call.request)
        self._context_id = sent.context_id if sent else ""

    def __enter__(self) -> Self:
        return self

    def close(self, *_: object) -> None:
        if not self._is_closed:
            self._is_closed = True
            self._transport.close()
            self.call.target.health.__exit__(None, self.failure, None)
            self._observation.__exit__(None, self.failure, None)

    __exit__ = close

    async def next(self, seconds_until_end: float = 0, *, may_wait: bool = True) -> model.Reply | None:
        """Return the response or the next event, with the ids that it leaves out. The first use sends the request.

        Returns None once a stream has ended, or has been idle for `seconds_until_end` if that is not 0. Raises Refusal.
        """
        transport = self._transport
        try:
            while True:
                if (seconds_until_end or not may_wait) and not transport.is_ready():
                    return await self._next_unless_idle(seconds_until_end) if may_wait else NOT_YET
                reply = await transport.next(self._observation)
                if isinstance(reply, model.SendMessageResponse):
                    event = reply.payload
                elif isinstance(reply, model.Task):
                    event = reply
                elif reply is not None and self.call.operation.streams:
                    self._has_keep_alive = True
                    continue
                elif self._has_keep_alive and not self._has_event:
                    raise invalid_reply("it has no task, message or update")
                else:
                    return reply
                self._task_id = check_subject(event, self._task_id)
                self._context_id = event.context_id or self._context_id
                complete(event, self._task_id, self._context_id, self._sent)
                self._has_event = True
                return reply
        except UpstreamRpcError as error:
            self.is_agents_error = True
            self.failure = from_agent_error(error, self.call.target.route.internal_hosts, self.call.secrets)
        except CredentialError as error:
            self.failure = self.call.not_sent("The gateway cannot authenticate to the agent.", str(error))
        except BaseException as error:
            self.failure = error
            raise
        raise self.failure

    def take_repeats(self) -> list[str]:
        """Return the texts of the events that have arrived and are otherwise the latest one, a chunk, over again."""
        return self._transport.take_repeats()

    async def _next_unless_idle(self, seconds: float) -> model.Reply | None:
        deadline = asyncio.timeout(None)
        self._look_later(deadline, seconds / _IDLE_LOOKS, _IDLE_LOOKS)
        try:
            async with deadline:
                return await self.next()
        except TimeoutError:
            if not deadline.expired():
                raise
            self.failure = None
            return None
        finally:
            self._timer.cancel()

    def _look_later(self, deadline: asyncio.Timeout, interval: float, remaining: int) -> None:
        self._timer = asyncio.get_running_loop().call_later(interval, self._look, deadline, interval, remaining)

    def _look(self, deadline: asyncio.Timeout, interval: float, remaining: int) -> None:
        """End the wait once the stream has been idle at `remaining` more looks in a row."""
        if remaining := remaining - 1 if self._transport.is_idle() else _IDLE_LOOKS:
            self._look_later(deadline, interval, remaining)
        else:
            deadline.reschedule(0)


def check_subject(event: model.Event, task_id: str) -> str:
    """Refuse an event that is about another task than the call's. Return the call's task id from now on."""
    named = model.task_id_of(event)
    if task_id and named not in (task_id, ""):
        raise invalid_reply(f"it is about another task, by its `{'id' if isinstance(event, model.Task) else 'taskId'}`")
    if not (task_id or named or isinstance(event, model.Message)):
        raise invalid_reply("it is an update without a `taskId`, and no task is known yet")
    return task_id or named
