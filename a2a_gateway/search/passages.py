"""A document is cut into passages that are short enough to rank and to cite."""

import re
from collections.abc import Iterator

from a2a_gateway.search.feed import DocumentPassage

# About what a small embedding model reads of a text.
MOST_CHARACTERS = 1200
MOST_LINES = 40
_MOST_HEADING_CHARACTERS = 200  # It is repeated in each passage under it.
_HEADING = re.compile(r" {0,3}#{1,6}[ \t]")
_FENCE = re.compile(r"\s*(`{3,}+(?!.*`)|~{3,})")


def passages_of(text: str) -> list[DocumentPassage]:
    """Cut a text so that each line that is not blank is in exactly one passage. Only a line feed ends a line."""
    lines = text.split("\n")
    headings = set(_headings(lines))
    spans: list[range] = []
    for piece in _pieces(lines, headings):
        if spans and piece.start not in headings and _fits(lines, joined := range(spans[-1].start, piece.stop)):
            spans[-1] = joined
        else:
            spans.append(piece)

    passages, heading = [], ""
    for span in spans:
        body = "\n".join(lines[span.start : span.stop])
        if span.start in headings:
            heading = lines[span.start][:_MOST_HEADING_CHARACTERS] + "\n"
        else:
            body = heading + body
        passages.append(DocumentPassage(span.start + 1, span.stop, body))
    return passages


def _headings(lines: list[str]) -> Iterator[int]:
    """Yield the numbers of the lines that are headings. Inside fenced code, "#" begins a comment."""
    fence = None
    for number, line in enumerate(lines):
        if fence:
            if line.strip().startswith(fence) and not line.strip().strip(fence[0]):
                fence = None
        elif opening := _FENCE.match(line):
            fence = opening[1]
        elif _HEADING.match(line):
            yield number


def _pieces(lines: list[str], headings: set[int]) -> Iterator[range]:
    """Yield the runs that are not cut further: a paragraph, or each line of a paragraph that is too long."""
    for paragraph in _paragraphs(lines, headings):
        if _fits(lines, paragraph):
            yield paragraph
        else:
            yield from (range(number, number + 1) for number in paragraph)


def _paragraphs(lines: list[str], headings: set[int]) -> Iterator[range]:
    start = 0
    for number, line in enumerate([*lines, ""]):
        is_blank = not line.strip()
        if is_blank or number in headings:
            if start < number:
                yield range(start, number)
            start = number + 1 if is_blank else number


def _fits(lines: list[str], span: range) -> bool:
    return len(span) <= MOST_LINES and sum(len(lines[number]) + 1 for number in span) - 1 <= MOST_CHARACTERS
