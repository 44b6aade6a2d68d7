"""The prefilter shows in one quick pass that most texts have nothing for any check, so the checks can be skipped."""

import msgspec
import re2

from a2a_gateway.guard.checks import foreign_images, hidden_text, phrases, secrets

MAX_CHARACTERS = 16 * 1024
"""For longer text, a pass for each check costs little more, and a smaller automaton is harder to slow down."""
NOT_PLAIN = "\x1b"
"""A text that is never plain. It stands in for content that the prefilter cannot judge."""


def _set_of(*patterns: str) -> re2.Set:
    """Return a set whose pattern 0 matches the end of every text, as RE2 reports a failed search as no match."""
    compiled = re2.Set.SearchSet()
    for pattern in (r"\z", "|".join(f"(?:{each})" for each in patterns)):
        compiled.Add(pattern)
    compiled.Compile()
    return compiled


_FINDINGS = (*secrets.PATTERNS, phrases.PATTERN, hidden_text.PATTERN, foreign_images.PATTERN)
_ANYTHING = _set_of(*_FINDINGS)
_ANYTHING_OR_ITS_START = _set_of(*_FINDINGS, secrets.UNFINISHED_PATTERN, foreign_images.UNFINISHED_PATTERN)
_ONLY_THE_END = [0]


def is_plain(text: str, hold_back: bool = False) -> bool:
    """Return True if no check can find anything in the text. False means only that the checks must run.

    With `hold_back`, the text's end must not be the possible start of a finding either.
    """
    patterns = _ANYTHING_OR_ITS_START if hold_back else _ANYTHING
    try:
        return len(text) <= MAX_CHARACTERS and patterns.Match(text.encode()) == _ONLY_THE_END
    except UnicodeEncodeError:
        return False


def text_of(value: object) -> str:
    """Return the keys and strings of a JSON value in order, joined by NUL, or NOT_PLAIN if the value is large."""
    try:
        encoded = msgspec.json.encode(value)
    except UnicodeEncodeError:
        return NOT_PLAIN
    if len(encoded) > 2 * MAX_CHARACTERS:
        return NOT_PLAIN
    # With these two escapes respelt, every quotation mark begins or ends a string.
    strings = encoded.replace(b"\\\\", b"\\u005c").replace(b'\\"', b"\\u0022").split(b'"')[1::2]
    return msgspec.json.decode(b'"%b"' % b"\\u0000".join(strings), type=str)
