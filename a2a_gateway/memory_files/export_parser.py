"""Parses a file of an export. Whatever was added to it by hand is parsed as plain Markdown."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from a2a_gateway.errors import Problem
from a2a_gateway.memory_files import export_layout
from a2a_gateway.memory_files.entry_format import MARK, entry_in, is_part_of_an_entry
from a2a_gateway.memory_files.escaping import unescaped
from a2a_gateway.memory_files.headings import says_confidential
from a2a_gateway.memory_files.outline import MarkdownHeading, OutlineItem, items_in
from a2a_gateway.memory_files.parsed_entries import ParsedEntry, ParsedMemory
from a2a_gateway.memory_files.plain_markdown import MarkdownFile, entries_of

_HEADING = re.compile(r"(#{1,6})(?:[ \t]+(.*))?")
_BULLET = re.compile(r"([ \t]*)[-*+](?:[ \t]+(.*))?")
_RESTORE = "restore the entry from git, or delete its last line to import its text as new"


class ExportHeader(msgspec.Struct):
    """The comment on the first line of each file of an export."""

    format: int
    project: str | None = None
    """Only a confidential file names its project."""
    preface: str | None = None
    """A digest of the description and working rules, by which an edit to them is noticed."""


@dataclass
class _Bullet:
    """A bullet's text, and the indexes of its lines from `first` up to `end`."""

    first: int
    end: int
    lines: list[str]

    @property
    def markdown(self) -> str:
        return "\n".join(self.lines)


def header_of(lines: list[str]) -> ExportHeader | None:
    """Return a file's export header, or None if it is no export. Raise ValueError if the header is damaged or lost."""
    line = next((each.strip() for each in lines if each.lstrip().startswith(export_layout.HEADER)), None)
    if line is None:
        if any(MARK in each and each.lstrip().startswith(("- *", "* *")) for each in lines):
            raise ValueError("it holds exported entries, but has lost the first line, which gives their format")
        return None
    try:
        header = msgspec.json.decode(line.removeprefix(export_layout.HEADER).removesuffix("-->"), type=ExportHeader)
    except (msgspec.DecodeError, RecursionError):
        raise ValueError("the first line, which gives the export's format, is damaged") from None
    if header.format != export_layout.FORMAT:
        raise ValueError(
            f"it is in format {header.format}, and this version reads {export_layout.FORMAT}; upgrade a2a-gateway"
        )
    return header


def read_exported(page: MarkdownFile, lines: list[str]) -> ParsedMemory:
    parsed, file = ParsedMemory(), str(page.path)
    left = ["" if _is_boilerplate(each) else each.rstrip(" \t") for each in lines]
    if merge := next((number for number, each in enumerate(left, 1) if each.startswith("<<<<<<< ")), None):
        return ParsedMemory(
            problems=[Problem(file, "a merge is unfinished here", merge, "keep the entries of both sides")]
        )
    for level, heading, first, end in _sections(left):
        preface = heading if level == 2 and not page.is_daily and not page.confidential else None
        if preface == export_layout.DESCRIPTION and MARK not in "".join(left[first:end]):
            parsed.description = unescaped("\n".join(left[first:end]).strip("\n"))
            left[first:end] = [""] * (end - first)
        for top, *below in _bullet_groups(left, first, end):
            taken = []
            if caption := next((each for each in below if MARK in each.markdown), None):
                fields = [each for each in below if is_part_of_an_entry(each.markdown)]
                taken = [top, *fields, caption]
                try:
                    entry, is_stub = entry_in(top.markdown, [f.markdown for f in fields], caption.markdown, heading)
                    parsed.found.append(ParsedEntry(entry, file, top.first + 1, is_stub=is_stub))
                except ValueError as error:
                    message = f"this entry cannot be read: {error}"
                    parsed.problems.append(Problem(file, message, top.first + 1, _RESTORE))
            elif preface == export_layout.RULES:
                parsed.rules.append(unescaped("\n- ".join(each.markdown for each in (top, *below))))
                taken = [top, *below]
            for each in taken:
                left[each.first : each.end] = [""] * (each.end - each.first)
    for number in (number for number, each in enumerate(left, 1) if MARK in each):
        parsed.problems.append(Problem(file, "this line has come apart from its entry", number, _RESTORE))
    parsed.found += _added_by_hand(page, left, parsed)
    return parsed


def _is_boilerplate(line: str) -> bool:
    return line.lstrip().startswith(export_layout.HEADER) or " ".join(line.split()) == export_layout.INDEX_LINE


def _sections(lines: list[str]) -> Iterator[tuple[int, str | None, int, int]]:
    level, heading, first = 0, None, 0
    for number, line in enumerate(lines):
        if found := _HEADING.fullmatch(line):
            yield level, heading, first, number
            level, heading, first = len(found[1]), unescaped(found[2] or ""), number + 1
    yield level, heading, first, len(lines)


def _bullet_groups(lines: list[str], first: int, end: int) -> list[list[_Bullet]]:
    """Return each bullet at the margin, followed by the bullets below it."""
    groups: list[list[_Bullet]] = []
    is_inside = False
    for number in range(first, end):
        line, bullet = lines[number], _BULLET.fullmatch(lines[number])
        if bullet and (is_inside or not bullet[1]):
            if not bullet[1]:
                groups.append([])
            groups[-1].append(_Bullet(number, number + 1, [bullet[2] or ""]))
            is_inside = True
        elif line and is_inside and line[0] in " \t" and MARK not in groups[-1][-1].lines[-1]:
            groups[-1][-1].lines.append(line.lstrip(" \t"))
            groups[-1][-1].end = number + 1
        elif line:
            is_inside = False
    return groups


def _added_by_hand(page: MarkdownFile, left: list[str], parsed: ParsedMemory) -> Iterator[ParsedEntry]:
    if not any(line and not _HEADING.fullmatch(line) for line in left):
        return
    authors = {each.entry.provenance.author for each in parsed.found if each.entry.provenance}
    own = {export_layout.KNOWLEDGE, *export_layout.HISTORY, *authors}
    items = []
    for item in items_in(left):
        above = (MarkdownHeading(each.level, unescaped(each.text), each.line) for each in item.headings)
        kept = tuple(each for each in above if not _is_generated(each, own))
        if item.text:
            items.append(OutlineItem(kept, item.text, item.line, item.number))
    page.title = ""
    yield from entries_of(page, items)


def _is_generated(heading: MarkdownHeading, own: set[str]) -> bool:
    return not says_confidential(heading.text) if heading.level == 1 else heading.level == 2 and heading.text in own
