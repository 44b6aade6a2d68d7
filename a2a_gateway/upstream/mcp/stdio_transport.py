"""This module implements the client side of MCP's stdio transport."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from contextvars import Context
from typing import NamedTuple

import msgspec

from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import Refusal
from a2a_gateway.net.byte_budget import CURRENT_CALLER
from a2a_gateway.net.time_slice import TimeSlice
from a2a_gateway.protocol.mcp import MODERN, PROTOCOL, Message, declined
from a2a_gateway.upstream.errors import timed_out
from a2a_gateway.upstream.mcp.errors import McpSessionRejected, NotDelivered, invalid_result, unreachable
from a2a_gateway.upstream.mcp.listener import NotificationListener
from a2a_gateway.upstream.mcp.process import stop_program
from a2a_gateway.upstream.mcp.transport import ASKING_METHODS, McpSendOptions, cancellation_of, read_message
from a2a_gateway.upstream.refresh import BackgroundTasks

_MAX_UNREAD, _MAX_UNREAD_OF_SUBSCRIPTION = 64, 1024
_MIN_WRITE_BUFFER_BYTES = 1024 * 1024  # This is above the high-water mark at which a drain waits.
_PAUSE_SECONDS = 1  # The least time between starts of a program that keeps exiting.
_WIND_DOWN_SECONDS = 2
_OVERLAP_BYTES = 32  # This is longer than a request id, so an id that spans two reads is found.
_ENDED = (
    "the program ended; its stderr may say why. "
    "If it works by hand, its sandbox may lack a path: see --allow-read and --allow"
)


class _QueuedCallFailure(NamedTuple):
    """A failure that is queued for one call in place of a message."""

    refusal: Refusal
    ends_call: bool


_Inbox = asyncio.Queue[Message | _QueuedCallFailure]


def _is_last(step: Message | _QueuedCallFailure) -> bool:
    return step.ends_call if isinstance(step, _QueuedCallFailure) else step.method is None


class McpStdioTransport:
    """The MCP stdio transport runs many calls over the input and output of one process.

    The calls share that process, so a fault in one call must not end another.
    """

    is_shared = True
    secrets: tuple[str, ...] = ()

    def __init__(self, start: Callable[[], Awaitable[asyncio.subprocess.Process]], limits: Limits) -> None:
        self._start_program, self._limits = start, limits
        self._process: asyncio.subprocess.Process | None = None
        self._reading: asyncio.Task[None] | None = None
        self._inboxes: dict[object, _Inbox] = {}
        self._subscriptions: set[object] = set()
        self._taking_logs: set[object] = set()
        self._listeners: list[NotificationListener] = []
        self._starting, self._started_at = asyncio.Lock(), float("-inf")
        self._is_new = self._is_closed = False
        # A program's request does not say which call it belongs to, so calls that may receive one take turns.
        self._lock, self._ending_turns = asyncio.Lock(), BackgroundTasks()
        self._takes_requests: _Inbox | None = None
        self._unanswered: set[str | int | None] = set()

    async def exchange(self, request: Message, options: McpSendOptions) -> AsyncGenerator[Message]:
        inbox, is_running, time_slice = _Inbox(), False, TimeSlice(CURRENT_CALLER.get())
        if options.takes_requests:
            try:
                async with asyncio.timeout(self._limits.upstream_silence_seconds):
                    await self._lock.acquire()
            except TimeoutError:
                raise NotDelivered("it serves one call at a time, and another has not ended") from None
        try:
            try:
                await self._start()
            except Refusal as refusal:
                raise NotDelivered(refusal.cause or refusal.message) from None
            if self._is_new and options.session.version != MODERN and request.method != "initialize":
                raise McpSessionRejected
            self._is_new &= request.method != "initialize"
            self._inboxes[request.id], is_running = inbox, True
            if options.may_be_silent:
                self._subscriptions.add(request.id)
            if request.method in ASKING_METHODS:
                self._taking_logs.add(request.id)
            self._takes_requests = inbox if options.takes_requests else self._takes_requests
            await self.post(request, options)
            while is_running:
                step = await (inbox.get() if options.may_be_silent else self._next(inbox))
                is_running = not _is_last(step)
                if isinstance(step, _QueuedCallFailure):
                    raise step.refusal
                yield step
                await time_slice.pause_if_spent()
        finally:
            self._subscriptions.discard(request.id)
            self._taking_logs.discard(request.id)
            if options.takes_requests:
                self._takes_requests = None
                self._ending_turns.start(self._end_turn(request, inbox if is_running else None))
            else:
                self._inboxes.pop(request.id, None)
                if is_running:
                    self._write(cancellation_of(request))

    async def post(self, message: Message, options: McpSendOptions) -> None:
        try:
            async with asyncio.timeout(self._limits.upstream_silence_seconds):
                while self._is_behind:
                    await self._drain()
                self._write(message)
                await self._drain()
        except TimeoutError:
            raise unreachable("the program does not read its input") from None
        except (OSError, RuntimeError):  # The program's exit may show here first, or at its output.
            raise unreachable(_ENDED) from None

    def post_later(self, message: Message, options: McpSendOptions) -> None:
        if not self._is_new:
            self._write(message)

    @asynccontextmanager
    async def listening(self, listener: NotificationListener, options: McpSendOptions) -> AsyncIterator[bool]:
        if self._process is None:
            raise unreachable(_ENDED)
        self._listeners.append(listener)
        try:
            yield True
        finally:
            self._listeners.remove(listener)

    async def restart(self) -> None:
        await self._stop()

    async def close(self) -> None:
        self._is_closed = True
        await self._stop()

    async def _end_turn(self, request: Message, inbox: _Inbox | None) -> None:
        """Release the lock once an abandoned call has ended, or its next request would go to another caller."""
        try:
            if inbox and not self._unanswered:
                self._write(cancellation_of(request))
            for request_id in list(self._unanswered):
                self._write(declined(request_id))
            async with asyncio.timeout(_WIND_DOWN_SECONDS):
                while inbox and not _is_last(await inbox.get()):
                    pass
        except TimeoutError:
            await self._stop()
        finally:
            self._inboxes.pop(request.id, None)
            self._lock.release()

    async def _stop(self) -> None:
        async with self._starting:
            if self._process:
                await stop_program(self._process)
            if self._reading:
                await asyncio.wait([self._reading], timeout=_WIND_DOWN_SECONDS)
                self._reading.cancel()  # Something that left its process group may still hold its output.

    async def _next(self, inbox: _Inbox) -> Message | _QueuedCallFailure:
        try:
            async with asyncio.timeout(self._limits.upstream_silence_seconds):
                return await inbox.get()
        except TimeoutError:
            raise timed_out("tool server", self._limits.upstream_silence_seconds) from None

    @property
    def _is_behind(self) -> bool:
        """Whether the write buffer is full.

        Written data outlives its call, so a program that stalls is sent no more.
        """
        stdin = self._process.stdin if self._process else None
        most = max(self._limits.message_bytes, _MIN_WRITE_BUFFER_BYTES)
        return stdin is not None and not stdin.is_closing() and stdin.transport.get_write_buffer_size() > most

    async def _drain(self) -> None:
        if self._process and self._process.stdin:
            await self._process.stdin.drain()

    def _write(self, message: Message) -> None:
        if message.method is None:
            self._unanswered.discard(message.id)
        if self._process and self._process.stdin and not (self._process.stdin.is_closing() or self._is_behind):
            self._process.stdin.write(msgspec.json.encode(message) + b"\n")

    async def _start(self) -> None:
        async with self._starting:
            if self._is_closed:
                raise unreachable("its entry has changed")
            if self._process:
                return
            if self._reading:  # The last process may have closed its output and still be ending.
                await asyncio.wait([self._reading])
            loop = asyncio.get_running_loop()
            await asyncio.sleep(max(0, self._started_at + _PAUSE_SECONDS - loop.time()))
            self._process = await self._start_program()
            self._started_at = loop.time()
            reading = self._read(self._process, TimeSlice(("programs", CURRENT_CALLER.get())))
            self._is_new, self._reading = True, asyncio.create_task(reading, context=Context())

    async def _read(self, process: asyncio.subprocess.Process, time_slice: TimeSlice) -> None:
        try:
            with suppress(asyncio.IncompleteReadError, OSError):
                while process.stdout:
                    await self._read_line(process.stdout)
                    await time_slice.pause_if_spent()
        finally:
            self._process = None
            for inbox in self._inboxes.values():
                inbox.put_nowait(_QueuedCallFailure(unreachable(_ENDED), ends_call=True))
            for listener in self._listeners:
                listener.end(unreachable(_ENDED))
            await stop_program(process)

    async def _read_line(self, output: asyncio.StreamReader) -> None:
        """Read and deliver one line. A bad line fails only the call whose random id is in it.

        Lines that are not JSON-RPC are skipped, because many programs print a banner or a log.
        """
        fault, is_whole, piece, seen = None, False, b"", set[object]()
        while not is_whole:
            before = piece[-_OVERLAP_BYTES:]
            try:
                piece, is_whole = await output.readuntil(), True
                if fault is None and b'"jsonrpc"' in piece and piece.lstrip().startswith(b"{"):
                    self._deliver(await read_message(piece, self._limits))
            except asyncio.LimitOverrunError as overrun:
                piece = await output.readexactly(overrun.consumed)
                fault = invalid_result(f"it is over the limit message_bytes ({self._limits.message_bytes})")
            except Refusal as refusal:
                fault = refusal
            if fault:
                piece = before + piece
                seen.update(mark for mark in (*self._inboxes, '"method"', '"id"') if str(mark).encode() in piece)
        if fault:
            named = [inbox for request_id, inbox in self._inboxes.items() if request_id in seen]
            if not named and self._takes_requests and seen >= {'"method"', '"id"'}:  # It is the program's request.
                named = [self._takes_requests]
            for inbox in named:
                if inbox.qsize() <= 2 * _MAX_UNREAD:
                    inbox.put_nowait(_QueuedCallFailure(fault, ends_call='"method"' not in seen))

    def _deliver(self, message: Message) -> None:
        if message.method is None:
            inbox = self._inboxes.get(message.id)
            room = _MAX_UNREAD_OF_SUBSCRIPTION + 1 if message.id in self._subscriptions else 2 * _MAX_UNREAD + 1
        elif message.id is None:
            inbox, room = self._inbox_for(message)
            for listener in () if inbox else self._listeners:
                listener.offer(message)
        else:
            inbox, room = self._takes_requests, 2 * _MAX_UNREAD
            if message.method == "ping" or inbox is None or inbox.qsize() >= room:
                self._write(Message("2.0", message.id, result={}) if message.method == "ping" else declined(message.id))
                return
            self._unanswered.add(message.id)
        if inbox and inbox.qsize() < room:
            inbox.put_nowait(message)

    def _inbox_for(self, notification: Message) -> tuple[_Inbox | None, int]:
        """Return the inbox of the request that a notification is about, and how many messages it may hold."""
        params = notification.params or {}
        if (subscription := str(notification.meta.get(f"{PROTOCOL}subscriptionId"))) in self._subscriptions:
            return self._inboxes[subscription], _MAX_UNREAD_OF_SUBSCRIPTION
        if notification.method == "notifications/cancelled" and str(params.get("requestId")) in self._subscriptions:
            return self._inboxes[params["requestId"]], _MAX_UNREAD_OF_SUBSCRIPTION + 1
        if notification.method == "notifications/message":  # It names no request, so there must be only one.
            calls = self._inboxes.keys() - self._subscriptions
            return self._inboxes[calls.pop()] if len(calls) == 1 and calls <= self._taking_logs else None, _MAX_UNREAD
        return self._inboxes.get(str(params.get("progressToken"))), _MAX_UNREAD
