"""Streamable HTTP."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager

import aiohttp
import msgspec

from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import Refusal
from a2a_gateway.protocol import mcp, sse
from a2a_gateway.upstream.credentials import CredentialError, Credentials
from a2a_gateway.upstream.http import BodyTooLarge, describe, read_body
from a2a_gateway.upstream.tools.transport import (
    NotUnderstood,
    Sending,
    invalid_result,
    read_message,
    silent,
    unreachable,
)


class OverHttp:
    is_shared = False

    def __init__(self, url: str, credentials: Credentials, session: aiohttp.ClientSession, limits: Limits) -> None:
        self._url, self._credentials, self._session, self._limits = url, credentials, session, limits

    async def exchange(self, request: mcp.Message, how: Sending) -> AsyncGenerator[mcp.Message]:
        async with self._posted(request, how) as response:
            if request.method == "initialize":
                given = response.headers.get(mcp.SESSION_HEADER, "")
                how.session.id = given if given.isascii() and given.isprintable() else None
            if response.status == 404 and how.session.id:
                raise NotUnderstood
            if response.status == 200 and response.content_type == sse.MEDIA_TYPE:
                reader = sse.EventReader(self._limits.message_bytes)
                async for chunk in response.content.iter_any():
                    for event in reader.feed(chunk):
                        yield await read_message(event, self._limits)
                return
            content = await read_body(response, self._limits.message_bytes)
            try:
                message = await read_message(content, self._limits)
            except Refusal:
                if response.status == 200:
                    raise
                message = None
            if response.status != 200 and not (message and message.error and message.id == request.id):
                raise (
                    NotUnderstood
                    if 400 <= response.status < 500
                    else unreachable(f"it answered HTTP {response.status}")
                )
            if message:
                yield message

    async def post(self, message: mcp.Message, how: Sending) -> None:
        async with self._posted(message, how):
            pass

    async def close(self) -> None:
        """Its connections are the gateway's pool's."""

    @asynccontextmanager
    async def _posted(self, message: mcp.Message, how: Sending) -> AsyncIterator[aiohttp.ClientResponse]:
        session = how.session
        headers = {"Content-Type": "application/json", "Accept": f"application/json, {sse.MEDIA_TYPE}"}
        headers |= {} if message.method == "initialize" else {mcp.VERSION_HEADER: session.version}
        headers |= mcp.routing_headers(message) | how.headers if session.version == mcp.MODERN else {}
        headers |= {mcp.SESSION_HEADER: session.id} if session.id else {}
        try:
            login = await self._credentials.headers() or {"Authorization": f"Bearer {how.mint()}"}
            async with self._session.post(
                self._url,
                data=msgspec.json.encode(message),
                headers=headers | login,
                ssl=self._credentials.tls(),
                allow_redirects=False,
            ) as response:
                if response.status == 401:
                    self._credentials.forget(login)
                if response.status in (401, 403, 429):
                    raise unreachable(f"it answered HTTP {response.status}")
                yield response
        except CredentialError as error:
            raise unreachable(str(error)) from None
        except (BodyTooLarge, sse.EventTooLarge):
            raise invalid_result(f"it is over the limit message_bytes ({self._limits.message_bytes})") from None
        except aiohttp.SocketTimeoutError:
            raise silent(self._limits) from None
        except (aiohttp.ClientError, TimeoutError) as error:
            raise unreachable(describe(error)) from None
