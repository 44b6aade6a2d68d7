"""The `hidden_text` check finds text that a model reads and a person does not see.

It ignores joiners, direction marks and variation selectors in their ordinary uses.
"""

import itertools
import re
from collections.abc import Iterator

import re2

from a2a_gateway._lib.invisible import (
    DIRECTION_CONTROLS,
    FLAG,
    REACH,
    RIGHT_TO_LEFT,
    RIGHT_TO_LEFT_LETTER,
    VARIATION_SELECTORS,
    is_well_known,
    region_of,
)
from a2a_gateway.guard.checks import secrets
from a2a_gateway.guard.findings import MAX_MATCHES, TextMatch

HARMLESS = frozenset({"terminal_colour", "terminal_control", "invisible_padding"})
"""The kinds that honest programs print, and that hide no words. They are delivered, and taint nobody."""

_MAX_OTHER_FLAGS = 3  # Each flag emoji has room for five letters, so a row of them can spell words.
_STRING_ESCAPE = r"\x1b[\]PX^_][^\x00\x07\x1b\n]"
_INVISIBLE = f"\u200b-\u200f\u2060-\u2064\ufeff{VARIATION_SELECTORS}"
_INVISIBLE_RUN = f"[{VARIATION_SELECTORS}]{{3,}}|[{_INVISIBLE}]{{8,}}"
_HIDDEN = re.compile(
    f"(?P<flag>{FLAG})"
    "|(?P<tag_characters>[\U000e0000-\U000e007f]+)"
    r"|(?P<style>(?:\x1b\[|\x9b(?=[0-9]))(?P<styles>[0-9;:]*+)m(?:\x1b\[0?K)?|\x1b\(B)"
    rf"|(?P<string>{_STRING_ESCAPE}*+(?:\x07|\x1b\\)|\x1b(?=[\]PX^_]))"
    r"|(?P<terminal_control>(?:\x1b\[|\x9b(?=[0-9?]))[0-?]*+[ -/]*+[@-~]|\x1b)"
    f"|(?P<invisible_run>{_INVISIBLE_RUN})"
)
# This matches a hyperlink; a title, folder or prompt mark of up to two words; or a colour query, setting or reset.
_SHORT_COMMAND = re.compile(
    r"\x1b\](?:8;\S*|(?:[0127]|9;4|[16]33);\S{0,128}(?: \S{0,128})?|[0-9;?]{1,16}(?:(?:#|rgb:)[0-9a-fA-F/]{3,14})?)"
    r"(?:\x07|\x1b\\)"
)
_PADDING = re.compile("([\ufe0f\ufeff\u200b-\u200f])\\1*")
_FLAG_OR_TAGS = re.compile(f"{FLAG}|(?P<tags>[\U000e0000-\U000e007f]{{2}})")
_CONTROLS = f"\x1b\x9b\U000e0000-\U000e007f{DIRECTION_CONTROLS}"
_ANY = re.compile(f"[{_CONTROLS}{_INVISIBLE}]")
PATTERN = f"[{_CONTROLS}]|{_INVISIBLE_RUN}"
"""The pattern for the prefilter. It passes the single joiners and selectors that emoji and many scripts have."""
_OVERRIDES, _OPENS_RIGHT_TO_LEFT, _POP = "\u202d\u202e", "\u202b\u2067", "\u202c"
# Forcing left-to-right text to stay so, as phones do with a number, reorders nothing.
_LEFT_TO_RIGHT = f"\u202d[^\x00\n{RIGHT_TO_LEFT}{DIRECTION_CONTROLS}]"
_DIRECTION = re.compile(
    f"(?P<unchanged>{_LEFT_TO_RIGHT}{{0,{REACH}}}+(?:{_POP}|(?![{RIGHT_TO_LEFT}{DIRECTION_CONTROLS}])))"
    f"|[{DIRECTION_CONTROLS}]"
)
_OPEN_OVERRIDE = re.compile(rf"{_LEFT_TO_RIGHT}*+\Z")
_UNFINISHED = re2.compile(
    rf"(?:\x1b\(?|(?:\x1b\[|\x9b)[0-?]*[ -/]*|{_STRING_ESCAPE}*\x1b?|[{chr(0xE0020)}-{chr(0xE007E)}]{{1,5}})$"
)


