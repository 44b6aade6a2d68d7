"""Parses any Markdown into a list of items, each with the headings above it. An item's text is kept as written."""

import bisect
import itertools
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.token import Token

from a2a_gateway.memory_files import loose_markdown
from a2a_gateway.memory_files.headings import is_only_confidential, says_confidential

_MAX_NESTING = 200  # Each level of a list counts twice. Much more would exhaust Python's stack.
# Without these rules, a link's definition is a paragraph like any other, and no time goes on what is inside a block.
_PARSER = MarkdownIt("commonmark", {"maxNesting": _MAX_NESTING}).enable("table").disable(["reference", "inline"])
_BULLET = re.compile(r"\s*(?:[-*+]|(?P<number>[0-9]+[.)]))(?:\s+|\Z)")
_LABEL = re.compile(r"\*\*[^*\n]{1,60}\*\*[:\uff1a]?|[^\n]{1,60}[:\uff1a]")
_LIKE_A_HEADING = re.compile(r"[\s>*+-]*#[# ]")
_CONTINUATION = re.compile(r"[*_]*(why|how to apply)[*_]*:", re.IGNORECASE)
_MAX_UNDERLINED_HEADING_LENGTH = 80
_MAX_HEADING_LENGTH = 2000
_MAX_LINES_IN_AN_UNMARKED_QUOTE = 50
_LEVEL_OF_A_LABEL = 7


def _ends_a_long_quote(state: StateBlock, line: int, _end: int, silent: bool) -> bool:
    """End a long quote at a line without ">".

    The parser would otherwise scan to the next blank line, again for each quote.
    """
    return silent and state.parentType == "blockquote" and line - state.line > _MAX_LINES_IN_AN_UNMARKED_QUOTE


_PARSER.block.ruler.before("paragraph", "long_quote", _ends_a_long_quote, {"alt": ["blockquote"]})


@dataclass(frozen=True)
class MarkdownHeading:
    """A heading, or a label that introduces a list."""

    level: int
    text: str
    line: int


@dataclass
class OutlineItem:
    """A bullet, paragraph or table row, with the headings above it."""

    headings: tuple[MarkdownHeading, ...]
    text: str
    """The text is empty for a heading with nothing under it."""
    line: int
    number: str = ""
    """The item's marker, if it is in a numbered list."""


def lines_of(text: str) -> list[str]:
    """Split a text into lines as Markdown counts them, which str.splitlines does not."""
    return re.split(r"[\r\n]", re.sub(r"(?<!\r)\r++\n", "\n", text))


def checked_heading(text: str, line: int) -> str:
    """Refuse a long heading. Each item below it gets a copy, which would turn a small file into a vast import."""
    if len(text) > _MAX_HEADING_LENGTH:
        raise ValueError(f"the heading in line {line} has over {_MAX_HEADING_LENGTH:,} characters; shorten it")
    return text


def items_in(lines: list[str]) -> list[OutlineItem]:
    """Return a file's items. Raise ValueError if the file cannot be read safely."""
    lines = loose_markdown.with_plain_margins(lines)
    if any(map(loose_markdown.has_loose_marker, lines)):
        lines = loose_markdown.with_markdown_markers(lines, _lines_of_code(lines))
    items: list[OutlineItem] = []
    headings: tuple[MarkdownHeading, ...] = ()
    tokens = _PARSER.parse("\n".join(lines))
    blocks = list(_blocks(tokens))
    previous, continuations = "", defaultdict(list)
    for (kind, first, end, title, level), following in itertools.zip_longest(blocks, blocks[1:]):
        text = "\n".join(line.rstrip() for line in lines[first:end]).strip("\n")
        if kind != "item":
            headings = tuple(each for each in headings if each.level < _LEVEL_OF_A_LABEL)
        introduces_a_list = kind == "paragraph" and following and following[0] == "item" and _LABEL.fullmatch(text)
        if level or (introduces_a_list and not _CONTINUATION.match(text)):
            title = checked_heading(title, first + 1) if level else text
            heading = MarkdownHeading(level or _LEVEL_OF_A_LABEL, title, first + 1)
            headings = (*(each for each in headings if each.level < heading.level), heading)
            items.append(OutlineItem(headings, "", first + 1))
        elif kind == "item":
            items += _list_item(headings, text, first + 1)
        elif kind == "table":
            items += _rows(headings, lines[first:end], first + 1)
        elif previous == "paragraph" and (kind in ("fence", "code_block") or _CONTINUATION.match(text)):
            continuations[len(items) - 1].append(text)
        elif kind != "hr" and text.strip():
            items.append(OutlineItem(headings, text.strip() if kind == "paragraph" else text, first + 1))
        previous = kind if items and items[-1].text else ""
    for index, texts in continuations.items():
        items[index].text = "\n\n".join([items[index].text, *texts])
    _refuse_false_headings(lines, tokens, items)
    covered = {heading for each in items for heading in each.headings[: None if each.text else -1]}
    return [each for each in items if each.text or each.headings[-1] not in covered]


