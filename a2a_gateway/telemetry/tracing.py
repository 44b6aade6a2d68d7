"""What the gateway asks of a tracer, so that only spans.py imports OpenTelemetry."""

from collections.abc import Mapping
from typing import Literal, Protocol

from a2a_gateway.telemetry.trace_context import TraceContext


class TraceSpan(Protocol):
    @property
    def context(self) -> TraceContext | None:
        """None if the SDK is disabled."""

    def end(self, facts: Mapping[str, str], failure: str | None) -> None: ...


class Tracer(Protocol):
    def start(
        self, name: str, kind: Literal["server", "client"], parent: TraceContext | None, seconds_ago: float = 0
    ) -> TraceSpan: ...
