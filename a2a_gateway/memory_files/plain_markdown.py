"""Turns handwritten Markdown, which follows no format, into memory entries."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import msgspec

from a2a_gateway._lib.text import printable
from a2a_gateway.errors import Problem
from a2a_gateway.memory_files import headings
from a2a_gateway.memory_files.dates import date_in, date_of_file, is_past
from a2a_gateway.memory_files.front_matter import FrontMatter, front_matter_of
from a2a_gateway.memory_files.outline import MarkdownHeading, OutlineItem, checked_heading, items_in
from a2a_gateway.memory_files.parsed_entries import ParsedEntry, ParsedMemory, id_from, id_of_log
from a2a_gateway.memory_files.tagging import MAX_TAG_LENGTH, MAX_TAGS, tags_for
from a2a_gateway.skills.memory.importer import EntryToImport

_NO_TOPIC, _NO_TASK = "General", "Notes"
_MAX_LABEL_LENGTH, _MAX_NAME_LENGTH = 128, 200
_NOT_YAML = (
    "the topic, tags and date in the front matter, which was kept as text: it is not valid YAML here, or has an alias "
    "or deep nesting"
)
_UNCHECKED = re.compile(r"(\A|^[^\S\n]*([-*+]|[0-9]+[.)]) +)\[ ?\]\s", re.MULTILINE)
_BOX = re.compile(r"\A\[([ xX]?)\]\s+")


@dataclass
class MarkdownFile:
    """A Markdown file, with the title, date, tags and labels that apply to every entry in it."""

    path: Path
    name: str
    """The file's path within the folder that was given."""
    entry_bytes: int
    confidential: bool = False
    title: str = ""
    day: str | None = None
    is_daily: bool = False
    is_lessons: bool = False
    tags: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        dated = date_of_file(self.path.absolute().with_suffix("").as_posix())
        self.day, self.is_daily = dated.day if dated else None, bool(dated)
        before, after = (dated.before, dated.after) if dated else (self.path.stem, "")
        before = "" if dated and headings.says_nothing(before) else before
        self.title = headings.plain(re.sub(r"[-_]+", " ", f"{before} {after}"))
        self.is_lessons = headings.is_about_lessons(before)

    def day_under(self, heading: MarkdownHeading) -> str | None:
        """Return the day that a heading begins.

        In a journal, a heading that is only a date begins a day. In a MEMORY.md, it dates knowledge.
        """
        day = None if self.is_daily or self.path.stem.casefold() == "memory" else headings.day_named(heading.text)
        return day if day and is_past(day) else None


class _LogSection(NamedTuple):
    """The key by which items are grouped into one log."""

    day: str
    task: str
    confidential: bool


def read_plain_markdown(page: MarkdownFile, lines: list[str]) -> ParsedMemory:
    matter = front_matter_of(lines)
    items = items_in([""] * matter.length + lines[matter.length :])
    # The file's name is checked before a title replaces it.
    page.confidential |= headings.says_confidential(page.title) or matter.is_confidential
    items = _apart_from_the_title(page, items)
    if preface := _apply(matter, page):
        items.insert(0, OutlineItem((), preface, 1))
    parsed = ParsedMemory(list(entries_of(page, items)))
    if matter.bookkeeping:
        parsed.left_out.append(Problem(str(page.path), f"{', '.join(matter.bookkeeping)} in the front matter", 1))
    if matter.invalid_line:
        parsed.left_out.append(Problem(str(page.path), _NOT_YAML, matter.invalid_line, "put the value in quotes"))
    return parsed


