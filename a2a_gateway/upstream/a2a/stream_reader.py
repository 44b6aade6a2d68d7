"""This module reads an agent's stream to its end, and passes it through the stream repair."""

from typing import Self

import msgspec
from yarl import URL

from a2a_gateway.errors import Refusal
from a2a_gateway.net.byte_budget import CURRENT_CALLER, REPLIES, SMALL_BYTES, ByteReservation
from a2a_gateway.protocol import model
from a2a_gateway.protocol.decode import MalformedMessage
from a2a_gateway.protocol.operations import LEGACY_VERSION
from a2a_gateway.protocol.repair.streams import StreamRepair
from a2a_gateway.upstream.a2a.admission import AgentRoute
from a2a_gateway.upstream.a2a.replies import NOT_YET, AgentReplies
from a2a_gateway.upstream.a2a.transport import broke_off
from a2a_gateway.upstream.errors import invalid_reply

_BATCH_EVENTS = 128


class EventBatch(msgspec.Struct):
    """An event batch is a stream's next events, which had all arrived when the first was read."""

    events: list[model.StreamResponse] = []
    repeats: list[str] = []
    """The texts of further events, which are otherwise equal to the last of `events`, a chunk of one part."""


def budget_parties(route: AgentRoute) -> tuple[str, str]:
    """Return the agent and the caller, against whose shares of the byte budget a held reply counts."""
    url = URL(route.url)
    return f"{url.host}:{url.port}", CURRENT_CALLER.get()


class AgentStreamReader:
    """An agent stream reader returns a stream's events in the form that clients of the caller's version can read."""

    def __init__(self, replies: AgentReplies, max_held_bytes: int, caller_version: str) -> None:
        is_legacy = caller_version == LEGACY_VERSION
        self._replies = replies
        self._repair = StreamRepair(replies.call.request, max_held_bytes, for_legacy_caller=is_legacy)
        self._reservation: ByteReservation | None = None
        self._has_ended = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._replies.close()
        if self._reservation:
            self._reservation.release()

    async def next_batch(self) -> EventBatch | None:
        """Wait for an event, and return it with those that have already arrived behind it. Returns None at the end.

        Raises Refusal if the stream was not the agent's whole answer, but only once all its events have been returned.
        """
        batch = EventBatch()
        if not self._has_ended:
            try:
                await self._read_into(batch)
            except (MalformedMessage, Refusal) as error:
                self._end(invalid_reply(error.fault) if isinstance(error, MalformedMessage) else error)
                batch.events += self._repair.break_off()
        if not batch.events and self._replies.failure:
            raise self._replies.failure
        return batch if batch.events else None

    async def _read_into(self, batch: EventBatch) -> None:
        replies, repair, events = self._replies, self._repair, batch.events
        while len(events) < _BATCH_EVENTS:
            try:
                reply = await (replies.next(may_wait=False) if events else replies.next(repair.seconds_until_end or 0))
            except Refusal:
                if not (replies.is_agents_error and repair.has_told_of_failure):
                    raise
                reply = None
            if reply is NOT_YET:
                return
            if not isinstance(reply, model.StreamResponse):
                last, is_complete = repair.finish()
                events += last
                self._end(None if is_complete else broke_off())
                return
            repaired = repair.feed(reply)
            is_reserving = self._reservation or repair.held_bytes > SMALL_BYTES
            if is_reserving:
                self._reserve(repair.held_bytes)
            events += repaired
            if is_reserving and events:  # The next event would end the reservation for these.
                return
            chunk = reply.artifact_update
            if chunk and chunk.append and not chunk.last_chunk and (texts := replies.take_repeats()):
                repair.feed_repeats(chunk, texts)
                batch.repeats = texts
                return

    def _reserve(self, size: int) -> None:
        route = self._replies.call.target.route
        self._reservation = self._reservation or ByteReservation(REPLIES, *budget_parties(route))
        self._reservation.resize(size)

    def _end(self, failure: Refusal | None) -> None:
        """Free the connection now, as the caller may be slow to read the last events."""
        self._has_ended, self._replies.failure = True, failure
        self._replies.close()
