"""The entries that were parsed from files, and their comparison with the entries that the memory already has."""

import hashlib
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import msgspec

from a2a_gateway.errors import Problem
from a2a_gateway.skills.memory.entries import Entry, EntryContent, recast
from a2a_gateway.skills.memory.importer import EntryToImport

PARTS_OF_A_LOG = ("done", "decided", "open")


@dataclass
class ParsedEntry:
    """An entry that was parsed from a file, with its file and line."""

    entry: EntryToImport
    file: str
    line: int
    is_handwritten: bool = False
    """Whether the entry comes from plain Markdown, so that its id is a hash of its content."""
    is_stub: bool = False
    lines: dict[str, int] = field(default_factory=dict)
    """The line of each item of a log."""
    notes: list[str] = field(default_factory=list)
    """A log's items that are not done, decided or open. They follow the task in its text."""


@dataclass
class ParsedMemory:
    """All that was parsed from one or more files, with the problems that were found."""

    found: list[ParsedEntry] = field(default_factory=list)
    description: str = ""
    rules: list[str] = field(default_factory=list)
    exported_digest: str | None = None
    """The digest of the description and rules as the export wrote them."""
    problems: list[Problem] = field(default_factory=list)
    left_out: list[Problem] = field(default_factory=list)


def id_from(*content: object) -> str:
    return hashlib.sha256(_normalized(msgspec.json.encode(content).decode()).encode()).hexdigest()[:16]


def _normalized(text: str) -> str:
    """Normalize a text, since an editor may compose accents or swap spaces in lines that nobody touched."""
    return unicodedata.normalize("NFC", text).replace("\xa0", " ")


def id_of_log(log: EntryContent) -> str:
    return id_from("log", log.happened_at, log.text, log.done, log.decided, log.open, log.confidential)


def purged_elsewhere(stored: Mapping[str, Entry], found: Iterable[ParsedEntry]) -> list[ParsedEntry]:
    """Return the entries that are purged in the files, and not in the memory."""
    purged = {each.entry.id: each for each in found if each.entry.purged and each.entry.id in stored}
    return [each for each in purged.values() if not stored[each.entry.id].purged]


def not_yet_in(stored: Mapping[str, Entry], found: Iterable[ParsedEntry]) -> Iterator[ParsedEntry]:
    """Yield the entries that are new or differ. Of a daily file's section that has grown, yield only the new items."""
    logs: defaultdict[object, list[Entry]] = defaultdict(list)
    for log in (each for each in stored.values() if each.layer == "log"):
        logs[log.happened_at, _task_of(log)].append(log)
    for each in found:
        is_new_log = each.is_handwritten and each.entry.layer == "log" and each.entry.id not in stored
        if is_new_log and not _cut_to_what_is_new(each, logs[each.entry.happened_at, _task_of(each.entry)]):
            continue
        present = stored.get(each.entry.id)
        if present is None or _differs(each, present):
            yield each


def _task_of(log: EntryContent) -> str:
    return log.text.partition("\n")[0]


def _cut_to_what_is_new(found: ParsedEntry, earlier: list[Entry]) -> bool:
    """Remove from a log the items that earlier logs have, and return whether anything is left."""
    if not earlier:
        return True
    new = {}
    for part in PARTS_OF_A_LOG:
        logged = {_normalized(text) for log in earlier for text in getattr(log, part)}
        new[part] = [text for text in getattr(found.entry, part) if _normalized(text) not in logged]
    noted = [_normalized(f"{log.text}\n") for log in earlier]
    found.notes = [note for note in found.notes if not any(_normalized(f"\n{note}\n") in text for text in noted)]
    found.entry = msgspec.structs.replace(found.entry, text="\n".join([_task_of(found.entry), *found.notes]), **new)
    found.entry.id = id_of_log(found.entry)
    return bool(found.notes) or any(new.values())


def _differs(found: ParsedEntry, present: Entry) -> bool:
    """Compare two entries with one id. A handwritten entry can differ only in such things as its line number."""
    is_comparable = not (found.is_handwritten or found.is_stub or present.purged)
    return is_comparable and recast(present, EntryContent) != recast(found.entry, EntryContent)
