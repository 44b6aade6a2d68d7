"""Finding secrets in an upstream's entry. trust.toml must have none: it goes into git and into the store."""

import re
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any, NamedTuple
from urllib.parse import unquote

from a2a_gateway.guard import Blocked, Checks, inspect

# A secret without a recognisable format is found by the name of its setting.
_SECRET_NAME = re.compile(
    r"(?i).*(token|secret|passw(or)?d|passphrase|\w[_-](pass|pwd)|(api|access|secret|private)[_-]?key)"
)
# These names have other uses too, such as SORT_KEY, so the value must also look generated.
_MAYBE_SECRET_NAME = re.compile(r"(?i)(.*[_-])?(key|pat|auth|authorization|credentials?)")
_GENERATED = re.compile(r"(?i)(\w+ )?(?=.*\d)(?=.*[a-z])[\w+/=-]{20,}")
_SECRET_IN_A_QUERY = re.compile(r"(?i)key|sig|(.*-)?signature")
_SETTINGS = (
    re.compile(r"(?:^|[?&#;\s])([\w.-]{1,64})=([^&#;\s]*)"),
    re.compile(r'"([\w.-]{1,64})" *: *"([^"]*)"'),
    re.compile(r"(?<!\S)(?!--no-)(--[\w-]{1,64}) +(?=(\S+))"),  # An option in a shell command.
)
_HEADER = re.compile(r"(?i)(?:^|=)(?:authorization: *\w+ +|([\w-]{1,64}): *)(\S+)$")
_NO_SECRET = re.compile(
    r"(?s)(?i:|true|false|yes|no|on|off|none|\d{1,4}|((\.{0,2}|~)/|-|https?://).*|[\w./-]+\.(pem|key|json|txt|py|js))"
    r'|"?\$(\{.*|[A-Z_]+"?)'  # A variable.
)
_FOR_A_PROGRAM = "set it in the gateway's environment, and hand it on with --pass-env NAME (pass_env)"
_FOR_A_CREDENTIAL = "keep it in a variable or a file, and name that: --header NAME with --secret-env or --secret-file"


class PastedSecret(NamedTuple):
    """The place of a secret in an entry, and how to avoid it. The secret itself is never included."""

    place: str
    fix: str


def pasted_secret(entry: Mapping[str, Any]) -> PastedSecret | None:
    for name, value in (entry.get("env") or {}).items():
        if _holds_secret(f"{name} = {value}") or _holds_secret(value) or _is_named_as_secret(name, value):
            is_plain = re.fullmatch(r"[A-Z0-9_]{1,64}", name) and not _holds_secret(name)
            return PastedSecret(f"the variable {name}" if is_plain else "a variable", _FOR_A_PROGRAM)
    for number, (before, argument) in enumerate(pairwise(["", *(entry.get("command") or ())])):
        is_an_option = re.fullmatch(r"(?!--no-)-[\w-]+", before)
        if _holds_secret(argument) or (is_an_option and _is_named_as_secret(before, argument)):
            return PastedSecret(f"argument {number} of the command", _FOR_A_PROGRAM)
    for key, member in entry.items():
        if key not in ("env", "command") and any(map(_holds_secret, _texts_in(member))):
            return PastedSecret(key, _FOR_A_PROGRAM if key == "pass_env" else _FOR_A_CREDENTIAL)
    return None


def _holds_secret(text: str) -> bool:
    for name, value in (found for setting in _SETTINGS for found in setting.findall(text)):
        if _is_named_as_secret(name, value) or ("://" in text and value and _SECRET_IN_A_QUERY.fullmatch(name)):
            return True
    if (header := _HEADER.search(text)) and _is_named_as_secret(header[1] or "token", header[2]):
        return True
    try:
        findings = inspect([text, unquote(text)], Checks(secrets="flag")).findings
    except Blocked as blocked:
        findings = (blocked.finding,)
    return any(finding.check == "secrets" for finding in findings)


def _is_named_as_secret(name: str, value: str) -> bool:
    is_named = _SECRET_NAME.fullmatch(name) or (_MAYBE_SECRET_NAME.fullmatch(name) and _GENERATED.fullmatch(value))
    return bool(is_named) and not _NO_SECRET.fullmatch(value)


def _texts_in(member: object) -> Iterator[str]:
    if isinstance(member, str):
        yield member
    elif isinstance(member, dict | list):
        for each in member.values() if isinstance(member, dict) else member:
            yield from _texts_in(each)