def entries_of(page: MarkdownFile, items: Sequence[OutlineItem]) -> Iterator[ParsedEntry]:
    """Turn items into logs if they belong to a day, and otherwise into knowledge or lessons."""
    sections: dict[_LogSection, list[tuple[headings.LogPart | None, OutlineItem]]] = {}
    for item in items:
        names = [name for name in (page.title, *(headings.plain(each.text) for each in item.headings)) if name]
        is_under_lessons = page.is_lessons or any(headings.is_about_lessons(each.text) for each in item.headings)
        is_lesson = bool(item.text) and is_under_lessons
        confidential = page.confidential or any(map(headings.says_confidential, names))
        day = page.day if page.is_daily else next(filter(None, map(page.day_under, reversed(item.headings))), None)
        if day and not is_lesson:
            names = names[1:] if not page.is_daily and page.title and headings.says_nothing(page.title) else names
            names = [headings.without(day, name) for name in names if headings.day_named(name) != day]
            task = " / ".join(name for name in names if name and not headings.part_named(name))
            if item.text or task:
                sections.setdefault(_LogSection(day, task or _NO_TASK, confidential), []).append((_part_of(item), item))
        else:
            yield from _claims(page, item, names, is_lesson=is_lesson, confidential=confidential)
    for section, parts in sections.items():
        yield from _logs(page, section, parts)


def _apart_from_the_title(page: MarkdownFile, items: list[OutlineItem]) -> list[OutlineItem]:
    """Take a file's only top heading as its title, and return the other items.

    The title of a MEMORY.md would begin every topic, so it becomes an item.
    """
    is_index = page.title.casefold() == "memory"
    if is_index:
        page.title = ""
    tops = {each.headings[0] for each in items if each.headings and each.headings[0].level == 1}
    if len(tops) != 1:
        return items
    [top] = tops
    title = headings.without(page.day, headings.plain(top.text), anywhere=page.is_daily)
    page.confidential |= headings.says_confidential(title)
    if page.day_under(top) or (page.is_daily and (headings.part_named(title) or headings.is_about_lessons(title))):
        return items
    below = [replace(each, headings=tuple(h for h in each.headings if h != top)) for each in items]
    below = [each for each in below if each.text or each.headings]
    if headings.says_nothing(title):
        return below
    if is_index and "memor" not in title.casefold():
        return items
    if is_index or not below:
        return [OutlineItem((), title, top.line), *below]
    page.title = f"{page.title} / {title}" if page.is_daily and page.title else title
    page.is_lessons |= headings.is_about_lessons(title)
    return below


def _apply(matter: FrontMatter, page: MarkdownFile) -> str:
    """Apply the front matter to the file, and return the part of it that is to be kept as text."""
    values, rest = matter.values, []
    names = [checked_heading(headings.plain(values[key]), 1) for key in ("name", "title") if values.get(key)]
    if names and page.title and headings.words_in(page.title) != headings.words_in(page.path.stem):
        names.append(page.title)
    page.title = " / ".join(dict.fromkeys(names)) or page.title
    page.is_lessons |= values.get("type", "").lower() in ("feedback", "lesson")
    for key in ("type", "tags"):
        tags = re.findall(r"""[^\s,\[\]"']+""", printable(values.get(key, "")))
        if not page.is_daily and len(page.tags + tags) <= MAX_TAGS and all(len(t) <= MAX_TAG_LENGTH for t in tags):
            page.tags += tags
        elif tags:
            rest.append(f"{key}: {values[key]}")
    dated = date_in(values.get("date", ""))
    page.day = page.day or (dated.day if dated else None)
    if values.get("date") and not (dated and dated.day == page.day and is_past(dated.day)):
        rest.append(f"date: {values['date']}")
    return "\n".join(filter(None, [values.get("description"), *rest, *matter.rest]))


