"""A session stream is the one event stream of an HTTP session, which the session's calls and listeners share."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import aclosing, contextmanager, suppress

from a2a_gateway.errors import Refusal
from a2a_gateway.protocol.mcp import Message, declined
from a2a_gateway.upstream.mcp.errors import unreachable
from a2a_gateway.upstream.mcp.listener import NotificationListener
from a2a_gateway.upstream.refresh import BackgroundTasks

CallInbox = asyncio.Queue[Message | Exception | None]
"""The messages for one request. An exception or None ends them."""
_Reply = Callable[[Message], Awaitable[None]]
_MAX_UNREAD = 64


class SessionStream:
    """A session stream reads in the background, and passes each message to the call or the listeners that it is for."""

    def __init__(self, idle_seconds: float) -> None:
        """The stream closes when it has had no call and no listener for `idle_seconds`."""
        self._idle_seconds = idle_seconds
        self.inboxes: dict[object, CallInbox] = {}
        self._askable: list[CallInbox] = []
        self._taking_logs: set[object] = set()
        self._listeners: list[NotificationListener] = []
        self._reading: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self.ready = asyncio.Event()
        """It is set when the stream has opened, or has ended."""
        self.has_ended = True
        self.failure: Refusal | None = None

    def start(self, messages: AsyncGenerator[Message], reply: _Reply, tasks: BackgroundTasks) -> None:
        """Begin to read, or begin again after the stream has ended."""
        self.has_ended, self.failure = False, None
        self.ready.clear()
        self._reading = tasks.start(self._read(messages, reply))

    def close(self) -> None:
        if self._reading:
            self._reading.cancel()
        self._end(None)

    @contextmanager
    def calling(self, request: Message, *, takes_requests: bool, takes_logs: bool = True) -> Iterator[CallInbox]:
        inbox = self.inboxes[request.id] = CallInbox()
        if takes_logs:
            self._taking_logs.add(request.id)
        if takes_requests:
            self._askable.append(inbox)
        try:
            yield inbox
        finally:
            del self.inboxes[request.id]
            self._taking_logs.discard(request.id)
            if takes_requests:
                self._askable.remove(inbox)
            self._close_when_idle()

    @contextmanager
    def listening(self, listener: NotificationListener) -> Iterator[None]:
        self._listeners.append(listener)
        try:
            yield
        finally:
            self._listeners.remove(listener)
            self._close_when_idle()

    def _close_when_idle(self, *, is_due: bool = False) -> None:
        if self._timer:
            self._timer.cancel()
        if self.inboxes or self._listeners or self.has_ended:
            return
        if is_due or not self._idle_seconds:
            self.close()
        else:
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(self._idle_seconds, lambda: self._close_when_idle(is_due=True))

    async def _read(self, messages: AsyncGenerator[Message], reply: _Reply) -> None:
        failure = None
        try:
            async with aclosing(messages):
                async for message in messages:
                    await self._deliver(message, reply)
        except Refusal as refusal:
            failure = refusal
        finally:
            if self._reading is asyncio.current_task():
                self._end(failure)

    def _end(self, failure: Refusal | None) -> None:
        self.has_ended, self.failure, self._reading = True, failure, None
        self.ready.set()
        for listener in self._listeners:
            listener.end(failure or unreachable("the stream ended"))

    async def _deliver(self, message: Message, reply: _Reply) -> None:
        if message.method is None:
            inbox, room = self.inboxes.get(message.id), 2 * _MAX_UNREAD + 1
        elif message.id is not None:
            # The request names no call, and one tool must not ask with another tool's permission.
            inbox, room = self._askable[0] if len(self._askable) == 1 else None, 2 * _MAX_UNREAD
            if message.method == "ping" or inbox is None or inbox.qsize() >= room:
                with suppress(Refusal):
                    is_ping = message.method == "ping"
                    await reply(Message("2.0", message.id, result={}) if is_ping else declined(message.id))
                return
        elif message.method == "notifications/progress":
            inbox, room = self.inboxes.get(str((message.params or {}).get("progressToken"))), _MAX_UNREAD
        elif message.method == "notifications/message" and len(self.inboxes) == 1 and self._taking_logs:
            inbox, room = next(iter(self.inboxes.values())), _MAX_UNREAD
        else:
            for listener in self._listeners:
                listener.offer(message)
            return
        if inbox and inbox.qsize() < room:
            inbox.put_nowait(message)
