"""The /metrics route, in Prometheus's text format."""

import asyncio
from dataclasses import dataclass

from starlette.requests import Request
from starlette.types import Send

from a2a_gateway.admin.gauges import GaugeCollector
from a2a_gateway.edge.http.exchange import HttpDependencies, HttpExchange
from a2a_gateway.gate.call import AlsoPermits, Call, CallContext
from a2a_gateway.identity.principal import Principal
from a2a_gateway.policy.vocabulary import GATEWAY, READ_METRICS, AccessRequest
from a2a_gateway.revision.revision import Revision
from a2a_gateway.telemetry.metrics import MEDIA_TYPE, PrometheusMetrics


@dataclass(frozen=True)
class MetricsScrapeCall:
    """The call that reads all metrics. It has no arguments, so one instance serves every scrape."""

    content = None
    streams = False
    is_read_only = True
    access_requests = (AccessRequest(READ_METRICS, GATEWAY),)

    _gauges: GaugeCollector
    _metrics: PrometheusMetrics

    async def check(self, also_permits: AlsoPermits) -> None:
        """Policy alone decides a scrape."""

    async def perform(self, context: CallContext) -> bytes:
        self._metrics.keep_only(self._gauges.upstream_readiness().keys())
        # The gauges are read on the event loop, which owns their sources. Formatting them must not block it.
        return await asyncio.to_thread(self._metrics.exposition, self._gauges.collect())


class MetricsExchange(HttpExchange):
    """A request for /metrics."""

    def __init__(self, scrape: MetricsScrapeCall, http: HttpDependencies, request: Request, send: Send) -> None:
        super().__init__(http, request, send)
        self._scrape = scrape

    def as_call(self, principal: Principal, revision: Revision) -> Call:
        self.require_method("GET")
        return self._scrape

    async def send_reply(self, reply: object) -> None:
        if not isinstance(reply, bytes):
            raise TypeError("a scrape gives bytes")
        await self.respond(200, reply, {"Content-Type": MEDIA_TYPE})
