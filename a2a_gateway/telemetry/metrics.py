"""The Prometheus counters and histograms. A label's value is a constant or a name from trust.toml, never a caller's."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Set
from itertools import accumulate
from typing import Literal

import prometheus_client as prometheus
from prometheus_client import Metric
from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from a2a_gateway.audit.records import Record

PREFIX = "a2a_gateway_"
MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
UpstreamLabels = tuple[Literal["agent", "tool_server"], str]

# The buckets range from a read of the store to a model's longest response.
_SECONDS = (0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
_BUCKETS = (*(str(float(bound)) for bound in _SECONDS), "+Inf")


class _Counter:
    """A counter has a plain number for each set of labels. Only the event loop counts, so it needs no lock."""

    def __init__(self, name: str, meaning: str, *labels: str) -> None:
        self._name, self._meaning, self._labels = PREFIX + name, meaning, labels
        self.series = defaultdict[tuple[str, ...], int](int)

    def collect(self) -> Metric:
        family = CounterMetricFamily(self._name, self._meaning, labels=self._labels)
        for labels, count in self.series.copy().items():
            family.add_metric(labels, count)
        return family


class _Histogram:
    """A histogram has a list for each set of labels: the count of each bucket alone, and then the sum."""

    def __init__(self, name: str, meaning: str, *labels: str) -> None:
        self._name, self._meaning, self._labels = PREFIX + name, meaning, labels
        self.series = defaultdict[tuple[str, ...], list[float]](lambda: [0] * (len(_BUCKETS) + 1))

    def observe(self, labels: tuple[str, ...], seconds: float) -> None:
        values = self.series[labels]
        values[bisect_left(_SECONDS, seconds)] += 1
        values[-1] += seconds

    def collect(self) -> Metric:
        family = HistogramMetricFamily(self._name, self._meaning, labels=self._labels)
        for labels, (*counts, total) in self.series.copy().items():
            family.add_metric(labels, list(zip(_BUCKETS, accumulate(counts), strict=True)), total)
        return family


class PrometheusMetrics:
    """The counters and histograms that calls update, and their exposition for /metrics."""

    def __init__(self) -> None:
        self._registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        prometheus.GCCollector(registry=registry)
        self._metrics: list[_Counter | _Histogram] = []

        def counter(name: str, meaning: str, *labels: str) -> dict[tuple[str, ...], int]:
            self._metrics.append(metric := _Counter(name, meaning, *labels))
            return metric.series

        def histogram(name: str, meaning: str, *labels: str) -> _Histogram:
            self._metrics.append(metric := _Histogram(name, meaning, *labels))
            return metric

        self.open_calls = self.open_streams = 0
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

    def count_decision(self, decision: Record) -> None:
        self._decisions[decision.action or "", decision.outcome, decision.stage or "", decision.reason or ""] += 1
        if decision.shadow:
            self._disagreements[decision.shadow.in_force, decision.shadow.would] += 1

    def count_result(self, action: str, result: Record, seconds: float) -> None:
        self._results[action, result.outcome, result.reason or ""] += 1
        self._seconds.observe((action,), seconds)

    def count_oauth(self, decision: Record) -> None:
        self._oauth[decision.action or "", decision.outcome, decision.reason or ""] += 1

    def count_findings(self, findings: Iterable[str]) -> None:
        """Count a call's guard findings, each in the audit log's form: "CHECK/KIND TREATMENT"."""
        for check, treatment in {(each.partition("/")[0], each.rpartition(" ")[2]) for each in findings}:
            self._findings[check, treatment] += 1

    def count_upstream(self, upstream: UpstreamLabels, reason: str | None, seconds: float) -> None:
        self._upstream_results[upstream + (("failed", reason) if reason else ("ok", ""))] += 1
        self._upstream_seconds.observe(upstream, seconds)

    def keep_only(self, upstreams: Set[UpstreamLabels]) -> None:
        """Drop the series of upstreams that are no longer registered."""
        for series in (self._upstream_results, self._upstream_seconds.series):
            for labels in [labels for labels in series if labels[:2] not in upstreams]:
                del series[labels]

    def exposition(self, gauges: Iterable[Metric]) -> bytes:
        """Return all metrics in Prometheus's text format. This may run in any thread."""
        own = [
            GaugeMetricFamily(PREFIX + "open_calls", "Requests in the gate, streams included.", self.open_calls),
            GaugeMetricFamily(PREFIX + "open_streams", "Permitted streams that are open.", self.open_streams),
            *(metric.collect() for metric in self._metrics),
        ]
        return prometheus.generate_latest(_Collected([*self._registry.collect(), *own, *gauges]))


class _Collected(list[Metric]):
    """Metrics that were collected already, as the collector that `generate_latest` needs."""

    def collect(self) -> Iterable[Metric]:
        return self
