"""The guard for those who use it as a library."""

from dataclasses import dataclass
from typing import Any

from a2a_gateway.config.guard import Checks
from a2a_gateway.guard.findings import Finding
from a2a_gateway.guard.inspection import ContentInspection


@dataclass(frozen=True)
class Report:
    content: Any
    """With what is to be redacted taken out. What was passed in is not changed."""
    findings: tuple[Finding, ...]


def inspect(content: Any, checks: Checks | None = None) -> Report:
    """A string, or any JSON value. Raises Blocked."""
    inspection = ContentInspection(checks or Checks())
    return Report(inspection.value(content), tuple(inspection.findings))


class TextStream:
    """Text that comes in chunks. Both methods return what may be shown now, and raise Blocked."""

    def __init__(self, checks: Checks | None = None) -> None:
        self._inspection = ContentInspection(checks or Checks())
        self._scanner = self._inspection.scanner()

    @property
    def findings(self) -> tuple[Finding, ...]:
        return tuple(self._inspection.findings)

    def feed(self, chunk: str) -> str:
        return self._inspection.text([chunk], [""], self._scanner, holds=True, goes_on=True)[0]

    def finish(self) -> str:
        return self._inspection.text([""], [""], self._scanner, goes_on=True)[0]
