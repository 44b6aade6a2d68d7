"""What was read from files, and where."""

import hashlib
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import msgspec

from a2a_gateway.errors import Problem
from a2a_gateway.skills.memory.entries import Content, Entry, recast
from a2a_gateway.skills.memory.transfer import Incoming

PARTS_OF_A_LOG = ("done", "decided", "open")


@dataclass
class Found:
    entry: Incoming
    file: str
    line: int
    is_freehand: bool = False
    """Its id comes from its content."""
    is_stub: bool = False
    lines: dict[str, int] = field(default_factory=dict)
    """Where each item of a log is."""


@dataclass
class Reading:
    found: list[Found] = field(default_factory=list)
    description: str = ""
    rules: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    left_out: list[Problem] = field(default_factory=list)


def id_from(*content: object) -> str:
    return hashlib.sha256(_as_it_reads(msgspec.json.encode(content).decode()).encode()).hexdigest()[:16]


def _as_it_reads(text: str) -> str:
    """An editor may compose accents or swap spaces in lines that nobody touched."""
    return unicodedata.normalize("NFC", text).replace("\xa0", " ")


def id_of_log(log: Content) -> str:
    return id_from("log", log.happened_at, log.text, log.done, log.decided, log.open, log.confidential)


def not_yet_in(held: Mapping[str, Entry], found: Iterable[Found]) -> Iterator[Found]:
    """What is new or differs. Of a daily file's section that has grown, that is its new items."""
    logged: defaultdict[object, set[str]] = defaultdict(set)
    for log in (each for each in held.values() if each.layer == "log"):
        for part in PARTS_OF_A_LOG:
            logged[log.happened_at, log.text, part].update(map(_as_it_reads, getattr(log, part)))
    for each in found:
        entry = each.entry
        if each.is_freehand and entry.layer == "log" and entry.id not in held:
            given = {part: getattr(entry, part) for part in PARTS_OF_A_LOG}
            new = {
                part: [text for text in texts if _as_it_reads(text) not in logged[entry.happened_at, entry.text, part]]
                for part, texts in given.items()
            }
            if any(given.values()) and not any(new.values()):
                continue
            each.entry = entry = msgspec.structs.replace(entry, **new)
            entry.id = id_of_log(entry)
        present = held.get(entry.id)
        if present is None or _differs(each, present):
            yield each


def _differs(found: Found, present: Entry) -> bool:
    """A freehand entry with the same id can differ only in such things as its line number."""
    is_comparable = not (found.is_freehand or found.is_stub or present.purged)
    return is_comparable and recast(present, Content) != recast(found.entry, Content)
