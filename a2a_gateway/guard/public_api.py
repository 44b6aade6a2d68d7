"""This module is the guard's interface for programs that use it as a library."""

from dataclasses import dataclass
from typing import Any

from a2a_gateway.config.guard import Checks
from a2a_gateway.guard.findings import Finding
from a2a_gateway.guard.inspection import ContentInspection


@dataclass(frozen=True)
class Report:
    """A report is the result of `inspect`: the redacted content and the findings."""

    content: Any
    """The content after redaction. The value that was passed in is not changed."""
    findings: tuple[Finding, ...]


def inspect(content: Any, checks: Checks | None = None) -> Report:
    """Inspect a string or any JSON value. Raises Blocked."""
    inspection = ContentInspection(checks or Checks())
    return Report(inspection.clean_json(content), tuple(inspection.findings))


class TextStream:
    """A text stream inspects text that arrives in chunks.

    Both methods return what may be shown now, or raise Blocked.
    """

    def __init__(self, checks: Checks | None = None) -> None:
        self._inspection = ContentInspection(checks or Checks())
        self._scanner = self._inspection.scanner()

    @property
    def findings(self) -> tuple[Finding, ...]:
        return tuple(self._inspection.findings)

    def feed(self, chunk: str) -> str:
        return self._inspection.clean_text([chunk], [""], self._scanner, hold_back=True, continues=True)[0]

    def finish(self) -> str:
        return self._inspection.clean_text([""], [""], self._scanner, continues=True)[0]
