"""This module reads the JSON that Python's and JavaScript's own encoders write and strict JSON forbids."""

import re
from typing import Any

from a2a_gateway._lib import strict_json

_HIGH, _LOW = r"\\u[dD][89abAB][0-9a-fA-F]{2}", r"\\u[dD][c-fC-F][0-9a-fA-F]{2}"
_LONE_SURROGATE = re.compile(rf"{_HIGH}(?!{_LOW})|(?<!{_HIGH}){_LOW}")
_ESCAPED_BACKSLASH = "\0"  # JSON has no raw NUL.


def loads(body: bytes, max_depth: int, max_values: int) -> Any:
    """Read broken Unicode as U+FFFD, and NaN and Infinity as strings, as ProtoJSON writes them. Raises JsonError.

    Repeated keys are still refused, also those that differed only in their broken Unicode.
    """
    text = body.decode("utf-8-sig", errors="replace")
    if _ESCAPED_BACKSLASH not in text:
        text = _LONE_SURROGATE.sub("\ufffd", text.replace("\\\\", _ESCAPED_BACKSLASH))
        text = text.replace(_ESCAPED_BACKSLASH, "\\\\")
    return strict_json.loads(text, max_depth, max_values, constants_as_text=True)
