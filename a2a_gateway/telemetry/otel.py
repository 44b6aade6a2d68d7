"""OpenTelemetry spans, sent over OTLP/HTTP by their own thread.

This module needs the extra `otel`, so it is imported only when tracing is enabled.
"""

import logging
import threading
import time
from collections.abc import Mapping
from typing import Any, Literal
from urllib.parse import urlsplit

import requests
from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from a2a_gateway import __version__
from a2a_gateway.config.outbound_proxy import OutboundProxy
from a2a_gateway.telemetry.trace_context import TraceContext

_FLUSH_SECONDS = 2  # The SDK would wait 30 for a collector that does not answer.
_KINDS = {"server": trace.SpanKind.SERVER, "client": trace.SpanKind.CLIENT}


class OtelSpan:
    """One open OpenTelemetry span. Its `context` is None if the SDK is disabled."""

    def __init__(self, span: trace.Span) -> None:
        self._span, own = span, span.get_span_context()
        self.context = TraceContext(own.trace_id, own.span_id, int(own.trace_flags)) if own.is_valid else None

    def end(self, facts: Mapping[str, str], failure: str | None) -> None:
        self._span.set_attributes({f"a2a_gateway.{name}": value for name, value in facts.items()})
        if failure:
            self._span.set_attribute("error.type", failure)
            self._span.set_status(trace.StatusCode.ERROR)
        self._span.end()


class _ProxiedSession(requests.Session):
    """The exporter's HTTP session, in which the outbound proxy takes the place of any in the environment."""

    def __init__(self, proxy: OutboundProxy) -> None:
        super().__init__()
        self._proxy = proxy

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        url = self._proxy.url_for_library(request.url or "")
        return super().send(request, **options | {"proxies": {"all": url} if url else {}})


class OtelTracer:
    """The tracer that exports the gateway's spans.

    Its provider is not the global one, so no library's spans, which may contain content, are sent.
    """

    def __init__(self, endpoint: str | None, proxy: OutboundProxy | None = None) -> None:
        """Raises ValueError for an OTEL_* variable that cannot be used."""
        # The first would quote a malformed OTEL_EXPORTER_OTLP_HEADERS, and the second warns of each retry.
        for name in ("opentelemetry.util.re", "opentelemetry.exporter"):
            logging.getLogger(name).setLevel(logging.ERROR)
        if endpoint and not urlsplit(endpoint).path.strip("/"):
            endpoint = endpoint.rstrip("/") + "/v1/traces"
        own = {"service.name": "a2a-gateway", "service.version": __version__}
        resource = Resource.create(own).merge(OTELResourceDetector().detect())  # OTEL_* variables win.
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        exporter = OTLPSpanExporter(endpoint, session=_ProxiedSession(proxy) if proxy else None)
        self._provider.add_span_processor(BatchSpanProcessor(exporter))
        self._tracer = self._provider.get_tracer("a2a_gateway", __version__)

    def start(
        self, name: str, kind: Literal["server", "client"], parent: TraceContext | None, seconds_ago: float = 0
    ) -> OtelSpan:
        context = Context()
        if parent:
            ids = trace.SpanContext(parent.trace_id, parent.span_id, kind == "server", trace.TraceFlags(parent.flags))
            context = trace.set_span_in_context(trace.NonRecordingSpan(ids), context)
        began = time.time_ns() - int(seconds_ago * 1e9)
        return OtelSpan(self._tracer.start_span(name, context, _KINDS[kind], start_time=began))

    def close(self) -> None:
        flushing = threading.Thread(target=self._provider.shutdown, daemon=True)
        flushing.start()
        flushing.join(_FLUSH_SECONDS)
