"""The compressed streams of a PDF, which hold its text."""

import re
import zlib

_STREAM_START = re.compile(rb"stream\r?\n(?=x[\x01\x5e\x9c\xda])")  # zlib's header follows (RFC 1950 §2.2).
_KEPT_BYTES = len(b"stream\r\nx")  # All of a start but its last byte.
_LOOK_BACK_BYTES = 1024
# They are read up to this multiple of the file's size, so that a small file cannot cost much.
_MOST_INFLATION, _MOST_INFLATED_BYTES, _MOST_STREAM_BYTES = 16, 32 * 1024 * 1024, 1024 * 1024


class PdfStreamInflater:
    """A reader of the deflated streams in a file that may come in chunks, whatever the file claims to be."""

    def __init__(self) -> None:
        self._inflater, self._stream_room, self._room = zlib.decompressobj(), 0, 0
        self._last_given = self._last_inflated = b""

    def inflate(self, chunk: bytes) -> bytes:
        """What the chunk adds, after the end of what came before. It is empty if the chunk adds nothing."""
        content, start = self._last_given + chunk, len(self._last_given)
        self._room = min(self._room + _MOST_INFLATION * len(chunk), _MOST_INFLATED_BYTES)
        pieces: list[bytes] = []
        for found in _STREAM_START.finditer(content):
            if found.end() + 2 > len(self._last_given):
                pieces += self._more(content[start : found.start()]), b"\0"
                self._inflater, self._stream_room, start = zlib.decompressobj(), _MOST_STREAM_BYTES, found.end()
        added = b"".join([*pieces, self._more(content[start:])])
        inflated, self._last_given = self._last_inflated + added, content[-_KEPT_BYTES:]
        self._last_inflated = inflated[-_LOOK_BACK_BYTES:]
        return added and inflated

    def _more(self, deflated: bytes) -> bytes:
        room = min(self._room, self._stream_room)
        if not room:
            return b""
        try:
            inflated = self._inflater.decompress(deflated, room)
        except zlib.error:  # It does not say how much it had inflated.
            self._room, self._stream_room = self._room - room, 0
            return b""
        self._room -= len(inflated)
        self._stream_room = 0 if self._inflater.eof or len(inflated) == room else self._stream_room - len(inflated)
        return inflated
