"""The `traceparent` of W3C Trace Context. `tracestate` and `baggage` are a caller's free text, and are never read."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

TRACEPARENT = "traceparent"
"""The header's name, and the key in MCP's `_meta`."""

# Version ff and ids of all zeros are forbidden. Only a version after 00 may have more fields.
_FORM = re.compile(r"(?!ff|00.{53}-)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})(?:-|\Z)")
_KNOWN_FLAGS = 0b11  # Sampled, and random trace id. The others must be sent as zero.


@dataclass(frozen=True)
class TraceContext:
    """A parsed `traceparent`: the trace id, the parent span's id and the flags."""

    trace_id: int
    span_id: int
    flags: int

    def __str__(self) -> str:
        return f"00-{self.trace_id:032x}-{self.span_id:016x}-{self.flags:02x}"


def read_traceparent(values: Sequence[object]) -> TraceContext | None:
    """Parse a request's `traceparent` values. Return None unless there is exactly one, and it is valid."""
    match values:
        case [str(value)] if found := _FORM.match(value.strip(" \t")):
            return TraceContext(int(found[1], 16), int(found[2], 16), int(found[3], 16) & _KNOWN_FLAGS)
    return None
