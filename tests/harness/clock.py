"""A system's clock that a test can step, for a forked gateway and for the test's own process alike."""

import functools
import json
import mmap
import struct
import time

_OFFSET = struct.Struct("d")
_time, _time_ns = time.time, time.time_ns


def _follow(path, patch=setattr):
    with path.open("r+b") as file:
        shared = mmap.mmap(file.fileno(), _OFFSET.size)
    patch(time, "time", lambda: _time() + _OFFSET.unpack_from(shared)[0])
    patch(time, "time_ns", lambda: _time_ns() + int(_OFFSET.unpack_from(shared)[0] * 1e9))
    return shared


class SystemClock:
    """The monotonic clock is left alone, as it is by a real step."""

    def __init__(self, gateway, monkeypatch):
        self._gateway, path = gateway, gateway.home.parent / "clock-offset"
        path.write_bytes(_OFFSET.pack(0))
        self._shared, gateway.prepare = _follow(path, monkeypatch.setattr), functools.partial(_follow, path)

    def step(self, seconds):
        self._shared[:] = _OFFSET.pack(_OFFSET.unpack_from(self._shared)[0] + seconds)

    def reset(self):
        """A module that was first imported meanwhile may keep the patched function."""
        self._shared[:] = _OFFSET.pack(0)

    def reboot(self):
        """The stopped gateway will find that the monotonic clock has begun again."""
        path = self._gateway.home / "data/clock"
        path.write_text(json.dumps(json.loads(path.read_text()) | {"boot": "an earlier one"}))
