"""This module implements the client side of MCP's streamable HTTP transport."""

import asyncio
import itertools
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress

import msgspec
from aiohttp import ClientError, ClientResponse, ClientSession, SocketTimeoutError

from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.net.http import BodyTooLarge, describe_error, read_body, read_events
from a2a_gateway.protocol import mcp, sse
from a2a_gateway.upstream.credentials import CredentialError, UpstreamCredentials
from a2a_gateway.upstream.errors import timed_out
from a2a_gateway.upstream.mcp.errors import invalid_result, unreachable
from a2a_gateway.upstream.mcp.transport import ASKING_METHODS, McpSendOptions, McpSessionRejected, read_message
from a2a_gateway.upstream.refresh import BackgroundTasks

_CANCELLATIONS_AT_ONCE = 16  # Each holds a socket while the server hangs, and counts in no caller's open_calls.
_SIDE_STREAM_SECONDS = 1  # Some servers send no headers until they have an event.


class McpHttpTransport:
    """The MCP HTTP transport sends each message to a tool server in an HTTP request of its own."""

    is_shared = False

    def __init__(self, url: str, credentials: UpstreamCredentials, session: ClientSession, limits: Limits) -> None:
        self._url, self._credentials, self._session, self._limits = url, credentials, session, limits
        self._cancelling, self._may_cancel = BackgroundTasks(), asyncio.Semaphore(_CANCELLATIONS_AT_ONCE)

    async def exchange(self, request: mcp.Message, options: McpSendOptions) -> AsyncGenerator[mcp.Message]:
        listens, is_running = options.takes_requests and options.session.id, request.method in ASKING_METHODS
        try:
            async with aclosing((self._with_side_stream if listens else self._responses)(request, options)) as messages:
                async for message in messages:
                    is_running &= message.method is not None
                    yield message
        except McpSessionRejected:
            is_running = False
            raise
        finally:
            # In older revisions, a disconnect cancels nothing.
            if is_running and options.session.version != mcp.MODERN:
                self._cancelling.start(self._cancel(mcp.cancellation_of(request), options))

    async def post(self, message: mcp.Message, options: McpSendOptions) -> None:
        async with self._send(message, options):
            pass

    async def close(self) -> None:
        """Stop sending cancellations. The connections belong to the gateway's shared pool, and stay open."""
        await self._cancelling.close()

    async def _cancel(self, cancellation: mcp.Message, options: McpSendOptions) -> None:
        with suppress(Refusal, TimeoutError):
            async with asyncio.timeout(self._limits.connect_seconds), self._may_cancel:
                await self.post(cancellation, options)

    async def _responses(self, request: mcp.Message, options: McpSendOptions) -> AsyncGenerator[mcp.Message]:
        async with self._send(request, options) as response:
            if request.method == "initialize":
                given = response.headers.get(mcp.SESSION_HEADER, "")
                options.session.id = given if given.isascii() and given.isprintable() else None
            if response.status == 404 and options.session.id:
                raise McpSessionRejected
            uses_budget = request.method not in ("tools/list", "prompts/list")
            if _is_a_stream(response):
                async with aclosing(self._events(response, uses_budget)) as events:
                    async for event in events:
                        yield event
                return
            content = await read_body(response, self._limits.message_bytes, uses_budget=uses_budget)
            try:
                message = await read_message(content, self._limits)
            except Refusal:
                if response.status == 200:
                    raise
                message = None
            if not (message and (response.status == 200 or (message.error and message.id == request.id))):
                raise _failure(response.status, request)
            yield message

    async def _with_side_stream(self, request: mcp.Message, options: McpSendOptions) -> AsyncGenerator[mcp.Message]:
        """Merge a call's responses with the session's GET stream, where the SDKs send some of a tool's requests."""
        inbox, is_open = asyncio.Queue[mcp.Message | Exception | None](1), asyncio.Event()

        async def listen() -> None:
            with suppress(Refusal):
                async with aclosing(self._side_stream(options, is_open)) as messages:
                    async for message in messages:
                        if message.method and message.id is not None:
                            # The request names no call, and one tool must not ask with another tool's permission.
                            is_mine = options.session.calls == 1 or message.method == "ping"
                            await (inbox.put(message) if is_mine else self.post(mcp.declined(message.id), options))
            is_open.set()

        async def call() -> None:
            with suppress(TimeoutError):
                await asyncio.wait_for(is_open.wait(), _SIDE_STREAM_SECONDS)
            try:
                async with aclosing(self._responses(request, options)) as messages:
                    async for message in messages:
                        await inbox.put(message)
                await inbox.put(None)
            except Exception as error:
                await inbox.put(error)

        readers = asyncio.create_task(listen()), asyncio.create_task(call())
        options.session.calls += 1
        try:
            while step := await inbox.get():
                if isinstance(step, Exception):
                    raise step
                yield step
        finally:
            options.session.calls -= 1
            for reader in readers:
                reader.cancel()

    async def _side_stream(self, options: McpSendOptions, is_open: asyncio.Event) -> AsyncGenerator[mcp.Message]:
        """Read the session's one GET stream. A 409 means that another call has it, or has only just closed it."""
        for pause in itertools.chain((0.02, 0.1), itertools.repeat(_SIDE_STREAM_SECONDS)):
            async with self._send(None, options) as response:
                if response.status != 409 or pause == _SIDE_STREAM_SECONDS:
                    is_open.set()
                if _is_a_stream(response):
                    async with aclosing(self._events(response)) as messages:
                        async for message in messages:
                            yield message
                if response.status != 409:
                    return
            await asyncio.sleep(pause)

    async def _events(self, response: ClientResponse, uses_budget: bool = True) -> AsyncGenerator[mcp.Message]:
        reader = sse.SseReader(self._limits.message_bytes)
        async with aclosing(read_events(response, reader, uses_budget=uses_budget)) as events:
            async for event in events:
                # The official clients skip an event of any other name.
                if reader.event_name in (b"", b"message") or b'"jsonrpc"' in event:
                    yield await read_message(event, self._limits)

    @asynccontextmanager
    async def _send(self, message: mcp.Message | None, options: McpSendOptions) -> AsyncIterator[ClientResponse]:
        """POST a message, or without one GET the session's stream. Failures become refusals."""
        session = options.session
        headers = {"Content-Type": "application/json", "Accept": f"application/json, {sse.MEDIA_TYPE}"}
        headers |= {} if message and message.method == "initialize" else {mcp.VERSION_HEADER: session.version}
        headers |= mcp.routing_headers(message) | options.headers if message and session.version == mcp.MODERN else {}
        headers |= {mcp.SESSION_HEADER: session.id} if session.id else {}
        try:
            auth = await self._credentials.headers() or {"Authorization": f"Bearer {options.mint()}"}
            async with self._session.request(
                "POST" if message else "GET",
                self._url,
                data=msgspec.json.encode(message) if message else None,
                headers=headers | options.trace | auth,
                ssl=self._credentials.tls(),
                allow_redirects=False,
            ) as response:
                if response.status == 401:
                    self._credentials.forget(auth)
                if response.status in (401, 403, 429):
                    raise unreachable(f"it answered HTTP {response.status}")
                yield response
        except CredentialError as error:
            raise unreachable(str(error)) from None
        except (BodyTooLarge, sse.EventTooLarge):
            raise invalid_result(f"it is over the limit message_bytes ({self._limits.message_bytes})") from None
        except SocketTimeoutError:
            raise timed_out("tool server", self._limits.upstream_silence_seconds) from None
        except (ClientError, TimeoutError) as error:
            raise unreachable(describe_error(error)) from None


def _is_a_stream(response: ClientResponse) -> bool:
    return response.status == 200 and response.content_type == sse.MEDIA_TYPE


def _failure(status: int, request: mcp.Message) -> Exception:
    """Return the error for an HTTP status. Only the statuses for a lost session or revision let a call be resent."""
    if 300 <= status < 400:
        return unreachable(f"it answered HTTP {status}, and redirects are not followed; check the URL's last slash")
    if not 400 <= status < 500:
        return unreachable(f"it answered HTTP {status}")
    if status in (400, 404) or request.method != "tools/call":
        return McpSessionRejected()
    message = f"The tool server refused the call with HTTP {status}."
    return Refusal(Reason.UPSTREAM_ERROR, message, cause=f"it answered HTTP {status}")
