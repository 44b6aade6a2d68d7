"""This module decompresses the streams of a PDF, which contain its text, so that the guard can scan them."""

import re
import zlib

_STREAM_START = re.compile(rb"stream\r?\n(?=x[\x01\x5e\x9c\xda])")  # zlib's header follows (RFC 1950 §2.2).
_KEPT_BYTES = len(b"stream\r\nx")  # This is a stream's start without its last byte.
_LOOK_BACK_BYTES = 1024
# Streams are inflated only up to a multiple of the file's size, so that a small file cannot cost much.
_MAX_INFLATION, _MAX_INFLATED_BYTES, _MAX_STREAM_BYTES = 16, 32 * 1024 * 1024, 1024 * 1024


class PdfStreamInflater:
    """A PDF stream inflater decompresses the deflated streams of a file, chunk by chunk, whatever its declared type."""

    def __init__(self) -> None:
        self._inflater, self._stream_room, self._room = zlib.decompressobj(), 0, 0
        self._last_given = self._last_inflated = b""

    def inflate(self, chunk: bytes) -> bytes:
        """Return the bytes that this chunk adds, after the tail of the earlier ones. If it adds none, return b""."""
        content, start = self._last_given + chunk, len(self._last_given)
        self._room = min(self._room + _MAX_INFLATION * len(chunk), _MAX_INFLATED_BYTES)
        pieces: list[bytes] = []
        for found in _STREAM_START.finditer(content):
            if found.end() + 2 > len(self._last_given):
                pieces += self._more(content[start : found.start()]), b"\0"
                self._inflater, self._stream_room, start = zlib.decompressobj(), _MAX_STREAM_BYTES, found.end()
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
        except zlib.error:  # zlib does not say how much it had inflated.
            self._room, self._stream_room = self._room - room, 0
            return b""
        self._room -= len(inflated)
        self._stream_room = 0 if self._inflater.eof or len(inflated) == room else self._stream_room - len(inflated)
        return inflated
