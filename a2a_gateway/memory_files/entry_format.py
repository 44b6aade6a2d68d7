"""Writes one entry as a Markdown bullet, and parses it back. All of its text is visible, and none is in the comment."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from a2a_gateway._lib import strict_json
from a2a_gateway.errors import Refusal
from a2a_gateway.memory_files.escaping import escaped, escaped_in_one_line, unescaped
from a2a_gateway.skills.memory.entries import CLAIM_LAYERS, Amendment, Entry, Successor
from a2a_gateway.skills.memory.importer import EntryToImport
from a2a_gateway.skills.memory.times import span_of

MARK = "<!-- a2a-entry "
_UNTRUSTED, _PURGED, _NO_TEXT = "**Untrusted:** ", "*(purged)*", "*(no text)*"
_LABELS = {
    "text": "Text",
    "correction": "Correction",
    "done": "Done",
    "decided": "Decided",
    "open": "Open",
    "contributors": "With",
    "topic": "Topic",
    "subject": "Subject",
    "tags": "Tags",
    "evidence": "Evidence",
    "source": "Source",
    "reason": "Reason",
}
_NAMES = {label: name for name, label in _LABELS.items()}
_REPEATED = ("done", "decided", "open", "contributors", "evidence")
_FIELD = re.compile(rf"(?:Change ([1-9][0-9]{{0,2}}), )?({'|'.join(_NAMES)}):(?: |\Z)(.*)", re.DOTALL)
_REMARK = re.compile(r"\*Change [0-9]+ ends .*\*")


def bullet_of(entry: Entry, *, ending: Entry | None = None, has_heading: bool = False, is_stub: bool = False) -> str:
    """Return an entry as Markdown. With `has_heading`, the heading above the bullet gives its topic."""
    rest: dict[str, Any] = msgspec.to_builtins(entry)
    rest["provenance"].pop("imported_by", None)
    if has_heading:
        rest.pop("topic", None)
    text = escaped(rest.pop("text", "")) or (_PURGED if entry.purged else _NO_TEXT)
    below = list(_field_lines(rest))
    for number, (change, members) in enumerate(zip(entry.changes, rest.get("changes", []), strict=True), 1):
        below.append(f"*Change {number} ends {_outcome(change)}*")
        for each in (members, members["successor"]) if isinstance(change.successor, Successor) else (members,):
            below += (f"Change {number}, {line}" for line in _field_lines(each))
    below.append(f"*{_caption(entry, ending)}* {MARK}{as_comment(rest | ({'stub': True} if is_stub else {}))} -->")
    lines = [item(_UNTRUSTED * entry.provenance.is_untrusted + text), *(item(each, "  ") for each in below)]
    return "\n".join(lines)


def item(markdown: str, indent: str = "") -> str:
    return f"{indent}- {markdown}".replace("\n", f"\n{indent}  ").rstrip(" ")


def as_comment(members: dict[str, Any]) -> str:
    """Return JSON in which nothing can end an HTML comment."""
    text = json.dumps(members, separators=(",", ":"))
    return re.sub(r"[<>`]|-(?=-)", lambda found: f"\\u{ord(found[0]):04x}", text)


def is_part_of_an_entry(markdown: str) -> bool:
    return bool(_FIELD.fullmatch(markdown) or _REMARK.fullmatch(markdown))


def entry_in(text: str, fields: Sequence[str], caption: str, heading: str | None) -> tuple[EntryToImport, bool]:
    """Parse an entry, and return it with whether it is a stub. A ValueError quotes none of the text."""
    try:
        members = strict_json.loads(caption.partition(MARK)[2].removesuffix("-->"))
        is_stub = bool(members.pop("stub", False))
        if text.startswith(_UNTRUSTED):
            members["provenance"]["trust"], text = "untrusted", text.removeprefix(_UNTRUSTED)
        members["text"] = "" if text in (_PURGED, _NO_TEXT) else unescaped(text)
        for field in filter(None, map(_FIELD.fullmatch, fields)):
            _restore_field(members, field)
        if members["layer"] == "knowledge" and not members.get("purged"):
            members.setdefault("topic", heading)
        entry = msgspec.convert(members, EntryToImport)
        span_of(members["provenance"]["recorded_at"])
        return entry, is_stub
    except msgspec.ValidationError as error:
        where = re.search(r" - at `\$\.([a-z_.\[\]0-9]+)`\Z", str(error))
        raise ValueError(f"its {where[1]} is not valid" if where else "its comment has the wrong fields") from None
    except (ValueError, LookupError, TypeError, AttributeError, Refusal):
        raise ValueError("its comment is damaged, or does not fit the lines above it") from None


def _field_lines(members: dict[str, Any]) -> Iterator[str]:
    for name, label in _LABELS.items():
        if members.get(name):
            value = members.pop(name)
            for each in value if name in _REPEATED else [", ".join(value) if name == "tags" else value]:
                yield f"{label}: {escaped(each)}"


def _restore_field(members: dict[str, Any], field: re.Match[str]) -> None:
    name, value = _NAMES[field[2]], unescaped(field[3])
    if field[1]:
        change = members["changes"][int(field[1]) - 1]
        members = change if name == "reason" else change["successor"]
    if name in _REPEATED:
        members.setdefault(name, []).append(value)
    elif name == "tags":
        members.setdefault(name, []).extend(re.split(", ?", value))
    else:
        members[name] = f"{members[name]}\n{value}" if members.get(name) else value


def _outcome(change: Amendment) -> str:
    ended = ", ".join(f"`{each}`" for each in change.ids)
    if isinstance(change.successor, Successor):
        return f"{ended}, for a new {change.successor.kind}"
    return f"{ended}, for `{change.successor}`" if change.successor else f"{ended}, with no successor"


def _caption(entry: Entry, ending: Entry | None) -> str:
    """Return an entry's last line. It is only for people: an import reads the comment beside it."""
    provenance, day = entry.provenance, (entry.happened_at or "")[:10]
    parts: list[str] = [entry.kind if entry.layer in CLAIM_LAYERS else entry.layer]
    if entry.about:
        parts = [f"{entry.verdict or ('ends' if entry.layer == 'conflict' else 'confirms')} `{entry.about}`"]
    if entry.confidence:
        parts.append(f"confidence {entry.confidence:g}")
    if entry.until:
        parts.append(f"unknown from {entry.happened_at} to {entry.until}")
    if entry.layer == "proposal":
        parts.append((ending and ending.verdict) or "waits for a review")
    elif ending:
        until = (ending.happened_at or "")[:10] or "an unknown date"
        parts.append(f"held from {day or 'an unknown date'} until {until}" if not entry.until else f"ended {until}")
    elif not entry.until and (day or entry.layer in CLAIM_LAYERS):
        parts.append(day or "date unknown")
    if successor := entry.successor or (ending and ending.successor):
        parts.append(f"replaced by `{successor}`")
    parts.append(escaped_in_one_line(f"recorded {provenance.recorded_at[:10]} by {provenance.author}"))
    return " · ".join([*parts, *["confidential"] * entry.confidential, f"`{entry.id}`"])
