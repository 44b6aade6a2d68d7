"""Shows the progress of `corpus add` on stderr: a bar on a terminal, and otherwise a line every few seconds."""

import itertools
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from a2a_gateway.cli._shared import output

_SECONDS_BETWEEN_LINES = 3


@contextmanager
def counting_files(total: int) -> Iterator[Callable[[], None]]:
    """Yield a function to call after each file."""
    if sys.stderr.isatty():
        columns = ("Adding", BarColumn(), MofNCompleteColumn(), "files", TimeRemainingColumn())
        with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task("", total=total)
            yield lambda: bar.advance(task)
        return
    counter, said_at = itertools.count(1), time.monotonic()

    def advance() -> None:
        nonlocal said_at
        done = next(counter)
        if time.monotonic() - said_at >= _SECONDS_BETWEEN_LINES:
            output.say(f"{done:,} of {total:,} files")
            said_at = time.monotonic()

    yield advance
