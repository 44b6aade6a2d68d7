"""The gateway's own clock gives every time that the gateway both writes and reads. It never goes back.

A time that a peer wrote, or will read, goes by the system's clock instead. `ahead` converts between the two.
On a replica, "the system's clock" is that of the PostgreSQL server, which all replicas share. Its own is ignored.
"""

import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import msgspec

STEP_SECONDS = 1
"""The system's clock has stepped if it and the monotonic clock disagree by more than this between two readings."""
LARGE_STEP_SECONDS = 600
"""A large step is less than any mistake about a time zone, and more than a clock drifts between two settings."""
LONGEST_FOLLOWED_SECONDS = 180 * 86_400
"""A virtual machine may be paused this long. A longer step is likelier a mistake, and what it dated would stay so."""
LONG_STOP_SECONDS = 7 * 86_400
"""A longer stop across a reboot pauses retention. Any stop counts in full, or an old home's tokens would be valid."""
PAUSE_SECONDS = 86_400
"""How long retention waits for an admin. It then goes on without counting the step, or the disk would fill."""

_SLEW_RATE = 0.99
_READING_SECONDS = 0.0001
_RECENT_SECONDS = 0.01  # Going on from a reading this old, `now` is at most 0.1 ms behind a full reading.
_STEPS_KEPT = 16
# These go on while the machine sleeps, which time.monotonic does not. Only Linux has the first.
_MONOTONIC = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
read_monotonic = partial(time.clock_gettime, _MONOTONIC)


class ClockReading(msgspec.Struct, frozen=True):
    """A reading is the three clocks at one moment, and what is in doubt about the gateway's."""

    now: float
    system: float
    monotonic: float
    unconfirmed: float = 0
    """The seconds of large steps forward that `now` includes, and that no admin has accepted."""
    doubted_since: float | None = None
    """When the first large step forward that is still open was seen, whether or not it was followed."""

    @property
    def ahead(self) -> float:
        """The gateway's lead over the system's clock. It is negative while a step forward is not followed."""
        return self.now - self.system

    @property
    def retention_time(self) -> float | None:
        """A time that has passed whichever clock is right, or None while retention is paused."""
        if self.doubted_since is not None and self.now < self.doubted_since + PAUSE_SECONDS:
            return None
        return min(self.system, self.now - self.unconfirmed)


