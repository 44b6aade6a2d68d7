"""The HTTP transport calls an agent over JSON-RPC or HTTP+JSON."""

from contextlib import suppress
from functools import cache
from urllib.parse import quote, urlencode, urlsplit

from yarl import URL

from a2a_gateway._lib.offload import parse_off_loop
from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import Refusal
from a2a_gateway.net.byte_budget import SMALL_BYTES
from a2a_gateway.net.http import HttpClient
from a2a_gateway.net.http_errors import BodyTooLarge, HttpFailure, RequestNotSent, UpstreamSilent
from a2a_gateway.net.http_events import ResponseEvents
from a2a_gateway.net.http_response import HttpResponse
from a2a_gateway.protocol import model, sse
from a2a_gateway.protocol.chunk_template import ChunkTemplate
from a2a_gateway.protocol.codec import A2aHttpRequest
from a2a_gateway.protocol.decode import MalformedMessage
from a2a_gateway.telemetry.upstream_observation import UpstreamObservation
from a2a_gateway.upstream.a2a.transport import (
    EXTENSIONS_HEADERS,
    OutboundAgentCall,
    broke_off,
    over_message_bytes,
    read_reply,
)
from a2a_gateway.upstream.errors import invalid_reply, timed_out, unavailable


class HttpAgentTransport:
    """The HTTP agent transport sends one call as an HTTP request, and reads a JSON body or server-sent events."""

    __slots__ = (
        "_call", "_client", "_codec", "_events", "_latest", "_limits", "_reader", "_request", "_response", "_status",
        "_template",
    )  # fmt: skip

    def __init__(self, client: HttpClient, limits: Limits, call: OutboundAgentCall) -> None:
        self._client, self._limits, self._call, route = client, limits, call, call.target.route
        form = route.agent.entry.legacy_rest
        self._codec = route.wire.codec(limits, python_sdk=form == "python-sdk" if form else None)
        self._request = self._codec.write_request(call.operation, call.request, call.request_id)
        self._response: HttpResponse | None = None
        self._events: ResponseEvents | None = None
        self._template: ChunkTemplate | None = None
        self._latest = b""
        """The content that was read last, unless it was large."""

    async def next(self, observation: UpstreamObservation) -> model.Reply | None:
        try:
            if self._events:
                content = await self._events.next()
            elif self._response:
                return None
            else:
                content = await self._first_content(observation.carrier)
        except (BodyTooLarge, sse.EventTooLarge):
            raise over_message_bytes(self._limits.message_bytes) from None
        except UpstreamSilent:
            raise timed_out("agent", self._limits.upstream_silence_seconds) from None
        except HttpFailure as error:
            refusal = self._call.not_sent if isinstance(error, RequestNotSent) else unavailable
            raise refusal("The agent cannot be reached, or broke off.", str(error)) from None
        if content is None:
            if self._reader.is_mid_event:
                raise broke_off()
            return None
        observation.note_response()
        if len(content) >= SMALL_BYTES:
            self._latest = b""
            return await parse_off_loop(content, self._read)
        self._latest = content
        return self._read(content)

    def take_repeats(self) -> list[str]:
        if not (self._events and self.is_ready()):
            return []
        template = self._template = self._template or ChunkTemplate()
        return self._events.take_while(template.text_in) if template.fit_to(self._latest, self._read) else []

    def is_ready(self) -> bool:
        if not self._events:
            return self._response is not None
        # A read past a large event would end its reservation while the caller has yet to get it.
        return self._latest != b"" and self._events.is_ready()

    def is_idle(self) -> bool:
        return self._events is not None and self._events.is_waiting and not self._reader.is_mid_event

    def close(self) -> None:
        if opened := self._events or self._response:
            opened.close()

    async def _first_content(self, trace: dict[str, str]) -> bytes | None:
        """Send the request. Retry once if the agent rejects another server's token, which that server may have lost."""
        call, request, streams = self._call, self._request, self._call.operation.streams
        route, credentials = call.target.route, call.target.credentials
        url = _url_below(route.url, request) if request.path else route.url
        headers = _media_headers(sse.MEDIA_TYPE if streams else self._codec.media_type, request.body != b"")
        headers = headers | call.service_headers() | trace
        for may_retry in (True, False):
            auth = await call.auth_headers()
            response = self._response = await self._client.request(
                request.method, url, headers | auth, request.body, credentials.tls(), is_encoded=request.path != ""
            )
            if not (response.status == 401 and may_retry and credentials.forget(auth)):
                break
            response.close()
        self._status, max_bytes = response.status, self._limits.message_bytes
        if call.declared:
            call.note_activated(value for name in EXTENSIONS_HEADERS for value in response.headers.getall(name, ()))
        if not (streams and response.status < 300 and response.content_type == sse.MEDIA_TYPE):
            return await response.read(max_bytes)
        self._reader = sse.SseReader(max_bytes)
        self._events = ResponseEvents(response, self._reader)
        return await self._events.next()

    def _read(self, content: bytes) -> model.Reply:
        codec, operation, status = self._codec, self._call.operation, self._status
        if status >= 300:
            raise self._failure(content)
        try:
            result = codec.read_result(operation, status, content)
        except MalformedMessage as error:
            raise invalid_reply(str(error)) from None
        return read_reply(codec.dialect, operation, result)

    def _failure(self, content: bytes) -> Refusal:
        """Return the refusal for an error status. Raises UpstreamRpcError if the body has an A2A error."""
        status = self._status
        # A 401 or 403 is not forwarded, because it would tell the caller that its own token is at fault.
        if status in (401, 403):
            return unavailable("The agent turned the gateway away.", f"the agent answered HTTP {status}")
        with suppress(MalformedMessage):
            self._codec.read_result(self._call.operation, status, content)
        if status == 429 or status >= 500:
            return unavailable("The agent is failing or busy.", f"the agent answered HTTP {status}")
        return invalid_reply(f"it has HTTP status {status}")


@cache
def _media_headers(media_type: str, has_body: bool) -> dict[str, str]:
    # The type is plain JSON on every binding, because some servers parse no other.
    accepted = media_type if media_type in (sse.MEDIA_TYPE, "application/json") else f"{media_type}, application/json"
    return {"Content-Type": "application/json", "Accept": accepted} if has_body else {"Accept": accepted}


def _url_below(base: str, call: A2aHttpRequest) -> str:
    parts = urlsplit(str(URL(base)))
    query = "&".join(filter(None, (parts.query, urlencode(call.query, quote_via=quote))))
    return parts._replace(path=parts.path.rstrip("/") + call.path, query=query, fragment="").geturl()
