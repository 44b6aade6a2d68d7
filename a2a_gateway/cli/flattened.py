"""Telling a card that PowerShell's ConvertTo-Json has cut off: below two levels, it writes each value as a string."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from a2a_gateway._lib import strict_json
from a2a_gateway._lib.text import decode_text, quoted
from a2a_gateway.cards import CardError

_OBJECT_AS_TEXT = re.compile(r"@\{([^=]+=.*)?\}|System\.(Object\[\]|Collections\.\S+)", re.DOTALL)
_PROSE = ("name", "description", "examples")
_LISTS = ("tags", "examples", "inputModes", "outputModes")
_FIX = "if PowerShell saved it, save it again with ConvertTo-Json -Depth 100"


def refuse_if_flattened(content: bytes) -> None:
    """A signature would make the loss look intended."""
    try:
        card = strict_json.loads(decode_text(content))
    except ValueError:
        return  # Whoever reads it as a card says why it is none.
    for place, text in _flattened(card, ()):
        pointer = quoted("".join(f"/{step}" for step in place), 200)
        raise CardError(f"the card has the text {quoted(text)} at {pointer}, in place of an object or a list; {_FIX}")


@contextmanager
def naming_flattening(content: bytes) -> Iterator[None]:
    """Adds the likely cause to a card's failure to verify."""
    try:
        yield
    except CardError as error:
        try:
            refuse_if_flattened(content)
        except CardError as cause:
            raise CardError(f"{error}\n{cause}") from None
        raise


def _flattened(value: object, place: tuple[str | int, ...]) -> Iterator[tuple[tuple[str | int, ...], str]]:
    if isinstance(value, dict | list):
        for step, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flattened(member, (*place, step))
    elif isinstance(value, str):
        is_a_skills_list = len(place) == 3 and place[0] == "skills" and place[2] in _LISTS
        is_prose = any(step in _PROSE for step in place[-2:])
        if is_a_skills_list or (not is_prose and _OBJECT_AS_TEXT.fullmatch(value)):
            yield place, value