class GatewayClock:
    """The gateway's clock follows the system's forward, and goes on by the monotonic clock where it must not follow."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        system, monotonic = _read_clocks()
        self._last = ClockReading(system, system, monotonic)
        self.unreported_steps: deque[float] = deque(maxlen=_STEPS_KEPT)
        """The steps in seconds, negative for a step back."""
        self.database_offset: float | None = None
        """On a replica, the database's time less the monotonic clock's."""
        self._newest_frame: float | None = None

    def read(self) -> ClockReading:
        with self._lock:
            if self.database_offset is None:
                system, monotonic = _read_clocks()
            else:
                system = (monotonic := read_monotonic()) + self.database_offset
            return self._advance(system, monotonic, max(0, monotonic - self._last.monotonic))

    def follow_database(self, database_time: float, asked_at: float) -> None:
        """Take a time that the database read after the monotonic `asked_at`. The first ends all earlier readings."""
        with self._lock:
            least, most = database_time - (answered_at := read_monotonic()), database_time - asked_at
            if self.database_offset is None:
                self._last, self.database_offset = ClockReading(database_time, database_time, answered_at), least
                self.unreported_steps.clear()
            # A slow answer says little about the time, and so changes nothing unless it proves the offset wrong.
            self.database_offset = min(max(self.database_offset, least), most)
        self.read()  # `now` goes on from the last reading, which must show a step of the database's clock.

    def follow_frame(self, written_at: float, *, is_alone: bool) -> None:
        """Be no earlier than the journal's newest frame. The first call must come before any use of the clock."""
        if written_at == self._newest_frame:  # After `set_back`, this frame must not undo it.
            return
        is_first, self._newest_frame, gap = self._newest_frame is None, written_at, self.read().now - written_at
        with self._lock:
            if written_at > self._last.now:
                self._last = msgspec.structs.replace(self._last, now=written_at)
            elif is_first and is_alone:
                self._doubt_long_stop(gap)
            elif is_first and gap > LONGEST_FOLLOWED_SECONDS:  # The running replicas have not followed this step.
                self._last = msgspec.structs.replace(self._last, now=written_at)

    def share_doubt(self, unconfirmed: float, since: float | None) -> None:
        """Doubt at least as much as another replica does."""
        self.read()
        with self._lock:
            if unconfirmed > (last := self._last).unconfirmed:
                self._last = msgspec.structs.replace(last, unconfirmed=unconfirmed, doubted_since=since)

    def resume(self, last: ClockReading, *, is_same_boot: bool) -> None:
        """Go on from an earlier process's last reading."""
        with self._lock:
            system, monotonic = _read_clocks()
            self._last = last
            if is_same_boot and monotonic >= last.monotonic:
                self._advance(system, monotonic, monotonic - last.monotonic)
                return
            # Only the system's clock can say how long it was. One that was behind may have been set meanwhile.
            stopped = max(0, system - (last.now if system >= last.now > last.system else last.system))
            self._advance(system, monotonic, stopped)
            self._doubt_long_stop(stopped)

    def resume_from_record(self, recorded_at: float, *, is_only_witness: bool) -> None:
        """Be no earlier than the newest time that the store holds, which a crash may leave past the last reading."""
        with self._lock:
            behind = recorded_at - self._last.now
            if behind > 0:
                self._last = msgspec.structs.replace(self._last, now=recorded_at)
            if is_only_witness:
                self._doubt_long_stop(-behind)
                if behind > STEP_SECONDS:
                    self._note_step(-behind)

    def accept(self) -> None:
        """Take the system's steps forward as right."""
        self.read()
        with self._lock:
            last = self._last
            self._last = ClockReading(max(last.now, last.system), last.system, last.monotonic)

    def set_back(self) -> float:
        """Go back to the system's clock, and return by how much. Nothing may be using the clock."""
        with self._lock:
            last = self._last
            self._last = ClockReading(last.system, last.system, last.monotonic)
            if (left := last.unconfirmed - last.ahead) > LARGE_STEP_SECONDS:
                self._doubt(left)
            return last.ahead

    def _advance(self, system: float, monotonic: float, passed: float) -> ClockReading:
        last = self._last
        if abs(step := system - last.system - passed) > STEP_SECONDS:
            self._note_step(step)
        own = last.now + passed
        behind = system - own
        # A small lead is given up by running slow. A large one is kept: the system's clock may be the wrong one.
        if -LARGE_STEP_SECONDS <= behind < 0:
            own = last.now + passed * _SLEW_RATE
        if behind > LONGEST_FOLLOWED_SECONDS:
            self._last = ClockReading(own, system, monotonic, last.unconfirmed, last.doubted_since or own)
            return self._last
        since = last.doubted_since if last.unconfirmed else None
        self._last = ClockReading(max(own, system), system, monotonic, last.unconfirmed, since)
        if behind > LARGE_STEP_SECONDS:
            self._doubt(behind)
        return self._last

    def _doubt_long_stop(self, seconds: float) -> None:
        if seconds > LONG_STOP_SECONDS:
            self._doubt(seconds)
            self._note_step(seconds)

    def _doubt(self, seconds: float) -> None:
        last = self._last
        since = last.doubted_since or last.now
        self._last = msgspec.structs.replace(last, unconfirmed=last.unconfirmed + seconds, doubted_since=since)

    def _note_step(self, seconds: float) -> None:
        self.unreported_steps.append(seconds)


def _read_clocks() -> tuple[float, float]:
    """Read the system's and the monotonic clock. It retries, as a thread paused between the two would see a step."""
    for _ in range(5):
        before, system, after = read_monotonic(), time.time(), read_monotonic()
        if after - before < _READING_SECONDS:
            break
    return system, after


_in_use: GatewayClock | None = None


@contextmanager
def using(clock: GatewayClock) -> Iterator[None]:
    """Make `clock` the process's clock. Outside such a block, the functions below give the system's time."""
    global _in_use
    earlier, _in_use = _in_use, clock
    try:
        yield
    finally:
        _in_use = earlier


def in_use() -> GatewayClock:
    return _in_use or GatewayClock()


def read() -> ClockReading:
    return (_in_use or GatewayClock()).read()


def now() -> float:
    """Return the seconds since 1970.

    Shortly after a full reading, and unless the system's clock has stepped, it goes on from that reading at the
    slowest rate at which the clock ever runs. No later reading can therefore be earlier.
    """
    if (own := _in_use) is None:
        return time.time()
    last = own._last
    passed = read_monotonic() - last.monotonic
    if passed < _RECENT_SECONDS and (own.database_offset or abs(time.time() - last.system) < _RECENT_SECONDS):
        return last.now + passed * _SLEW_RATE
    return own.read().now


def system() -> float:
    """Return the system's time, by which peers' times are judged."""
    offset = _in_use.database_offset if _in_use else None
    return time.time() if offset is None else read_monotonic() + offset


def now_micros() -> int:
    return int(now() * 1_000_000)


def confirmed() -> float:
    """Return `now` without the steps forward that are in doubt, for an expiry that loses something for good."""
    reading = read()
    return reading.now - reading.unconfirmed


def ahead() -> int:
    """Return the seconds to add to a time by the system's clock, to have it by the gateway's."""
    now()  # It makes a full reading if the last one is out of date.
    return round(_in_use._last.ahead) if _in_use else 0
