"""The findings are a run's causes and failures, with each fault once and the worst first. All formats show them."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from conformance.check_definition import LEVELS, SEVERITIES, Level, Severity
from conformance.reports.curl import curl_command
from conformance.results import Cause, CheckResult, Outcome, Report, ReportStep

T = TypeVar("T")

LEVEL_WORDS: dict[Level, str] = {
    "must": "breaks a spec's MUST",
    "should": "breaks a spec's SHOULD",
    "advice": "goes against this suite's advice",
}
_NO_GAIN = "This failure does not show that an attacker gains anything."
_SEVERE = ("critical", "high")


@dataclass(frozen=True)
class Finding:
    """A finding is one fault, with every check that failed for it. The worst of those checks is the first."""

    results: tuple[CheckResult, ...]

    @property
    def worst(self) -> CheckResult:
        return self.results[0]

    @property
    def ids(self) -> list[str]:
        return [each.check.id for each in self.results]

    @property
    def gain(self) -> str:
        return self.worst.gain or _NO_GAIN

    @property
    def step(self) -> ReportStep | None:
        """The step with the worst problem or, if that is about an earlier response, the last with a request."""
        steps, worst = self.worst.steps, self.worst.worst_step
        if worst is None:
            return None
        return next((each for each in steps[steps.index(worst) :: -1] if each.request), None)

    @property
    def evidence_label(self) -> str:
        return "Request" if self.step is self.worst.worst_step else "Last request"

    @property
    def other_reasons(self) -> list[CheckResult]:
        """The other checks, if they found something else than the worst did."""
        return [each for each in self.results if each.reason != self.worst.reason]

    def as_json(self) -> dict[str, Any]:
        worst, command = self.worst, self.step and curl_command(self.step)
        facts = {"id": worst.check.id, "checks": self.ids, "severity": worst.severity, "level": worst.level}
        texts = {"title": worst.check.title, "found": worst.reason, "gain": worst.gain, "mend": worst.check.mend}
        return facts | texts | {"command": command or None, "accepted": worst.accepted or None}


@dataclass(frozen=True)
class ReasonGroup:
    """A reason group holds the checks that have the same outcome for the same reason."""

    reason: str
    results: list[CheckResult]
    needing_more: int
    """How many of the checks also lack a table of the target file that the reason does not name."""


def findings_in(report: Report) -> list[Finding]:
    """Return the findings, worst first. Those that the user has accepted come last."""
    failures = sorted((each for each in report.results if each.outcome == "fail"), key=_rank)
    behaviours = _grouped(failures, lambda each: (each.check.shared_id or each.check.id, bool(each.accepted)))
    faults = _grouped(behaviours, lambda results: _fault(results[0]))
    return [Finding(tuple(sorted((each for group in fault for each in group), key=_rank))) for fault in faults]


def causes_in(report: Report) -> list[tuple[Cause, list[CheckResult]]]:
    """Return each cause with the checks that it kept from running. A cause that is a security finding is first."""
    causes = sorted(report.causes, key=lambda cause: cause.severity is None)
    return [(cause, [each for each in report.results if each.cause == cause.id]) for cause in causes]


def by_reason(report: Report, outcome: Outcome) -> list[ReasonGroup]:
    """Group the checks that have this outcome and no cause. The group that is the quickest to cover is first."""
    # A target that asks for no credential passes checks without the clients that they need elsewhere.
    supplied = report.supplied.union(*(each.check.needs for each in report.results if each.outcome == "pass"))
    chosen = (each for each in report.results if each.outcome == outcome and not each.cause)
    groups = []
    for results in _grouped(chosen, lambda each: each.reason):
        reason = results[0].reason
        lacking = (
            [need for need in each.check.needs if need not in supplied and f"[{need}" not in reason] for each in results
        )
        groups.append(ReasonGroup(reason, results, sum(map(bool, lacking)) if outcome == "not_run" else 0))
    return sorted(groups, key=lambda group: (group.needing_more - len(group.results), -len(group.results)))


def severity_counts(report: Report) -> dict[Severity, int]:
    """Count the findings of each severity, with the accepted ones and the causes that are security findings."""
    graded: list[CheckResult | Cause] = [*(each.worst for each in findings_in(report)), *report.causes]
    return {severity: sum(each.severity == severity for each in graded) for severity in SEVERITIES}


def verdict(report: Report) -> str:
    """Return one sentence that says how many faults the run found."""
    by_severity = {severity: count for severity, count in severity_counts(report).items() if count}
    parts = []
    if total := sum(by_severity.values()):
        accepted = sum(bool(each.worst.accepted) for each in findings_in(report))
        listed = ", ".join(f"{count} {severity}" for severity, count in by_severity.items())
        parts.append(f"{counted(total, 'finding')}: {listed}{f' ({accepted} accepted)' if accepted else ''}.")
    if obstacles := sum(each.severity is None for each in report.causes):
        parts.append(f"{counted(obstacles, 'problem')} kept checks from running.")
    if errors := report.counts["error"]:
        parts.append(f"{counted(errors, 'check')} ended in an error.")
    judged = counted(report.counts["pass"], "check")
    return " ".join(parts) or (f"No findings in the {judged} that ran." if report.counts["pass"] else "No check ran.")


def coverage_warning(report: Report) -> str:
    """Return a warning if the run left checks untried, so that few findings are not taken for a safe target."""
    untried = [each for each in report.results if each.outcome in ("not_run", "error")]
    counts, total = report.counts, len(report.results) + report.left_out
    if not (untried or report.left_out or not counts["pass"] + counts["fail"]):
        return ""
    severe = sum(each.check.severity in _SEVERE for each in untried)
    among = f", of which at least {severe} look for critical or high faults" if severe > 1 else ""
    return (
        f"This is a partial result: {counts['pass'] + counts['fail']} of the {total} checks passed or failed. "
        f"It says nothing about the others{among}."
    )


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _rank(result: CheckResult) -> tuple[bool, int, int, tuple[int, str]]:
    return bool(result.accepted), SEVERITIES.index(result.severity), LEVELS.index(result.level), result.check.rank


def _fault(result: CheckResult) -> Hashable:
    """Return a key that checks share if they show one fault.

    They do if the same valid request failed in each, or if their worst assertions state the same gain of their own.
    """
    if result.gain not in ("", result.check.gain):
        return result.gain, bool(result.accepted)
    problems = [step for step in result.steps if step.problem]
    is_shared = all(step.expected == "succeeds" or not (step.request or result.gain) for step in problems)
    return (result.reason if is_shared else result.check.id), bool(result.accepted)


def _grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())
