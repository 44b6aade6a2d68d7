"""The HTTP listener is a small threaded server that lets a check stall, stream or count connections."""

import json
import socket
import socketserver
import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import parse_qsl

from conformance.errors import SetupError
from conformance.protocol.json_values import parse_json

_BODY_BYTES = 64 * 1024 * 1024
_IDLE_SECONDS = 60


@dataclass(frozen=True)
class ReceivedRequest:
    """A received request is an HTTP request that reached one of the suite's listeners."""

    method: str
    path: str
    headers: dict[str, str]
    """The names are in lower case."""
    body: bytes
    connection: socket.socket = field(repr=False)

    @property
    def json(self) -> Any:
        return parse_json(self.body)

    @property
    def form(self) -> dict[str, str]:
        return dict(parse_qsl(self.body.decode(errors="replace")))

    @property
    def token(self) -> str:
        return self.headers.get("authorization", "").partition(" ")[2]

    @property
    def text(self) -> str:
        """The path, headers and body as one text to search, with JSON escapes decoded."""
        body = self.body.decode(errors="replace") if self.json is None else json.dumps(self.json, ensure_ascii=False)
        return f"{self.path}\n{self.headers}\n{body}"


@dataclass(frozen=True)
class MockReply:
    """A mock reply is the HTTP response that a mock sends."""

    body: Any = None
    """The body is bytes, an iterator of bytes, or a value to send as JSON."""
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)


def redirect(url: str) -> MockReply:
    return MockReply(status=307, headers={"Location": url})


class HttpListener(socketserver.ThreadingTCPServer):
    """An HTTP listener serves one port in a background thread, and passes each request to `serve`."""

    daemon_threads = allow_reuse_address = True
    request_queue_size = 128

    def __init__(self, address: str, port: int, serve: Callable[[ReceivedRequest], MockReply]) -> None:
        self.serve, self.connections = serve, 0
        self.tls: ssl.SSLContext | None = None
        self.open_sockets: set[socket.socket] = set()
        self.address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
        try:
            super().__init__((address, port), _Handler)
        except OSError as error:
            raise SetupError(f"the suite cannot listen on {address}, port {port}: {error.strerror}") from None
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def finish_request(self, request: Any, client_address: Any) -> None:
        tls = self.tls
        self.connections += 1
        request.settimeout(_IDLE_SECONDS)
        with suppress(OSError), tls.wrap_socket(request, server_side=True) if tls else request as connection:
            self.open_sockets.add(connection)
            try:
                if tls is self.tls:  # `hang_up` misses a handshake that is under way as the certificate changes.
                    _Handler(connection, client_address, self)
            finally:
                self.open_sockets.discard(connection)

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Print nothing, because a target may send anything. The check sees the closed connection."""

    def hang_up(self) -> None:
        """Close every open connection, and keep listening."""
        for connection in list(self.open_sockets):
            with suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def close(self) -> None:
        self.shutdown()
        self.hang_up()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: HttpListener

    def _respond(self) -> None:
        headers = {name.lower(): ", ".join(self.headers.get_all(name, [])) for name in self.headers}
        reply = self.server.serve(ReceivedRequest(self.command, self.path, headers, self._read_body(), self.connection))
        self.send_response(reply.status)
        for name, value in ({"Content-Type": "application/json"} | reply.headers).items():
            self.send_header(name, value)
        if isinstance(reply.body, Iterator):
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            for chunk in reply.body:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
            self.wfile.write(b"0\r\n\r\n")
            return
        body = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body or {}).encode()
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PUT = do_DELETE = _respond

    def _read_body(self) -> bytes:
        if "chunked" not in self.headers.get("transfer-encoding", "").lower():
            return self.rfile.read(min(max(0, int(self.headers.get("content-length", "0"))), _BODY_BYTES))
        body = b""
        while 0 < (size := int(self.rfile.readline(100).partition(b";")[0], 16)) < _BODY_BYTES - len(body):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline(100)
        return body

    def log_message(self, *_: Any, **__: Any) -> None:
        """Log nothing, because a request line can contain a secret."""
