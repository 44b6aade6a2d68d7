"""An OTLP/HTTP receiver."""

import asyncio
import contextlib

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from a2a_gateway.demo.agents import serving
from tests.harness.gateway import wait_until


def attributes_of(holder):
    return {each.key: each.value.string_value for each in holder.attributes}


class Collector(contextlib.ExitStack):
    def __enter__(self):
        self.spans, self.hangs, self.is_hanging = [], False, False
        app = Starlette(routes=[Route("/v1/traces", self._receive, methods=["POST"])])
        self.url = self.enter_context(serving(lambda _: app))
        return self

    def in_trace(self, trace_id):
        return [span for span in self.spans if span.trace_id.hex() == trace_id]

    def spans_of(self, response):
        """The server's comes last."""

        def found():
            decision_id = response.headers["Decision-Id"]
            spans = [span for span in self.spans if attributes_of(span)["a2a_gateway.decision_id"] == decision_id]
            return spans and spans[-1].kind == spans[-1].SPAN_KIND_SERVER and spans

        return wait_until(found)

    async def _receive(self, request):
        body = await request.body()
        while self.hangs and not await request.is_disconnected():
            self.is_hanging = True
            await asyncio.sleep(0.02)
        for batch in ExportTraceServiceRequest.FromString(body).resource_spans:
            self.resource, self.headers = attributes_of(batch.resource), request.headers
            self.spans += [span for scope in batch.scope_spans for span in scope.spans]
        return Response()
