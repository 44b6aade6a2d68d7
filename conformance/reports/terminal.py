"""The terminal report shows the worst findings in full, and sums up the rest in about a screen."""

import io
import re
import shutil
import sys
import textwrap
import time
from typing import Any, TextIO

import pytest
from rich.console import Console
from rich.text import Text

from conformance.redaction import printable
from conformance.reports import findings
from conformance.reports.curl import curl_command
from conformance.reports.findings import Finding, counted
from conformance.results import Cause, CheckResult, Outcome, Report, ReportStep

_FINDINGS_IN_FULL = 3
_FINDINGS_IN_A_LINE = 12
_REASONS = 4
_IDS = 6
_COMMAND_CHARACTERS = 600
_PROGRESS_SECONDS = 60
_LABEL_WIDTH = 16
_STYLES = {"pass": "green", "fail": "bold red", "error": "bold magenta", "absent": "dim", "not_run": "yellow"}
_STYLES |= {"critical": "bold reverse red", "high": "bold red", "medium": "bold yellow", "low": "bold"}
# GitHub Actions and Azure Pipelines obey `::name`, `##[name]` and `##vso[name]` in a job's output.
_CI_COMMAND = re.compile(r"(?<=#)#(?=(?:vso)?\[)|(?<!\S):(?=:[A-Za-z])")
_HEADINGS: dict[Outcome, str] = {
    "error": "Errors of the suite or of an operator's command",
    "not_run": "Not run: to cover the most checks, start with the first line",
    "absent": "Not offered by the target",
}


def totals(report: Report) -> str:
    counts = ", ".join(f"{count} {outcome}" for outcome, count in report.counts.items())
    accepted = sum(bool(each.accepted) for each in report.results)
    note = f" ({accepted} accepted)" if accepted else ""
    return f"{counted(len(report.results), 'check')}, profile {report.profile}: {counts}{note}"


def inert(text: str) -> str:
    """Escape what a terminal, or a CI server that reads the log, would act on."""
    return _CI_COMMAND.sub(lambda found: f"\\x{ord(found[0]):02x}", printable(text))


