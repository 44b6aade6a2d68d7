"""Which connections stay when there is not room for all of them, or for all that they leave unread."""

from collections import OrderedDict
from typing import Protocol


class Occupant(Protocol):
    @property
    def serves_a_caller(self) -> bool:
        """An authenticated call is under way on it."""

    def cut_off(self) -> None: ...


class Occupancy:
    def __init__(self, most_connections: int, most_unread_bytes: int) -> None:
        self.most_connections, self._most_unread_bytes = most_connections, most_unread_bytes
        self._open: OrderedDict[Occupant, None] = OrderedDict()
        """The one that began a request longest ago is first."""
        self._unread: dict[Occupant, int] = {}
        self._unread_bytes = 0

    @property
    def is_full(self) -> bool:
        return len(self._open) >= self.most_connections

    def make_room(self) -> bool:
        """Turning the newcomer away instead would let idle strangers shut everyone out."""
        for _ in range(len(self._open)):
            oldest = next(iter(self._open))
            if not oldest.serves_a_caller:
                self._evict(oldest)
                return True
            self._open.move_to_end(oldest)
        return False

    def enter(self, occupant: Occupant) -> None:
        self._open[occupant] = None

    def note_request(self, occupant: Occupant) -> None:
        if occupant in self._open:
            self._open.move_to_end(occupant)

    def note_unread(self, occupant: Occupant, size: int) -> None:
        """Over the limit, those that have been behind for longest go. The newest stays, whatever its size."""
        self._unread_bytes += size - self._unread.pop(occupant, 0)
        if size:
            while self._unread and self._unread_bytes > self._most_unread_bytes:
                self._evict(next(iter(self._unread)))
            self._unread[occupant] = size

    def leave(self, occupant: Occupant) -> None:
        self._open.pop(occupant, None)
        self.note_unread(occupant, 0)

    def _evict(self, occupant: Occupant) -> None:
        self.leave(occupant)
        occupant.cut_off()
