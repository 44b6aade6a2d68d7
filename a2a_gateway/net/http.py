"""The HTTP client sends all of the gateway's outbound HTTP requests, on connections from the dialer."""

import asyncio
import re
import socket
import ssl
from collections.abc import Hashable, Mapping
from concurrent.futures import Executor
from functools import cache, lru_cache, partial
from typing import Self

from a2a_gateway.config.addresses import may_host_an_agent
from a2a_gateway.config.limits import Limits
from a2a_gateway.config.outbound_proxy import OutboundProxy, OutboundProxyError
from a2a_gateway.net.dialer import CHECK_LOGIN, dial, dial_proxy
from a2a_gateway.net.egress import AddressRule
from a2a_gateway.net.http_connection import HttpConnectionPool, OutboundConnection
from a2a_gateway.net.http_errors import ConnectionEnded, RequestNotSent, broken, not_connected
from a2a_gateway.net.http_head import RequestHead, write_head
from a2a_gateway.net.http_response import HttpResponse
from a2a_gateway.net.resolver import NameResolver

FORM_TYPE = {"Content-Type": "application/x-www-form-urlencoded"}

_KEPT_HEADS, _LONGEST_KEPT_URL = 1024, 2048
_SAFE_METHODS = frozenset({"GET", "OPTIONS"})
_NOT_IN_A_HEADER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f\ud800-\udfff]")


class HttpClient:
    """An HTTP client speaks HTTP/1.1 under one address rule, and pools its connections by origin and TLS context.

    It repeats only a request that changes nothing, and follows no redirect. It keeps no cookies, which would pass
    between callers, and has no cap on connections, which one agent could fill.
    """

    def __init__(
        self,
        limits: Limits,
        proxy: OutboundProxy | None,
        rule: AddressRule = may_host_an_agent,
        lookups: Executor | None = None,
    ) -> None:
        self._limits, self._proxy, self._rule, self._names = limits, proxy, rule, NameResolver(lookups)
        self._pool, self._is_closed = HttpConnectionPool(), False
        self._write_head = partial(write_head, proxy, rule)
        self._kept_head = lru_cache(_KEPT_HEADS)(self._write_head)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._is_closed = True
        for connection in list(self._pool.open):
            connection.close(broken("the gateway hung up"))
        await asyncio.sleep(0)  # The sockets are closed in the loop's next pass.

    async def request(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes = b"",
        tls: ssl.SSLContext | None = None,
        *,
        is_encoded: bool = False,
        may_be_silent: bool = False,
    ) -> HttpResponse:
        """Send a request, and return its response once the head has arrived. Raises HttpFailure.

        Without `tls`, the system's authorities are trusted. A URL that `is_encoded` is sent as it is written.
        """
        write = self._kept_head if len(url) <= _LONGEST_KEPT_URL else self._write_head
        head, values = write(method, url, is_encoded, *headers), tuple(headers.values())
        if not (text := "".join(values)).isprintable() and _NOT_IN_A_HEADER.search(text):
            raise RequestNotSent("the value of a header has a line break or another control character")
        lines = head.template % values
        if head.is_forwarded:
            lines += self._proxy_login(head)
        lines += f"Content-Length: {len(body)}\r\n\r\n" if body or method == "POST" else "\r\n"

        place = head.host, head.port
        tls = (tls or _default_tls()) if head.is_tls else None
        # Some proxies hang up after each response without saying so, which would fail the next request.
        destination = None if head.is_forwarded else (place, tls)
        connection, may_repeat = self._pool.take(destination), method in _SAFE_METHODS
        while True:
            connection = connection or await self._connect(head, tls, destination)
            response = connection.send(lines.encode(), body, place, may_be_silent)
            try:
                await response.arrival()
                response.require_head()
                if head.is_forwarded and response.status == 407:  # This is not the upstream's reply.
                    raise RequestNotSent(f"the proxy answered HTTP 407; {CHECK_LOGIN}")
            except BaseException as error:
                response.close()
                if not (may_repeat and isinstance(error, ConnectionEnded)):
                    raise
                connection, may_repeat = None, False  # The server may have closed it as idle, and the others too.
            else:
                return response

    def _proxy_login(self, head: RequestHead) -> str:
        try:
            headers = self._proxy.auth_headers() if self._proxy else {}
        except OutboundProxyError as error:
            raise not_connected(head.host, head.port, error) from None
        return "".join(f"{name}: {value}\r\n" for name, value in headers.items())

    async def _connect(
        self, head: RequestHead, tls: ssl.SSLContext | None, destination: Hashable | None
    ) -> OutboundConnection:
        """Open a connection. TLS is verified for the URL's host, whatever address the proxy was given."""
        protocol = partial(OutboundConnection, self._pool, destination, self._limits.upstream_silence_seconds)
        try:
            async with asyncio.timeout(self._limits.connect_seconds):
                if self._proxy and head.is_forwarded:
                    connected = await dial_proxy(self._proxy, self._names)
                else:
                    connected = await dial(head.host, head.port, self._rule, self._proxy, self._names)
                connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                _, connection = await asyncio.get_running_loop().create_connection(
                    protocol, sock=connected, ssl=tls, server_hostname=head.host.rstrip(".") if tls else None
                )
            if self._is_closed or connection not in self._pool.open:
                connection.close()
                raise ConnectionError("it closed the connection, or spoke before it was asked")
        except (OSError, ValueError) as error:
            raise not_connected(head.host, head.port, error) from error
        return connection


@cache
def _default_tls() -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.set_alpn_protocols(["http/1.1"])
    return context
