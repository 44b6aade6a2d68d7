"""This module opens the connection to a gRPC server, and checks that it speaks HTTP/2. It does not need grpcio."""

import asyncio
import ssl

from yarl import URL

from a2a_gateway.config.addresses import may_host_an_agent
from a2a_gateway.config.outbound_proxy import OutboundProxy
from a2a_gateway.net.dialer import dial, stop_reading_ahead
from a2a_gateway.net.resolver import NameResolver

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]

# RFC 9113 §3.4: a client starts with these bytes, and each side's first frame is SETTINGS.
_CLIENT_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_EMPTY_SETTINGS = b"\0\0\0\x04\0\0\0\0\0"
_HEADER_BYTES = 9


class Http2DataCounter:
    """The HTTP/2 data counter follows a server's frames, and counts the bytes of those that carry messages."""

    def __init__(self) -> None:
        self._header, self._to_skip = b"", 0

    def feed(self, piece: bytes) -> int:
        """Return the size of the DATA frames whose headers end in this piece."""
        size, position = 0, self._to_skip
        while position < len(piece):
            end = position + _HEADER_BYTES - len(self._header)
            self._header += piece[position:end]
            position = min(end, len(piece))
            if len(self._header) == _HEADER_BYTES:
                length, is_data = int.from_bytes(self._header[:3]), self._header[3] == 0
                self._header, position, size = b"", position + length, size + length * is_data
        self._to_skip = position - len(piece)
        return size


async def open_streams(url: str, tls: ssl.SSLContext | None, proxy: OutboundProxy | None) -> Streams:
    """Connect to the URL's host under the address rule for agents. Raises OSError."""
    parts = URL(url)
    host = parts.raw_host or ""
    connection = await dial(host, parts.port or 0, may_host_an_agent, proxy, NameResolver())
    streams = await asyncio.open_connection(sock=connection, ssl=tls, server_hostname=host.rstrip(".") if tls else None)
    stop_reading_ahead(streams[1].transport)
    return streams


async def read_server_preface(reader: asyncio.StreamReader) -> bytes:
    """Return the header of the server's first frame. Raises OSError unless it is HTTP/2's."""
    try:
        header = await reader.readexactly(_HEADER_BYTES)
    except (asyncio.IncompleteReadError, ConnectionResetError):
        header = b""
    if header[3:] != _EMPTY_SETTINGS[3:]:
        raise ConnectionError("it does not speak gRPC, or it wants TLS or a client certificate that it did not get")
    return header


async def exchange_prefaces(url: str, tls: ssl.SSLContext | None, proxy: OutboundProxy | None) -> None:
    """Connect, check that the server speaks HTTP/2, and hang up. Raises OSError."""
    reader, writer = await open_streams(url, tls, proxy)
    try:
        writer.write(_CLIENT_PREFACE + _EMPTY_SETTINGS)
        await read_server_preface(reader)
    finally:
        writer.transport.abort()


def describe_socket_error(error: OSError) -> str:
    """Describe a failure to connect, for admins."""
    if isinstance(error, TimeoutError):
        return "timed out"
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted: {error.verify_message}"
    if isinstance(error, ssl.SSLError):
        return f"TLS failed ({error.reason}); a server without TLS has an http URL"
    return error.strerror or str(error) or "it closed the connection; a server without TLS has an http URL"
