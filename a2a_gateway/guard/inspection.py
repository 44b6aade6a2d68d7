"""The checks on one message, and their findings."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any, Literal, Self

from a2a_gateway.config.guard import Check, Checks, Mode
from a2a_gateway.guard import markers
from a2a_gateway.guard.checks import hidden_text
from a2a_gateway.guard.findings import BETWEEN, MOST_HITS, Blocked, Finding, FindingAction, TextMatch
from a2a_gateway.guard.prefilter import is_plain
from a2a_gateway.guard.text_scanner import Located, TextScanner

_MOST_FINDINGS = 16
"""Beyond it, only the first of each kind is kept."""
_MOST_SUSPECT_VALUES = 5000
"""Parts and members of one message that have a finding. Each is scanned by itself, at far more cost than its bytes."""
_PLAIN_KEY = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,17}")  # Shorter than any secret.


class ContentInspection:
    """The guard's work on one message. What the mode `redact` does depends on how it was made.

    In a request it refuses. In a reply it marks prose and withholds anything else. Otherwise, as for a card or a user
    of the library, it cleans every string.
    """

    def __init__(self, checks: Checks, own_hosts: Collection[str] = (), media_types: Collection[str] = ()) -> None:
        self.checks, self.hosts, self.media_types = checks, [*checks.hosts, *own_hosts], media_types
        self.findings: list[Finding] = []
        self.direction: Literal["request", "reply"] | None = None
        self._tag, self._marked, self._suspect_values = "", 0, 0

    @classmethod
    def of_request(
        cls, checks: Checks, tag: str = "", own_hosts: Collection[str] = (), media_types: Collection[str] = ()
    ) -> Self:
        """It changes nothing. With the markers' `tag`, it also refuses a marker that is sent back."""
        inspection = cls(checks, own_hosts, media_types)
        inspection.direction, inspection._tag = "request", tag
        return inspection

    @classmethod
    def of_reply(
        cls, checks: Checks, tag: str, own_hosts: Collection[str] = (), media_types: Collection[str] = ()
    ) -> Self:
        inspection = cls(checks, own_hosts, media_types)
        inspection.direction, inspection._tag = "reply", tag
        return inspection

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
        """The finding, if the caller is to take that `action`. Raises Blocked."""
        mode = mode or self.mode(check, kind)
        if mode == "off":
            return None
        finding = Finding(
            check, kind, where[:200], "flagged" if mode == "flag" else action if mode == "redact" else "blocked"
        )
        is_new_kind = not any((kind, finding.action) == (each.kind, each.action) for each in self.findings)
        if is_new_kind or (len(self.findings) < _MOST_FINDINGS and finding not in self.findings):
            self.findings.append(finding)
        if mode == "block":
            raise Blocked(finding, line)
        return finding if mode == "redact" else None

    def note_hit(self, hit: TextMatch, text: str, where: str, action: FindingAction = "redacted") -> Finding | None:
        """As `note`, for what was found in that text."""
        mode = self.mode(hit.check, hit.kind)
        if mode == "redact" and self.direction:
            self._marked += 1  # A marker is longer than most of what it stands for.
            if self._marked > MOST_HITS:
                raise Blocked(Finding(hit.check, "too_many_findings", "", "blocked"))
        line = text.count("\n", 0, hit.start) + 1 if mode == "block" and self.direction and "\n" in text else 0
        return self.note(hit.check, hit.kind, where, mode, action, line)

    def notice(self, what: str, finding: Finding) -> str:
        """The text that stands for something that is withheld."""
        return markers.withheld(what, finding, self._tag)

    def refuse_markers(self, text: str, where: str) -> None:
        """Whatever the modes are: it would be saved over the value that it stands for."""
        if self._is_returned(text):
            line = text.count("\n", 0, text.index(self._tag)) + 1 if "\n" in text else 0
            self.note("secrets", markers.RETURNED, where, "block", line=line)

    def scanner(self) -> TextScanner:
        return TextScanner(self.checks, self.hosts, self._replacement)

    def text(
        self, pieces: Sequence[str], places: Sequence[str], scanner: TextScanner | None = None, **how: bool
    ) -> list[str]:
        """Prose, in pieces that a reader would put together."""
        cleaned, found = (scanner or self.scanner()).take(pieces, "", **how)
        for number, hit in found:
            self.note_hit(hit, pieces[number], places[number])
        return cleaned

    def value(self, value: Any, where: str = "") -> Any:
        """Any JSON, cleaned with its keys. If nothing is to be changed, it is the same object that comes back."""
        return self._checked(value, where, "redacted")[0]

    def whole(self, value: Any, where: str) -> Finding | None:
        """Why that JSON is to be withheld, if it is."""
        return self._checked(value, where, "withheld")[1]

    def members(self, members: dict[str, Any], where: str) -> dict[str, Any]:
        """An object such as metadata, each of whose members is delivered whole or withheld by itself."""
        if not self.whole(members, where):
            return members
        kept = {}
        for number, (key, member) in enumerate(members.items()):
            if finding := self.whole({key: member}, where):
                member = self.notice("value", finding)
                key = f"{member} ({number})" if self.whole({key: None}, where) else key
            kept[key] = member
        return kept

    def identifiers(self, names: Sequence[str], where: str) -> None:
        """They would name something else if they were rewritten."""
        for _, hit in () if is_plain(BETWEEN.join(names)) else self.scanner().take(names, BETWEEN)[1]:
            mode = self.checks.mode(hit.check, hit.kind)
            instead: Mode = "block" if hit.check in ("hidden_text", "secrets") else "flag"
            self.note(hit.check, hit.kind, where, instead if mode == "redact" else mode)

    def is_clean(self, value: Any) -> bool:
        """Whether no check finds anything in that JSON. It notes nothing."""
        return not self._scanned(value)[1]

    def _is_returned(self, text: str) -> bool:
        return self.direction == "request" and bool(self._tag) and self._tag in text

    def _replacement(self, hit: TextMatch) -> str | None:
        if self.mode(hit.check, hit.kind) != "redact":
            return None
        return markers.redacted(hit, self._tag) if self.direction else hit.replacement

    def _scanned(self, value: Any) -> tuple[list[str], list[str], Located]:
        """Its strings, and unless there is nothing to note, the same cleaned and what was found."""
        strings: list[str] = []
        _collect(value, strings)
        joined = BETWEEN.join(strings)
        is_returned = self._is_returned(joined)
        if not is_returned and (not any(strings) or is_plain(joined)):
            return strings, [], []
        cleaned, found = self.scanner().take(strings, BETWEEN)
        return strings, cleaned if found or is_returned else [], found

    def _checked(self, value: Any, where: str, action: FindingAction) -> tuple[Any, Finding | None]:
        """The cleaned value, and the first finding that calls for `action`."""
        strings, cleaned, found = self._scanned(value)
        if not cleaned:
            return value, None
        self._suspect_values += 1
        if found and self._suspect_values > _MOST_SUSPECT_VALUES:
            raise Blocked(Finding(found[0][1].check, "too_many_findings", "", "blocked"))
        hits, acted, numbers = defaultdict(list), list[Finding](), itertools.count()
        for number, hit in found:
            hits[number].append(hit)

        def next_string(place: str) -> str:
            self.refuse_markers(text := strings[number := next(numbers)], place)
            acted.extend(filter(None, (self.note_hit(hit, text, place, action) for hit in hits.get(number, ()))))
            return cleaned[number]

        rebuilt = _rebuilt(value, where, next_string)
        return (rebuilt, acted[0]) if acted else (value, None)


def _rebuilt(value: Any, where: str, next_string: Callable[[str], str]) -> Any:
    """With each string, in the order of `_collect`, replaced by what `next_string` gives for its place."""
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
        # A key that is cleaned must not take the place of another.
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
    return any(finding.check in checks.taints and finding.kind not in hidden_text.HARMLESS for finding in findings)
