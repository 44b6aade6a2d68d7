"""The only way out: to the named origins alone, without redirects, and bounded in count, size and time."""

import json as json_module
import socket
import ssl
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlencode, urlsplit

import httpx

from conformance.kit.answer import Answer
from conformance.mocks.listener import Arrival
from conformance.outcomes import Failed, NotRun, SetupError

Headers = Mapping[str, str | Sequence[str] | None]
"""A list repeats a header, and None leaves it out."""

REQUESTS_PER_CHECK = 600
PATIENCE_SECONDS = 30
_ANSWER_BYTES = 32 * 1024 * 1024
_LONGEST_RETRY_SECONDS = 5


def origin_of(url: str) -> str:
    """Empty for what is no URL."""
    try:
        urlsplit(url)
        parsed = httpx.URL(url)
        return f"{parsed.scheme}://{parsed.netloc.decode()}"
    except (httpx.InvalidURL, ValueError):
        return ""


def build(
    method: str,
    url: str,
    headers: Headers | None = None,
    *,
    json: Any = None,
    form: Mapping[str, str | Sequence[str] | None] | None = None,
    content: bytes | Iterator[bytes] | None = None,
    path: str | None = None,
) -> httpx.Request:
    """`path` goes on the request line as it is."""
    # No compression, so that the bound on an answer's size is one on memory too.
    own: dict[str, str | Sequence[str] | None] = {"User-Agent": "a2a-conformance", "Accept-Encoding": "identity"}
    if json is not None:
        own["Content-Type"], content = "application/json", json_module.dumps(json).encode()
    if form is not None:
        own["Content-Type"], content = "application/x-www-form-urlencoded", urlencode(_pairs(form)).encode()
    extensions = {"target": path.encode()} if path else {}
    try:
        return httpx.Request(
            method, url, headers=_pairs({**own, **(headers or {})}), content=content, extensions=extensions
        )
    except (httpx.InvalidURL, ValueError):
        raise Failed("the target gave a URL or a header's value that cannot be used") from None


def _pairs(members: Headers) -> list[tuple[str, str]]:
    listed = {name: [value] if isinstance(value, str) else value or [] for name, value in members.items()}
    return [(name, value) for name, values in listed.items() for value in values]


class Stream:
    """An answer that is still coming."""

    def __init__(self, answer: Answer, chunks: Iterator[bytes]) -> None:
        self.answer, self._chunks = answer, chunks
        self.has_ended = False

    def read(self, seconds: float, until: Callable[[Answer], object] = lambda _: False) -> Answer:
        deadline = time.monotonic() + seconds
        while not (self.has_ended or until(self.answer)) and time.monotonic() < deadline:
            if len(self.answer.body) > _ANSWER_BYTES:
                raise Failed(f"an answer is over {_ANSWER_BYTES:,} bytes")
            try:
                self.answer.body += next(self._chunks)
            except httpx.TimeoutException:
                raise Failed("the target fell silent in the middle of an answer") from None
            except (StopIteration, httpx.HTTPError):
                self.has_ended = True
        return self.answer

    def ends_within(self, seconds: float) -> bool:
        self.read(seconds)
        return self.has_ended

    def goes_on(self) -> bool:
        """Whether something more comes after all that has already arrived."""
        return not self.ends_within(0.3)


class Web:
    def __init__(self, urls: Iterable[str], tls: Callable[[], ssl.SSLContext], arrivals: Sequence[Arrival]) -> None:
        self.origins, self.new_tls, self._arrivals = set(map(origin_of, urls)), tls, arrivals
        self._transport = httpx.HTTPTransport(verify=tls(), trust_env=False)
        self.sent = 0

    def close(self) -> None:
        self._transport.close()

    def get(self, url: str, headers: Headers | None = None) -> Answer:
        return self.send(build("GET", url, headers))

    def send(self, request: httpx.Request, *, first_event: bool = False, patient: bool = True) -> Answer:
        """A patient request waits out one 429."""
        with self.open(request) as stream:
            answer = stream.read(PATIENCE_SECONDS, lambda so_far: first_event and so_far.is_stream and so_far.payloads)
        if patient and isinstance(request.stream, httpx.ByteStream) and answer.status == httpx.codes.TOO_MANY_REQUESTS:
            pause = answer.headers.get("retry-after", "")
            time.sleep(min(int(pause) if pause.isdecimal() and len(pause) < 6 else 1, _LONGEST_RETRY_SECONDS))
            return self.send(request, first_event=first_event, patient=False)
        return answer

    @contextmanager
    def open(self, request: httpx.Request, patience: float = PATIENCE_SECONDS) -> Iterator[Stream]:
        self._admit(str(request.url))
        request.extensions["timeout"] = httpx.Timeout(patience, connect=10).as_dict()
        answer, before = Answer(request), len(self._arrivals)
        try:
            response = self._transport.handle_request(request)
        except httpx.HTTPError as error:
            # The text of a protocol error on this side can quote a header.
            detail = "" if isinstance(error, httpx.LocalProtocolError) else str(error)
            answer.problem, response = detail or type(error).__name__, httpx.Response(0, stream=httpx.ByteStream(b""))
        answer.status, answer.headers, answer.arrived = response.status_code, response.headers, self._arrivals[before:]
        try:
            yield Stream(answer, response.iter_raw())
        finally:
            answer.arrived = self._arrivals[before:]
            response.close()

    @contextmanager
    def connect(self, url: str, tls: ssl.SSLContext | None) -> Iterator[socket.socket]:
        """For what an HTTP library will not send. Raises OSError."""
        self._admit(url)
        parsed = httpx.URL(url)
        address = parsed.host, parsed.port or (443 if parsed.scheme == "https" else 80)
        with (
            socket.create_connection(address, timeout=10) as plain,
            tls.wrap_socket(plain, server_hostname=parsed.host) if tls else plain as connection,
        ):
            yield connection

    def send_bytes(self, request: httpx.Request, content: bytes, *, encrypted: bool) -> Answer:
        """The answer's body is all that came back within two seconds. `request` is only for the report."""
        answer, before = Answer(request, problem="the connection was closed"), len(self._arrivals)
        with suppress(OSError), self.connect(str(request.url), self.new_tls() if encrypted else None) as connection:
            connection.sendall(content)
            connection.settimeout(2)
            deadline = time.monotonic() + 2
            while time.monotonic() < deadline and len(answer.body) < 65_536 and (chunk := connection.recv(65_536)):
                answer.body += chunk
        if answer.body.startswith(b"HTTP/1.") and answer.body[9:12].isdigit():
            answer.status = int(answer.body[9:12])
        answer.arrived = self._arrivals[before:]
        return answer

    def _admit(self, url: str) -> None:
        if origin_of(url) not in self.origins:
            raise NotRun(f"the target points to {origin_of(url)[:200]}; if that is yours too, add it to `origins`")
        self.sent += 1
        if self.sent > REQUESTS_PER_CHECK:
            raise SetupError(f"the check needs over {REQUESTS_PER_CHECK} requests; lower the limits of a staging copy")
