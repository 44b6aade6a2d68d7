"""A model streams its answer as thousands of chunks that differ only in their text. This module recognises them."""

import re
from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from a2a_gateway.errors import Refusal
from a2a_gateway.protocol import model

_TEXT_MEMBER = re.compile(rb'"text"\s*+:\s*+("(?:[^"\\]|\\.)*+")')
_MAX_BYTES = 4096
_MAX_UNUSED = 4  # A template costs two more parses, which are wasted on an agent that numbers or dates its chunks.
_PROBE, _PROBE_JSON = "\0", rb'"\u0000"'
_STRING = msgspec.json.Decoder(str)


def with_text(chunk: model.TaskArtifactUpdateEvent, text: str) -> model.TaskArtifactUpdateEvent:
    """Return a copy of a chunk of one part, with another text. Its metadata is shared."""
    return replace(chunk, artifact=replace(chunk.artifact, parts=[replace(chunk.artifact.parts[0], text=text)]))


class ChunkTemplate:
    """A chunk template is the bytes before and after the text of an event that has one text part.

    An event with the same bytes around another string is a repeat. It has the same keys, depth and ids.
    """

    _head = _tail = b""
    _unused = 0

    def text_in(self, content: bytes) -> str:
        """Return the text of a repeat, or "" for any other event. An empty text is none, as a repair may drop it."""
        if not (self._head and content.startswith(self._head) and content.endswith(self._tail)):
            return ""
        try:
            return _STRING.decode(content[len(self._head) : -len(self._tail)])
        except (msgspec.DecodeError, UnicodeError):
            return ""

    def fit_to(self, content: bytes, parse: Callable[[bytes], model.Reply]) -> bool:
        """Make this the template of an event that `parse` has accepted. Returns False if the event can have none."""
        if self.text_in(content):
            self._unused = 0
            return True
        self._head, self._unused = b"", self._unused + 1
        if self._unused > _MAX_UNUSED or len(content) > _MAX_BYTES or not (member := _TEXT_MEMBER.search(content)):
            return False
        head, tail = content[: member.start(1)], content[member.end(1) :]
        try:
            chunk, probed = _text_chunk(parse(content)), _text_chunk(parse(head + _PROBE_JSON + tail))
        except Refusal:
            return False
        # The member may be another one, such as a key of metadata. Only the part's own changes the part and no more.
        if chunk and chunk != probed and with_text(chunk, _PROBE) == probed:
            self._head, self._tail = head, tail
        return self._head != b""


def _text_chunk(reply: model.Reply) -> model.TaskArtifactUpdateEvent | None:
    chunk = reply.artifact_update if isinstance(reply, model.StreamResponse) else None
    return chunk if chunk and len(chunk.artifact.parts) == 1 and chunk.artifact.parts[0].text else None
