"""A program that the gateway starts, once its files are as they were pinned."""

import asyncio
import hashlib
import os
import signal
from collections.abc import AsyncGenerator
from contextlib import nullcontext, suppress
from pathlib import Path

import msgspec

from a2a_gateway.config.limits import Limits
from a2a_gateway.config.trust import ToolServerEntry
from a2a_gateway.errors import Refusal
from a2a_gateway.protocol.mcp import MODERN, Message
from a2a_gateway.text import printable
from a2a_gateway.upstream.tools.transport import (
    NotUnderstood,
    Sending,
    invalid_result,
    read_message,
    silent,
    unreachable,
)

_PATH = "/usr/local/bin:/usr/bin:/bin"
_MOST_UNREAD = 64
_PAUSE_SECONDS = 1  # Between starts of a program that keeps ending.

_Inbox = asyncio.Queue[Message | Refusal]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()


class OverStdio:
    is_shared = True

    def __init__(self, entry: ToolServerEntry, limits: Limits) -> None:
        self._entry, self._limits = entry, limits
        self._process: asyncio.subprocess.Process | None = None
        self._reading: asyncio.Task[None] | None = None
        self._inboxes: dict[object, _Inbox] = {}
        self._starting, self._started_at = asyncio.Lock(), float("-inf")
        self._is_new = self._is_closed = False
        # A request from the program does not say which call it belongs to, so calls that may get one take turns.
        self._turn = asyncio.Lock()
        self._takes_requests: _Inbox | None = None

    async def exchange(self, request: Message, how: Sending) -> AsyncGenerator[Message]:
        async with self._turn if how.takes_requests else nullcontext():
            await self._start()
            if self._is_new and how.session.version != MODERN and request.method != "initialize":
                raise NotUnderstood
            self._is_new &= request.method != "initialize"
            inbox: _Inbox = asyncio.Queue()
            self._inboxes[request.id], is_answered = inbox, False
            self._takes_requests = inbox if how.takes_requests else self._takes_requests
            try:
                await self.post(request, how)
                while not is_answered:
                    message = await self._next(inbox)
                    is_answered = message.method is None
                    yield message
            finally:
                del self._inboxes[request.id]
                if not is_answered:
                    self._write(Message("2.0", method="notifications/cancelled", params={"requestId": request.id}))
                    if how.takes_requests:  # What it asks next would otherwise go to another caller.
                        await self._stop()
                self._takes_requests = None if how.takes_requests else self._takes_requests

    async def post(self, message: Message, how: Sending) -> None:
        self._write(message)
        try:
            async with asyncio.timeout(self._limits.upstream_silence_seconds):
                if self._process and self._process.stdin:
                    await self._process.stdin.drain()
        except (OSError, RuntimeError):
            raise unreachable("the program does not read its input") from None

    async def close(self) -> None:
        self._is_closed = True
        async with self._starting:
            await self._stop()

    async def _stop(self) -> None:
        if self._reading:
            self._kill()
            await asyncio.wait([self._reading])

    def _kill(self) -> None:
        if self._process:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)

    async def _next(self, inbox: _Inbox) -> Message:
        try:
            async with asyncio.timeout(self._limits.upstream_silence_seconds):
                message = await inbox.get()
        except TimeoutError:
            raise silent(self._limits) from None
        if isinstance(message, Refusal):
            raise Refusal(message.reason, message.message, cause=message.cause, retry_after=message.retry_after)
        return message

    def _write(self, message: Message) -> None:
        if self._process and self._process.stdin and not self._process.stdin.is_closing():
            self._process.stdin.write(msgspec.json.encode(message) + b"\n")

    async def _start(self) -> None:
        async with self._starting:
            if self._is_closed:
                raise unreachable("its entry has changed")
            if self._reading and not self._reading.done():
                return
            entry, loop = self._entry, asyncio.get_running_loop()
            await asyncio.sleep(max(0, self._started_at + _PAUSE_SECONDS - loop.time()))
            if missing := [name for name in entry.pass_env if name not in os.environ]:
                raise unreachable(f"the gateway's environment has no {missing[0]}")
            try:
                for path, pinned in entry.sha256.items():
                    if (found := await asyncio.to_thread(file_digest, Path(path))) != pinned:
                        raise unreachable(f"{printable(path)} is not the file that is pinned: it is now {found}")
                self._started_at = loop.time()
                self._process = await asyncio.create_subprocess_exec(
                    *entry.command or (),
                    stdin=asyncio.subprocess.PIPE,
                    stdout=asyncio.subprocess.PIPE,
                    stderr=asyncio.subprocess.DEVNULL,  # It may hold secrets, and is a stranger's text.
                    env={"PATH": _PATH} | entry.env | {name: os.environ[name] for name in entry.pass_env},
                    cwd="/",
                    limit=self._limits.message_bytes,
                    start_new_session=True,
                )
            except OSError as error:
                raise unreachable(f"{printable(str(error.filename or 'the program'))}: {error.strerror}") from None
            self._is_new, self._reading = True, asyncio.create_task(self._read(self._process))

    async def _read(self, process: asyncio.subprocess.Process) -> None:
        ending = unreachable("the program ended; run it by hand to see why")
        try:
            while process.stdout and (line := await process.stdout.readline()):
                if line.lstrip().startswith(b"{"):  # Many programs print a banner.
                    self._deliver(await read_message(line, self._limits))
        except ValueError:
            ending = invalid_result(f"it is over the limit message_bytes ({self._limits.message_bytes})")
        except Refusal as refusal:
            ending = refusal
        finally:
            self._kill()
            self._process = None
            if process.stdin:
                process.stdin.close()
            with suppress(OSError, TimeoutError):
                await asyncio.wait_for(process.communicate(), _PAUSE_SECONDS)
            for inbox in self._inboxes.values():
                inbox.put_nowait(ending)

    def _deliver(self, message: Message) -> None:
        if message.method is None:
            inbox = self._inboxes.get(message.id)
        elif message.id is None:
            token = (message.params or {}).get("progressToken")
            inbox = self._inboxes.get(token) if isinstance(token, str) else None
        elif (inbox := self._takes_requests) is None:
            is_ping = message.method == "ping"
            error = None if is_ping else {"code": -32601, "message": "The gateway does not pass this on."}
            self._write(Message("2.0", message.id, result={} if is_ping else None, error=error))
        if inbox and inbox.qsize() < _MOST_UNREAD + (message.method is None):
            inbox.put_nowait(message)
