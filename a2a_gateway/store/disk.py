"""The disk monitor measures free space, keeps a reserve for the admin, and estimates how long the rest will last."""

import asyncio
import logging
import math
import os
import shutil
import statistics
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from rich.filesize import decimal

from a2a_gateway.config.limits import MIB
from a2a_gateway.config.settings import DAY, StoreSettings
from a2a_gateway.errors import GatewayError
from a2a_gateway.store.folder import DataFolder, wal_files
from a2a_gateway.store.journal.files import segments_within
from a2a_gateway.store.snapshots import snapshots

log = logging.getLogger(__name__)

DiskState = Literal["ok", "no_writes", "deletes_only", "admins_only"]
REFUSED: dict[DiskState, str] = {
    "no_writes": "writes to the store are refused",
    "deletes_only": "all calls but deletes and the admin's are refused",
    "admins_only": "all calls but the admin's are refused",
}

RESERVE_FILE = "reserve"
SAMPLE_SECONDS = 30
LEAST_MEASURED_SECONDS = 300
_MOST_HELD_BYTES = 32 * MIB
_HELD_PARTS = 4
_ROW_GROUP_BYTES = 512 * MIB  # At most: 122,880 pieces of large values.
_LEAST_SNAPSHOT_BYTES = 4 * MIB  # Each table takes a block, which a young database has only in its WAL.
_FRESH_SECONDS = 0.1
_NOTICE_DAYS = 14
# A shorter measurement mostly reflects one checkpoint or snapshot, so it warns only if less than a day is left.
_TRUSTED_SECONDS = 3600


@dataclass(frozen=True)
class DiskSpace:
    """Disk space is the free space at one moment, and the reserve that must stay free.

    The reserve is the room for a purge plus three margins: one for the admin, one for deletes and one for other calls.
    """

    free_bytes: int
    purge_bytes: int
    """The free space that a purge needs, as it copies the database and each snapshot, one at a time."""
    margin_bytes: int
    checkpoint_bytes: int = 0
    """The space that writes leave above the margins, so that their next checkpoint takes nothing from other calls."""

    @property
    def reserve_bytes(self) -> int:
        """The space that writes must leave free."""
        return self.purge_bytes + 3 * self.margin_bytes + self.checkpoint_bytes

    @cached_property
    def writable_bytes(self) -> int:
        return self.free_bytes - self.reserve_bytes

    @cached_property
    def state(self) -> DiskState:
        if not self.margin_bytes or self.writable_bytes >= 0:
            return "ok"
        margins = (self.free_bytes - self.purge_bytes) / self.margin_bytes
        return "no_writes" if margins >= 2 else "deletes_only" if margins >= 1 else "admins_only"


