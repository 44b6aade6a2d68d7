"""The data folder: its paths, and the lock that makes one process its only user."""

import fcntl
import os
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from a2a_gateway._lib.files import move, sync_path
from a2a_gateway.errors import GatewayError

RETRY_SECONDS = 0.05


class StoreInUse(GatewayError):
    pass


@dataclass(frozen=True)
class DataFolder:
    root: Path

    @property
    def database(self) -> Path:
        return self.root / "store.duckdb"

    @property
    def journal(self) -> Path:
        return self.root / "journal"

    @property
    def snapshots(self) -> Path:
        return self.root / "snapshots"

    @property
    def watermark(self) -> Path:
        return self.root / "acknowledged"

    @property
    def set_aside(self) -> Path:
        return self.root / "set-aside"

    @property
    def drafts(self) -> Path:
        return self.root / "drafts"

    @property
    def keys(self) -> Path:
        """The key index, which is made again from the database."""
        return self.root / "keys"

    @property
    def index(self) -> Path:
        """Search's, which is made again from the store."""
        return self.root / "index"

    def make(self) -> None:
        """Also clears the drafts, and DuckDB's spill files, that a crash left. They are only ever copies."""
        for leftover in (self.drafts, *self.root.glob("*.duckdb.tmp"), *self.snapshots.glob("*.duckdb.tmp")):
            shutil.rmtree(leftover, ignore_errors=True)
        for folder in (self.root, self.journal, self.snapshots, self.drafts):
            folder.mkdir(mode=0o700, exist_ok=True)
        sync_path(self.root)

    def new_draft(self) -> Path:
        """A path on the same file system as the store, so that a rename from it is atomic."""
        return self.drafts / f"draft_{secrets.token_hex(6)}.duckdb"

    def move_aside(self, path: Path) -> None:
        move(path, self.place_aside(path.name))

    def files_set_aside(self) -> list[str]:
        return list(map(self.name_of, self.paths_set_aside()))

    def paths_set_aside(self) -> list[Path]:
        return sorted(self.set_aside.glob("*"))

    def name_of(self, path: Path) -> str:
        """From the home."""
        return str(path.relative_to(self.root.parent))

    def place_aside(self, name: str) -> Path:
        """A new path for a damaged file. Nothing that may hold data is ever deleted by recovery."""
        self.set_aside.mkdir(mode=0o700, exist_ok=True)
        return self.set_aside / f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{secrets.token_hex(3)}-{name}"

    @contextmanager
    def locked(self, wait_seconds: float) -> Iterator[None]:
        """The lock is on the folder itself, so there is no lock file to go stale or be deleted."""
        descriptor = os.open(self.root, os.O_RDONLY)
        try:
            deadline = time.monotonic() + wait_seconds
            while not _try_lock(descriptor, fcntl.LOCK_EX):
                if time.monotonic() >= deadline:
                    raise StoreInUse(f"the store in {self.root} is in use; is another gateway running on it?")
                time.sleep(RETRY_SECONDS)
            yield
        finally:
            os.close(descriptor)

    def is_in_use(self) -> bool:
        try:
            descriptor = os.open(self.root, os.O_RDONLY)
        except FileNotFoundError:
            return False
        try:
            return not _try_lock(descriptor, fcntl.LOCK_SH)
        finally:
            os.close(descriptor)


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
