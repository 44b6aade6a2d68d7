"""The checks on one message, and their findings."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from a2a_gateway.config.guard import Check, Checks, Mode
from a2a_gateway.guard import hidden
from a2a_gateway.guard.findings import BETWEEN, Blocked, Finding, Hit
from a2a_gateway.guard.plain import is_plain
from a2a_gateway.guard.scan import Scanner

_MOST_FINDINGS = 16
"""Beyond it, only the first of each kind is kept."""
_PLAIN_KEY = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,17}")  # Shorter than any secret.


class Inspection:
    def __init__(self, checks: Checks, own_hosts: Collection[str] = (), media_types: Collection[str] = ()) -> None:
        self.checks, self.hosts, self.media_types = checks, [*checks.hosts, *own_hosts], media_types
        self.findings: list[Finding] = []

    def note(self, check: Check, kind: str, where: str, mode: Mode | None = None) -> bool:
        """Whether it is to be redacted. Raises Blocked."""
        mode = mode or self.checks.mode(check)
        if mode == "off":
            return False
        finding = Finding(
            check, kind, where[:200], "flagged" if mode == "flag" else "redacted" if mode == "redact" else "blocked"
        )
        is_new_kind = not any(kind == each.kind for each in self.findings)
        if is_new_kind or (len(self.findings) < _MOST_FINDINGS and finding not in self.findings):
            self.findings.append(finding)
        if mode == "block":
            raise Blocked(finding)
        return mode == "redact"

    def scanner(self) -> Scanner:
        return Scanner(self.checks, self.hosts)

    def text(
        self, pieces: Sequence[str], places: Sequence[str], scanner: Scanner | None = None, **how: bool
    ) -> list[str]:
        """Pieces that a reader would put together."""
        cleaned, found = (scanner or self.scanner()).take(pieces, "", **how)
        for number, hit in found:
            self.note(hit.check, hit.kind, places[number])
        return cleaned

    def value(self, value: Any, where: str = "") -> Any:
        """Any JSON, with its keys. If nothing is to be changed, it is the same object that comes back."""
        if value is None or value == "":
            return value
        strings: list[str] = []
        _collect(value, strings)
        if not any(strings) or is_plain(BETWEEN.join(strings)):
            return value
        cleaned, found = self.scanner().take(strings, BETWEEN)
        if not found:
            return value
        hits = defaultdict(list)
        for number, hit in found:
            hits[number].append(hit)
        rebuilt = self._rebuilt(value, where, ((text, hits.get(number, [])) for number, text in enumerate(cleaned)))
        return value if cleaned == strings else rebuilt

    def identifiers(self, names: Sequence[str], where: str) -> None:
        """They would name something else if they were rewritten."""
        for _, hit in () if is_plain(BETWEEN.join(names)) else self.scanner().take(names, BETWEEN)[1]:
            mode = self.checks.mode(hit.check)
            instead: Mode = "block" if hit.check in ("hidden_text", "secrets") else "flag"
            self.note(hit.check, hit.kind, where, instead if mode == "redact" else mode)

    def _rebuilt(self, value: Any, where: str, strings: Iterator[tuple[str, list[Hit]]]) -> Any:
        if isinstance(value, str):
            text, hits = next(strings)
            for hit in hits:
                self.note(hit.check, hit.kind, where)
            return text
        if isinstance(value, list | tuple):
            return [self._rebuilt(item, f"{where}/{number}", strings) for number, item in enumerate(value)]
        if not isinstance(value, dict):
            return value
        members = {}
        for number, (key, member) in enumerate(value.items()):
            place = f"{where[:200]}/{key if isinstance(key, str) and _PLAIN_KEY.fullmatch(key) else '*'}"
            name = self._rebuilt(key, place, strings)
            # A key that is cleaned must not take the place of another.
            while name != key and (name in value or name in members):
                name = f"{name} ({number})"
            members[name] = self._rebuilt(member, place, strings)
        return members


def _collect(value: Any, strings: list[str]) -> None:
    if isinstance(value, str):
        strings.append(value)
    elif isinstance(value, dict):
        for key, member in value.items():
            _collect(key, strings)
            _collect(member, strings)
    elif isinstance(value, list | tuple):
        for item in value:
            _collect(item, strings)
    elif not (value is None or isinstance(value, int | float)):
        raise TypeError(f"{type(value).__name__} is not JSON, and cannot be inspected")


def taints(findings: Sequence[Finding], checks: Checks) -> bool:
    return any(finding.check in checks.taints and finding.kind != hidden.COLOUR for finding in findings)
