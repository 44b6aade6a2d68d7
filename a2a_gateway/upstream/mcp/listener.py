"""A notification listener selects and queues a server's own notifications for one consumer."""

import asyncio
from collections import deque
from collections.abc import Callable, Collection

from a2a_gateway.errors import Refusal
from a2a_gateway.protocol.mcp import Json, Message
from a2a_gateway.upstream.mcp.errors import unreachable

ACKNOWLEDGED = "notifications/subscriptions/acknowledged"
_UPDATED, _LOGGED = "notifications/resources/updated", "notifications/message"
_MAX_UNREAD_LOGS, _MAX_UNREAD, _MAX_URI_CHARACTERS = 64, 1024, 8192


def notification_filter(lists: Collection[str], uris: Collection[str]) -> Json:
    """Return the `notifications` of a `subscriptions/listen` request or of its acknowledgment."""
    return {f"{name}ListChanged": True for name in lists} | ({"resourceSubscriptions": list(uris)} if uris else {})


class NotificationListener:
    """A notification listener never makes the server wait. A notification that is already queued is not added again."""

    def __init__(self, lists: Collection[str], uris: Collection[str], wants_level: Callable[[str], bool]) -> None:
        self._changes = {f"notifications/{name}/list_changed" for name in lists}
        self._uris, self._wants_level = tuple(uris), wants_level
        self._unread, self._has_news = deque[Message](), asyncio.Event()
        self._failure: Refusal | None = None

    def selected(self, message: Message) -> Message | None:
        """Return a notification with only the members that its method defines, or None if it is not wanted."""
        params = message.params or {}
        if message.method in self._changes:
            return Message("2.0", method=message.method)
        if message.method == _UPDATED and isinstance(uri := params.get("uri"), str):
            # A server may name a part of the resource that was subscribed to.
            is_wanted = len(uri) <= _MAX_URI_CHARACTERS and uri.startswith(self._uris)
            return Message("2.0", method=_UPDATED, params={"uri": uri}) if is_wanted else None
        if message.method == _LOGGED and self._wants_level(str(params.get("level"))):
            kept: Json = {name: params[name] for name in ("level", "logger", "data") if name in params}
            return Message("2.0", method=_LOGGED, params=kept)
        return None

    def offer(self, message: Message) -> None:
        if (wanted := self.selected(message)) is None or self._failure:
            return
        if len(self._unread) >= _MAX_UNREAD:
            self.end(unreachable("it sends notifications faster than they are read"))
        elif len(self._unread) < _MAX_UNREAD_LOGS if wanted.method == _LOGGED else wanted not in self._unread:
            self._unread.append(wanted)
            self._has_news.set()

    def end(self, failure: Refusal) -> None:
        self._failure = self._failure or failure
        self._has_news.set()

    async def next(self) -> Message:
        """Wait for a notification. Raises Refusal once the listener has ended and all were read."""
        while not self._unread:
            if self._failure:
                raise self._failure
            self._has_news.clear()
            await self._has_news.wait()
        return self._unread.popleft()
