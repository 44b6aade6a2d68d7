"""These classes hold the results of a run, in the form that the reports use."""

from collections import Counter
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, get_args

from conformance.check_definition import LEVELS, SEVERITIES, Check, Level, Severity

Outcome = Literal["pass", "fail", "absent", "not_run", "error"]
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)
Expectation = Literal["succeeds", "is refused", "holds"]


@dataclass(frozen=True)
class ReportStep:
    """A report step is one observation of a check, with its request and response as redacted text."""

    what: str
    expected: Expectation
    problem: str
    """What went wrong, or an empty string if the target did as expected."""
    request: str
    response: str
    severity: Severity | None = None
    level: Level | None = None
    """A step has a severity and a level only if it has a problem."""
    gain: str = ""
    origin: str = ""
    """The scheme, host and port that the request went to. It is empty unless the request was ordinary HTTP."""


@dataclass(frozen=True)
class Cause:
    """A cause is one fault that keeps many checks from running. A report states it once, with its fix."""

    id: str
    problem: str
    fix: str
    step: ReportStep | None = None
    """The request that shows the problem, and its response."""
    severity: Literal["critical"] | None = None
    """It is set only if the cause is itself a security finding, and `gain` then says what an attacker gains."""
    gain: str = ""


@dataclass(frozen=True)
class CheckResult:
    """A check result is the outcome of one check, with its reason and its steps."""

    check: Check
    outcome: Outcome
    reason: str = ""
    steps: tuple[ReportStep, ...] = ()
    seconds: float = 0
    requests: int = 0
    accepted: str = ""
    """The user's reason for accepting this failure, if it is accepted."""
    cause: str = ""
    """The id of the cause for which the check was not run, if there is one."""

    @property
    def worst_step(self) -> ReportStep | None:
        """The step with the most severe problem. Among equals, it is the first of the strongest level."""

        def rank(step: ReportStep) -> tuple[int, int]:
            return SEVERITIES.index(step.severity or self.check.severity), LEVELS.index(step.level or self.check.level)

        return min((step for step in self.steps if step.problem), key=rank, default=None)

    @property
    def severity(self) -> Severity:
        """The severity of the worst problem, or that of the check if there is no problem."""
        return (self.worst_step and self.worst_step.severity) or self.check.severity

    @property
    def level(self) -> Level:
        """The level of the worst problem, or that of the check if there is no problem."""
        return (self.worst_step and self.worst_step.level) or self.check.level

    @property
    def gain(self) -> str:
        """What an attacker gains. It is empty if the worst problem lets nothing through."""
        return self.worst_step.gain if self.worst_step else self.check.gain

    def as_json(self) -> dict[str, Any]:
        grades = {"severity": self.severity, "level": self.level, "gain": self.gain}
        facts = {"outcome": self.outcome, "reason": self.reason, "accepted": self.accepted or None}
        facts["cause"] = self.cause or None
        costs = {"seconds": round(self.seconds, 3), "requests": self.requests}
        steps = {"steps": [*map(asdict, self.steps)]}
        return {"id": self.check.id} | facts | self.check.as_json() | grades | costs | steps


@dataclass
class Report:
    """The report holds the results of all checks in one run."""

    target: str
    profile: str
    started: str
    stated: dict[str, float] = field(default_factory=dict)
    """The limits and delays that the target was checked against."""
    left_out: int = 0
    """The number of checks that were not selected."""
    results: list[CheckResult] = field(default_factory=list)
    no_longer_failing: list[str] = field(default_factory=list)
    """The ids of the checks that are listed as accepted failures but passed."""
    causes: list[Cause] = field(default_factory=list)
    """The faults that kept checks from running. Any of them fails the run."""
    target_file: Path | None = None
    supplied: set[str] = field(default_factory=set)
    """Which of the checks' needs, such as "mocks", the target file has."""

    @property
    def counts(self) -> dict[Outcome, int]:
        counted = Counter(result.outcome for result in self.results)
        return {outcome: counted[outcome] for outcome in OUTCOMES}

    @property
    def blocking(self) -> list[CheckResult]:
        """The results that fail the run: errors, and failures that are not accepted."""
        return [each for each in self.results if each.outcome in ("fail", "error") and not each.accepted]

    @property
    def is_success(self) -> bool:
        """Whether the exit code is 0. A run that was kept from judging anything is no success."""
        counts = self.counts
        return not (self.blocking or self.causes or (counts["not_run"] and not counts["pass"] + counts["fail"]))

    def as_json(self) -> dict[str, Any]:
        facts = {"target": self.target, "profile": self.profile, "started": self.started, "counts": self.counts}
        checks = [result.as_json() for result in self.results]
        causes = [*map(asdict, self.causes)]
        return facts | {"stated": self.stated, "left_out": self.left_out, "causes": causes, "checks": checks}