def _lines_in(tokens: list[Token], *kinds: str) -> set[int]:
    return {index for token in tokens if token.type in kinds and token.map for index in range(*token.map)}


def _lines_of_code(lines: list[str]) -> set[int]:
    return _lines_in(_PARSER.parse("\n".join(lines)), "fence", "code_block", "html_block")


def _refuse_false_headings(lines: list[str], tokens: list[Token], items: list[OutlineItem]) -> None:
    """Refuse a line that only looks like a "Private" heading, since what follows it would stay public."""
    code, starts = _lines_in(tokens, "fence", "code_block", "table_open"), [item.line for item in items]
    headings = _lines_in(tokens, "heading_open")
    nested = _lines_in([token for token in tokens if token.level], "heading_open")
    for index, line in enumerate(lines):
        is_a_plain_bullet = _BULLET.match(line) and not _LABEL.fullmatch(_BULLET.sub("", line.rstrip(), count=1))
        if index in nested or (index not in headings and _LIKE_A_HEADING.match(line)):
            is_a_mark = says_confidential(line)
        else:
            is_a_mark = not is_a_plain_bullet and is_only_confidential(line)
        if is_a_mark and index not in code:
            above = items[max(bisect.bisect(starts, index + 1) - 1, 0)].headings if items else ()
            if not any(says_confidential(heading.text) for heading in above):
                raise ValueError(
                    f"line {index + 1} seems to mark what follows as confidential, but is no heading; "
                    "write it as `## Private`, at the margin and after a blank line, or reword it"
                )


def _blocks(tokens: list[Token]) -> Iterator[tuple[str, int, int, str, int]]:
    """Yield the kind, first line, end, title and level of each top-level block or list item."""
    for token, following in itertools.zip_longest(tokens, tokens[1:]):
        kind = token.type.removesuffix("_open")
        if token.map and token.level + 1 >= _MAX_NESTING and kind in ("list_item", "blockquote"):
            # The parser would take the rest of the file for a part of it.
            raise ValueError(f"line {token.map[0] + 1} is nested too deeply to be read; indent it less")
        if token.map is None or token.level != (kind == "list_item") or kind.endswith("_list"):
            continue
        first, end = token.map
        if kind != "heading":
            yield kind.removeprefix("list_"), first, end, "", 0
        elif end - first > 1 and ("\n" in following.content or len(following.content) > _MAX_UNDERLINED_HEADING_LENGTH):
            yield "paragraph", first, end - 1, "", 0  # The line below it was meant as a divider.
        else:
            yield kind, first, end, following.content, int(token.tag[1])


def _list_item(headings: tuple[MarkdownHeading, ...], text: str, line: int) -> Iterator[OutlineItem]:
    first, _, rest = text.partition("\n")
    marker = _BULLET.match(first)
    first = first[marker.end() :] if marker else first
    if text := f"{first}\n{textwrap.dedent(rest)}".strip():
        yield OutlineItem(headings, text, line, (marker and marker["number"]) or "")


def _rows(headings: tuple[MarkdownHeading, ...], lines: list[str], line: int) -> Iterator[OutlineItem]:
    """Yield a table's rows. Each row names its columns, so that it can stand alone."""
    names, _, *rows = (
        [cell.strip() for cell in re.split(r"(?<!\\)\|", each.strip().removeprefix("|"))] for each in lines
    )
    names = [checked_heading(name, line) for name in names]
    unused = [name for column, name in enumerate(names) if name and not any(any(r[column : column + 1]) for r in rows)]
    if unused:
        yield OutlineItem(headings, "; ".join(unused), line)
    for offset, row in enumerate(rows, 2):
        cells = (f"{name}: {cell}" if name else cell for name, cell in itertools.zip_longest(names, row) if cell)
        if text := "; ".join(cells):
            yield OutlineItem(headings, text, line + offset)
