"""This module defines what the guard's checks find. A finding never contains the text that was found."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Literal, NamedTuple, TypeVar

import msgspec
from msgspec import Meta

from a2a_gateway.config.guard import Check
from a2a_gateway.errors import GatewayError

T = TypeVar("T")

SEPARATOR = "\0"
"""The character between strings that are scanned in one pass. No pattern matches across it."""
MAX_MATCHES = 100_000


FindingAction = Literal["flagged", "redacted", "withheld", "blocked"]


class Finding(msgspec.Struct, frozen=True):
    """A finding says which check found what kind of content, where, and what the guard did about it."""

    check: Check
    kind: str
    where: Annotated[str, Meta(description="A JSON pointer. A key that is not a plain word is written as `*`.")]
    action: FindingAction

    def __str__(self) -> str:
        return f"{self.check}/{self.kind} {self.action}"


class Blocked(GatewayError):
    """This error means that the guard blocks the content.

    `line` is counted within the string that the finding names.
    """

    def __init__(self, finding: Finding, line: int = 0) -> None:
        place = f'"{finding.where}", line {line}' if line else f'"{finding.where}"'
        super().__init__(f"the check {finding.check} found {finding.kind} at {place}")
        self.finding = finding


class ScanBudget:
    """A scan budget limits the candidate matches in one text, as each costs far more than reading past it."""

    def __init__(self, check: Check) -> None:
        self._check, self._spent = check, 0

    def limit(self, candidates: Iterable[T]) -> Iterator[T]:
        for candidate in candidates:
            self._spent += 1
            if self._spent > MAX_MATCHES:
                raise Blocked(Finding(self._check, "too_many_findings", "", "blocked"))
            yield candidate


class TextMatch(NamedTuple):
    """A text match is the span in which a check found something, with the text that can replace it."""

    start: int
    end: int
    check: Check
    kind: str
    replacement: str
    known_at: int = 0
    """The offset up to which the text had to be read to recognise the match, if that is beyond `end`."""
