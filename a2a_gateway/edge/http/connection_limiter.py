"""Which connections stay when there is not room for all of them, or for all that they leave unread."""

import logging
import math
import time
from collections import Counter, OrderedDict
from typing import Protocol

log = logging.getLogger(__name__)

_WARNING_SECONDS = 60


class EvictableConnection(Protocol):
    @property
    def caller(self) -> str:
        """Whose authenticated call is under way on it, if one is."""

    @property
    def waits_for_its_caller(self) -> bool:
        """To send the rest of that call, or to read its answer."""

    def cut_off(self) -> None: ...


class ConnectionLimiter:
    def __init__(self, max_connections: int, most_unread_bytes: int) -> None:
        self.max_connections, self._most_unread_bytes = max_connections, most_unread_bytes
        self._fair_share = max(4, max_connections // 32)
        self._open: OrderedDict[EvictableConnection, None] = OrderedDict()
        """The one that was used longest ago is first."""
        self._unread: dict[EvictableConnection, int] = {}
        self._unread_bytes = 0
        self._warned_at: dict[str, float] = {}

    @property
    def is_full(self) -> bool:
        return len(self._open) >= self.max_connections

    def make_room(self) -> bool:
        """Turning the newcomer away instead would let idle strangers, or one caller that dawdles, shut everyone out."""
        by_caller: Counter[str] | None = None
        for _ in range(len(self._open)):
            oldest = next(iter(self._open))
            if (caller := oldest.caller) and oldest.waits_for_its_caller:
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
        """Over the limit, the caller with most unread loses its connection that is longest behind."""
        self._unread_bytes += size - self._unread.pop(connection, 0)
        if size:
            self._unread[connection] = size
        while size and len(self._unread) > 1 and self._unread_bytes > self._most_unread_bytes:
            by_caller = Counter[str]()
            for each, unread in self._unread.items():
                by_caller[each.caller] += unread
            greediest = max(self._unread, key=lambda each: by_caller[each.caller])
            self.warn(
                "over the limit unread_bytes, an answer was cut off",
                f"; its caller's uid: {greediest.caller or 'none'}",
            )
            self._evict(greediest)

    def warn(self, message: str, detail: str = "") -> None:
        """Each message once a minute at most."""
        if time.monotonic() - self._warned_at.get(message, -math.inf) >= _WARNING_SECONDS:
            self._warned_at[message] = time.monotonic()
            log.warning("%s%s", message, detail)

    def leave(self, connection: EvictableConnection) -> None:
        self._open.pop(connection, None)
        self.note_unread(connection, 0)

    def _evict(self, connection: EvictableConnection) -> None:
        self.leave(connection)
        connection.cut_off()
