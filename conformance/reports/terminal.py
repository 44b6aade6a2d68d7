"""The terminal report prints a line as each check ends, and then lists the checks that need attention."""

import io
import shutil
import sys
import textwrap
from collections import defaultdict
from typing import Any, TextIO

import pytest
from rich.console import Console
from rich.text import Text

from conformance.redaction import printable
from conformance.results import CheckResult, Report

_MOST_LISTED_SEPARATELY = 4
_STYLES = {"pass": "green", "fail": "bold red", "error": "bold magenta", "absent": "dim", "not_run": "yellow"}


def totals(report: Report) -> str:
    counts = ", ".join(f"{count} {outcome}" for outcome, count in report.counts.items())
    accepted = sum(bool(each.accepted) for each in report.results)
    note = f" ({accepted} accepted)" if accepted else ""
    return f"{len(report.results)} checks, profile {report.profile}: {counts}{note}"


class TerminalOutput:
    """The terminal output is a pytest plugin that replaces pytest's own output."""

    NAME = __name__ = "conformance-progress"

    def __init__(self, file: TextIO) -> None:
        if isinstance(file, io.TextIOWrapper):  # A target's text must not end the run in an ASCII locale.
            file.reconfigure(errors="backslashreplace")
        self._console = Console(file=file, soft_wrap=True, highlight=False, markup=False, emoji=False)
        self._area = ""
        self.report: Report | None = None

    def announce(self, budget: str) -> None:
        self._console.print(Text(f"{budget}\n", "dim"))

    def show(self, result: CheckResult) -> None:
        if (area := "Checks that wait" if result.check.waits_for else result.check.area) != self._area:
            self._console.print(Text("\n" * bool(self._area) + area, "bold"))
            self._area = area
        outcome = Text(f"{result.outcome:8}", _STYLES[result.outcome])
        self._console.print(Text.assemble("  ", outcome, f"{result.check.id}  {result.check.title}"))

    def finish(self, report: Report) -> None:
        self.report = report
        for outcome, heading in (("absent", "Not offered"), ("not_run", "Not run")):
            self._section(heading, list(map(_group_entry, _by_reason(report, outcome))))
        failures = _by_reason(report, "fail") + _by_reason(report, "error")
        self._section("Failures and errors", [entry for group in failures for entry in _failure_entries(group)])
        self._section("Accepted, and no longer failing", [(each,) for each in report.no_longer_failing])
        self._console.print(Text(f"\n{totals(report)}", "bold red" if report.blocking else "bold"))

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        interrupted = f"Interrupted, so there is no report. {excinfo.value}".strip()
        print(getattr(excinfo.value, "msg", interrupted), file=sys.stderr)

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


def _by_reason(report: Report, outcome: str) -> list[list[CheckResult]]:
    groups: dict[str, list[CheckResult]] = defaultdict(list)
    for result in report.results:
        if result.outcome == outcome:
            groups[result.reason].append(result)
    return list(groups.values())


def _group_entry(results: list[CheckResult]) -> tuple[str, ...]:
    return results[0].reason, " ".join(each.check.id for each in results)


def _failure_entries(results: list[CheckResult]) -> list[tuple[str, ...]]:
    """Return the entries for results that share a reason.

    A large group gets one entry, because it has one cause, such as a target that is down.
    """
    if len(results) > _MOST_LISTED_SEPARATELY:
        return [_group_entry(results)]
    return [(f"{each.check.id}  {each.check.title}", *_finding(each)) for each in results]


def _finding(result: CheckResult) -> tuple[str, ...]:
    if result.outcome == "error":
        return (f"The suite's own error: {result.reason}",)
    advice = f"Accepted: {result.accepted}" if result.accepted else f"To mend it: {result.check.mend}"
    return f"Found: {result.reason}", advice
