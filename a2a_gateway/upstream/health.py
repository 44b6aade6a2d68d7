"""An upstream's health is what this process knows of whether an agent or a tool server answers, and serves calls."""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine, Iterable
from contextvars import Context
from typing import Any, Literal, NamedTuple

from a2a_gateway._lib import clock
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.upstream.refresh import BackgroundTasks

HealthState = Literal["up", "idle", "no answer", "failing", "no route", "down", "locked"]

NO_ANSWER = (Reason.UPSTREAM_UNAVAILABLE, Reason.UPSTREAM_TIMEOUT)
_FAULTS = (*NO_ANSWER, Reason.UPSTREAM_ERROR, Reason.INVALID_AGENT_RESPONSE)
"""The refusals that are the upstream's fault, and not the caller's."""
_KEPT_CALLS, _CALL_SECONDS = 5, 3600
_CHECK_GAP_SECONDS = 0.1
_FRESH_ANSWER_SECONDS = 60


class HealthFinding(NamedTuple):
    """An upstream's state, when that was first seen, and how it is known."""

    state: HealthState
    since: float | None
    evidence: str


class UpstreamHealth:
    """The health of one upstream, from checks and from its latest calls. As a context manager, it observes a call."""

    def __init__(self) -> None:
        self.answered_at: float | None = None
        self.outage: str | None = None
        """Why the latest check or fetch got no answer."""
        self._since: float | None = None
        self._calls: deque[tuple[float, str | None]] = deque(maxlen=_KEPT_CALLS)
        """The time at which each call ended, and its fault if it had one."""
        self._failing_since: float | None = None
        self._check: asyncio.Task[None] | None = None
        self._check_began, self._last_check_seconds = 0.0, 0.0

    def __enter__(self) -> None:
        return None

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error is None or isinstance(error, GeneratorExit):  # The reader of a stream had what it needed.
            self._calls.append((self.note_answer(), None))
        elif isinstance(error, Refusal) and error.reason in _FAULTS:
            self._note_fault(f"{error.reason.name} ({error.cause})" if error.cause else error.reason.name)

    def note_answer(self) -> float:
        """Note that the upstream has answered, and return the time."""
        now = self.answered_at = clock.now()
        if self.outage:
            self._calls.clear()  # They failed because of the outage, which is over.
        if self.outage or self._since is None:
            self.outage, self._since, self._failing_since = None, now, None
        return now

    def note_outage(self, cause: str) -> None:
        if not self.outage:
            failures = (time for time, fault in self._calls if fault and time > (self.answered_at or 0))
            self._since = min(failures, default=clock.now())
        self.outage = cause

    @property
    def is_answering(self) -> bool:
        return not (self.outage or self._is_checking)

    def begin_check(self, check: Callable[[], Coroutine[Any, Any, None]], tasks: BackgroundTasks) -> None:
        """Run `check` in the background, unless one is running. It notes an answer or an outage."""

        async def run() -> None:
            await asyncio.sleep(max(0, self._check_began - clock.now()))
            await check()
            self._last_check_seconds = 0 if self.outage else clock.now() - self._check_began

        if not self._is_checking:
            # A check that follows another closely is put off and not skipped, so that no reader gets an old answer.
            self._check_began = max(clock.now(), self._check_began + _CHECK_GAP_SECONDS)
            self._check = tasks.start(run(), Context())

    async def await_check(self, seconds: float) -> None:
        """Wait for the running check until it is `seconds` old, so that a silent upstream delays only one reader."""
        if self._check and (left := self._check_began + seconds - clock.now()) > 0:
            await asyncio.wait([self._check], timeout=left)

    def finding(self, problem: str | None, *, is_idle: bool = False) -> HealthFinding:
        """Return the state. `problem` is why the gateway sends the upstream no calls, if it sends none."""
        if self.outage:
            return HealthFinding("down", self._since, self.outage)
        if problem and (self.answered_at or not self._is_checking):
            return HealthFinding("no route", None, problem)
        if faults := self._faults():
            calls = f"{len(faults)} of its last {len(self._calls)} calls" if len(self._calls) > 1 else "its last call"
            return HealthFinding("failing", self._failing_since, f"{calls} failed, most recently with {faults[-1]}")
        if self.answered_at is None:
            return HealthFinding("no answer", self._check_began or None, "it has not answered yet")
        if self._is_overdue(self.answered_at):
            return HealthFinding("no answer", self._check_began, "the gateway's check is still waiting for its answer")
        if is_idle:
            return HealthFinding("idle", None, "its program is stopped until a call needs it")
        return HealthFinding("up", self._since, "it answered the latest check or call")

    @property
    def _is_checking(self) -> bool:
        return self._check is not None and not self._check.done()

    def _is_overdue(self, answered_at: float) -> bool:
        """A distant upstream takes longer than a page waits, so one that has just answered gets twice its last time."""
        waited, is_fresh = clock.now() - self._check_began, clock.now() - answered_at < _FRESH_ANSWER_SECONDS
        is_as_usual = is_fresh and waited < 2 * self._last_check_seconds
        return self._is_checking and answered_at < self._check_began and not is_as_usual

    def _faults(self) -> list[str]:
        """Return the faults of the latest calls if the last call had one, or most did."""
        calls = self._calls
        faults = [fault for _, fault in calls if fault]
        last_time, last_fault = calls[-1] if calls else (0, None)
        is_failing = faults and (last_fault or 2 * len(faults) > len(calls))
        return faults if is_failing and clock.now() - last_time < _CALL_SECONDS else []

    def _note_fault(self, fault: str) -> None:
        if not self._faults():
            self._failing_since = clock.now()
        self._calls.append((clock.now(), fault))


async def await_checks(upstreams: Iterable[UpstreamHealth], seconds: float) -> None:
    await asyncio.gather(*(each.await_check(seconds) for each in upstreams))
