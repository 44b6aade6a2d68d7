"""The agent client calls an agent in its own binding and version, and checks that responses belong to the call."""

from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import partial
from urllib.parse import quote, urlencode, urlsplit

import aiohttp
import msgspec
from yarl import URL

from a2a_gateway._lib.offload import parse_off_loop
from a2a_gateway.config.limits import Limits
from a2a_gateway.net.http import BodyTooLarge, describe_error, read_body, read_events
from a2a_gateway.protocol import model, sse
from a2a_gateway.protocol.codec import A2aHttpRequest, BindingCodec
from a2a_gateway.protocol.decode import MalformedMessage
from a2a_gateway.protocol.error_details import UpstreamRpcError
from a2a_gateway.protocol.legacy_proto import AmbiguousBase64
from a2a_gateway.protocol.operations import A2aOperation
from a2a_gateway.telemetry.upstream_observation import UpstreamObservation
from a2a_gateway.upstream.a2a.card_watcher import AgentTarget
from a2a_gateway.upstream.credentials import CredentialError
from a2a_gateway.upstream.errors import from_agent_error, invalid_reply, timed_out, unavailable

EXTENSIONS_HEADERS = ("A2A-Extensions", "X-A2A-Extensions")  # The second is A2A 0.3's name.


@dataclass
class A2aExtensions:
    """A2A extensions are the URIs that a caller requested for one call, and those that the agent activated."""

    requested: frozenset[str] = frozenset()
    activated: set[str] = field(default_factory=set)
    """The client fills this in once the agent has responded."""


def listed_extensions(header_values: Iterable[str]) -> frozenset[str]:
    listed = ",".join(header_values)
    return frozenset([uri for uri in map(str.strip, listed.split(",")) if uri and uri.isascii()] if listed else ())


class AgentClient:
    """The agent client sends A2A requests to upstream agents, and turns their failures into refusals."""

    def __init__(self, session: aiohttp.ClientSession, limits: Limits) -> None:
        self._session, self._limits = session, limits

    async def call(
        self,
        target: AgentTarget,
        operation: A2aOperation,
        request: model.Request,
        *,
        request_id: str,
        token: str,
        extensions: A2aExtensions,
    ) -> AsyncGenerator[model.Reply]:
        """Yield one reply, or one for each event of a stream. Close the generator to free the connection."""
        route, task_id, webhook = target.route, model.task_named_by(request), model.webhook_in(request)
        form = route.agent.entry.legacy_rest
        codec = route.wire.codec(self._limits, python_sdk=form == "python-sdk" if form else None)
        call = codec.write_request(operation, msgspec.structs.replace(request, tenant=route.tenant), request_id)
        declared = extensions.requested.intersection(route.extensions)
        secrets, is_interrupted = [webhook.token] if webhook else [], False
        with UpstreamObservation(("agent", route.agent.name), operation.name) as observation:
            try:
                headers = _headers(codec, operation, call, declared) | observation.carrier
                response = await self._send(target, call, headers, token, secrets)
                async with response, aclosing(self._contents(response, operation)) as contents:
                    for name in EXTENSIONS_HEADERS if declared else ():
                        extensions.activated |= declared & listed_extensions(response.headers.getall(name, ()))
                    async for content in contents:
                        observation.note_response()
                        reply = await parse_off_loop(content, partial(_read, codec, operation, response.status))
                        if isinstance(reply, model.Task | model.SendMessageResponse):
                            task_id = check_subject(event := model.payload_of(reply), task_id)
                            if status := model.status_of(event):
                                is_interrupted = status.state in model.INTERRUPTED_STATES
                        yield reply
                # The consumer stops at a stream's final event, so reaching this line means that none came.
                if operation.streams and not is_interrupted:
                    raise unavailable("The agent broke off its stream.", "the stream ended early")
            except UpstreamRpcError as error:
                raise from_agent_error(error, route.internal_hosts, secrets) from None
            except CredentialError as error:
                raise unavailable("The gateway cannot authenticate to the agent.", str(error)) from None
            except (BodyTooLarge, sse.EventTooLarge):
                raise invalid_reply(f"it is over the limit message_bytes ({self._limits.message_bytes})") from None
            except aiohttp.SocketTimeoutError:
                raise timed_out("agent", self._limits.upstream_silence_seconds) from None
            except (aiohttp.ClientError, TimeoutError) as error:
                raise unavailable("The agent cannot be reached, or broke off.", describe_error(error)) from None

    async def _send(
        self, target: AgentTarget, call: A2aHttpRequest, headers: dict[str, str], minted_token: str, secrets: list[str]
    ) -> aiohttp.ClientResponse:
        """Send the request. Retry once if the agent rejects another server's token, which that server may have lost."""
        may_retry = True
        while True:
            auth = await target.credentials.headers() or {"Authorization": f"Bearer {minted_token}"}
            secrets += [value.split()[-1] for value in auth.values()]
            response = await self._session.request(
                call.method,
                _url(target.route.url, call),
                data=call.body or None,
                headers=headers | auth,
                ssl=target.credentials.tls(),
                allow_redirects=False,
            )
            if not (response.status == 401 and may_retry and target.credentials.forget(auth)):
                return response
            response.close()
            may_retry = False

    async def _contents(self, response: aiohttp.ClientResponse, operation: A2aOperation) -> AsyncGenerator[bytes]:
        if not (operation.streams and response.status == 200 and response.content_type == sse.MEDIA_TYPE):
            yield await read_body(response, self._limits.message_bytes)
            return
        reader = sse.SseReader(self._limits.message_bytes)
        async with aclosing(read_events(response, reader)) as events:
            async for event in events:
                yield event
        if reader.is_mid_event:
            raise unavailable("The agent broke off its stream.", "the stream ended early")


def check_subject(event: model.Event, task_id: str) -> str:
    """Refuse an event that is about another task than the call's. Return the call's task id from now on."""
    is_message = isinstance(event, model.Message)
    named = model.task_id_of(event)
    if task_id and named != task_id and (named or not is_message):
        raise invalid_reply("it is about another task")
    return task_id or named


def _headers(
    codec: BindingCodec, operation: A2aOperation, call: A2aHttpRequest, extensions: Iterable[str]
) -> dict[str, str]:
    # The type is plain JSON on every binding, because some servers parse no other.
    headers = {"Content-Type": "application/json"} if call.body else {}
    headers["Accept"] = sse.MEDIA_TYPE if operation.streams else ", ".join({codec.media_type: 0, "application/json": 0})
    headers["A2A-Version"] = codec.version
    if listed := ",".join(sorted(extensions)):
        headers |= dict.fromkeys(EXTENSIONS_HEADERS[: 2 if codec.is_legacy else 1], listed)
    return headers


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
    try:
        return codec.dialect.read_reply(operation, result)
    except AmbiguousBase64:
        raise invalid_reply("it has a file that can be read in two ways until its entry sets legacy_rest") from None
    except MalformedMessage as error:
        # Only the path is reported, because the rest of the error can quote the agent's text.
        raise invalid_reply(f"it is not a valid {operation.reply_type.__name__}, at {error.place}") from None
