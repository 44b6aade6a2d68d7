"""JSON that means the same to every parser: no repeated keys, no NaN, no broken Unicode."""

import json
import math
import re
from typing import Any, NoReturn

import msgspec

from a2a_gateway.text import quoted

DEFAULT_DEPTH = 64

_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")


class JsonError(ValueError):
    pass


class JsonTooDeep(JsonError):
    def __init__(self, max_depth: int) -> None:
        super().__init__(f"it nests deeper than {max_depth} levels")


def loads(content: bytes | str, max_depth: int = DEFAULT_DEPTH) -> Any:
    try:
        text = content if isinstance(content, str) else content.decode("utf-8-sig")
        value = _DECODER.decode(text)
    except UnicodeDecodeError:
        raise JsonError("it is not UTF-8") from None
    except json.JSONDecodeError as error:
        raise JsonError(f"{error.msg}: line {error.lineno}, column {error.colno}") from None
    except RecursionError:
        raise JsonTooDeep(max_depth) from None
    except JsonError:
        raise
    except ValueError:
        raise JsonError("an integer has too many digits") from None
    if text.count("{") + text.count("[") > max_depth:
        _check_depth(value, max_depth)
    if _SURROGATE_ESCAPE.search(text):
        try:
            msgspec.json.encode(value)
        except UnicodeEncodeError:
            raise JsonError("a string holds half of a surrogate pair") from None
    return value


def _check_depth(value: Any, max_depth: int) -> None:
    containers = [value] if isinstance(value, dict | list) else []
    for _ in range(max_depth):
        containers = [
            child
            for container in containers
            for child in (container.values() if isinstance(container, dict) else container)
            if isinstance(child, dict | list)
        ]
    if containers:
        raise JsonTooDeep(max_depth)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) != len(pairs):
        seen = set()
        for key, _ in pairs:
            if key in seen:
                raise JsonError(f"the key {quoted(key)} appears twice in one object")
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
