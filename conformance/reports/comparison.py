"""A comparison sets JSON reports side by side, and finds the regressions of each later report against the first."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, NonNegativeInt, ValidationError

from conformance.check_definition import SEVERITIES, Severity
from conformance.errors import SetupError
from conformance.files import read_text
from conformance.reports.findings import counted
from conformance.reports.terminal import inert
from conformance.results import OUTCOMES, Outcome

_HOW_TO_MAKE_ONE = "make one with `conformance run --json > FILE`"
_CELL_CHARACTERS = 40
_IDS_LISTED = 8


class SavedCheck(BaseModel):
    """A saved check is one result in a JSON report. Reports of earlier releases have no severity and no cause."""

    id: str
    outcome: Outcome
    title: str = ""
    reason: str = ""
    accepted: str | None = None
    severity: Severity | None = None
    cause: str | None = None

    @property
    def state(self) -> str:
        """The outcome in a few words. Two results differ if their states do."""
        if self.outcome != "fail":
            return self.outcome
        return " ".join(filter(None, ("fail", self.severity, self.accepted and "accepted")))


class SavedCause(BaseModel):
    """A saved cause is one cause in a JSON report."""

    id: str
    problem: str = ""


class SavedReport(BaseModel):
    """A saved report holds what a comparison needs of a JSON report."""

    target: str
    profile: str
    started: str
    checks: Annotated[list[SavedCheck], Field(min_length=1)]
    causes: list[SavedCause] = []
    severities: dict[Severity, NonNegativeInt] | None = None

    @cached_property
    def by_id(self) -> dict[str, SavedCheck]:
        return {each.id: each for each in self.checks}

    @property
    def counts(self) -> dict[Outcome, int]:
        outcomes = Counter(each.outcome for each in self.checks)
        return {outcome: outcomes[outcome] for outcome in OUTCOMES}


@dataclass(frozen=True)
class Regression:
    """A regression is one way in which a later report is worse than the first."""

    report: str
    kind: str
    id: str
    """The id of the check or of the cause."""
    reason: str


def read_report(path: Path) -> SavedReport:
    """Read a JSON report. Raises SetupError with the file's name and what is wrong with it."""
    if not (text := read_text(path)).strip():
        raise SetupError(f"{path} is empty; a run that is interrupted or cannot start writes no report")
    try:
        report = SavedReport.model_validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        place = "".join(f"{part}." for part in first["loc"]).removesuffix(".")
        problem = f"{place}: {first['msg']}" if place else first["msg"]
        raise SetupError(f"{path} is not a JSON report of the suite ({problem}); {_HOW_TO_MAKE_ONE}") from None
    if len(report.by_id) < len(report.checks):
        [(repeated, _)] = Counter(each.id for each in report.checks).most_common(1)
        raise SetupError(f"{path} has two results for {repeated}; {_HOW_TO_MAKE_ONE}")
    return report


def regression_kind(before: SavedCheck | None, after: SavedCheck | None) -> str:
    """Return how a check got worse, or an empty string. None stands for a check that its report does not have."""
    was, now = (each.outcome if each else "not_run" for each in (before, after))
    if before and after and was == now == "fail":
        ranks = [SEVERITIES.index(each.severity) for each in (before, after) if each.severity]
        return "worse severity" if ranks[1:] and ranks[1] < ranks[0] else ""
    if after and now == "fail":
        # An old entry in the accepted failures must not hide that a fault has come back.
        return "" if after.accepted and was != "pass" else "new failure"
    if now == "error":
        return "" if was == "error" else "new error"
    if was == "pass" and now != "pass":
        return "no longer checked"
    # A failure that is not tried again has not been mended. One whose feature is gone has.
    return "no longer checked" if before and was == "fail" and not before.accepted and now == "not_run" else ""