def measure_space(folder: DataFolder, settings: StoreSettings) -> DiskSpace:
    """Measure the disk. The reserve grows with the store and not with the disk, but is less on a small disk."""
    disk = shutil.disk_usage(folder.root)
    if not settings.reserve_bytes:
        return DiskSpace(disk.free, 0, 0)
    largest = max(
        database := _database_bytes(folder),
        min(settings.segment_bytes, disk.total // 8),
        *(size_of([snapshot.path]) for snapshot in snapshots(folder)),
    )
    # A purge, a snapshot or a second key index that is under way is using the room that was kept for it.
    in_use = size_of([*folder.drafts.glob("*"), *sorted(folder.keys.glob("*.sqlite"))[1:]])
    # A checkpoint writes a table's last row group anew, which can double a small file, and a purge's room with it.
    checkpoint = 2 * min(database, _ROW_GROUP_BYTES)
    return DiskSpace(disk.free, max(0, largest - in_use), min(settings.reserve_bytes, disk.total // 16), checkpoint)


def require_room_for_snapshot(folder: DataFolder, settings: StoreSettings, epoch: str) -> None:
    """Raise GatewayError if a snapshot would use the reserve.

    A snapshot may borrow a purge's room, since the two never run together, if dropping older files gives it back.
    """
    space, size = measure_space(folder, settings), max(_database_bytes(folder), _LEAST_SNAPSHOT_BYTES)
    if not space.margin_bytes:
        return
    existing, freed = snapshots(folder, epoch), 0
    if (dropped := len(existing) + 1 - settings.snapshots_kept) >= 0:
        oldest_kept = existing[dropped].sequence if dropped < len(existing) else math.inf
        needless = segments_within(folder.journal, oldest_kept)
        freed = size_of([*(snapshot.path for snapshot in existing[:dropped]), *needless])
    needed = max(size + space.margin_bytes, space.reserve_bytes + size - freed if size > freed else 0)
    if space.free_bytes < needed:
        shortage = f"it needs {decimal(needed)} free, and there is {decimal(space.free_bytes)}"
        raise GatewayError(f"a snapshot would use the disk's reserve: {shortage}")


class DiskMonitor:
    """The monitor watches the store's disk. It holds some space in a file, for when another program fills the disk."""

    def __init__(self, folder: DataFolder, settings: StoreSettings) -> None:
        self._folder, self._settings, self._file = folder, settings, folder.root / RESERVE_FILE
        self._space, self._measured_at = DiskSpace(0, 0, 0), 0.0
        self._has_recovered = False
        self._samples: deque[tuple[float, int]] = deque(maxlen=DAY // SAMPLE_SECONDS)

    @property
    def space(self) -> DiskSpace:
        """The latest measurement, which is at most a moment old."""
        return self._space if time.monotonic() - self._measured_at < _FRESH_SECONDS else self.measure()

    def measure(self) -> DiskSpace:
        before, self._measured_at = self._space.state, time.monotonic()
        with suppress(OSError):  # The store reports a folder that cannot be read.
            self._space = measure_space(self._folder, self._settings)
        if (state := self._space.state) != before:
            if state == "ok":
                self._has_recovered = True
                log.warning("the disk has room again, and every call is served")
            else:
                log.error("THE DISK IS NEARLY FULL, with %s free: %s", decimal(self._space.free_bytes), REFUSED[state])
        return self._space

    def has_room_again(self) -> bool:
        """Whether room has come back since this was last asked."""
        answer, self._has_recovered = self._has_recovered, False
        return answer

    def make_room_for_admin(self, *, store_is_failing: bool = False) -> None:
        """Free a part of the held space if the admin needs it. Only a part, as the other program may take that too."""
        space = self.measure()
        part = self._wanted_bytes // _HELD_PARTS
        is_needed = space.free_bytes < part // 2 or (store_is_failing and space.state == "admins_only")
        if is_needed and (held := size_of([self._file])):
            log.warning("the disk is full, so a part of data/%s is given up", RESERVE_FILE)
            with suppress(OSError):
                os.truncate(self._file, max(0, held - part))

    async def keep_reserve(self) -> None:
        """Refill the held space, or free its first part on a full disk so that DuckDB can finish its work."""
        space, held, wanted = self.measure(), size_of([self._file]), self._wanted_bytes
        if held == wanted:
            self.make_room_for_admin()
        elif held > wanted or space.free_bytes - (wanted - held) >= space.purge_bytes + 2 * space.margin_bytes:
            await asyncio.to_thread(_allocate, self._file, wanted)

    async def sample_growth(self) -> None:
        """Record the store's size. The database counts twice, since the room for a purge grows with it."""
        folder = self._folder

        def needed_bytes() -> int:
            lasting = (path for path in folder.root.rglob("*") if folder.drafts not in path.parents)
            return size_of(path for path in lasting if path != self._file) + _database_bytes(folder)

        self._samples.append((time.monotonic(), await asyncio.to_thread(needed_bytes)))

    @property
    def measured_seconds(self) -> float:
        return self._samples[-1][0] - self._samples[0][0] if self._samples else 0

    @property
    def growth_bytes_a_day(self) -> float | None:
        """The trend over the last day, or since the start. It is None until there are enough samples."""
        if self.measured_seconds < LEAST_MEASURED_SECONDS:
            return None
        times, sizes = zip(*self._samples, strict=True)
        return max(0, statistics.linear_regression(times, sizes).slope * DAY)

    @property
    def days_left(self) -> float | None:
        """The days until writes are refused, or None if the growth is unknown or zero."""
        if (writable := self.space.writable_bytes) <= 0:
            return 0
        return writable / growth if (growth := self.growth_bytes_a_day) else None

    @property
    def is_nearly_full(self) -> bool:
        """Whether writes have less than a margin of space left, or will use up their space within days."""
        days, notice_days = self.days_left, _NOTICE_DAYS if self.measured_seconds >= _TRUSTED_SECONDS else 1
        return self.space.writable_bytes < self.space.margin_bytes or (days is not None and days < notice_days)

    @property
    def _wanted_bytes(self) -> int:
        return min(_MOST_HELD_BYTES, self._space.margin_bytes)


def _allocate(path: Path, size: int) -> None:
    with open(path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        if (more := size - file.tell()) <= 0:
            file.truncate(size)
        elif allocate := getattr(os, "posix_fallocate", None):
            allocate(file.fileno(), 0, size)
        else:  # macOS
            file.write(bytes(more))


def _database_bytes(folder: DataFolder) -> int:
    return size_of([folder.database, *wal_files(folder.database)])


def size_of(paths: Iterable[Path]) -> int:
    """Return the total size of the files, leaving out any that is removed meanwhile."""
    total = 0
    for path in paths:
        with suppress(FileNotFoundError):
            total += path.stat().st_size
    return total
