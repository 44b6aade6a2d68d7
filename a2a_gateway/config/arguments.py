"""This module defines how a tool server's entry declares the arguments that policy sees."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from a2a_gateway.config.toml_file import InvalidSetting, TomlSection, setting

ArgumentKind = Literal["string", "integer", "boolean", "path", "url_host", "mail_domain"]
_CEDAR_KEYWORDS = ("true", "false", "if", "then", "else", "in", "is", "like", "has")


class ArgumentEntry(TomlSection):
    """An argument entry declares one argument of one tool to policy."""

    kind: ArgumentKind = Field(description="`string`, `integer`, `boolean`, `path`, `url_host` or `mail_domain`.")
    name: str = setting("", "Its name in `context.arguments`, if not its own. Arguments may share one.", alias="as")
    optional: bool = setting(False, "Whether a call may leave it out.")
    audit: bool = setting(False, "Whether the audit log keeps the value that policy saw.")


def _as_table(kind: object) -> object:
    return {"kind": kind} if isinstance(kind, str) else kind


def _with_names(declared: dict[str, ArgumentEntry]) -> dict[str, ArgumentEntry]:
    """Return one tool's declarations, each with the name that rules use."""
    named: dict[str, ArgumentEntry] = {}
    first_uses: dict[str, ArgumentEntry] = {}
    for argument, entry in declared.items():
        if not all(argument.split(".")):
            raise InvalidSetting("not an argument's name", 'write it like "path" or "options.path"', key=(argument,))
        name = entry.name or argument.rpartition(".")[2]
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name) or name in _CEDAR_KEYWORDS:
            fix = 'set `as` to ASCII letters, digits and "_", a letter first, that are no keyword of Cedar'
            raise InvalidSetting("a rule cannot use this name", fix, key=(argument,))
        named[argument] = entry.model_copy(update={"name": name})
        first = first_uses.setdefault(name.lower(), named[argument])
        if (first.name, first.kind) != (name, entry.kind):
            message = f'another argument is the {first.kind} "{first.name}" to rules'
            raise InvalidSetting(message, "set `as` to another name, or to that name and kind", key=(argument,))
    return named


DeclaredArguments = Annotated[
    dict[str, Annotated[ArgumentEntry, BeforeValidator(_as_table)]], AfterValidator(_with_names)
]
"""One tool's declarations, by argument. A dot leads into an object, or into each object of a list."""
