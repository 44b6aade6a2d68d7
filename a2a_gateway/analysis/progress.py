"""Running a policy analysis in a thread, with a time limit and reports of its progress."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import TypeVar

import msgspec

from a2a_gateway._lib.cancellation import raise_if_cancelled
from a2a_gateway._lib.offload import run_throttled
from a2a_gateway.errors import GatewayError

T = TypeVar("T")

DEFAULT_SECONDS, MAX_SECONDS = 60, 3000  # The maximum stays below the default of stream_seconds.
_SECONDS_BETWEEN_REPORTS = 1


class AnalysisProgress(msgspec.Struct):
    """How far an analysis has got. The analysis writes it from its thread, and the waiting task reads it."""

    done: int = 0
    total: int = 0
    unit: str = "callers"

    def through(self, items: Sequence[T], unit: str) -> Iterator[T]:
        """Yield the items, counting each one and stopping if the analysis is cancelled."""
        self.done, self.total, self.unit = 0, len(items), unit
        for item in items:
            raise_if_cancelled()
            yield item
            self.done += 1

    def __str__(self) -> str:
        return f"{self.done:,} of {self.total:,} {self.unit}" if self.total else "not begun yet"


class AnalysisTimeoutError(GatewayError):
    """An analysis reached its time limit. It gives no partial answer, which could be mistaken for a whole one."""


async def analyse(
    work: Callable[[AnalysisProgress], T], seconds: float, report: Callable[[AnalysisProgress], Awaitable[None]] | None
) -> T:
    """Run `work`, and call `report` each second. A cancellation, or AnalysisTimeoutError, stops the work too."""
    progress = AnalysisProgress()
    job = asyncio.ensure_future(run_throttled(lambda: work(progress)))
    try:
        async with asyncio.timeout(seconds):
            while not (await asyncio.wait([job], timeout=_SECONDS_BETWEEN_REPORTS))[0]:
                if report:
                    await report(progress)
    except TimeoutError:
        raise AnalysisTimeoutError(
            f"The analysis was stopped at its time limit of {seconds:g} s ({progress}), so it has no answer. "
            "Allow it longer with the command's --time-limit"
        ) from None
    finally:
        job.cancel()
    return job.result()
