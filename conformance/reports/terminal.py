"""A line for each check as it ends, and then what needs attention."""

import shutil
import sys
import textwrap
from collections import defaultdict
from typing import Any, TextIO

import pytest
from rich.console import Console
from rich.text import Text

from conformance.kit.redaction import printable
from conformance.outcomes import Report, Result

_STYLES = {"pass": "green", "fail": "bold red", "error": "bold magenta", "absent": "dim", "not_run": "yellow"}


def totals(report: Report) -> str:
    counts = ", ".join(f"{count} {outcome}" for outcome, count in report.counts.items())
    accepted = sum(bool(each.accepted) for each in report.results)
    return f"{len(report.results)} checks, profile {report.profile}: {counts}" + f" ({accepted} accepted)" * (
        accepted > 0
    )


class Progress:
    """A pytest plugin that stands in for pytest's own output."""

    NAME = __name__ = "conformance-progress"

    def __init__(self, file: TextIO) -> None:
        self._console = Console(file=file, soft_wrap=True, highlight=False, markup=False, emoji=False)
        self._area = ""
        self.report: Report | None = None

    def show(self, result: Result) -> None:
        if result.check.area != self._area:
            self._console.print(Text("\n" * bool(self._area) + result.check.area, "bold"))
            self._area = result.check.area
        outcome = Text(f"{result.outcome:8}", _STYLES[result.outcome])
        self._console.print(Text.assemble("  ", outcome, f"{result.check.id}  {result.check.title}"))

    def finish(self, report: Report) -> None:
        self.report = report
        for outcome, heading in (("absent", "Not offered"), ("not_run", "Not run")):
            by_reason: dict[str, list[str]] = defaultdict(list)
            for result in (each for each in report.results if each.outcome == outcome):
                by_reason[result.reason].append(result.check.id)
            self._section(heading, [(reason, " ".join(ids)) for reason, ids in by_reason.items()])
        failures = [each for each in report.results if each.outcome in ("fail", "error")]
        self._section("Failures and errors", list(map(_explained, failures)))
        self._section("Accepted, and no longer failing", [(each,) for each in report.no_longer_failing])
        self._console.print(Text(f"\n{totals(report)}", "bold red" if report.blocking else "bold"))

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        print(getattr(excinfo.value, "msg", "Interrupted, so there is no report."), file=sys.stderr)

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed:
            print(printable(report.longreprtext), file=sys.stderr)

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.when != "call":
            self.pytest_collectreport(report)

    def _section(self, heading: str, entries: list[tuple[str, ...]]) -> None:
        width = min(shutil.get_terminal_size().columns, 120)
        if entries:
            self._console.print(Text(f"\n{heading}", "bold"))
        for first, *rest in entries:
            for text, indent in ((first, "  "), *((each, " " * 6) for each in rest)):
                wrapped = textwrap.fill(
                    text,
                    width,
                    initial_indent=indent,
                    subsequent_indent=" " * 6,
                    break_on_hyphens=False,
                    break_long_words=False,
                )
                self._console.print(Text(wrapped))


def _explained(result: Result) -> tuple[str, ...]:
    heading = f"{result.check.id}  {result.check.title}"
    if result.outcome == "error":
        return heading, f"The suite's own error: {result.reason}"
    advice = f"Accepted: {result.accepted}" if result.accepted else f"To mend it: {result.check.mend}"
    return heading, f"Found: {result.reason}", advice
