"""These functions let a mock agent answer the task operations of A2A 0.3, as an agent on the official SDK can.

Some gateways call agents in 0.3 whatever their cards say. Without an answer, no check of tasks could run through them.
"""

from collections.abc import Iterable

from a2a.compat.v0_3.conversions import to_compat_stream_response
from a2a.types import StreamResponse
from google.protobuf.json_format import ParseDict

from conformance.protocol.bindings import OPERATIONS
from conformance.protocol.json_values import Json

LEGACY_METHODS = {OPERATIONS[name][0]: name for name in ("GetTask", "CancelTask", "SubscribeToTask")}
"""The methods of 0.3 whose parameters are those of 1.0, with their names in 1.0."""


def as_legacy(outcome: Json | Iterable[Json]) -> Json | Iterable[Json]:
    """Convert a task or a stream's events to 0.3. An error is the same in both versions."""
    if not isinstance(outcome, dict):
        return map(_legacy_event, outcome)
    return outcome if "error" in outcome else _legacy_event({"task": outcome})


def _legacy_event(event: Json) -> Json:
    converted = to_compat_stream_response(ParseDict(event, StreamResponse())).result
    return converted.model_dump(mode="json", by_alias=True, exclude_none=True)
