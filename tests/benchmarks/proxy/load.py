"""Closed-loop load: each connection sends its next request when the last is answered. Every answer is checked."""

import asyncio
import functools
import os
import random
import re
import statistics
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import httptools
import msgspec

LARGE_BYTES = 100_000
ANY_RESULT = b'"result":'
NEW_ID = "<a new id here.>"
"""`repeated` puts 16 random hex digits in its place, in each request."""
_SENTENCES = (
    "The quote for order 4471 is 30.50 EUR a unit, with delivery in week 12. "
    "Please confirm the address (Dock 3, Harbour Road) and see https://shop.example/terms for the conditions.\n"
)


@functools.cache
def prose(size):
    return (_SENTENCES * (size // len(_SENTENCES) + 1))[:size]


def request(path, headers, part, method="SendMessage", message_id=None):
    message = {"messageId": message_id or os.urandom(16).hex(), "role": "ROLE_USER", "parts": [part]}
    return rpc_request(path, headers, method, {"message": message})


def rpc_request(path, headers, method, params):
    body = msgspec.json.encode({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
    head = f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\nA2A-Version: 1.0\r\n"
    return f"{head}{headers}Content-Length: {len(body)}\r\n\r\n".encode() + body


def repeated(content, logins):
    """Yields the request with each login's header lines in turn. It is serialised once, since the cores are shared."""
    first_line, _, rest = content.partition(b"\r\n")
    placeholder = NEW_ID.encode()
    for login in logins:
        yield b"%b\r\n%b%b" % (first_line, login.encode(), rest.replace(placeholder, b"%016x" % random.getrandbits(64)))


def cpu_seconds(pid, *, with_ended_children=False):
    """Of all its threads."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11 : 15 if with_ended_children else 13])) / os.sysconf("SC_CLK_TCK")


def resident_mib(pid, measure="VmRSS"):
    return int(re.search(rf"{measure}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def forget_peak(pid):
    Path(f"/proc/{pid}/clear_refs").write_text("5")


@dataclass
class Round:
    latencies: list = field(default_factory=list)
    seconds: float = 0
    cpu_seconds: float = 0
    load_cpu_seconds: float = 0

    @contextmanager
    def timing(self, pid):
        began, theirs, own = time.perf_counter(), cpu_seconds(pid), time.process_time()
        yield
        self.seconds, self.cpu_seconds = time.perf_counter() - began, cpu_seconds(pid) - theirs
        self.load_cpu_seconds = time.process_time() - own

    @property
    def rate(self):
        return len(self.latencies) / self.seconds

    @property
    def median_ms(self):
        return 1000 * statistics.median(self.latencies)

    @property
    def p99_ms(self):
        return 1000 * sorted(self.latencies)[len(self.latencies) * 99 // 100]

    @property
    def cpu_us(self):
        return 1e6 * self.cpu_seconds / len(self.latencies)

    @property
    def load_cpu_us(self):
        return 1e6 * self.load_cpu_seconds / len(self.latencies)

    @property
    def load_percent(self):
        """Of one core."""
        return 100 * self.load_cpu_seconds / self.seconds


class Connection(asyncio.Protocol):
    @classmethod
    async def to(cls, port):
        return (await asyncio.get_running_loop().create_connection(cls, "127.0.0.1", port))[1]

    def connection_made(self, transport):
        self.transport, self._parser, self._answer = transport, httptools.HttpResponseParser(self), None

    def connection_lost(self, error):
        if self._answer and not self._answer.done():
            self._answer.set_exception(ConnectionError("the contestant closed the connection"))

    def data_received(self, data):
        self._parser.feed_data(data)

    def ask(self, content, *, streams=False, expected=ANY_RESULT):
        """Resolves when the answer, or a stream's first event, has come. It must have `expected` near its start."""
        self._expected = expected
        self._answer, self._body, self._streams = asyncio.get_running_loop().create_future(), [], streams
        self.transport.write(content)
        return self._answer

    @property
    def status(self):
        return self._parser.get_status_code()

    @property
    def body(self):
        return b"".join(self._body)

    def on_body(self, body):
        self._body.append(body)
        if self._streams and body.endswith(b"\n\n"):
            self.on_message_complete()

    def on_message_complete(self):
        status, start = self._parser.get_status_code(), self._body[0][:400] if self._body else b""
        if self._answer.done():
            return
        if status == 200 and self._expected in start:
            self._answer.set_result(None)
        else:
            self._answer.set_exception(RuntimeError(f"a call failed with HTTP {status}: {start!r}"))


class _Caller(asyncio.Protocol):
    """A connection of a round. It sends from the parser's callback, so a call needs no task and no future."""

    def __init__(self, requests, expected, latencies):
        self._requests, self._expected, self._latencies = requests, expected, latencies
        self._body, self._finished = [], asyncio.get_running_loop().create_future()
        self.on_body = self._body.append
        self._parser = httptools.HttpResponseParser(self)
        self.data_received = self._parser.feed_data

    def connection_made(self, transport):
        self.transport = transport

    def connection_lost(self, error):
        if not self._finished.done():
            self._finished.set_exception(error or ConnectionError("the contestant closed the connection"))

    def keep_asking(self, ends_at):
        self._ends_at = ends_at
        self._ask_next()
        return self._finished

    def _ask_next(self):
        if content := next(self._requests, None):
            self._sent_at = time.perf_counter()
            self.transport.write(content)
        else:
            self._finished.set_result(None)

    def on_message_complete(self):
        now, status = time.perf_counter(), self._parser.get_status_code()
        start = self._body[0][:400] if self._body else b""
        self._body.clear()
        if status != 200 or self._expected not in start:
            self._finished.set_exception(RuntimeError(f"a call failed with HTTP {status}: {start!r}"))
            return
        self._latencies.append(now - self._sent_at)
        if now < self._ends_at:
            self._ask_next()
        else:
            self._finished.set_result(None)


async def together(work, count):
    await asyncio.gather(*(work() for _ in range(count)))


async def run(port, pid, requests, connections, seconds, expected=ANY_RESULT):
    """It ends after `seconds`, or when `requests` do."""
    loop, measured = asyncio.get_running_loop(), Round()
    new_caller = functools.partial(_Caller, iter(requests), expected, measured.latencies)
    callers = [(await loop.create_connection(new_caller, "127.0.0.1", port))[1] for _ in range(connections)]
    try:
        with measured.timing(pid):
            ends_at = time.perf_counter() + seconds
            await asyncio.wait_for(asyncio.gather(*(each.keep_asking(ends_at) for each in callers)), seconds + 120)
    finally:
        for caller in callers:
            caller.transport.close()
    return measured
