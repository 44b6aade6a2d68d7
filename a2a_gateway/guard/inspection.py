"""Content inspection applies the guard's modes to what the checks find in one message, and collects findings."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any, Literal, Self

import msgspec

from a2a_gateway.config.guard import Check, Checks, Mode
from a2a_gateway.guard import redaction_markers
from a2a_gateway.guard.checks import hidden_text
from a2a_gateway.guard.findings import MAX_MATCHES, SEPARATOR, Blocked, Finding, FindingAction, TextMatch
from a2a_gateway.guard.origin_label import without_labels
from a2a_gateway.guard.prefilter import is_plain, text_of
from a2a_gateway.guard.text_scanner import Located, TextScanner

_MAX_FINDINGS = 16
"""Beyond this number, only the first finding of each kind is kept."""
_MAX_SUSPECT_VALUES = 5000
"""The most parts and members of one message with a finding. Each is scanned alone, at far more cost than its bytes."""
_PLAIN_KEY = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,17}")  # This is shorter than any secret.


class ContentInspection(msgspec.Struct):
    """A content inspection is the guard's work on one message, with the findings so far.

    The effect of the mode `redact` depends on the direction. In a request, it refuses. In a reply, it marks prose and
    withholds anything else. With no direction, as for a card or a library user, it cleans every string.
    """

    checks: Checks
    _own_hosts: Collection[str] = ()
    media_types: Collection[str] = ()
    direction: Literal["request", "reply"] | None = None
    _tag: str = ""
    findings: list[Finding] = []
    _marked: int = 0
    _suspect_values: int = 0

    @classmethod
    def of_request(
        cls, checks: Checks, tag: str = "", own_hosts: Collection[str] = (), media_types: Collection[str] = ()
    ) -> Self:
        """Inspect a request, which is never changed.

        Given the markers' `tag`, also refuse a marker that is sent back.
        """
        return cls(checks, own_hosts, media_types, "request", tag)

    @classmethod
    def of_reply(
        cls, checks: Checks, tag: str, own_hosts: Collection[str] = (), media_types: Collection[str] = ()
    ) -> Self:
        return cls(checks, own_hosts, media_types, "reply", tag)

    @property
    def hosts(self) -> list[str]:
        return [*self.checks.hosts, *self._own_hosts]

    def is_plain(self, text: str, hold_back: bool = False) -> bool:
        """Return True if the prefilter shows that the text has no finding and no returned marker."""
        return is_plain(text, hold_back) and not self._is_returned(text)

    def mode(self, check: Check, kind: str) -> Mode:
        mode = self.checks.mode(check, kind)
        if mode != "redact" or self.direction is None:
            return mode
        return "flag" if kind in hidden_text.HARMLESS else "block" if self.direction == "request" else mode

    def note(
        self,
        check: Check,
        kind: str,
        where: str,
        mode: Mode | None = None,
        action: FindingAction = "redacted",
        line: int = 0,
    ) -> Finding | None:
        """Record a finding under the check's mode. Return it if the caller must now take `action`. Raises Blocked."""
        mode = mode or self.mode(check, kind)
        if mode == "off":
            return None
        taken: FindingAction = "flagged" if mode == "flag" else action if mode == "redact" else "blocked"
        finding = Finding(check, kind, where[:200], taken)
        is_new_kind = not any((kind, finding.action) == (each.kind, each.action) for each in self.findings)
        if is_new_kind or (len(self.findings) < _MAX_FINDINGS and finding not in self.findings):
            self.findings.append(finding)
        if mode == "block":
            raise Blocked(finding, line)
        return finding if mode == "redact" else None

    def note_match(self, match: TextMatch, text: str, where: str, action: FindingAction = "redacted") -> Finding | None:
        """Record a match in this text, as `note` does."""
        mode = self.mode(match.check, match.kind)
        if mode == "redact" and self.direction:
            self._marked += 1  # A marker is longer than most of the text that it replaces.
            if self._marked > MAX_MATCHES:
                raise Blocked(Finding(match.check, "too_many_findings", "", "blocked"))
        line = text.count("\n", 0, match.start) + 1 if mode == "block" and self.direction and "\n" in text else 0
        return self.note(match.check, match.kind, where, mode, action, line)

    def placeholder(self, what: str, finding: Finding) -> str:
        """Return the text that stands in for withheld content."""
        return redaction_markers.withheld(what, finding, self._tag)

    def refuse_markers(self, text: str, where: str) -> None:
        """Block a returned marker in any mode, because it would be saved over the value that it stands for."""
        if self._is_returned(text):
            line = text.count("\n", 0, text.index(self._tag)) + 1 if "\n" in text else 0
            self.note("secrets", redaction_markers.RETURNED, where, "block", line=line)

    def scanner(self, behind: str = "") -> TextScanner:
        return TextScanner(self.checks, self.hosts, self._replacement, behind)

    def clean_text(
        self, pieces: Sequence[str], places: Sequence[str], scanner: TextScanner | None = None, **how: bool
    ) -> list[str]:
        """Return redacted prose, given in pieces that a reader would join."""
        cleaned, found = (scanner or self.scanner()).feed(pieces, "", **how)
        for number, match in found:
            self.note_match(match, pieces[number], places[number])
        return cleaned

    def clean_json(self, value: Any, where: str = "") -> Any:
        """Return JSON with its strings and keys redacted. If nothing changes, the same object is returned."""
        return self._checked(value, where, "redacted")[0]

    def check_json(self, value: Any, where: str) -> Finding | None:
        """Return the finding for which this JSON value must be withheld whole, if there is one."""
        if not value or self.is_plain(text_of(value)):
            return None
        return self._checked(value, where, "withheld")[1]

    def check_members(self, members: dict[str, Any], where: str) -> dict[str, Any]:
        """Return an object in which each member is either unchanged or replaced by a placeholder."""
        if not self.check_json(members, where):
            return members
        kept = {}
        for number, (key, member) in enumerate(members.items()):
            if finding := self.check_json({key: member}, where):
                member = self.placeholder("value", finding)
                key = f"{member} ({number})" if self.check_json({key: None}, where) else key
            kept[key] = member
        return kept

    def check_metadata(self, metadata: dict[str, Any] | None, where: str) -> dict[str, Any] | None:
        """Check A2A's `metadata` or MCP's `_meta` by member, after removing any origin label that the sender wrote."""
        metadata = without_labels(metadata)
        return self.check_members(metadata, where) if metadata else metadata

    def check_ids(self, names: Sequence[str], where: str) -> None:
        """Check identifiers.

        They are blocked or flagged but never redacted, which would make them name something else.
        """
        for _, match in () if is_plain(SEPARATOR.join(names)) else self.scanner().feed(names, SEPARATOR)[1]:
            mode = self.checks.mode(match.check, match.kind)
            instead: Mode = "block" if match.check in ("hidden_text", "secrets") else "flag"
            self.note(match.check, match.kind, where, instead if mode == "redact" else mode)

    def is_clean(self, value: Any) -> bool:
        """Return whether no check finds anything in this JSON. No finding is recorded."""
        return not self._scanned(value)[1]

    def _is_returned(self, text: str) -> bool:
        return self.direction == "request" and bool(self._tag) and self._tag in text

    def _replacement(self, match: TextMatch) -> str | None:
        if self.mode(match.check, match.kind) != "redact":
            return None
        return redaction_markers.redacted(match, self._tag) if self.direction else match.replacement

    def _scanned(self, value: Any) -> tuple[list[str], list[str], Located]:
        """Return a value's strings and, if there is anything to record, the redacted strings and the matches."""
        strings: list[str] = []
        _collect(value, strings)
        joined = SEPARATOR.join(strings)
        is_returned = self._is_returned(joined)
        if not is_returned and (not any(strings) or is_plain(joined)):
            return strings, [], []
        cleaned, found = self.scanner().feed(strings, SEPARATOR)
        return strings, cleaned if found or is_returned else [], found

    def _checked(self, value: Any, where: str, action: FindingAction) -> tuple[Any, Finding | None]:
        """Return the redacted value, and the first finding that calls for `action`."""
        strings, cleaned, found = self._scanned(value)
        if not cleaned:
            return value, None
        self._suspect_values += 1
        if found and self._suspect_values > _MAX_SUSPECT_VALUES:
            raise Blocked(Finding(found[0][1].check, "too_many_findings", "", "blocked"))
        matches, acted, numbers = defaultdict(list), list[Finding](), itertools.count()
        for number, match in found:
            matches[number].append(match)

        def next_string(place: str) -> str:
            self.refuse_markers(text := strings[number := next(numbers)], place)
            acted.extend(
                filter(None, (self.note_match(match, text, place, action) for match in matches.get(number, ())))
            )
            return cleaned[number]

        rebuilt = _rebuilt(value, where, next_string)
        return (rebuilt, acted[0]) if acted else (value, None)


def _rebuilt(value: Any, where: str, next_string: Callable[[str], str]) -> Any:
    """Copy a value, replacing each string, in the order of `_collect`, by what `next_string` returns for its path."""
    if isinstance(value, str):
        return next_string(where)
    if isinstance(value, list | tuple):
        return [_rebuilt(item, f"{where}/{number}", next_string) for number, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    members = {}
    for number, (key, member) in enumerate(value.items()):
        place = f"{where[:200]}/{key if isinstance(key, str) and _PLAIN_KEY.fullmatch(key) else '*'}"
        name = _rebuilt(key, place, next_string)
        # A redacted key must not overwrite another key.
        while name != key and (name in value or name in members):
            name = f"{name} ({number})"
        members[name] = _rebuilt(member, place, next_string)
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
    """Return whether these findings taint the receiver of the content."""
    return any(finding.check in checks.taints and finding.kind not in hidden_text.HARMLESS for finding in findings)
