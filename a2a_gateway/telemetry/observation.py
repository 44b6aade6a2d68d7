"""Observations: the metrics, log line and span of one request, all derived from its audit records."""

import logging
import time
from contextvars import ContextVar
from typing import TYPE_CHECKING

from a2a_gateway.audit.records import Record
from a2a_gateway.errors import Reason
from a2a_gateway.telemetry.sinks import Telemetry
from a2a_gateway.telemetry.trace_context import TraceContext

if TYPE_CHECKING:
    from a2a_gateway.telemetry.otel import OtelSpan

_call_log = logging.getLogger("a2a_gateway.calls")
_current: ContextVar["RequestObservation | None"] = ContextVar("observation", default=None)
# As in HTTP's conventions for a server span, a refusal that is the caller's fault is no error.
_FAULTS = {reason.name for reason in Reason if reason.http_status >= 500 and reason is not Reason.INTERRUPTED}
_FAULTS |= {"server_error"}


def current_observation() -> "RequestObservation | None":
    """Return the open request's observation. A task inherits it from its request, until that request ends."""
    observation = _current.get()
    return observation if observation and observation.is_open else None


class RequestObservation:
    """A context manager around one request. When the request ends, it counts, logs and traces the audit records."""

    is_open = _is_logged = False
    _decision: Record | None = None
    _result: Record | None = None
    _span: "OtelSpan | None" = None

    def __init__(self, telemetry: Telemetry, decision_id: str, trace: TraceContext | None) -> None:
        self.telemetry, self.decision_id, self.trace = telemetry, decision_id, trace
        self._began = time.perf_counter()

    @property
    def trace_id(self) -> str | None:
        return f"{self.trace.trace_id:032x}" if self.trace else None

    def __enter__(self) -> None:
        self.is_open = True
        _current.set(self)

    def __exit__(self, *_: object) -> None:
        seconds = time.perf_counter() - self._began
        self._count(seconds)
        if self._decision and self._is_logged and (self._span or self.telemetry.logs_calls):
            self._log(self._decision, seconds)
        # A connection's timers keep this object for as long as the connection lasts.
        self.is_open, self._decision, self._result, self._span = False, None, None, None

    def note(self, record: Record, *, is_only_counted: bool = False) -> None:
        """Take note of a record before it is written, and give a decision its trace id.

        A later record replaces an earlier record of the same kind.
        """
        if record.kind == "result":
            self._result = record
            return
        if self._decision is None:
            # The span starts late and is backdated: only now are the caller and the trace known.
            self._is_logged = not is_only_counted if record.principal_uid else self.telemetry.may_log_anonymous()
            if self._is_logged and (tracer := self.telemetry.tracer):
                name, seconds = record.action or "request", time.perf_counter() - self._began
                self._span = tracer.start(name, "server", self.trace, seconds)
                self.trace = self._span.context or self.trace
        self._decision, self.decision_id = record, record.id
        record.trace_id = self.trace_id if self.trace else None

    def _count(self, seconds: float) -> None:
        """Update the metrics when the request ends."""

    def _log(self, decision: Record, seconds: float) -> None:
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
        if self.telemetry.logs_calls:
            # Other causes may name an address behind the gateway, so only the audit log has them.
            if last.cause and last.reason == "INVALID_AGENT_RESPONSE":
                facts["cause"] = last.cause
            _call_log.info("call", extra={"facts": facts | {"duration_ms": round(seconds * 1000, 2)}})


class OAuthObservation(RequestObservation):
    """The observation of a request to the authorization server."""

    def _count(self, seconds: float) -> None:
        if self._decision:  # Showing a page decides nothing.
            self.telemetry.metrics.count_oauth(self._decision)


class GateObservation(RequestObservation):
    """The observation of a request that passes through the gate."""

    _is_counted = _streams = False
    blocked_by: str | None = None
    """The guard check that blocked the request or the response. No record lists it among its findings."""

    def __enter__(self) -> None:
        super().__enter__()
        self.telemetry.metrics.open_calls += 1

    def note_permitted(self, *, streams: bool) -> None:
        """Count a durable decision now, since a stream's result may be an hour away."""
        self._count_decision()
        if streams:
            self._streams = True
            self.telemetry.metrics.open_streams += 1

    def _count_decision(self) -> None:
        if self._decision and not self._is_counted:
            self._is_counted = True
            self.telemetry.metrics.count_decision(self._decision)

    def _count(self, seconds: float) -> None:
        metrics, decision, result = self.telemetry.metrics, self._decision, self._result
        metrics.open_calls -= 1
        if self._streams:
            metrics.open_streams -= 1
        if decision is None:
            return
        if not self._is_counted:
            self._count_decision()
        findings = decision.findings
        if result:
            metrics.count_result(decision.action or "", result, seconds)
            if "findings" in result.details:
                findings = [*findings, *result.details["findings"]]
        if self.blocked_by:
            findings = [*findings, f"{self.blocked_by}/ blocked"]
        if findings:
            metrics.count_findings(findings)
