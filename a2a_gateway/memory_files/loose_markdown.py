"""Rewrites headings and bullets, as people type or paste them, into the Markdown that was meant."""

import re
from collections.abc import Container, Sequence

from a2a_gateway.memory_files.headings import says_confidential

# Pasted text has blanks other than the space. With such a blank beside its marker, a parser sees no heading or bullet.
_BLANK = r"[ \xa0\u2002-\u200a\u202f\u3000]"
_MARGIN = re.compile(rf"{_BLANK}*(?:(?:#{{1,6}}|[-*+]|[0-9]+[.)]){_BLANK}+)?")
_HEADING = re.compile(r"\ufeff?( {0,3})([#\uff03]{1,6})(\s*)([^\s#\uff03].*)")
# Word's own bullets are the two from the private use area.
_BULLET = re.compile(r"(\s*)[\u2022\u2023\u2043\u2219\u25a0\u25aa\u25cb\u25cf\u25e6\u30fb\uf0a7\uf0b7]\s*(?=\S)")
# These marks also begin lines of prose, so they count as bullets only on two lines in a row.
_WEAK_BULLET = re.compile(r"(\s*)(?:[\xb7\u2013\u2014\u2212]\s+(?=\S)|-(?=[^\W\d_]{2}))")


def with_plain_margins(lines: Sequence[str]) -> list[str]:
    return [_MARGIN.sub(lambda found: re.sub(_BLANK, " ", found[0]), line, count=1) for line in lines]


def has_loose_marker(line: str) -> bool:
    heading = _HEADING.fullmatch(line)
    return _as_heading(heading) != line if heading else bool(_BULLET.match(line) or _WEAK_BULLET.match(line))


def with_markdown_markers(lines: Sequence[str], code: Container[int]) -> list[str]:
    """Rewrite all lines but those whose indexes are in `code`. Raise ValueError if a line is ambiguous."""
    weak = {index for index, line in enumerate(lines) if _WEAK_BULLET.match(line)}
    rewritten = list(lines)
    for index, line in enumerate(lines):
        if index in code:
            continue
        bullet = _BULLET.match(line) or (weak & {index - 1, index + 1} and _WEAK_BULLET.match(line))
        if bullet:
            rewritten[index] = f"{bullet[1]}- {line[bullet.end() :]}"
        elif heading := _HEADING.fullmatch(line):
            _, marker, gap, text = heading.groups()
            if len(marker) > 1 or gap:
                rewritten[index] = _as_heading(heading)
            elif text[0].isupper() or says_confidential(text.split()[0]):  # `#12` and `#todo` are text.
                raise ValueError(
                    f"line {index + 1} may be a heading or a tag; put a space after its #, or a backslash before it"
                )
    return rewritten


def _as_heading(heading: re.Match[str]) -> str:
    return f"{heading[1]}{'#' * len(heading[2])} {heading[4]}"
