"""Editing TOML that people edit too: its comments, order and line ends are kept."""

from collections.abc import Mapping
from typing import Any

import tomlkit

from a2a_gateway.text import with_line_ends_of


def with_entry(text: str, table: str, name: str, entry: Mapping[str, Any]) -> str:
    """Appended as text, so that nothing already in the file moves."""
    members = (f"{key} = {toml_value(value)}" for key, value in entry.items() if value is not None)
    lines = [f"[{table}.{tomlkit.key(name).as_string()}]", *members]
    return with_line_ends_of(text, "\n".join([text.rstrip(), "", *lines, ""]))


def with_changes(text: str, table: str, name: str, changes: Mapping[str, Any]) -> str:
    """A key whose value is None is removed."""
    document: Any = tomlkit.parse(text)
    entry = document[table][name]
    for key, value in changes.items():
        if value is None:
            entry.pop(key, None)
        else:
            entry[key] = tomlkit.value(toml_value(value))
    return with_line_ends_of(text, document.as_string())


def without_entry(text: str, table: str, name: str) -> str:
    document: Any = tomlkit.parse(text)
    # To a parser, the comments that introduce the next entry are the end of this one. So they are
    # kept, by putting them in place of the entry's text.
    entry = document[table][name]
    own_text = entry.as_string()
    lines = own_text.splitlines(keepends=True)
    end = max((n for n, line in enumerate(lines, 1) if line.strip() and not line.lstrip().startswith("#")), default=0)
    before = document.as_string()
    del document[table][name]
    after: str = document.as_string()
    if (trailing := "".join(lines[end:])).strip():
        rest = before[before.index(own_text) + len(own_text) :]
        cut = len(after) - len(rest) if after.endswith(rest) else len(after)
        after = after[:cut] + trailing.lstrip("\r\n") + after[cut:]
    return after


def toml_value(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(toml_value, value))}]"
    if isinstance(value, dict):
        members = ((key, member) for key, member in value.items() if member is not None)
        return (
            "{ " + ", ".join(f"{tomlkit.key(key).as_string()} = {toml_value(member)}" for key, member in members) + " }"
        )
    if isinstance(value, str) and '"' in value and "'" not in value and value.isprintable():
        return f"'{value}'"
    return str(tomlkit.item(value).as_string())
