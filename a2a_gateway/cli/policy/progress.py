"""Running a long policy analysis, in this process or in the gateway, with its progress on stderr."""

import asyncio
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any, Literal

import msgspec
import rich.progress
import typer
from rich.console import Console

from a2a_gateway.admin_client import AdminClient
from a2a_gateway.analysis.progress import MAX_SECONDS, AnalysisProgress, analyse
from a2a_gateway.cli._shared import output
from a2a_gateway.cli.policy.printing import as_json
from a2a_gateway.config.home import Home

TimeLimit = Annotated[
    int, typer.Option(min=1, max=MAX_SECONDS, metavar="SECONDS", help="Fail if the analysis takes longer than this.")
]
_SECONDS_BETWEEN_LINES = 3


def analyse_here(work: Callable[[AnalysisProgress], object], seconds: int) -> Any:
    """Runs an analysis in this process, and returns its result as the admin API would."""
    with _showing_progress() as show:

        async def report(progress: AnalysisProgress) -> None:
            show(progress)

        return as_json(asyncio.run(analyse(work, seconds, report)))


def analyse_in_gateway(
    home: Home, method: Literal["GET", "POST"], path: str, arguments: dict[str, Any], seconds: int
) -> dict[str, Any]:
    """Runs an analysis in the gateway. Ctrl-C closes the connection, which stops the gateway's work."""
    given = {"params" if method == "GET" else "json": arguments | {"time_limit": seconds, "progress": True}}
    with _showing_progress() as show:
        return AdminClient(home).call_with_progress(
            method, path, lambda progress: show(msgspec.convert(progress, AnalysisProgress)), **given
        )


@contextmanager
def _showing_progress() -> Iterator[Callable[[AnalysisProgress], None]]:
    """Yields a function that shows progress: as a bar on a terminal, and otherwise as a line every few seconds."""
    if sys.stderr.isatty():
        columns = (rich.progress.BarColumn(), "{task.description}", rich.progress.TimeElapsedColumn())
        with rich.progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task("", visible=False)
            yield lambda now: bar.update(task, completed=now.done, total=now.total, description=str(now), visible=True)
        return
    due_at = 0.0

    def say(progress: AnalysisProgress) -> None:
        nonlocal due_at
        if time.monotonic() >= due_at:
            output.say(str(progress))
            due_at = time.monotonic() + _SECONDS_BETWEEN_LINES

    yield say
