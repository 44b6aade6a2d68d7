"""This module reads an agent's stream to its end, whatever the transport, and passes it through the stream repair."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

from yarl import URL

from a2a_gateway.errors import Refusal
from a2a_gateway.net.byte_budget import CURRENT_CALLER, REPLIES, SMALL_BYTES, ByteReservation
from a2a_gateway.net.time_slice import TimeSlice
from a2a_gateway.protocol import model
from a2a_gateway.protocol.decode import MalformedMessage
from a2a_gateway.protocol.error_details import UpstreamRpcError
from a2a_gateway.protocol.operations import LEGACY_VERSION
from a2a_gateway.protocol.repair.streams import StreamRepair
from a2a_gateway.upstream.a2a.admission import AgentRoute
from a2a_gateway.upstream.a2a.transport import OutboundAgentCall, broke_off
from a2a_gateway.upstream.errors import invalid_reply

# One look could fall just after a stall of the event loop, before the bytes that arrived meanwhile have been read.
_IDLE_LOOKS = 4


def budget_parties(route: AgentRoute) -> tuple[str, str]:
    """Return the agent and the caller, against whose shares of the byte budget a held reply counts."""
    url = URL(route.url)
    return f"{url.host}:{url.port}", CURRENT_CALLER.get()


async def read_stream(
    replies: AsyncGenerator[model.Reply],
    call: OutboundAgentCall,
    is_idle: Callable[[], bool],
    max_held_bytes: int,
    caller_version: str,
) -> AsyncGenerator[model.Reply]:
    """Yield a stream's events in correct form. Raises Refusal unless they are the agent's whole answer."""
    repair = StreamRepair(call.request, max_held_bytes, for_legacy_caller=caller_version == LEGACY_VERSION)
    reservation, time_slice = None, TimeSlice(CURRENT_CALLER.get())
    try:
        async with aclosing(replies):
            while isinstance(reply := await _next_of(replies, repair, is_idle), model.StreamResponse):
                events = repair.feed(reply)
                if reservation or repair.held_bytes > SMALL_BYTES:
                    reservation = reservation or ByteReservation(REPLIES, *budget_parties(call.target.route))
                    reservation.resize(repair.held_bytes)
                for event in events:
                    yield event
                    if len(events) > 1:  # The transport pauses only between the agent's own events.
                        await time_slice.pause_if_spent()
        events, is_complete = repair.finish()
        for event in events:
            yield event
    except (MalformedMessage, Refusal, UpstreamRpcError) as error:
        for event in repair.break_off():
            yield event
        if isinstance(error, MalformedMessage):
            raise invalid_reply(error.fault) from None
        raise
    finally:
        if reservation:
            reservation.release()
    if not is_complete:
        raise broke_off()


async def read_as_sent(
    replies: AsyncGenerator[model.Reply], is_idle: Callable[[], bool], seconds_until_end: Callable[[], float]
) -> AsyncGenerator[model.Reply]:
    """Yield a stream's events without the repair, until it ends in any state or stays idle for `seconds_until_end`."""
    async with aclosing(replies):
        while reply := await _next_unless_idle(replies, seconds_until_end(), is_idle):
            yield reply


async def _next_of(
    replies: AsyncGenerator[model.Reply], repair: StreamRepair, is_idle: Callable[[], bool]
) -> model.Reply | None:
    """Return the next event, or None once the stream has ended."""
    try:
        return await _next_unless_idle(replies, repair.seconds_until_end or 0, is_idle)
    except UpstreamRpcError:
        if repair.has_told_of_failure:
            return None
        raise


async def _next_unless_idle(
    replies: AsyncGenerator[model.Reply], seconds: float, is_idle: Callable[[], bool]
) -> model.Reply | None:
    """Return the next event, or None if the stream ends or stays idle for this long. 0 sets no such time."""
    if not seconds:
        return await anext(replies, None)
    loop, interval = asyncio.get_running_loop(), seconds / _IDLE_LOOKS
    timer: asyncio.TimerHandle

    def look(remaining: int) -> None:
        nonlocal timer
        if remaining := remaining - 1 if is_idle() else _IDLE_LOOKS:
            timer = loop.call_later(interval, look, remaining)
        else:
            deadline.reschedule(0)

    timer = loop.call_later(interval, look, _IDLE_LOOKS)
    try:
        async with asyncio.timeout(None) as deadline:
            return await anext(replies, None)
    except TimeoutError:
        if not deadline.expired():
            raise
        return None
    finally:
        timer.cancel()
