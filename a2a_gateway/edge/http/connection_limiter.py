"""Limits on the number of open connections, and on the response bytes that they leave unread."""

import logging
import math
import time
from collections import Counter, OrderedDict
from typing import Protocol

log = logging.getLogger(__name__)

_WARNING_SECONDS = 60


class EvictableConnection(Protocol):
    """The view that the limiter has of a connection."""

    @property
    def caller(self) -> str:
        """The authenticated caller whose call is in progress on this connection, or an empty string."""

    @property
    def waits_for_caller(self) -> bool:
        """Whether the gateway is waiting for that caller to finish its request or to read the response."""

    def cut_off(self) -> None: ...


class ConnectionLimiter:
    """The connection limiter evicts idle or slow connections when there are too many, or too much is unread."""

    def __init__(self, max_connections: int, max_unread_bytes: int) -> None:
        self.max_connections, self._max_unread_bytes = max_connections, max_unread_bytes
        self._fair_share = max(4, max_connections // 32)
        self._open: OrderedDict[EvictableConnection, None] = OrderedDict()
        """The open connections, least recently used first."""
        self._unread: dict[EvictableConnection, int] = {}
        self._unread_bytes = 0
        self._warned_at: dict[str, float] = {}

    @property
    def is_full(self) -> bool:
        return len(self._open) >= self.max_connections

    def make_room(self) -> bool:
        """Evict an idle connection, or a slow connection of a caller over its share. Return whether any was evicted.

        Refusing the new connection instead would let idle unauthenticated connections, or one slow caller, lock
        everyone out.
        """
        by_caller: Counter[str] | None = None
        for _ in range(len(self._open)):
            oldest = next(iter(self._open))
            if (caller := oldest.caller) and oldest.waits_for_caller:
                by_caller = by_caller or Counter(each.caller for each in self._open)
                may_stay = by_caller[caller] <= self._fair_share
            else:
                may_stay = bool(caller)
            if not may_stay:
                self._evict(oldest)
                return True
            self._open.move_to_end(oldest)
        return False

    def enter(self, connection: EvictableConnection) -> None:
        self._open[connection] = None

    def note_use(self, connection: EvictableConnection) -> None:
        if connection in self._open:
            self._open.move_to_end(connection)

    def note_unread(self, connection: EvictableConnection, size: int) -> None:
        """Record a connection's unread bytes.

        Over the limit, the caller with the most unread bytes loses the connection that has been stalled longest.
        """
        self._unread_bytes += size - self._unread.pop(connection, 0)
        if size:
            self._unread[connection] = size
        while size and len(self._unread) > 1 and self._unread_bytes > self._max_unread_bytes:
            by_caller = Counter[str]()
            for each, unread in self._unread.items():
                by_caller[each.caller] += unread
            largest = max(self._unread, key=lambda each: by_caller[each.caller])
            detail = f"; its caller's uid: {largest.caller or 'none'}"
            self.warn("over the limit unread_bytes, an answer was cut off", detail)
            self._evict(largest)

    def warn(self, message: str, detail: str = "") -> None:
        """Log a warning, but each `message` at most once a minute."""
        if time.monotonic() - self._warned_at.get(message, -math.inf) >= _WARNING_SECONDS:
            self._warned_at[message] = time.monotonic()
            log.warning("%s%s", message, detail)

    def leave(self, connection: EvictableConnection) -> None:
        self._open.pop(connection, None)
        self.note_unread(connection, 0)

    def _evict(self, connection: EvictableConnection) -> None:
        self.leave(connection)
        connection.cut_off()
