"""These functions read JSON of unknown shape. A value that is missing or of the wrong type reads as empty."""

import json
from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]


def value_at(value: Any, *path: str | int) -> Any:
    """Return the value at a path of keys and indexes, or None if there is none."""
    for key in path:
        is_there = key in value if isinstance(value, dict) else isinstance(value, list) and key in range(len(value))
        value = value[key] if is_there else None
    return value


def text_at(value: Any, *path: str | int) -> str:
    return found if isinstance(found := value_at(value, *path), str) else ""


def list_at(value: Any, *path: str | int) -> list[Any]:
    return found if isinstance(found := value_at(value, *path), list) else []


def object_at(value: Any, *path: str | int) -> Json:
    return found if isinstance(found := value_at(value, *path), dict) else {}


def members_named(value: Any, name: str) -> Iterator[Any]:
    """Yield the value of each member with this name, at any depth."""
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, child in children:
        if key == name:
            yield child
        yield from members_named(child, name)


def parse_json(text: str | bytes) -> Any:
    """Return the parsed JSON, or None if the text is not JSON."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None
