"""Clocks that a test controls: the system's, which it can step, and a forked gateway's, which it can freeze."""

import functools
import json
import mmap
import struct
import time

from a2a_gateway._lib import clock

_OFFSET = struct.Struct("d")
_READING = struct.Struct("dd")
_time, _time_ns = time.time, time.time_ns


def _follow(path, patch=setattr):
    with path.open("r+b") as file:
        shared = mmap.mmap(file.fileno(), _OFFSET.size)
    patch(time, "time", lambda: _time() + _OFFSET.unpack_from(shared)[0])
    patch(time, "time_ns", lambda: _time_ns() + int(_OFFSET.unpack_from(shared)[0] * 1e9))
    return shared


def _shift(seconds):
    time.time, time.time_ns = lambda: _time() + seconds, lambda: _time_ns() + seconds * 10**9


def machine_clock_off_by(seconds):
    """Return the `prepare` of a gateway whose system's clock alone is wrong."""
    return functools.partial(_shift, seconds)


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


def _follow_when_frozen(path):
    with path.open("r+b") as file:
        shared, running = mmap.mmap(file.fileno(), _READING.size), clock._read_clocks
    clock._RECENT_SECONDS = 0
    clock._read_clocks = lambda: reading if any(reading := _READING.unpack_from(shared)) else running()


class FreezableClock:
    """Once it is frozen, a forked gateway's time passes only by `advance`, however long a restart takes."""

    def __init__(self, gateway):
        self._path = gateway.home.parent / "clock-reading"
        self._path.write_bytes(_READING.pack(0, 0))
        gateway.prepare = functools.partial(_follow_when_frozen, self._path)

    def freeze(self):
        self._write(*clock._read_clocks())

    def advance(self, seconds):
        self._write(*(each + seconds for each in _READING.unpack(self._path.read_bytes())))

    def _write(self, system, monotonic):
        with self._path.open("r+b") as file:
            file.write(_READING.pack(system, monotonic))
