"""The HTTP client makes all of the suite's outbound connections, those for gRPC included."""

import importlib.util
import json as json_module
import os
import socket
import ssl
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlencode, urlsplit

import httpx

from conformance.budget import CHECK_REQUESTS
from conformance.client.credentials import IDENTITY, SHARED, TargetCredentials
from conformance.client.response import Response
from conformance.errors import CheckFailed, NotRun
from conformance.mocks.listener import ReceivedRequest
from conformance.protocol.bindings import GRPC_MESSAGE, GRPC_STATUS
from conformance.target import Target

Headers = Mapping[str, str | Sequence[str] | None]
"""Headers map names to values. A list repeats a header, and None omits it."""

TIMEOUT_SECONDS = 30
_RESPONSE_BYTES = 32 * 1024 * 1024
_LONGEST_RETRY_SECONDS = 5
_MOST_TIMEOUTS_IN_A_ROW = 3
# A check of a cap on streams holds as many connections as the cap allows.
_CONNECTIONS = httpx.Limits(max_connections=None, max_keepalive_connections=20)


def has_grpcio() -> bool:
    return importlib.util.find_spec("grpc") is not None


def origin_of(url: str) -> str:
    """Return a URL's origin, or an empty string if the URL is malformed."""
    try:
        urlsplit(url)
        parsed = httpx.URL(url)
        return f"{parsed.scheme}://{parsed.netloc.decode()}"
    except (httpx.InvalidURL, ValueError):
        return ""


def build_request(
    method: str,
    url: str,
    headers: Headers | None = None,
    *,
    json: Any = None,
    form: Headers | None = None,
    content: bytes | Iterator[bytes] | None = None,
    path: str | None = None,
) -> httpx.Request:
    """Build a request. `path`, if it is given, goes on the request line unchanged."""
    # Compression is off, so that the limit on a response's size also limits memory.
    own: dict[str, str | Sequence[str] | None] = {"User-Agent": "a2a-conformance", "Accept-Encoding": "identity"}
    if json is not None:
        own["Content-Type"], content = "application/json", json_module.dumps(json).encode()
    if form is not None:
        own["Content-Type"], content = "application/x-www-form-urlencoded", urlencode(_pairs(form)).encode()
    own.update(headers or {})
    extensions = {IDENTITY: own.pop(IDENTITY, SHARED)} | ({"target": path.encode()} if path else {})
    try:
        return httpx.Request(method, url, headers=_pairs(own), content=content, extensions=extensions)
    except (httpx.InvalidURL, ValueError):
        raise CheckFailed("the target gave a URL or a header's value that cannot be used") from None


def _pairs(members: Headers) -> list[tuple[str, str]]:
    listed = {name: [value] if isinstance(value, str) else value or [] for name, value in members.items()}
    return [(name, value) for name, values in listed.items() for value in values]


def _identity(request: httpx.Request) -> str:
    return str(request.extensions.get(IDENTITY, SHARED))


class ResponseStream:
    """A response stream is a response whose body is still being read."""

    def __init__(self, response: Response, chunks: Iterator[bytes]) -> None:
        self.response, self._chunks = response, chunks
        self.has_ended = False

    def read(self, seconds: float, until: Callable[[Response], object] = lambda _: False) -> Response:
        """Read until the body ends, `until` is satisfied or the time is up, and return the response so far."""
        deadline = time.monotonic() + seconds
        while not (self.has_ended or until(self.response)) and time.monotonic() < deadline:
            if len(self.response.body) > _RESPONSE_BYTES:
                raise CheckFailed(f"an answer is over {_RESPONSE_BYTES:,} bytes")
            try:
                self.response.body += next(self._chunks)
            except httpx.TimeoutException:
                raise CheckFailed("the target fell silent in the middle of an answer") from None
            except (StopIteration, httpx.HTTPError):
                self.has_ended = True
        return self.response

    def ends_within(self, seconds: float) -> bool:
        self.read(seconds)
        return self.has_ended

    def stays_open(self) -> bool:
        """Whether the stream is still open after a short wait."""
        return not self.ends_within(0.3)