class Comparison:
    """A comparison holds the reports in the order given, each with its file's name."""

    def __init__(self, files: Sequence[Path]) -> None:
        self._reports = [(str(file), read_report(file)) for file in files]
        self.regressions = [each for name, report in self._reports[1:] for each in self._regressions(name, report)]

    def as_json(self) -> dict[str, Any]:
        facts = {"target", "profile", "started", "severities", "causes"}
        reports = [
            {"file": name} | each.model_dump(include=facts) | {"counts": each.counts} for name, each in self._reports
        ]
        differences = [
            {
                "id": check_id,
                "title": title,
                "results": [each and each.model_dump(exclude={"id", "title"}) for each in row],
            }
            for check_id, title, row in self._differences()
        ]
        return {"reports": reports, "differences": differences, "regressions": [*map(asdict, self.regressions)]}

    def as_text(self) -> str:
        names, reports = [name for name, _ in self._reports], [report for _, report in self._reports]
        rows = [["", *names], ["Target", *(each.target for each in reports)]]
        rows += [["Profile", *(each.profile for each in reports)], ["Started", *(each.started for each in reports)]]
        rows += [[], ["Findings"]]
        for severity in SEVERITIES:
            cells = (str(each.severities.get(severity, 0)) if each.severities else "not graded" for each in reports)
            rows.append([f"  {severity}", *cells])
        if any(each.causes for each in reports):
            rows.append(["Causes", *(", ".join(cause.id for cause in each.causes) or "none" for each in reports)])
        rows += [["Checks"], *([f"  {name}", *(str(each.counts[name]) for each in reports)] for name in OUTCOMES)]
        rows += [[], ["Differences" if self._differences() else "No check differs."], *self._difference_rows()]
        return "\n".join([*_aligned(rows, len(names) + 1), "", *self._regression_lines(names)])

    def _regressions(self, name: str, report: SavedReport) -> Iterator[Regression]:
        first = self._reports[0][1]
        known = {cause.id for cause in first.causes}
        new_causes = {cause.id: cause for cause in report.causes if cause.id not in known}
        for cause in new_causes.values():
            yield Regression(name, "new cause", cause.id, cause.problem)
        pairs = [(first.by_id.get(each), report.by_id.get(each), each) for each in first.by_id | report.by_id]
        for before, after, check_id in sorted(pairs, key=lambda pair: _rank([pair[1]])):
            if (kind := regression_kind(before, after)) and not (after and after.cause in new_causes):
                yield Regression(name, kind, check_id, after.reason if after else "the report does not have it")

    def _differences(self) -> list[tuple[str, str, list[SavedCheck | None]]]:
        """Return the id, title and results of each check that differs, with the worst failures first."""
        titles = {each.id: each.title for _, report in self._reports for each in report.checks}
        rows = [
            (each, title, [report.by_id.get(each) for _, report in self._reports]) for each, title in titles.items()
        ]
        return sorted((row for row in rows if _differ(row[2])), key=lambda row: _rank(row[2]))

    def _difference_rows(self) -> Iterator[list[str]]:
        """Yield a row for each check that fails somewhere. Others share a row if they differ in the same way."""
        alike: dict[tuple[str, ...], list[str]] = {}
        for check_id, title, results in self._differences():
            states = tuple(each.state if each else "left out" for each in results)
            if any(each and each.outcome == "fail" for each in results):
                yield [f"  {check_id}", *states, title]
            else:
                alike.setdefault(states, []).append(check_id)
        for states, ids in alike.items():
            yield [f"  {counted(len(ids), 'check')}", *states, _listed(ids)]

    def _regression_lines(self, names: list[str]) -> Iterator[str]:
        for name in dict.fromkeys(names[1:]):
            found = [each for each in self.regressions if each.report == name]
            yield _one_line(f"{name} has {counted(len(found), 'regression')} against {names[0]}{':' if found else '.'}")
            alike: dict[tuple[str, str], list[str]] = {}
            for each in found:
                alike.setdefault((each.kind, each.reason), []).append(each.id)
            for (kind, reason), ids in alike.items():
                yield "  " + _one_line(f"{kind}: {_listed(ids)}: {reason}")


def _differ(results: list[SavedCheck | None]) -> bool:
    """Whether the results differ. A severity that only some of the reports give is no difference."""
    outcomes = {(each.outcome, bool(each.accepted)) if each else None for each in results}
    severities = {each.severity for each in results if each and each.outcome == "fail" and each.severity}
    return len(outcomes) > 1 or len(severities) > 1


def _rank(results: list[SavedCheck | None]) -> int:
    failures = [each for each in results if each and each.outcome == "fail"]
    return min((SEVERITIES.index(each.severity or "low") for each in failures), default=len(SEVERITIES))


def _listed(ids: list[str]) -> str:
    return " ".join(ids[:_IDS_LISTED]) + (f" and {len(ids) - _IDS_LISTED} more" if ids[_IDS_LISTED:] else "")


def _one_line(text: str) -> str:
    return inert(text.replace("\n", " "))


def _aligned(rows: list[list[str]], columns: int) -> list[str]:
    """Return the rows as lines, with the first `columns` cells padded. A long cell keeps its end."""
    cells = [[_one_line(cell) for cell in row] for row in rows]
    for row in cells:
        row[:columns] = [
            each if len(each) <= _CELL_CHARACTERS else f"...{each[3 - _CELL_CHARACTERS :]}" for each in row[:columns]
        ]
    widths = [max(len(row[place]) for row in cells if row[1:]) for place in range(columns)]
    return [_one_line("  ".join(map(str.ljust, row, [*widths, 0])).rstrip()) for row in cells]
