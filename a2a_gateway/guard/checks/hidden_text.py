"""The `hidden_text` check finds text that a model reads and a person does not see.

It ignores joiners, direction marks and variation selectors in their ordinary uses.
"""

import itertools
import re
from collections.abc import Iterator

import re2

from a2a_gateway.guard.checks import secrets
from a2a_gateway.guard.findings import MAX_MATCHES, TextMatch

HARMLESS = frozenset({"terminal_colour", "terminal_control", "invisible_padding"})
"""The kinds that honest programs print, and that hide no words. They are delivered, and taint nobody."""

_TAG_OFFSET = 0xE0000
_FLAG = "\U0001f3f4(?P<region>[\U000e0061-\U000e007a]{2}[\U000e0030-\U000e0039\U000e0061-\U000e007a]{1,3})\U000e007f"
_WELL_KNOWN_REGION = re.compile("gb(?:eng|sct|wls|nir)|(?:us|ca)[a-z]{2}")
_MAX_OTHER_FLAGS = 3  # Each flag emoji has room for five letters, so a row of them can spell words.
_STRING_ESCAPE = r"\x1b[\]PX^_][^\x00\x07\x1b\n]"
_INVISIBLE = "\u200b-\u200f\u2060-\u2064\ufeff\ufe00-\ufe0f\U000e0100-\U000e01ef"
_HIDDEN = re.compile(
    f"(?P<flag>{_FLAG})"
    "|(?P<tag_characters>[\U000e0000-\U000e007f]+)"
    r"|(?P<style>(?:\x1b\[|\x9b(?=[0-9]))(?P<styles>[0-9;:]*+)m(?:\x1b\[0?K)?|\x1b\(B)"
    rf"|(?P<string>{_STRING_ESCAPE}*+(?:\x07|\x1b\\)|\x1b(?=[\]PX^_]))"
    r"|(?P<terminal_control>(?:\x1b\[|\x9b(?=[0-9?]))[0-?]*+[ -/]*+[@-~]|\x1b)"
    f"|(?P<invisible_run>[\ufe00-\ufe0f\U000e0100-\U000e01ef]{{3,}}|[{_INVISIBLE}]{{8,}})"
)
# This matches a hyperlink; a title, folder or prompt mark of up to two words; or a colour query, setting or reset.
_SHORT_COMMAND = re.compile(
    r"\x1b\](?:8;\S*|(?:[0127]|9;4|[16]33);\S{0,128}(?: \S{0,128})?|[0-9;?]{1,16}(?:(?:#|rgb:)[0-9a-fA-F/]{3,14})?)"
    r"(?:\x07|\x1b\\)"
)
_PADDING = re.compile("([\ufe0f\ufeff\u200b-\u200f])\\1*")
_FLAG_OR_TAGS = re.compile(f"{_FLAG}|(?P<tags>[\U000e0000-\U000e007f]{{2}})")
_ANY = re.compile(f"[\x1b\x9b\U000e0000-\U000e007f{_INVISIBLE}\u202a-\u202e\u2066-\u2069]")
_CONTROLS = "\u202a-\u202e\u2066-\u2069"
_OVERRIDES, _OPENS_RIGHT_TO_LEFT, _POP = "\u202d\u202e", "\u202b\u2067", "\u202c"
_RIGHT_TO_LEFT = "\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\U00010800-\U00010fff\U0001e800-\U0001efff"
_RIGHT_TO_LEFT_LETTER = re.compile(f"[{_RIGHT_TO_LEFT}]")
REACH = 200
"""The greatest distance at which a right-to-left letter makes a direction control legitimate."""
# Forcing left-to-right text to stay so, as phones do with a number, reorders nothing.
_LEFT_TO_RIGHT = f"\u202d[^\x00\n{_RIGHT_TO_LEFT}{_CONTROLS}]"
_DIRECTION = re.compile(
    f"(?P<unchanged>{_LEFT_TO_RIGHT}{{0,{REACH}}}+(?:{_POP}|(?![{_RIGHT_TO_LEFT}{_CONTROLS}])))|[{_CONTROLS}]"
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
    region = "".join(chr(ord(tag) - _TAG_OFFSET) for tag in flag["region"])
    if _WELL_KNOWN_REGION.fullmatch(region):
        return True
    other_regions.add(region)
    return len(other_regions) <= _MAX_OTHER_FLAGS


def _controls(text: str, start: int = 0) -> Iterator[re.Match[str]]:
    return (each for each in _DIRECTION.finditer(text, start) if not each["unchanged"])


def _is_alone(control: re.Match[str]) -> bool:
    """Return whether no right-to-left letter is near a direction control."""
    return not _RIGHT_TO_LEFT_LETTER.search(control.string, max(0, control.start() - REACH), control.end() + REACH)