class HttpClient:
    """The HTTP client connects only to the origins that the target file names, and follows no redirect.

    It limits the number of requests in a check, and the size and duration of each response.
    """

    def __init__(
        self,
        target: Target,
        credentials: TargetCredentials,
        tls: Callable[[], ssl.SSLContext],
        calls: Sequence[ReceivedRequest],
        roots: bytes | None,
    ) -> None:
        self.origins, self.own_origins = set(map(origin_of, target.named_urls)), set(map(origin_of, target.own_urls))
        self._interface_origins = set(map(origin_of, target.origins)) - {origin_of(target.oauth.issuer or "")}
        self.credentials, self._tls, self._calls, self._roots = credentials, tls, calls, roots
        self._transports: dict[tuple[str, bool], httpx.BaseTransport] = {}
        self._transport(SHARED, is_grpc=False)  # A mistake in ca_file then shows before any check.
        self._timeouts_in_a_row = 0
        self.sent, self.most_sent = 0, CHECK_REQUESTS

    def close(self) -> None:
        for transport in self._transports.values():
            transport.close()

    def forget_timeouts(self) -> None:
        self._timeouts_in_a_row = 0

    def new_tls(self, identity: str = SHARED) -> ssl.SSLContext:
        """Return a new TLS context, which has the identity's client certificate if it has one."""
        context = self._tls()
        if certificate := self.credentials.certificate(identity):
            certificate.configure(context)
        return context

    def add_own_origins(self, interfaces: Iterable[str]) -> None:
        """Count the URLs of these interfaces as the target's own, if `origins` lists them."""
        self.own_origins |= set(map(origin_of, interfaces)) & self._interface_origins

    def add_fixed_headers(self, request: httpx.Request) -> None:
        if origin_of(str(request.url)) in self.own_origins:
            for name, value in self.credentials.headers(_identity(request)).items():
                request.headers.setdefault(name, value)

    def get(self, url: str, headers: Headers | None = None) -> Response:
        return self.send(build_request("GET", url, headers))

    def send(self, request: httpx.Request, *, first_event: bool = False, retry: bool = True) -> Response:
        """Send a request and read its response, or only a stream's first event. `retry` waits out one 429."""
        with self.open(request) as stream:
            response = stream.read(TIMEOUT_SECONDS, lambda so_far: first_event and so_far.is_stream and so_far.payloads)
        self._timeouts_in_a_row = self._timeouts_in_a_row + 1 if "timed out" in response.problem else 0
        if self._timeouts_in_a_row == _MOST_TIMEOUTS_IN_A_ROW:  # A check of many requests would wait for minutes.
            self._timeouts_in_a_row = 0
            raise CheckFailed(f"{_MOST_TIMEOUTS_IN_A_ROW} requests in a row timed out")
        if retry and isinstance(request.stream, httpx.ByteStream) and response.status == httpx.codes.TOO_MANY_REQUESTS:
            pause = response.headers.get("retry-after", "")
            time.sleep(min(int(pause) if pause.isdecimal() and len(pause) < 6 else 1, _LONGEST_RETRY_SECONDS))
            return self.send(request, first_event=first_event, retry=False)
        return response

    @contextmanager
    def open(
        self, request: httpx.Request, timeout: float = TIMEOUT_SECONDS, *, without_tls: bool = False
    ) -> Iterator[ResponseStream]:
        """Send a request, and yield its response for the caller to read. `without_tls` keeps the URL's port."""
        self._admit(str(request.url))
        self._keep_keys_at_the_target(request)
        self.add_fixed_headers(request)
        transport = self._transport(identity := _identity(request), is_grpc=GRPC_MESSAGE in request.extensions)
        if without_tls:
            for name in self.credentials.headers(identity):  # They may be secrets.
                request.headers.pop(name, None)
            request.url = request.url.copy_with(scheme="http", port=request.url.port or 443)
        request.extensions["timeout"] = httpx.Timeout(timeout, connect=10).as_dict()
        response, before = Response(request), len(self._calls)
        response.lacks_certificate = self.credentials.lacks_certificate(identity) and not without_tls
        try:
            raw = transport.handle_request(request)
        except httpx.HTTPError as error:
            # The message of a local protocol error can quote a header, which may contain a secret.
            detail = "" if isinstance(error, httpx.LocalProtocolError) else str(error)
            response.problem, raw = detail or type(error).__name__, httpx.Response(0, stream=httpx.ByteStream(b""))
        response.status, response.headers, response.forwarded = raw.status_code, raw.headers, self._calls[before:]
        response.grpc_status = raw.extensions.get(GRPC_STATUS, "")
        try:
            yield ResponseStream(response, raw.iter_raw())
        finally:
            response.forwarded = self._calls[before:]
            raw.close()

    @contextmanager
    def connect(self, url: str, tls: ssl.SSLContext | None) -> Iterator[socket.socket]:
        """Open a raw connection, for what an HTTP library will not send. Raises OSError."""
        self._admit(url)
        parsed = httpx.URL(url)
        address = parsed.host, parsed.port or (443 if parsed.scheme == "https" else 80)
        with (
            socket.create_connection(address, timeout=10) as plain,
            tls.wrap_socket(plain, server_hostname=parsed.host) if tls else plain as connection,
        ):
            yield connection

    def send_bytes(self, request: httpx.Request, content: bytes, *, encrypted: bool) -> Response:
        """Send raw bytes, and return all that comes back in two seconds as the body.

        `request` gives the address.
        """
        response, before = Response(request, problem="the connection was closed", raw_request=content), len(self._calls)
        tls = self.new_tls(_identity(request)) if encrypted else None
        with suppress(OSError), self.connect(str(request.url), tls) as connection:
            connection.sendall(content)
            connection.settimeout(2)
            deadline = time.monotonic() + 2
            while time.monotonic() < deadline and len(response.body) < 65_536 and (chunk := connection.recv(65_536)):
                response.body += chunk
        if response.body.startswith(b"HTTP/1.") and response.body[9:12].isdigit():
            response.status = int(response.body[9:12])
        response.forwarded = self._calls[before:]
        return response

    def _transport(self, identity: str, *, is_grpc: bool) -> httpx.BaseTransport:
        """Return the identity's own pool of connections."""
        if (key := (identity, is_grpc)) in self._transports:
            return self._transports[key]
        if is_grpc:
            # Otherwise grpcio prints a line when a target closes a connection that was idle during a wait.
            os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
            from conformance.client.grpc_transport import GrpcTransport

            self._transports[key] = GrpcTransport(self._roots, _RESPONSE_BYTES, self.credentials.certificate(identity))
        else:
            tls = self.new_tls(identity)
            self._transports[key] = httpx.HTTPTransport(verify=tls, trust_env=False, limits=_CONNECTIONS)
        return self._transports[key]

    def _keep_keys_at_the_target(self, request: httpx.Request) -> None:
        origin, sent = origin_of(str(request.url)), " ".join(request.headers.values())
        if origin not in self.own_origins and any(key in sent for key in self.credentials.keys):
            raise NotRun(f"the target points to {origin[:200]}, and an API key is sent only to the target itself")

    def _admit(self, url: str) -> None:
        """Count a request, and raise if its origin is not allowed or the check has sent too many."""
        if origin_of(url) not in self.origins:
            raise NotRun(f"the target points to {origin_of(url)[:200]}; if that is yours too, add it to `origins`")
        self.sent += 1
        if self.sent > self.most_sent:
            raise NotRun(f"it needs over {self.most_sent:,} requests: raise --check-requests")
