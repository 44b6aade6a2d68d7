"""This module reads and writes server-sent events, as far as A2A and MCP use them."""

import re
from collections.abc import Iterator

MEDIA_TYPE = "text/event-stream"
KEEP_ALIVE = b": keep-alive\n\n"

_KEEP_ALIVE_NAMES = frozenset({b"ping", b"heartbeat", b"keepalive", b"keep-alive", b"keep_alive"})
_END_MARK = b"[DONE]"  # As OpenAI's API ends its streams.
_EVENT_ID = re.compile(rb" ?([!-~][ -~]{0,1023})")  # It must fit into a header.
_LINE_END = re.compile(rb"\r\n|\r|\n")


class EventTooLarge(ValueError):
    """This error means that a server-sent event is over its size limit."""


def write_event(json: bytes) -> bytes:
    """Return an event with this JSON as its data. Compact JSON has no line break, so it is one data line."""
    return b"data: " + json + b"\n\n"


class SseReader:
    """An SSE reader parses a stream of server-sent events from arbitrary chunks, in linear time and bounded memory.

    It yields each event's data, and skips keep-alives.
    """

    def __init__(self, max_event_bytes: int) -> None:
        self._max_event_bytes = max_event_bytes
        self._line = bytearray()
        self._data = bytearray()
        self._name = b""
        self.event_name = b""
        """The name of the event that was yielded last."""
        self.last_event_id: str | None = None
        """The id of the last whole event that had one, from which the stream can be resumed."""
        self.retry_seconds: float | None = None
        self._id: str | None = None
        self._after_carriage_return = False
        self._at_first_line = True

    @property
    def is_mid_event(self) -> bool:
        return bool(self._data) or self._line.startswith(b"data")

    @property
    def held_bytes(self) -> int:
        return len(self._line) + len(self._data)

    def resumed(self) -> "SseReader":
        """Return a reader for the stream that continues this one."""
        reader = SseReader(self._max_event_bytes)
        reader.last_event_id = reader._id = self.last_event_id
        reader.retry_seconds = self.retry_seconds
        return reader

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        if not chunk:
            return
        ends_in_carriage_return = chunk.endswith(b"\r")
        if self._after_carriage_return:
            chunk = chunk.removeprefix(b"\n")
        self._after_carriage_return = ends_in_carriage_return
        *finished, rest = _LINE_END.split(chunk)
        for piece in finished:
            self._extend_line(piece)
            if event := self._end_line():
                yield event
        self._extend_line(rest)

    def finish(self) -> bytes | None:
        """Return the last event of a stream that ended without a blank line, unless that event is visibly cut short."""
        if self._line:
            self._end_line()
        is_whole = self._data.rstrip().endswith((b"}", _END_MARK)) or self._name in _KEEP_ALIVE_NAMES
        return self._end_line() if is_whole else None

    def _extend_line(self, piece: bytes) -> None:
        self._line += piece
        if self.held_bytes > self._max_event_bytes + len(b"data: "):
            raise EventTooLarge

    def _end_line(self) -> bytes | None:
        line, self._line = self._line, bytearray()
        if self._at_first_line:
            line, self._at_first_line = line.removeprefix(b"\xef\xbb\xbf"), False
        if not line:
            data, self._data = bytes(self._data[:-1]), bytearray()
            self.event_name, self._name = self._name, b""
            self.last_event_id = self._id
            return None if self.event_name in _KEEP_ALIVE_NAMES or data == _END_MARK else data
        name, _, value = line.partition(b":")
        if name == b"data":
            self._data += value.removeprefix(b" ") + b"\n"
        elif name == b"event":
            self._name = bytes(value[:32].strip().lower())
        elif name == b"id":
            self._id = found[1].decode() if (found := _EVENT_ID.fullmatch(value)) else None
        elif name == b"retry" and (digits := value.strip()).isdigit() and len(digits) < 10:
            self.retry_seconds = int(digits) / 1000
        return None
