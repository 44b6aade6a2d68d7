"""JSON mappings rewrite JSON in both directions. The A2A 0.3 dialects are declared with them.

Reading checks nothing: a value that does not fit is passed on unchanged, for the model to refuse.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from a2a_gateway.protocol.decode import MalformedMessage
from a2a_gateway.protocol.model import FIELD_NAMES

Json = dict[str, Any]


@dataclass(frozen=True)
class JsonMapping:
    """A JSON mapping is a pair of functions that convert a value between a dialect's JSON and that of A2A 1.0."""

    read: Callable[[Any], Any]
    """The conversion from the dialect's JSON to that of 1.0. `write` is the reverse."""
    write: Callable[[Any], Any]


SAME = JsonMapping(lambda value: value, lambda value: value)


def each(item: JsonMapping) -> JsonMapping:
    """Map each item of a list."""
    return JsonMapping(
        lambda value: [item.read(member) for member in value] if isinstance(value, list) else value,
        lambda value: [item.write(member) for member in value],
    )


def names(theirs_by_ours: Mapping[str, str]) -> JsonMapping:
    """Map the values of an enum."""
    ours = {theirs: name for name, theirs in theirs_by_ours.items()}
    return JsonMapping(
        lambda value: ours.get(value, value) if isinstance(value, str) else value,
        lambda value: theirs_by_ours.get(value, value),
    )


def objects(read: Callable[[Json], Any], write: Callable[[Json], Any]) -> JsonMapping:
    """Map an object. `read` receives only objects, with their keys in camel case and without nulls."""
    return JsonMapping(lambda value: read(normalized(value)) if isinstance(value, dict) else value, write)


def fields(*, constants: Json | None = None, **members: JsonMapping | tuple[str | None, JsonMapping]) -> JsonMapping:
    """Map an object member by member.

    Each keyword is a member's name in 1.0. Its value is the member's mapping, or a pair of the dialect's name (None if
    it has none) and the mapping. Other members are unchanged. `constants` are written unless the value has them.
    """
    table = {name: entry if isinstance(entry, tuple) else (name, entry) for name, entry in members.items()}
    ours = {theirs: (name, shape) for name, (theirs, shape) in table.items()}

    def read(value: Json) -> Json:
        result: Json = {}
        for key, member in value.items():
            name, shape = ours.get(key, (key, SAME))
            put(result, name, shape.read(member))
        return result

    def write(value: Json) -> Json:
        written = ((table.get(name, (name, SAME)), member) for name, member in value.items())
        return (constants or {}) | {theirs: shape.write(member) for (theirs, shape), member in written if theirs}

    return objects(read, write)


def normalized(value: Json) -> Json:
    """Return an object with its keys in camel case and without nulls. Two spellings of one key are refused."""
    if "_" not in "".join(value) and None not in value.values():
        return dict(value)
    result: Json = {}
    for key, member in value.items():
        put(result, re.sub(r"_([a-z])", lambda found: found[1].upper(), key) if "_" in key else key, member)
    return {key: member for key, member in result.items() if member is not None}


def put(value: Json, name: str, member: Any) -> None:
    if name in value:
        which = f", `{name}`" if name in FIELD_NAMES else ""
        raise MalformedMessage(f"two members are the same field{which}; send one")
    value[name] = member


def set_once(value: Json, name: str, member: str) -> None:
    """Set a field that a request may give in several places. Raises MalformedMessage if the values differ."""
    if member and value.get(name) not in (None, "", member):
        raise MalformedMessage(f"`{name}` is given twice, with different values")
    value[name] = member or value.get(name)


def picked(value: Json, **ours_by_theirs: str) -> Json:
    """Return the named members of an object, each under its new name."""
    return {name: value[key] for key, name in ours_by_theirs.items() if key in value}
