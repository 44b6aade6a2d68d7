"""Which connections stay when there is not room for all of them, or for all that they leave unread."""

import logging
import math
import time
from collections import Counter, OrderedDict
from typing import Protocol

log = logging.getLogger(__name__)

_WARNING_SECONDS = 60


class Occupant(Protocol):
    @property
    def caller(self) -> str:
        """Whose authenticated call is under way on it, if one is."""

    @property
    def waits_for_its_caller(self) -> bool:
        """To send the rest of that call, or to read its answer."""

    def cut_off(self) -> None: ...


class Occupancy:
    def __init__(self, most_connections: int, most_unread_bytes: int) -> None:
        self.most_connections, self._most_unread_bytes = most_connections, most_unread_bytes
        self._fair_share = max(4, most_connections // 32)
        self._open: OrderedDict[Occupant, None] = OrderedDict()
        """The one that was used longest ago is first."""
        self._unread: dict[Occupant, int] = {}
        self._unread_bytes = 0
        self._warned_at: dict[str, float] = {}

    @property
    def is_full(self) -> bool:
        return len(self._open) >= self.most_connections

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

    def enter(self, occupant: Occupant) -> None:
        self._open[occupant] = None

    def note_use(self, occupant: Occupant) -> None:
        if occupant in self._open:
            self._open.move_to_end(occupant)

    def note_unread(self, occupant: Occupant, size: int) -> None:
        """Over the limit, the caller with most unread loses its connection that is longest behind."""
        self._unread_bytes += size - self._unread.pop(occupant, 0)
        if size:
            self._unread[occupant] = size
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

    def leave(self, occupant: Occupant) -> None:
        self._open.pop(occupant, None)
        self.note_unread(occupant, 0)

    def _evict(self, occupant: Occupant) -> None:
        self.leave(occupant)
        occupant.cut_off()
