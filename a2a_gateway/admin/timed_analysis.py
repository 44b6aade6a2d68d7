"""What the operations that go through every caller have in common: a time limit, and reports of progress."""

from collections.abc import Callable
from typing import Annotated, TypeVar

import msgspec

from a2a_gateway.admin.operation import AdminContext, Arguments
from a2a_gateway.analysis.progress import DEFAULT_SECONDS, MAX_SECONDS, AnalysisProgress, analyse

T = TypeVar("T")


class AnalysisArguments(Arguments, kw_only=True):
    """The arguments that each of them takes."""

    time_limit: Annotated[float, msgspec.Meta(gt=0, le=MAX_SECONDS)] = DEFAULT_SECONDS
    """In seconds. An analysis that reaches it is refused, and gives no part of its answer."""
    progress: bool = False
    """If it takes over a second, answer with server-sent events: `progress` each second, then `result` or `error`."""


async def run_analysis(context: AdminContext, asked: AnalysisArguments, work: Callable[[AnalysisProgress], T]) -> T:
    async def report(progress: AnalysisProgress) -> None:
        await context.permit.emit({"progress": msgspec.to_builtins(progress)})

    return await analyse(work, asked.time_limit, report if asked.progress else None)
