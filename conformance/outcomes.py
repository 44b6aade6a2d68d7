"""How a check can end, and what is kept of it."""

from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, Literal, get_args

if TYPE_CHECKING:
    from conformance.catalog import Check

Outcome = Literal["pass", "fail", "absent", "not_run", "error"]
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)
Expectation = Literal["succeeds", "is refused", "holds"]


class Failed(Exception):
    """The target did something after which the check cannot go on."""


class Absent(Exception):
    """The target does not offer the feature."""


class NotRun(Exception):
    """Its text says what to supply."""


class SetupError(Exception):
    """A mistake in the suite's files or options, or an operator's command that failed."""


@dataclass(frozen=True)
class Step:
    what: str
    expected: Expectation
    problem: str
    """Empty if the target did as expected."""
    request: str
    response: str


@dataclass(frozen=True)
class Result:
    check: "Check"
    outcome: Outcome
    reason: str = ""
    steps: tuple[Step, ...] = ()
    seconds: float = 0
    requests: int = 0
    accepted: str = ""
    """Why its failure is accepted."""

    def as_json(self) -> dict[str, Any]:
        facts = {"outcome": self.outcome, "reason": self.reason, "accepted": self.accepted or None}
        costs = {"seconds": round(self.seconds, 3), "requests": self.requests}
        return {"id": self.check.id} | facts | self.check.as_json() | costs | {"steps": [*map(asdict, self.steps)]}


@dataclass
class Report:
    target: str
    profile: str
    started: str
    stated: dict[str, float] = field(default_factory=dict)
    """The limits and delays that the target was held to."""
    left_out: int = 0
    """Checks that were not chosen."""
    results: list[Result] = field(default_factory=list)
    no_longer_failing: list[str] = field(default_factory=list)
    """Accepted failures that passed."""

    @property
    def counts(self) -> dict[Outcome, int]:
        counted = Counter(result.outcome for result in self.results)
        return {outcome: counted[outcome] for outcome in OUTCOMES}

    @property
    def blocking(self) -> list[Result]:
        return [each for each in self.results if each.outcome in ("fail", "error") and not each.accepted]

    def as_json(self) -> dict[str, Any]:
        facts = {"target": self.target, "profile": self.profile, "started": self.started, "counts": self.counts}
        return (
            facts
            | {"stated": self.stated, "left_out": self.left_out}
            | {"checks": [result.as_json() for result in self.results]}
        )
