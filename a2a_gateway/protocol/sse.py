"""This module reads and writes server-sent events, as far as A2A and MCP use them."""

import re
from collections.abc import Iterator

MEDIA_TYPE = "text/event-stream"
KEEP_ALIVE = b": keep-alive\n\n"

_KEEP_ALIVE_NAMES = frozenset({b"ping", b"heartbeat", b"keepalive", b"keep-alive", b"keep_alive"})
_END_MARK = b"[DONE]"  # As OpenAI's API ends its streams.
_EVENT_ID = re.compile(rb" ?([!-~][ -~]{0,1023})")  # It must fit into a header.
_LINE_FEED, _BYTE_ORDER_MARK = ord("\n"), b"\xef\xbb\xbf"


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
        self._max_bytes = max_event_bytes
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
        reader = SseReader(self._max_bytes)
        reader.last_event_id = reader._id = self.last_event_id
        reader.retry_seconds = self.retry_seconds
        return reader

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        if b"\r" in chunk or self._after_carriage_return:
            chunk = self._with_line_feeds(chunk)
        if b"\n" not in chunk:
            self._line += chunk
            self._check_size(self._line)
            return
        if self._line:
            chunk = b"".join((self._line, chunk))
            self._line.clear()
        if self._at_first_line:
            chunk, self._at_first_line = chunk.removeprefix(_BYTE_ORDER_MARK), False
        # A blank line at the chunk's start ends an event too, so it is put after an empty comment.
        *events, rest = (b":\n" + chunk if chunk[0] == _LINE_FEED else chunk).split(b"\n\n")
        for lines in events:
            if lines[:6] == b"data: " and _LINE_FEED not in lines and not self._data and len(lines) <= self._max_bytes:
                data = lines[6:]
            else:
                self._read_fields(lines)
                data = bytes(self._data[:-1])
                self._data.clear()
            self.event_name, self._name, self.last_event_id = self._name, b"", self._id
            if data and data != _END_MARK and self.event_name not in _KEEP_ALIVE_NAMES:
                yield data
        if rest:
            lines, _, unfinished = rest.rpartition(b"\n")
            self._read_fields(lines)
            self._line += unfinished
            self._check_size(unfinished)

    def finish(self) -> bytes | None:
        """Return the last event of a stream that ended without a blank line, unless that event is visibly cut short."""
        if self._line:
            list(self.feed(b"\n"))  # This ends a line that is not blank, and so no event.
        if self._data.rstrip().endswith((b"}", _END_MARK)) or self._name in _KEEP_ALIVE_NAMES:
            return b"".join(self.feed(b"\n\n")) or None
        return None

    def _with_line_feeds(self, chunk: bytes) -> bytes:
        """Return the chunk with LF for each line end, though a CRLF may be split between chunks."""
        if not chunk:
            return chunk
        rest = chunk.removeprefix(b"\n") if self._after_carriage_return else chunk
        self._after_carriage_return = chunk.endswith(b"\r")
        return rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n")

    def _check_size(self, line: bytes | bytearray) -> None:
        if len(line) + len(self._data) > self._max_bytes + len(b"data: "):
            raise EventTooLarge

    def _read_fields(self, lines: bytes) -> None:
        for line in lines.split(b"\n"):
            self._check_size(line)
            name, _, value = line.partition(b":")
            if name == b"data":
                self._data += value.removeprefix(b" ") + b"\n"
            elif name == b"event":
                self._name = value[:32].strip().lower()
            elif name == b"id":
                self._id = found[1].decode() if (found := _EVENT_ID.fullmatch(value)) else None
            elif name == b"retry" and (digits := value.strip()).isdigit() and len(digits) < 10:
                self.retry_seconds = int(digits) / 1000
