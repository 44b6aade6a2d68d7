"""One quick pass that tells most texts to hold nothing for any check, so that the checks need not each read them."""

import re2

from a2a_gateway.guard.checks import foreign_images, hidden_text, phrases, secrets

# Beyond this a pass for each check costs little more, and its smaller automaton is harder to make slow.
_MOST_CHARACTERS = 16 * 1024


def _any_of(patterns: list[str]) -> "re2._Regexp":
    options = re2.Options()
    options.never_capture = True
    return re2.compile("|".join(f"(?:{pattern})" for pattern in patterns).encode(), options)


_ANYTHING = _any_of([*secrets.PATTERNS, phrases.PATTERN])


def is_plain(text: str) -> bool:
    """False says only that the checks must look."""
    if len(text) > _MOST_CHARACTERS or hidden_text.may_be_in(text) or foreign_images.may_be_in(text):
        return False
    try:
        return _ANYTHING.search(text.encode()) is None
    except UnicodeEncodeError:
        return False