class TerminalOutput:
    """The terminal output is a pytest plugin that replaces pytest's own output."""

    NAME = __name__ = "conformance-progress"

    def __init__(self, file: TextIO, *, verbose: bool = False) -> None:
        if isinstance(file, io.TextIOWrapper):  # A target's text must not end the run in an ASCII locale.
            file.reconfigure(errors="backslashreplace")
        self._console = Console(file=file, soft_wrap=True, highlight=False, markup=False, emoji=False)
        self._width = max(min(shutil.get_terminal_size((120, 24)).columns, 120), 40)
        self._verbose, self._rewrites_line = verbose, file.isatty() and not verbose
        self._area, self._done, self._total, self._said = "", 0, 0, time.monotonic()
        self.report: Report | None = None

    def start(self, report: Report, total: int) -> None:
        self._total, self._said = total, time.monotonic()
        self._line(f"Running {counted(total, 'check')} against {report.target}")

    def announce(self, budget: str) -> None:
        for line in budget.splitlines():
            self._wrapped("", line, "dim")

    def show(self, result: CheckResult) -> None:
        """Show progress: on one line of a screen, once a minute in a log, or for each check if it is verbose."""
        self._done += 1
        progress = f"{self._done} of {self._total} checks done"
        if self._rewrites_line:
            print(progress, end="\r", file=self._console.file, flush=True)
        elif self._verbose:
            if (area := "Checks that wait" if result.check.waits_for else result.check.area) != self._area:
                self._line(f"\n{area}", "bold")
                self._area = area
            outcome = Text(f"{result.outcome:8}", _STYLES[result.outcome])
            self._console.print(Text.assemble("  ", outcome, f"{result.check.id}  {result.check.title}"))
        elif time.monotonic() - self._said > _PROGRESS_SECONDS:
            self._said = time.monotonic()
            self._line(progress)

    def finish(self, report: Report) -> None:
        self.report = report
        self._clear_progress()
        for cause, blocked in findings.causes_in(report):
            self._cause(cause, blocked)
        self._findings(findings.findings_in(report))
        for outcome, heading in _HEADINGS.items():
            self._reasons(heading, findings.by_reason(report, outcome))
        if report.no_longer_failing:
            self._line("\nAccepted, and no longer failing", "bold")
            self._wrapped("  ", " ".join(report.no_longer_failing))
        self._line("")
        self._wrapped("", findings.verdict(report), "bold" if report.is_success else "bold red")
        if warning := findings.coverage_warning(report):
            self._wrapped("", warning, "yellow")
        self._line(totals(report))
        if not self._verbose and report.counts["pass"] < len(report.results):
            self._line("For every finding and every check, add --verbose or --html FILE.", "dim")

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self._clear_progress()
        interrupted = f"Interrupted, so there is no report. {excinfo.value}".strip()
        print(getattr(excinfo.value, "msg", interrupted), file=sys.stderr)

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed:
            print(printable(report.longreprtext), file=sys.stderr)

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.when != "call":
            self.pytest_collectreport(report)

    def _clear_progress(self) -> None:
        if self._rewrites_line and self._done:
            print(" " * 30, end="\r", file=self._console.file, flush=True)

    def _cause(self, cause: Cause, blocked: list[CheckResult]) -> None:
        self._heading(cause.severity or "blocked", f"{cause.id} keeps {counted(len(blocked), 'check')} from running")
        self._field("Found", cause.problem)
        self._field("Risk", cause.gain)
        self._evidence("Request", cause.step)
        self._field("To mend it", cause.fix)
        self._field("Not run", " ".join(each.check.id for each in blocked) if self._verbose else "")

    def _findings(self, found: list[Finding]) -> None:
        in_full = found if self._verbose else [each for each in found if not each.worst.accepted][:_FINDINGS_IN_FULL]
        for finding in in_full:
            worst = finding.worst
            self._heading(worst.severity, f"{self._ids(finding.ids)} {findings.LEVEL_WORDS[worst.level]}")
            self._field("Expected", f"{worst.check.title} ({worst.check.clause})")
            self._field("Found", worst.reason)
            for other in finding.other_reasons if self._verbose else ():
                self._field(other.check.id, other.reason)
            self._field("Risk", finding.gain)
            self._evidence(finding.evidence_label, finding.step)
            self._field("To mend it", worst.check.mend)
            self._field("Accepted", worst.accepted)
        if rest := found[len(in_full) :]:
            self._line("\nOther findings" if in_full else "\nAccepted findings", "bold")
        for finding in rest[:_FINDINGS_IN_A_LINE]:
            worst, more = finding.worst, f" +{len(finding.ids) - 1}" if finding.ids[1:] else ""
            facts = f" {worst.level:7}{worst.check.id + more:11}{'accepted: ' * bool(worst.accepted)}{worst.reason}"
            line = Text.assemble("  ", (f"{worst.severity:8}", _STYLES[worst.severity]), self._cut(facts, 10))
            self._console.print(line)
        if rest[_FINDINGS_IN_A_LINE:]:
            self._line(f"  and {len(rest) - _FINDINGS_IN_A_LINE} more")

    def _evidence(self, label: str, step: ReportStep | None) -> None:
        if step is None or not step.request:
            return
        command = curl_command(step)
        if command and (self._verbose or len(command) <= _COMMAND_CHARACTERS):
            self._line(f"  {label}:".ljust(_LABEL_WIDTH) + command)  # It is not wrapped, so that it can be copied.
        else:
            self._field(label, self._cut(step.request.partition("\n")[0], _LABEL_WIDTH) + " (see --html for the rest)")
        head, _, body = step.response.partition("\n\n")
        self._field("Answer", self._cut(" ".join([head.partition("\n")[0], *body.split()]), _LABEL_WIDTH))

    def _reasons(self, heading: str, groups: list[findings.ReasonGroup]) -> None:
        shown = groups if self._verbose else groups[:_REASONS]
        if groups:
            self._line(f"\n{heading}", "bold")
        for group in shown:
            ids = [each.check.id for each in group.results]
            more = f" ({group.needing_more} of them also lack something else)" if group.needing_more and ids[1:] else ""
            self._wrapped(f"  {counted(len(ids), 'check') if ids[1:] else ids[0]:12}", group.reason + more)
            if self._verbose and ids[1:]:
                self._wrapped(" " * 14, " ".join(ids))
        if rest := groups[len(shown) :]:
            self._line(f"  {counted(sum(len(each.results) for each in rest), 'check'):12}for other reasons")

    def _ids(self, ids: list[str]) -> str:
        shown = ids if self._verbose else ids[:_IDS]
        return ", ".join(shown) + (f" and {len(ids) - len(shown)} more" if ids[len(shown) :] else "")

    def _heading(self, grade: str, text: str) -> None:
        self._console.print(Text.assemble("\n", (grade.upper(), _STYLES.get(grade, "bold red")), (f"  {text}", "bold")))

    def _field(self, label: str, text: str) -> None:
        if text:
            self._wrapped(f"  {label}:".ljust(_LABEL_WIDTH), text)

    def _cut(self, text: str, indent: int) -> str:
        text, room = inert(text), self._width - indent
        return text if len(text) <= room else f"{text[: room - 3]}..."

    def _wrapped(self, start: str, text: str, style: str = "") -> None:
        lines = textwrap.wrap(text, self._width - len(start), break_on_hyphens=False, break_long_words=False)
        self._line(start + f"\n{' ' * len(start)}".join(lines), style)

    def _line(self, text: str, style: str = "") -> None:
        self._console.print(Text(inert(text), style))
