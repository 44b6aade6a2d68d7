"""The HTTP transport calls an agent over JSON-RPC or HTTP+JSON."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial
from urllib.parse import quote, urlencode, urlsplit

import aiohttp
from yarl import URL

from a2a_gateway._lib.offload import parse_off_loop
from a2a_gateway.config.limits import Limits
from a2a_gateway.net.http import CONNECT_ERRORS, BodyTooLarge, describe_error, read_body, read_events
from a2a_gateway.protocol import model, sse
from a2a_gateway.protocol.codec import A2aHttpRequest, BindingCodec
from a2a_gateway.protocol.decode import MalformedMessage
from a2a_gateway.protocol.operations import A2aOperation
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

    def __init__(self, session: aiohttp.ClientSession, limits: Limits, call: OutboundAgentCall) -> None:
        self._session, self._limits, self._call = session, limits, call
        form = call.target.route.agent.entry.legacy_rest
        self._codec = call.target.route.wire.codec(limits, python_sdk=form == "python-sdk" if form else None)
        self._request = self._codec.write_request(call.operation, call.request, call.request_id)
        self._reading: AsyncGenerator[model.Reply] | None = None
        self.is_idle = lambda: False

    async def next(self, observation: UpstreamObservation) -> model.Reply | None:
        self._reading = self._reading or self._replies(observation)
        return await anext(self._reading, None)

    def is_ready(self) -> bool:
        return False

    def close(self) -> None:
        self._reading = None  # The event loop closes a generator that is dropped.

    async def _replies(self, observation: UpstreamObservation) -> AsyncGenerator[model.Reply]:
        call = self._call
        try:
            response = await self._send(self._headers() | observation.carrier)
            async with response, aclosing(self._contents(response, call.operation)) as contents:
                call.note_activated(value for name in EXTENSIONS_HEADERS for value in response.headers.getall(name, ()))
                async for content in contents:
                    observation.note_response()
                    yield await parse_off_loop(content, partial(_read, self._codec, call.operation, response.status))
        except (BodyTooLarge, sse.EventTooLarge):
            raise over_message_bytes(self._limits.message_bytes) from None
        except aiohttp.SocketTimeoutError:
            raise timed_out("agent", self._limits.upstream_silence_seconds) from None
        except (aiohttp.ClientError, TimeoutError) as error:
            refusal = call.not_sent if isinstance(error, CONNECT_ERRORS) else unavailable
            raise refusal("The agent cannot be reached, or broke off.", describe_error(error)) from None

    def _headers(self) -> dict[str, str]:
        # The type is plain JSON on every binding, because some servers parse no other.
        headers = {"Content-Type": "application/json"} if self._request.body else {}
        accepted = ", ".join({self._codec.media_type: 0, "application/json": 0})
        headers["Accept"] = sse.MEDIA_TYPE if self._call.operation.streams else accepted
        return headers | self._call.service_headers()

    async def _send(self, headers: dict[str, str]) -> aiohttp.ClientResponse:
        """Send the request. Retry once if the agent rejects another server's token, which that server may have lost."""
        target, request, may_retry = self._call.target, self._request, True
        while True:
            auth = await self._call.auth_headers()
            response = await self._session.request(
                request.method,
                _url(target.route.url, request),
                data=request.body or None,
                headers=headers | auth,
                ssl=target.credentials.tls(),
                allow_redirects=False,
            )
            if not (response.status == 401 and may_retry and target.credentials.forget(auth)):
                return response
            response.close()
            may_retry = False

    async def _contents(self, response: aiohttp.ClientResponse, operation: A2aOperation) -> AsyncGenerator[bytes]:
        if not (operation.streams and response.status // 100 == 2 and response.content_type == sse.MEDIA_TYPE):
            yield await read_body(response, self._limits.message_bytes)
            return
        reader, is_waiting = sse.SseReader(self._limits.message_bytes), True
        self.is_idle = lambda: is_waiting and not reader.is_mid_event
        async with aclosing(read_events(response, reader)) as events:
            async for event in events:
                is_waiting = False
                yield event
                is_waiting = True
        if reader.is_mid_event:
            raise broke_off()


def _url(base: str, call: A2aHttpRequest) -> URL:
    if not call.path:
        return URL(base)
    parts = urlsplit(str(URL(base)))
    query = "&".join(filter(None, (parts.query, urlencode(call.query, quote_via=quote))))
    return URL(parts._replace(path=parts.path.rstrip("/") + call.path, query=query, fragment="").geturl(), encoded=True)


def _read(codec: BindingCodec, operation: A2aOperation, status: int, content: bytes) -> model.Reply:
    # A 401 or 403 is not forwarded, because it would tell the caller that its own token is at fault.
    if status in (401, 403):
        raise unavailable("The agent turned the gateway away.", f"the agent answered HTTP {status}")
    is_success = 200 <= status < 300
    try:
        result = codec.read_result(operation, status, content)
    except MalformedMessage as error:
        if is_success:
            raise invalid_reply(str(error)) from None
    if status == 429 or status >= 500:
        raise unavailable("The agent is failing or busy.", f"the agent answered HTTP {status}")
    if not is_success:
        raise invalid_reply(f"it has HTTP status {status}")
    return read_reply(codec.dialect, operation, result)