def _claims(
    page: MarkdownFile, item: OutlineItem, names: list[str], *, is_lesson: bool, confidential: bool
) -> Iterator[ParsedEntry]:
    stated = _date_of(item) or page.day
    day = stated if stated and is_past(stated) else None
    text = item.text or headings.plain(item.headings[-1].text)
    topic = " / ".join(filter(None, (headings.without(day, name) for name in names[: None if item.text else -1])))
    if len(topic) > _MAX_LABEL_LENGTH:
        text, topic = f"{topic}: {text}", topic[: _MAX_LABEL_LENGTH - 1] + "…"
    claim = _entry(page, item.line, layer="lesson" if is_lesson else "knowledge", topic=topic or _NO_TOPIC)
    claim.happened_at, claim.confidential = day, confidential
    claim.tags = tags_for(page.tags, topic, item.text) if is_lesson else page.tags
    # The id ignores a list number and whether the date has passed, since neither makes a different claim.
    for piece in _pieces(text, page.entry_bytes - _size(claim) - len(item.number) - len(',"text":"" ')):
        entry = msgspec.structs.replace(claim, text=f"{item.number} {piece}" if item.number else piece)
        entry.id = id_from(claim.layer, names, stated, piece, confidential)
        yield ParsedEntry(entry, str(page.path), item.line, is_handwritten=True)


def _logs(
    page: MarkdownFile, section: _LogSection, parts: list[tuple[headings.LogPart | None, OutlineItem]]
) -> Iterator[ParsedEntry]:
    day, task, confidential = section
    if _size(task) > page.entry_bytes // 4:
        task, parts = task[:_MAX_LABEL_LENGTH] + "…", [(None, OutlineItem((), task, parts[0][1].line)), *parts]

    def begun(line: int) -> ParsedEntry:
        log = _entry(page, line, layer="log", text=task, happened_at=day, confidential=confidential)
        return ParsedEntry(log, str(page.path), line, is_handwritten=True)

    logs = [begun(parts[0][1].line)]
    room = left = page.entry_bytes - _size(logs[0].entry) - len(',"done":[],"decided":[],"open":[]99999999')
    for part, item in parts:
        for piece in _pieces(_BOX.sub("", item.text), room - len('"",')):
            if _size(piece) + 1 > left:
                logs.append(begun(item.line))
                left = room
            (getattr(logs[-1].entry, part) if part else logs[-1].notes).append(piece)
            logs[-1].lines[piece], left = item.line, left - _size(piece) - 1
    for each in logs:
        each.entry.text = "\n".join([task, *each.notes])
        each.entry.id = id_of_log(each.entry)
        yield each


def _entry(page: MarkdownFile, line: int, **fields: object) -> EntryToImport:
    source = f"{printable(page.name)[-_MAX_NAME_LENGTH:].strip()}:{line}"
    members = {"id": "0" * 16, "kind": "observation", "source": source}
    return msgspec.convert(members | fields, EntryToImport)


def _part_of(item: OutlineItem) -> headings.LogPart | None:
    """Return the part of a log that an item belongs to.

    It is None if nothing says so, since an idea or a fault must not read as done.
    """
    if _UNCHECKED.search(item.text):
        return "open"
    labels = (item.text, *(each.text for each in reversed(item.headings)))
    part = next(filter(None, map(headings.part_begun, labels)), None)
    return "done" if part != "decided" and _BOX.match(item.text) else part


def _date_of(item: OutlineItem) -> str | None:
    """Return the date at the start of an item, or in a heading.

    A date further into a sentence may be about anything.
    """
    dated = date_in(item.text[:60])
    if dated and headings.words_in(dated.before) in ("", "date", "x"):
        return dated.day
    return next((found.day for each in reversed(item.headings) if (found := headings.date_of(each.text))), None)


def _size(content: object) -> int:
    return len(msgspec.json.encode(content))


def _pieces(text: str, max_bytes: int) -> Iterator[str]:
    """Cut a text to size between paragraphs, lines or words if possible, since half a secret would pass the guard."""
    max_bytes = max(max_bytes, 64)  # With less room, the gateway's refusal names the limit.
    while text.strip():
        end = min(len(text), max_bytes)
        while (over := _size(text[:end]) - len('""') - max_bytes) > 0:
            end -= max(1, over // 6)  # JSON spends up to six bytes on a character.
        if end < len(text):
            end = next((cut for gap in ("\n\n", "\n", " ") if (cut := text.rfind(gap, end // 2, end)) > 0), end)
        if text[:end].strip():
            yield text[:end]
        text = text[end:].lstrip("\n").removeprefix(" ")
