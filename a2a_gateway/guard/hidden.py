"""Text that a model reads and a person does not see. Joiners, marks and selectors in ordinary use are not that."""

import itertools
import re
from collections.abc import Iterator

import re2

from a2a_gateway.guard.findings import MOST_HITS, Hit

COLOUR = "terminal_colour"
"""Honest programs print these. They are removed like any escape, but hide nothing."""

_FLAGS = "|".join("".join(chr(0xE0000 + ord(c)) for c in f"{place}\x7f") for place in ("gbeng", "gbsct", "gbwls"))
_STRING_ESCAPE = r"\x1b[\]PX^_][^\x00\x07\x1b\n]"
_INVISIBLE = "\u200b-\u200f\u2060-\u2064\ufeff\ufe00-\ufe0f\U000e0100-\U000e01ef"
_HIDDEN = re.compile(
    f"(?P<flag>\U0001f3f4(?:{_FLAGS}))"
    "|(?P<tag_characters>[\U000e0000-\U000e007f]+)"
    rf"|(?P<{COLOUR}>\x1b\[(?!(?:[0-9]{{1,3}};){{0,8}}(?<![25];)0?8[;m])[0-9;]{{0,32}}m(?:\x1b\[0?K)?|\x1b\(B)"
    rf"|(?P<terminal_escape>(?:\x1b\[|\x9b(?=[0-9?]))[0-?]*+[ -/]*+[@-~]|{_STRING_ESCAPE}*+(?:\x07|\x1b\\)|\x1b)"
    f"|(?P<invisible_run>[\ufe00-\ufe0f\U000e0100-\U000e01ef]{{3,}}|[{_INVISIBLE}]{{8,}})"
)
_FLAG_OR_TAGS = re.compile(f"\U0001f3f4(?:{_FLAGS})|(?P<tags>[\U000e0000-\U000e007f]{{2}})")
_ANY = re.compile(f"[\x1b\x9b\U000e0000-\U000e007f{_INVISIBLE}\u202a-\u202e\u2066-\u2069]")
_DIRECTION = re.compile("[\u202a-\u202e\u2066-\u2069]")
_OVERRIDES, _OPENS_RIGHT_TO_LEFT, _POP = "\u202d\u202e", "\u202b\u2067", "\u202c"
_RIGHT_TO_LEFT = "\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\U00010800-\U00010fff\U0001e800-\U0001efff"
_RIGHT_TO_LEFT_LETTER = re.compile(f"[{_RIGHT_TO_LEFT}]")
REACH = 200
"""How far a right-to-left letter may be from a control that it explains."""
_UNFINISHED = re2.compile(
    rf"(?:\x1b\(?|(?:\x1b\[|\x9b)[0-?]*[ -/]*|{_STRING_ESCAPE}*\x1b?|[{chr(0xE0020)}-{chr(0xE007E)}]{{1,5}})$"
)


def may_be_in(text: str) -> bool:
    return "\x1b" in text if text.isascii() else _ANY.search(text) is not None


def find(text: str) -> Iterator[Hit]:
    if not may_be_in(text):
        return
    for found in _HIDDEN.finditer(text):
        if found.lastgroup != "flag":
            yield Hit(found.start(), found.end(), "hidden_text", found.lastgroup or "", "")
    # Embeddings and isolates are how Arabic and Hebrew are written, so they count only where there is none.
    controls = list(itertools.islice(_DIRECTION.finditer(text), 2 * MOST_HITS))
    reorders = any(each[0] in _OVERRIDES or (each[0] in _OPENS_RIGHT_TO_LEFT and _is_alone(each)) for each in controls)
    for each in controls if reorders or len(controls) > MOST_HITS else ():
        if each[0] in _OVERRIDES + _POP or len(controls) > MOST_HITS or _is_alone(each):
            yield Hit(each.start(), each.end(), "hidden_text", "direction_override", "")


def unfinished(text: str) -> int:
    """Where something begins that only the text to come can decide."""
    if not may_be_in(text):
        return len(text)
    controls = _DIRECTION.finditer(text, max(0, len(text) - REACH))
    starts = [each.start() for each in controls if each[0] in _OPENS_RIGHT_TO_LEFT and _is_alone(each)]
    return min([*starts, found.start() if (found := _UNFINISHED.search(text)) else len(text)])


def cut_off(ending: str) -> str:
    """The end of a text, without the controls and tags that only what came before it would explain."""
    return _ANY.sub(" ", ending[:REACH]) + ending[REACH:]


def has_tags(text: str) -> bool:
    """For bytes that may be anything, in which chance makes an escape or one tag, but not two."""
    return any(found.lastgroup for found in _FLAG_OR_TAGS.finditer(text))


def _is_alone(control: re.Match[str]) -> bool:
    return not _RIGHT_TO_LEFT_LETTER.search(control.string, max(0, control.start() - REACH), control.end() + REACH)
