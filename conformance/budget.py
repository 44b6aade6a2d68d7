"""The budget bounds the time and the requests that a run may cost its user and its target."""

from collections.abc import Sequence
from dataclasses import dataclass

from conformance.errors import NotRun

CHECK_SECONDS = 120
SLOW_CHECK_SECONDS = 600
CHECK_REQUESTS = 3000
RUN_SECONDS = 1800
RUN_REQUESTS = 20_000


def duration(seconds: float) -> str:
    """Return a time in the largest unit of which it has at least two."""
    size, unit = next(((size, unit) for size, unit in ((3600, "h"), (60, "min")) if seconds >= 2 * size), (1, "s"))
    return f"{round(seconds / size, 1):g} {unit}"


@dataclass(frozen=True)
class Budget:
    """A budget says how long a check may wait for stated times and how much it may send, and the same for a run."""

    check_seconds: int = CHECK_SECONDS
    check_requests: int = CHECK_REQUESTS
    run_seconds: int = RUN_SECONDS
    run_requests: int = RUN_REQUESTS

    def describe(self, waits: Sequence[float]) -> str:
        """Say what the run may cost, and how long it will wait. `waits` has the time of each check that waits."""
        run = f"{duration(self.run_seconds)} and {self.run_requests:,} requests for the run"
        lines = [f"Budget: {duration(self.check_seconds)} and {self.check_requests:,} requests for a check, {run}."]
        if longest := max((each for each in waits if each <= self.check_seconds), default=0):
            lines.append(f"The checks that wait run last and together, for about {duration(longest)}.")
        if slow := [each for each in waits if self.check_seconds < each <= SLOW_CHECK_SECONDS]:
            lines.append(f"--slow would run {len(slow)} more, and wait for about {duration(max(slow))}.")
        return "\n".join(lines)

    def require_seconds(self, seconds: float, what: str, otherwise: str = "") -> None:
        """Raise NotRun if a check may not wait this long. `otherwise` is a way to avoid the wait."""
        if seconds <= self.check_seconds:
            return
        remedy = ": pass --slow"
        if seconds > SLOW_CHECK_SECONDS:
            remedy = f", too long even for --slow: pass --check-seconds {seconds:.0f}, or lower that on a staging copy"
        raise NotRun(f"it needs {duration(seconds)} for {what}{remedy}{otherwise and f', or {otherwise}'}")

    def require_requests(self, count: int, what: str) -> None:
        """Raise NotRun if a check may not send this many requests."""
        if count > self.check_requests:
            remedy = f"pass --check-requests {count}, or lower that on a staging copy"
            raise NotRun(f"it needs up to {count:,} requests for {what}: {remedy}")

    def require_room(self, seconds: float, requests: int) -> None:
        """Raise NotRun if a run that has cost this much may begin no more checks."""
        if seconds >= self.run_seconds:
            raise NotRun(f"the run has used its {duration(self.run_seconds)}: raise --run-seconds")
        if requests >= self.run_requests:
            raise NotRun(f"the run has sent its {self.run_requests:,} requests: raise --run-requests")
