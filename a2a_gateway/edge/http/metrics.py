"""GET /metrics, in Prometheus's text format."""

import asyncio

from a2a_gateway.edge.http.exchange import HttpExchange, Services
from a2a_gateway.gate.call import AlsoPermits, Call, CallContext
from a2a_gateway.identity.principal import Principal
from a2a_gateway.policy.vocabulary import GATEWAY, READ_METRICS, AccessRequest
from a2a_gateway.revision.revision import Revision
from a2a_gateway.telemetry.metrics import MEDIA_TYPE


class MetricsExchange(HttpExchange):
    def as_call(self, principal: Principal, revision: Revision) -> Call:
        self.require_method("GET")
        return _ScrapeCall(self.services)

    async def send_reply(self, reply: object) -> None:
        if not isinstance(reply, bytes):
            raise TypeError("a scrape gives bytes")
        await self.respond(200, reply, {"Content-Type": MEDIA_TYPE})


class _ScrapeCall:
    content = None
    streams = False
    is_read_only = True
    access_requests = (AccessRequest(READ_METRICS, GATEWAY),)

    def __init__(self, services: Services) -> None:
        self._gauges, self._metrics = services.gauges, services.observer.metrics

    async def check(self, also_permits: AlsoPermits) -> None:
        pass

    async def perform(self, permit: CallContext) -> bytes:
        self._metrics.keep_only(self._gauges.upstream_readiness().keys())
        # The gauges read what belongs to the event loop. Writing out thousands of series must not hold that up.
        readings = self._gauges.collect()
        return await asyncio.to_thread(self._metrics.exposition, readings)
