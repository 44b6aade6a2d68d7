"""The Prometheus counters and histograms. A label's value is a constant or a name from trust.toml, never a caller's."""

from collections.abc import Iterable, Set
from typing import Literal, TypeVar

import prometheus_client as prometheus
from prometheus_client import Counter, Gauge, Histogram, Metric

from a2a_gateway.audit.records import Record

PREFIX = "a2a_gateway_"
MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
UpstreamLabels = tuple[Literal["agent", "tool_server"], str]

# The buckets range from a read of the store to a model's longest response.
_SECONDS = (0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)


M = TypeVar("M", Counter, Histogram)


class _Series(dict[tuple[str, ...], M]):
    """A cache of a metric's series by their labels. Looking one up in the library costs more than counting in it."""

    def __init__(self, metric: M) -> None:
        self._metric: M = metric

    def __missing__(self, labels: tuple[str, ...]) -> M:
        return self.setdefault(labels, self._metric.labels(*labels))

    def remove(self, first_labels: tuple[str, ...]) -> None:
        for labels in [labels for labels in self if labels[: len(first_labels)] == first_labels]:
            self._metric.remove(*labels)
            del self[labels]


class PrometheusMetrics:
    """The counters and histograms that calls update, and their exposition for /metrics."""

    def __init__(self) -> None:
        prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]  # They double the series.
        self._registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        prometheus.GCCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> _Series[Counter]:
            return _Series(Counter(PREFIX + name, meaning, labels, registry=registry))

        def histogram(name: str, meaning: str, *labels: str) -> _Series[Histogram]:
            return _Series(Histogram(PREFIX + name, meaning, labels, registry=registry, buckets=_SECONDS))

        self.open_calls = Gauge(PREFIX + "open_calls", "Requests in the gate, streams included.", registry=registry)
        self.open_streams = Gauge(PREFIX + "open_streams", "Permitted streams that are open.", registry=registry)
        self._decisions = counter("decisions", "The gate's decisions.", "action", "outcome", "stage", "reason")
        self._results = counter("results", "How permitted calls ended.", "action", "outcome", "reason")
        self._seconds = histogram("call_duration_seconds", "Permitted calls, from first to last byte.", "action")
        self._oauth = counter("oauth_requests", "The authorization server's decisions.", "action", "outcome", "reason")
        self._findings = counter("guard_findings", "Calls in which a check found something.", "check", "treatment")
        self._disagreements = counter(
            "shadow_disagreements", "Calls that the draft in shadow would decide otherwise.", "in_force", "would"
        )
        self._upstream_results = counter(
            "upstream_requests", "Requests to agents and tool servers.", "kind", "upstream", "outcome", "reason"
        )
        self._upstream_seconds = histogram(
            "upstream_response_seconds", "The wait for an upstream's first answer, or its failure.", "kind", "upstream"
        )
        self._upstreams: set[UpstreamLabels] = set()

    def count_decision(self, decision: Record) -> None:
        action, stage, reason = decision.action or "", decision.stage or "", decision.reason or ""
        self._decisions[action, decision.outcome, stage, reason].inc()
        if decision.shadow:
            self._disagreements[decision.shadow.in_force, decision.shadow.would].inc()

    def count_result(self, action: str, result: Record, seconds: float) -> None:
        self._results[action, result.outcome, result.reason or ""].inc()
        self._seconds[action,].observe(seconds)

    def count_oauth(self, decision: Record) -> None:
        self._oauth[decision.action or "", decision.outcome, decision.reason or ""].inc()

    def count_findings(self, findings: Iterable[str]) -> None:
        """Count a call's guard findings, each in the audit log's form: "CHECK/KIND TREATMENT"."""
        for check, treatment in {(each.partition("/")[0], each.rpartition(" ")[2]) for each in findings}:
            self._findings[check, treatment].inc()

    def count_upstream(self, upstream: UpstreamLabels, reason: str | None, seconds: float) -> None:
        self._upstreams.add(upstream)
        self._upstream_results[*upstream, "failed" if reason else "ok", reason or ""].inc()
        self._upstream_seconds[upstream].observe(seconds)

    def keep_only(self, upstreams: Set[UpstreamLabels]) -> None:
        """Drop the series of upstreams that are no longer registered."""
        for upstream in self._upstreams - upstreams:
            self._upstream_results.remove(upstream)
            self._upstream_seconds.remove(upstream)
        self._upstreams &= upstreams

    def exposition(self, gauges: Iterable[Metric]) -> bytes:
        """Return all metrics in Prometheus's text format. This may run in any thread."""
        return prometheus.generate_latest(_Collected([*self._registry.collect(), *gauges]))


class _Collected(list[Metric]):
    """Metrics that were collected already, as the collector that `generate_latest` needs."""

    def collect(self) -> Iterable[Metric]:
        return self
