"""Metrics and a span for one request to an agent or a tool server."""

import time

from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.telemetry.metrics import UpstreamLabels
from a2a_gateway.telemetry.observation import current_observation
from a2a_gateway.telemetry.trace_context import TRACEPARENT


class UpstreamObservation:
    """A context manager that times, counts and traces one upstream request made for the current call.

    Outside a call, as when a push event is delivered, it does nothing.
    """

    def __init__(self, upstream: UpstreamLabels, operation: str) -> None:
        self._upstream, self._call, self._span = upstream, current_observation(), None
        self._began, self._waited = time.perf_counter(), 0.0
        trace = self._call.trace if self._call else None
        if self._call and (tracer := self._call.telemetry.tracer):
            self._span = tracer.start(f"{operation} {upstream[1]}", "client", trace)
            trace = self._span.context or trace
        self.carrier = {TRACEPARENT: str(trace)} if trace else {}
        """The trace context to send in the request's headers, or in MCP's `_meta`."""

    def note_response(self) -> None:
        self._waited = self._waited or time.perf_counter() - self._began

    def __enter__(self) -> "UpstreamObservation":
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if self._call is None:
            return
        self.note_response()
        reason = _reason_for(error)
        self._call.telemetry.metrics.count_upstream(self._upstream, reason, self._waited)
        if self._span:
            kind, name = self._upstream
            self._span.end({"decision_id": self._call.decision_id, kind: name}, reason)


def _reason_for(error: BaseException | None) -> str | None:
    match error:
        case None | GeneratorExit():  # The reader closed the stream because it had what it needed.
            return None
        case Refusal():
            return error.reason.name
        case Exception():
            return Reason.INTERNAL_ERROR.name
    return Reason.INTERRUPTED.name
