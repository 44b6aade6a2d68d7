"""This module reads the server-sent events of a response, within the byte budget and the reader's time slices."""

from collections.abc import Callable, Iterator

from a2a_gateway.net.byte_budget import CURRENT_CALLER, REPLIES, SMALL_BYTES, ByteReservation
from a2a_gateway.net.http_errors import HttpFailure
from a2a_gateway.net.http_response import HttpResponse
from a2a_gateway.net.time_slice import PIECE_BYTES, TimeSlice
from a2a_gateway.protocol.sse import EventTooLarge, SseReader

_FREE_STEPS = SMALL_BYTES // PIECE_BYTES
"""A step is an event or a piece of input. A short answer takes no more than these, and is read without a pause."""
_PIECES_AHEAD = 3
"""The further pieces that `is_ready` may take in a row, so that a reader gets many small events in one batch."""
_NO_EVENTS: Iterator[bytes] = iter(())


class ResponseEvents:
    """Response events are the data of each event in a response's body. Closing them closes the response.

    A large event counts against the budget until the next one arrives, because its consumers keep it that long.
    """

    __slots__ = (
        "_ahead", "_events", "_latest_bytes", "_pieces_ahead", "_reader", "_reservation", "_response", "_steps",
        "_time_slice", "_uses_budget", "is_waiting",
    )  # fmt: skip

    def __init__(self, response: HttpResponse, reader: SseReader, *, uses_budget: bool = True) -> None:
        self._response, self._reader, self._uses_budget, self._events = response, reader, uses_budget, _NO_EVENTS
        self._steps = self._latest_bytes = self._pieces_ahead = 0
        self._reservation: ByteReservation | None = None
        self._time_slice: TimeSlice | None = None
        self._ahead: bytes | EventTooLarge | HttpFailure | None = None
        self.is_waiting = False
        """Whether all input has been read, and `next` waits for more."""

    async def next(self) -> bytes | None:
        """Return the next event, or None after the last. Raises HttpFailure, EventTooLarge or Refusal."""
        while True:
            self._steps += 1
            if self._steps > _FREE_STEPS:
                time_slice = self._time_slice = self._time_slice or TimeSlice(CURRENT_CALLER.get())
                if time_slice.is_spent():
                    await time_slice.pause_if_spent()
            if event := self._ahead or next(self._events, None):
                if not isinstance(event, bytes):
                    raise event
                self._ahead, self._latest_bytes = None, len(event)
                return event
            response, reader = self._response, self._reader
            if self._steps > _FREE_STEPS and self._uses_budget:  # The pieces until then are too few to be large.
                self._reserve()
            if (piece := response.take(PIECE_BYTES)) is None:
                return reader.finish()
            if piece:
                self._events, self._pieces_ahead = reader.feed(bytes(piece)), 0
            elif not response.unread:
                self.is_waiting = True
                await response.arrival()
                self.is_waiting = False

    def is_ready(self) -> bool:
        """Return whether `next` needs no more input. What it returns meanwhile is small in all."""
        try:
            self._ahead = self._ahead or next(self._events, None) or self._event_in_next_piece()
        except (EventTooLarge, HttpFailure) as error:
            self._ahead = error
        return self._ahead is not None or self._response.is_nearly_read()

    def take_while(self, read: Callable[[bytes], str]) -> list[str]:
        """Consume the events that are ready for as long as `read` finds a text in them, and return those texts."""
        texts = []
        while self.is_ready() and isinstance(self._ahead, bytes) and (text := read(self._ahead)):
            texts.append(text)
            self._ahead = None
        self._steps += len(texts)
        return texts

    def close(self) -> None:
        if self.is_waiting:  # The reader gave up, and hanging up is what tells the server.
            self._response.close()
        else:
            self._response.close_after_end()
        if self._reservation:
            self._reservation.release()

    def _event_in_next_piece(self) -> bytes | None:
        is_due = self._steps > _FREE_STEPS and self._pieces_ahead < _PIECES_AHEAD and self._response.unread
        if not (is_due and self._reader.held_bytes < PIECE_BYTES and (piece := self._response.take(PIECE_BYTES))):
            return None
        self._pieces_ahead += 1
        self._events = self._reader.feed(bytes(piece))
        return next(self._events, None)

    def _reserve(self) -> None:
        sizes = self._latest_bytes, self._reader.held_bytes
        if self._reservation or max(sizes) > SMALL_BYTES:
            self._reservation = self._reservation or ByteReservation(REPLIES, *self._response.budget_parties)
            if (size := sum(size for size in sizes if size > SMALL_BYTES)) != self._reservation.size:
                self._reservation.resize(size)
