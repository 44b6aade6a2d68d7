"""A small disk for a gateway. The store's files are real, and only the disk's size is made up."""

import contextlib
import shutil
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

from a2a_gateway.cli.main import main


def used_by(folder):
    total = 0
    for path in folder.rglob("*"):
        with contextlib.suppress(FileNotFoundError):
            total += path.stat().st_size
    return total


def _pretend(data, total, taken_file):
    def disk_usage(_):
        free = max(0, total - int(taken_file.read_text()) - used_by(data))
        return SimpleNamespace(total=total, used=total - free, free=free)

    shutil.disk_usage = disk_usage


class SmallDisk:
    """It reports the free space that the gateway's files and another program's would leave."""

    def __init__(self, gateway, total):
        self.data, self.total, self._taken = gateway.home / "data", total, gateway.home.with_name("taken")
        self.take(0)
        if gateway.forks:
            gateway.prepare = partial(_pretend, self.data, total, self._taken)
        else:
            gateway.program = [sys.executable, "-m", __name__, self.data, str(total), self._taken]

    @property
    def free(self):
        return self.total - int(self._taken.read_text()) - used_by(self.data)

    def take(self, size):
        """As another program would."""
        (draft := self._taken.with_suffix(".new")).write_text(str(size))
        draft.replace(self._taken)

    def leave_free(self, size):
        self.take(self.total - used_by(self.data) - size)


if __name__ == "__main__":
    _pretend(Path(sys.argv.pop(1)), int(sys.argv.pop(1)), Path(sys.argv.pop(1)))
    main()
