"""This module opens a TCP connection under an address rule, directly or through the outbound proxy."""

import asyncio
import re
import socket
from collections.abc import Sequence
from urllib.parse import urlsplit

import aiohappyeyeballs

from a2a_gateway.config.addresses import address_from, may_host_an_agent
from a2a_gateway.config.outbound_proxy import OutboundProxy, OutboundProxyError
from a2a_gateway.config.urls import bracketed
from a2a_gateway.net.egress import AddressRefused, AddressRule, sockets_under
from a2a_gateway.net.resolver import NameResolver

_NEXT_ADDRESS_SECONDS = 0.25  # RFC 8305 §5
_MAX_HEAD_BYTES = 16 * 1024
CHECK_LOGIN = "check user and password under [outbound_proxy]"
_NAME_SETTINGS = "by_name, or for a webhook webhooks_by_name, or client_documents_by_name, under [outbound_proxy]"


async def dial(
    host: str, port: int, rule: AddressRule, proxy: OutboundProxy | None, names: NameResolver
) -> socket.socket:
    """Return a socket that leads to the host. Raises OSError. The caller limits the time."""
    if proxy is None or proxy.bypasses(host):
        return await _connect(await names.resolve(host, port), rule)
    if proxy.resolves(host):
        return await _tunnel(proxy, host, port, names)
    try:
        candidates = await names.resolve(host, port)
    except socket.gaierror:
        raise OutboundProxyError(
            f"its name is unknown here; to have the proxy resolve it, set {_NAME_SETTINGS}"
        ) from None
    addresses = {candidate: address_from(str(candidate[4][0])) for candidate in candidates}
    permitted = {candidate: address for candidate, address in addresses.items() if rule(address)}
    if direct := [candidate for candidate, address in permitted.items() if proxy.bypasses(str(address))]:
        return await _connect(direct, rule)
    failures: list[OSError] = []
    # The proxy gets the very address that was checked, so a second lookup cannot lead elsewhere. Many lack IPv6.
    for address in sorted(permitted.values(), key=lambda address: address.version):
        try:
            return await _tunnel(proxy, str(address), port, names)
        except OutboundProxyError as error:
            failures.append(error)
    raise failures[0] if failures else AddressRefused


async def dial_proxy(proxy: OutboundProxy, names: NameResolver) -> socket.socket:
    parts = urlsplit(proxy.settings.url)
    try:
        return await _connect(await names.resolve(parts.hostname or "", parts.port or 80), may_host_an_agent)
    except OSError as error:
        raise OutboundProxyError(
            f"the proxy {proxy.settings.url} cannot be reached: {error.strerror or error}"
        ) from None


def stop_reading_ahead(transport: asyncio.BaseTransport) -> None:
    """Have a pause reach the socket. uvloop's TLS would read on, and drop those bytes if the server then hung up."""
    if transport.get_extra_info("ssl_object"):
        transport.set_read_buffer_limits(high=1, low=0)  # type: ignore[attr-defined]


async def _connect(candidates: Sequence[aiohappyeyeballs.AddrInfoType], rule: AddressRule) -> socket.socket:
    return await aiohappyeyeballs.start_connection(
        candidates, happy_eyeballs_delay=_NEXT_ADDRESS_SECONDS, socket_factory=sockets_under(rule)
    )


async def _tunnel(proxy: OutboundProxy, host: str, port: int, names: NameResolver) -> socket.socket:
    """Ask the proxy for a tunnel (RFC 9110 §9.3.6)."""
    target = f"{bracketed(host)}:{port}"
    headers = "".join(f"{name}: {value}\r\n" for name, value in ({"Host": target} | proxy.auth_headers()).items())
    connection = await dial_proxy(proxy, names)
    try:
        await asyncio.get_running_loop().sock_sendall(
            connection, f"CONNECT {target} HTTP/1.1\r\n{headers}\r\n".encode()
        )
        status = await _read_status(connection)
        if not 200 <= status < 300:
            advice = ""
            if status in (401, 407):
                advice = f"; {CHECK_LOGIN}"
            elif status == 403 and not proxy.resolves(host):
                advice = f"; if it allows hosts by their names, set {_NAME_SETTINGS}"
            raise OutboundProxyError(f"the proxy answered HTTP {status} to CONNECT {target}{advice}")
    except BaseException:
        connection.close()
        raise
    return connection


async def _read_status(connection: socket.socket) -> int:
    """Read the head of the proxy's response, a byte at a time, since what follows it belongs to the tunnel."""
    head, loop = bytearray(), asyncio.get_running_loop()
    while not head.endswith((b"\n\r\n", b"\n\n")) and len(head) < _MAX_HEAD_BYTES:
        try:
            byte = connection.recv(1)
        except BlockingIOError:
            byte = await loop.sock_recv(connection, 1)
        if not byte:
            break
        head += byte
    if found := re.fullmatch(rb"HTTP/1\.\d (\d{3})\b.*\n\r?\n", head, re.DOTALL):
        return int(found[1])
    raise OutboundProxyError("the proxy broke off, or did not speak HTTP")
