"""Strict JSON means the same to every parser: it has no repeated keys, no NaN and no broken Unicode."""

import functools
import itertools
import json
import math
import re
from collections.abc import Iterator
from typing import Any, NoReturn

import msgspec

from a2a_gateway._lib.text import quoted

DEFAULT_DEPTH = 64

# msgspec keeps the interpreter's lock until it is done, so a thread that gave it more would stall the event loop.
_NATIVE_BYTES = 64 * 1024
_ALL_BUT_MARKS = bytes(set(range(256)) - set(b":[{"))
_CONTAINERS = (dict, list)
_STRING_OR_SEPARATOR = re.compile(r'"[^"]*+"?|([,\[{])')
_ESCAPED_COLON = re.compile(rb"\\u003[aA]")
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")


class JsonError(ValueError):
    """The content is not strict JSON."""


class JsonOverLimit(JsonError):
    """The JSON nests too deeply, or has too many values."""

    def __init__(self, message: str, limit_name: str, limit: int) -> None:
        super().__init__(message)
        self.limit_name, self.limit = limit_name, limit


class RepeatedJsonKey(JsonError):
    """An object has one key twice."""

    def __init__(self, key: str) -> None:
        super().__init__(f"the key {quoted(key)} appears twice in one object")
        self.key = key


def loads(
    content: bytes | str,
    max_depth: int = DEFAULT_DEPTH,
    max_values: int | None = None,
    *,
    constants_as_text: bool = False,
) -> Any:
    """Parse strict JSON. With `constants_as_text`, NaN and Infinity are read as those strings. Raises JsonError."""
    # Each value takes at least a byte, so content that is no longer than the limit is within it.
    if (
        isinstance(content, bytes)
        and len(content) <= _NATIVE_BYTES
        and (max_values is None or len(content) <= max_values)
    ):
        try:
            value = msgspec.json.decode(content)
            encoded, marks = msgspec.json.encode(value), content.translate(None, _ALL_BUT_MARKS)
            # msgspec drops a repeated key's member, and with it a colon. Only an escaped colon could make up for that.
            is_whole = encoded == content or (
                encoded.translate(None, _ALL_BUT_MARKS) == marks and not _ESCAPED_COLON.search(content)
            )
            if is_whole and (len(marks) - marks.count(b":") <= max_depth or not _is_deeper(value, max_depth)):
                return value
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            pass
    return _loads_or_explain(content, max_depth, max_values, constants_as_text)


def _loads_or_explain(content: bytes | str, max_depth: int, max_values: int | None, constants_as_text: bool) -> Any:
    """Parse whatever msgspec could not show to be strict. This reader alone refuses content, and says why."""
    too_deep = functools.partial(JsonOverLimit, f"it nests deeper than {max_depth} levels", "json_depth", max_depth)
    try:
        text = content if isinstance(content, str) else content.decode().removeprefix("\ufeff")
        if max_values is not None and _has_more_values(text, max_values):
            raise JsonOverLimit(f"it has more than {max_values} values", "json_values", max_values)
        value = (_DECODER_OF_CONSTANTS if constants_as_text else _DECODER).decode(text)
    except UnicodeDecodeError:
        raise JsonError("it is not UTF-8") from None
    except json.JSONDecodeError as error:
        fault = f"{error.msg}: line {error.lineno}, column {error.colno}"
        raise JsonError(fault if error.doc.strip() else "it is empty") from None
    except RecursionError:
        raise too_deep() from None
    except JsonError:
        raise
    except ValueError:
        raise JsonError("an integer has too many digits") from None
    if text.count("{") + text.count("[") > max_depth and _is_deeper(value, max_depth):
        raise too_deep()
    if _SURROGATE_ESCAPE.search(text):
        try:
            msgspec.json.encode(value)
        except UnicodeEncodeError:
            raise JsonError("a string holds half of a surrogate pair") from None
    return value


def count_values(content: bytes) -> int:
    """Return the number of values in valid JSON, as `loads` counts them."""
    structure = b"".join(content.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"')[::2])
    return sum(map(structure.count, (b",", b"[", b"{")))


def _has_more_values(text: str, most: int) -> bool:
    if text.count(",") + text.count("[") + text.count("{") <= most:
        return False
    # Those may be inside strings. A member has at most two strings, which bounds the search.
    unescaped = text.replace("\\\\", "").replace('\\"', "")
    tokens = [token.lastindex for token in itertools.islice(_STRING_OR_SEPARATOR.finditer(unescaped), 3 * most + 4)]
    return len(tokens) > 3 * most + 3 or tokens.count(1) > most


def _is_deeper(value: Any, max_depth: int) -> bool:
    containers = [value] if isinstance(value, _CONTAINERS) else []
    for _ in range(max_depth):
        containers = [
            child
            for container in containers
            for child in (container.values() if isinstance(container, dict) else container)
            if isinstance(child, _CONTAINERS)
        ]
    return bool(containers)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) != len(pairs):
        seen = set()
        for key, _ in pairs:
            if key in seen:
                raise RepeatedJsonKey(key)
            seen.add(key)
    return members


def _finite(literal: str) -> float:
    number = float(literal)
    if not math.isfinite(number):
        raise JsonError("a number is out of range")
    return number


def _constant(name: str) -> NoReturn:
    raise JsonError(f"{name} is not JSON")


_DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_float=_finite, parse_constant=_constant)
_DECODER_OF_CONSTANTS = json.JSONDecoder(object_pairs_hook=_object, parse_float=_finite, parse_constant=str)


def objects_in(node: object) -> Iterator[dict[str, Any]]:
    """Yield every object in a JSON value, at any depth."""
    if isinstance(node, dict):
        yield node
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from objects_in(child)
