"""What a check found. It never holds the text that was found."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Literal, NamedTuple, TypeVar

import msgspec
from msgspec import Meta

from a2a_gateway.config.guard import Check
from a2a_gateway.errors import GatewayError

T = TypeVar("T")

BETWEEN = "\0"
"""It separates strings that are scanned in one pass. No pattern runs across it."""
MOST_HITS = 100_000


FindingAction = Literal["flagged", "redacted", "withheld", "blocked"]


class Finding(msgspec.Struct, frozen=True):
    check: Check
    kind: str
    where: Annotated[str, Meta(description="A JSON pointer. A key that is not a plain word is written as `*`.")]
    action: FindingAction

    def __str__(self) -> str:
        return f"{self.check}/{self.kind} {self.action}"


class Blocked(GatewayError):
    """Content that the guard does not let through. `line` is counted within the string that the finding names."""

    def __init__(self, finding: Finding, line: int = 0) -> None:
        place = f'"{finding.where}", line {line}' if line else f'"{finding.where}"'
        super().__init__(f"the check {finding.check} found {finding.kind} at {place}")
        self.finding = finding


class ScanBudget:
    """A bound on the candidates looked at in one text, since each costs far more than reading past it."""

    def __init__(self, check: Check) -> None:
        self._check, self._spent = check, 0

    def over(self, candidates: Iterable[T]) -> Iterator[T]:
        for candidate in candidates:
            self._spent += 1
            if self._spent > MOST_HITS:
                raise Blocked(Finding(self._check, "too_many_findings", "", "blocked"))
            yield candidate


class TextMatch(NamedTuple):
    start: int
    end: int
    check: Check
    kind: str
    replacement: str
    known_at: int = 0
    """How far the text had to be read, if that is beyond `end`."""
