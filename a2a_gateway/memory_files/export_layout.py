"""Lays out the files of an export.

They depend only on the entries, and not on their order, the memory's name or the time.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from a2a_gateway._lib.text import timestamp
from a2a_gateway.memory_files.entry_format import as_comment, bullet_of, item
from a2a_gateway.memory_files.escaping import escaped, escaped_in_one_line
from a2a_gateway.memory_files.parsed_entries import id_from
from a2a_gateway.memory_files.remote import MemoryContents
from a2a_gateway.skills.memory.entries import Entry, id_of_ending
from a2a_gateway.skills.memory.times import span_of

FORMAT = 1
HEADER = "<!-- a2a-gateway memory export "
CONFIDENTIAL = "confidential"
FILE_NAME = re.compile(rf"({CONFIDENTIAL}/)?(MEMORY|lessons|history|memory/[0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}})\.md")
DESCRIPTION, RULES, GAPS, KNOWLEDGE = "Description", "Working rules", "Gaps", "Knowledge"
HISTORY = {
    "Claims and gaps that ended": ("knowledge", "lesson", "gap"),
    "Conflicts": ("conflict",),
    "Confirmations": ("confirmation",),
    "Proposals": ("proposal",),
    "Reviews": ("review",),
}
INDEX_LINE = "*Lessons are in `lessons.md`, daily logs in `memory/`, and what no longer holds in `history.md`.*"


def files_of(contents: MemoryContents, project: str) -> dict[str, str]:
    """Return the text of each file of an export, by its path."""
    marked = {each.id for each in contents.entries if each.confidential}
    # An entry whose `about` or `successor` is confidential is hidden too, since it could not be imported alone.
    hidden = {each.id: each for each in contents.entries if marked & {each.id, each.about, each.successor}}
    public = [each for each in contents.entries if each.id not in hidden]
    gaps = {each.id: each for each in hidden.values() if each.layer == "gap"}
    endings = (each for each in hidden.values() if each.layer == "conflict")
    stubs = [*map(_stub, gaps.values()), *(_stub(e) for e in endings if e.about in gaps or e.about not in hidden)]
    preface = [INDEX_LINE, *_section(DESCRIPTION, [escaped(contents.description)] if contents.description else [])]
    preface += _section(RULES, ["\n".join(item(escaped(rule)) for rule in contents.rules)] if contents.rules else [])
    digest = id_from(contents.description, contents.rules) if contents.description or contents.rules else None
    files = _ExportFolder([*public, *stubs], {each.id for each in stubs}, {}).files(preface, digest)
    confidential = _ExportFolder(list(hidden.values()), set(), {"project": project}).files([], None) if hidden else {}
    return files | {f"{CONFIDENTIAL}/{name}": text for name, text in confidential.items()}


class _ExportFolder:
    """The files for either the public entries or the confidential entries."""

    def __init__(self, entries: Sequence[Entry], stubs: set[str], facts: dict[str, str]) -> None:
        self._entries, self._stubs = sorted(entries, key=_order), stubs
        self._by_id = {each.id: each for each in entries}
        self._facts = {"format": FORMAT, **facts}

    def files(self, preface: list[str], digest: str | None) -> dict[str, str]:
        current = _grouped([each for each in self._entries if self._is_current(each)], lambda each: each.layer)
        topics = _grouped(current.get("knowledge", []), lambda each: each.topic or "")
        knowledge = [block for topic in topics.items() for block in self._under("###", *topic, has_heading=True)]
        gaps = _section(GAPS, self._bullets(current.get("gap", [])))
        pages = {"MEMORY.md": ["# Memory", *preface, *gaps, *_section(KNOWLEDGE, knowledge)]}
        if lessons := current.get("lesson"):
            pages["lessons.md"] = ["# Lessons", *self._bullets(lessons)]
        for day, logs in _grouped(current.get("log", []), _day_of).items():
            authors = _grouped(logs, lambda each: each.provenance.author).items()
            pages[f"memory/{day}.md"] = [f"# {day}", *(block for each in authors for block in self._under("##", *each))]
        if past := [each for each in self._entries if not self._is_current(each)]:
            pages["history.md"] = ["# History"]
            for title, layers in HISTORY.items():
                pages["history.md"] += _section(title, self._bullets([each for each in past if each.layer in layers]))
        for name, blocks in pages.items():
            facts = self._facts | ({"preface": digest} if digest and name == "MEMORY.md" else {})
            blocks.insert(0, f"{HEADER}{as_comment(facts)} -->")
        return {name: "\n\n".join(blocks) + "\n" for name, blocks in pages.items()}

    def _is_current(self, entry: Entry) -> bool:
        has_ended = entry.purged or id_of_ending(entry.id) in self._by_id
        return entry.layer == "log" or (entry.layer in ("knowledge", "lesson", "gap") and not has_ended)

    def _under(self, level: str, heading: str, entries: list[Entry], *, has_heading: bool = False) -> Iterator[str]:
        yield f"{level} {escaped_in_one_line(heading)}".rstrip(" ")
        yield from self._bullets(entries, has_heading=has_heading)

    def _bullets(self, entries: list[Entry], *, has_heading: bool = False) -> list[str]:
        return [
            bullet_of(
                each,
                ending=self._by_id.get(id_of_ending(each.id)),
                has_heading=has_heading,
                is_stub=each.id in self._stubs,
            )
            for each in entries
        ]


def _stub(entry: Entry) -> Entry:
    """Return a confidential entry without its text.

    Without the stub, a reader of the public files would miss that a claim has ended, or that a period is unknown.
    """
    stub = Entry(id=entry.id, layer=entry.layer, kind=entry.kind, provenance=entry.provenance, purged=entry.purged)
    stub.about, stub.happened_at, stub.until = entry.about, entry.happened_at, entry.until
    return stub


def _section(title: str, blocks: list[str]) -> list[str]:
    return [f"## {title}", *blocks] if blocks else []


def _grouped(entries: list[Entry], key: Callable[[Entry], str]) -> dict[str, list[Entry]]:
    groups = defaultdict(list)
    for each in entries:
        groups[key(each)].append(each)
    return {name: groups[name] for name in sorted(groups, key=lambda name: (name.casefold(), name))}


def _order(entry: Entry) -> tuple[int, str, int, str, str]:
    """Sort by recording time. The entries that one import took from one file stay in the order of their lines."""
    file, _, line = (entry.source or "").rpartition(":")
    return span_of(entry.provenance.recorded_at).first, file, len(line), line, entry.id


def _day_of(log: Entry) -> str:
    return (log.happened_at or timestamp(span_of(log.provenance.recorded_at).first / 1e6))[:10]