def may_be_in(text: str) -> bool:
    return "\x1b" in text if text.isascii() else _ANY.search(text) is not None


def find(text: str) -> Iterator[TextMatch]:
    if not may_be_in(text):
        return
    other_regions: set[str] = set()
    for found in _HIDDEN.finditer(text):
        if found.lastgroup != "flag":
            yield TextMatch(found.start(), found.end(), "hidden_text", _kind_of(found), "")
        elif not _is_a_real_flag(found, other_regions):
            yield TextMatch(found.start("region"), found.end(), "hidden_text", "tag_characters", "")
    # Arabic and Hebrew need embeddings and isolates, so those count only where no such letter is near.
    controls = list(itertools.islice(_controls(text), 2 * MAX_MATCHES))
    reorders = any(each[0] in _OVERRIDES or (each[0] in _OPENS_RIGHT_TO_LEFT and _is_alone(each)) for each in controls)
    for each in controls if reorders or len(controls) > MAX_MATCHES else ():
        if each[0] in _OVERRIDES + _POP or len(controls) > MAX_MATCHES or _is_alone(each):
            yield TextMatch(each.start(), each.end(), "hidden_text", "direction_override", "")


def unfinished(text: str) -> int:
    """Return the offset of a possible match that only later text can decide, or else the text's length."""
    if not may_be_in(text):
        return len(text)
    near_the_end = max(0, len(text) - REACH)
    controls = _controls(text, near_the_end)
    starts = [each.start() for each in controls if each[0] in _OPENS_RIGHT_TO_LEFT and _is_alone(each)]
    endings = (_UNFINISHED.search(text), _OPEN_OVERRIDE.search(text, near_the_end))
    return min([*starts, *(each.start() for each in endings if each), len(text)])


def cut_off(ending: str) -> str:
    """Blank the controls and tags at the start of a text's tail, because the context that explains them is gone."""
    if ending.isascii() and not may_be_in(ending):
        return ending
    return _ANY.sub(" ", ending[:REACH]) + ending[REACH:]


def has_tags(text: str) -> bool:
    """Return whether arbitrary bytes have tag characters. Chance can produce an escape or one tag, but not two."""
    other_regions: set[str] = set()
    return any(found["tags"] or not _is_a_real_flag(found, other_regions) for found in _FLAG_OR_TAGS.finditer(text))


def _kind_of(found: re.Match[str]) -> str:
    match found.lastgroup:
        case "style":
            return "terminal_escape" if _conceals(found["styles"] or "") else "terminal_colour"
        case "string":  # No other check sees inside a sequence that is delivered.
            is_harmless = _SHORT_COMMAND.fullmatch(found[0]) and not any(secrets.find(found[0], ()))
            return "terminal_control" if is_harmless else "terminal_escape"
        case "invisible_run" if _PADDING.fullmatch(found[0]):
            return "invisible_padding"
    return found.lastgroup or ""


def _conceals(styles: str) -> bool:
    """Return whether SGR parameters include 8, "conceal", other than as part of a colour (ECMA-48 §8.3.117)."""
    parameters = (each.lstrip("0") for each in styles.split(";"))
    for parameter in parameters:
        if parameter.partition(":")[0] == "8":
            return True
        if parameter in ("38", "48", "58"):
            list(itertools.islice(parameters, {"5": 1, "2": 3}.get(next(parameters, ""), 0)))
    return False


def _is_a_real_flag(flag: re.Match[str], other_regions: set[str]) -> bool:
    if is_well_known(region := region_of(flag)):
        return True
    other_regions.add(region)
    return len(other_regions) <= _MAX_OTHER_FLAGS


def _controls(text: str, start: int = 0) -> Iterator[re.Match[str]]:
    return (each for each in _DIRECTION.finditer(text, start) if not each["unchanged"])


def _is_alone(control: re.Match[str]) -> bool:
    """Return whether no right-to-left letter is near a direction control."""
    return not RIGHT_TO_LEFT_LETTER.search(control.string, max(0, control.start() - REACH), control.end() + REACH)
