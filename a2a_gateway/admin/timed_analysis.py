"""The time limit and the progress events of the admin operations that analyse every caller."""

from collections.abc import Callable
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta

from a2a_gateway.admin.operation import AdminArguments
from a2a_gateway.analysis.progress import DEFAULT_SECONDS, MAX_SECONDS, AnalysisProgress, analyse
from a2a_gateway.gate.call import CallContext

T = TypeVar("T")

_TIME_LIMIT = "In seconds. An analysis that reaches it is refused, and gives no part of its answer."
_PROGRESS = "After one second, respond with server-sent events: `progress` each second, then `result` or `error`."


class AnalysisArguments(AdminArguments, kw_only=True):
    """The arguments that every long policy analysis takes."""

    time_limit: Annotated[float, Meta(gt=0, le=MAX_SECONDS, description=_TIME_LIMIT)] = DEFAULT_SECONDS
    progress: Annotated[bool, Meta(description=_PROGRESS)] = False


async def run_analysis(context: CallContext, args: AnalysisArguments, work: Callable[[AnalysisProgress], T]) -> T:
    async def report(progress: AnalysisProgress) -> None:
        await context.emit({"progress": msgspec.to_builtins(progress)})

    return await analyse(work, args.time_limit, report if args.progress else None)
