"""The prefilter shows in one quick pass that most texts have nothing for any check, so the checks can be skipped."""

import msgspec
import re2

from a2a_gateway.guard.checks import foreign_images, hidden_text, phrases, secrets

MAX_CHARACTERS = 16 * 1024
"""For longer text, a pass for each check costs little more, and a smaller automaton is harder to slow down."""
NOT_PLAIN = "\x1b"
"""A text that is never plain. It stands in for content that the prefilter cannot judge."""


def _any_of(*patterns: str) -> "re2._Regexp":
    """Return one pattern for all. An `re2.Set` is cheaper to call, but reads on after a match, at far greater cost."""
    options = re2.Options()
    options.never_capture = True
    options.log_errors = False  # Crafted text makes RE2 change to a slower method, which is no error.
    return re2.compile("|".join(f"(?:{pattern})" for pattern in patterns).encode(), options)


_FINDINGS = (*secrets.PATTERNS, phrases.PATTERN, hidden_text.PATTERN, foreign_images.PATTERN)
_ANYTHING = _any_of(*_FINDINGS)
_ANYTHING_OR_ITS_START = _any_of(*_FINDINGS, secrets.UNFINISHED_PATTERN, foreign_images.UNFINISHED_PATTERN)


def is_plain(text: str, hold_back: bool = False) -> bool:
    """Return True if no check can find anything in the text. False means only that the checks must run.

    With `hold_back`, the text's end must not be the possible start of a finding either.
    """
    pattern = _ANYTHING_OR_ITS_START if hold_back else _ANYTHING
    try:
        return len(text) <= MAX_CHARACTERS and pattern.search(text.encode()) is None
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
