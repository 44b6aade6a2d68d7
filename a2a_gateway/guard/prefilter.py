"""The prefilter shows in one quick pass that most texts have nothing for any check, so the checks can be skipped."""

import re2

from a2a_gateway.guard.checks import foreign_images, hidden_text, phrases, secrets

# For longer text, a pass for each check costs little more, and a smaller automaton is harder to slow down.
_MAX_CHARACTERS = 16 * 1024


def _any_of(patterns: list[str]) -> "re2._Regexp":
    options = re2.Options()
    options.never_capture = True
    return re2.compile("|".join(f"(?:{pattern})" for pattern in patterns).encode(), options)


_ANYTHING = _any_of([*secrets.PATTERNS, phrases.PATTERN])


def is_plain(text: str) -> bool:
    """Return True if no check can find anything in the text. False means only that the checks must run."""
    if len(text) > _MAX_CHARACTERS or hidden_text.may_be_in(text) or foreign_images.may_be_in(text):
        return False
    try:
        return _ANYTHING.search(text.encode()) is None
    except UnicodeEncodeError:
        return False
