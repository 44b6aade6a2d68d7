"""One request as metrics, the log and traces see it. All that they learn of it comes from its audit records."""

import logging
import time
from contextvars import ContextVar

from a2a_gateway.audit.records import Record
from a2a_gateway.errors import Reason
from a2a_gateway.telemetry.sinks import Telemetry
from a2a_gateway.telemetry.trace_context import TraceContext
from a2a_gateway.telemetry.tracing import TraceSpan

_calls = logging.getLogger("a2a_gateway.calls")
_current: ContextVar["RequestObservation | None"] = ContextVar("observation", default=None)
# As in HTTP's conventions for a server span, a refusal that the caller earned is no error.
_FAULTS = {reason.name for reason in Reason if reason.http_status >= 500 and reason is not Reason.INTERRUPTED}
_FAULTS |= {"server_error"}


def current_observation() -> "RequestObservation | None":
    """A task inherits it from the request that started it, and loses it when that request ends."""
    observation = _current.get()
    return observation if observation and observation.is_open else None


class RequestObservation:
    def __init__(self, observer: Telemetry, decision_id: str | None, trace: TraceContext | None) -> None:
        self.observer, self.decision_id, self.trace = observer, decision_id, trace
        self.is_open = False
        self._began = time.perf_counter()
        self._decision: Record | None = None
        self._result: Record | None = None
        self._span: TraceSpan | None = None
        self._is_shown = False

    @property
    def trace_id(self) -> str | None:
        return f"{self.trace.trace_id:032x}" if self.trace else None

    def __enter__(self) -> None:
        self.is_open = True
        _current.set(self)

    def __exit__(self, *_: object) -> None:
        seconds = time.perf_counter() - self._began
        self._count(seconds)
        if self._decision and self._is_shown and (self._span or self.observer.logs_calls):
            self._show(self._decision, seconds)
        # A connection's timers keep this object for as long as the connection lasts.
        self.is_open, self._decision, self._result, self._span = False, None, None, None

    def note(self, record: Record, *, is_only_counted: bool = False) -> None:
        """Before the record is written, since a decision gets its trace id here. The last of each kind counts."""
        if record.kind == "result":
            self._result = record
            return
        if self._decision is None:
            # The span starts late and is backdated: only now is it known who asks, and in which trace.
            self._is_shown = not is_only_counted if record.principal_uid else self.observer.may_log_anonymous()
            if self._is_shown and (tracer := self.observer.tracer):
                name, seconds = record.action or "request", time.perf_counter() - self._began
                self._span = tracer.start(name, "server", self.trace, seconds)
                self.trace = self._span.context or self.trace
        self._decision, self.decision_id, record.trace_id = record, record.id, self.trace_id

    def _count(self, seconds: float) -> None:
        raise NotImplementedError

    def _show(self, decision: Record, seconds: float) -> None:
        last = self._result or decision
        known = {
            "principal": decision.principal,
            "action": decision.action,
            "resource": decision.resource,
            "outcome": last.outcome,
            "stage": decision.stage,
            "reason": last.reason,
        }
        facts = {name: value for name, value in known.items() if value}
        if self._span:
            self._span.end({"decision_id": decision.id} | facts, last.reason if last.reason in _FAULTS else None)
        if self.observer.logs_calls:
            _calls.info("call", extra={"facts": facts | {"duration_ms": round(seconds * 1000, 2)}})


class OAuthObservation(RequestObservation):
    def _count(self, seconds: float) -> None:
        if self._decision:  # Showing metadata or a page decides nothing.
            self.observer.metrics.count_oauth(self._decision)


class GateObservation(RequestObservation):
    _is_counted = _streams = False
    blocked_by: str | None = None
    """The guard's check that stopped the request or the reply, which is in no record's findings."""

    def __enter__(self) -> None:
        super().__enter__()
        self.observer.metrics.open_calls.inc()

    def note_permitted(self, *, streams: bool) -> None:
        """The decision is durable. It is counted now, since a stream's result may be an hour away."""
        self._count_decision()
        if streams:
            self._streams = True
            self.observer.metrics.open_streams.inc()

    def _count_decision(self) -> None:
        if self._decision and not self._is_counted:
            self._is_counted = True
            self.observer.metrics.count_decision(self._decision)

    def _count(self, seconds: float) -> None:
        metrics, decision, result = self.observer.metrics, self._decision, self._result
        metrics.open_calls.dec()
        if self._streams:
            metrics.open_streams.dec()
        self._count_decision()
        if decision:
            findings = [*decision.findings, *([f"{self.blocked_by}/ blocked"] if self.blocked_by else ())]
            if result:
                metrics.count_result(decision.action or "", result, seconds)
                findings += result.details.get("findings", ())
            if findings:
                metrics.count_findings(findings)
