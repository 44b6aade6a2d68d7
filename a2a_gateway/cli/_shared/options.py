"""Options and inputs that several commands share."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import ValidationError

from a2a_gateway._lib.text import decode_text
from a2a_gateway.config.fields import SCOPES
from a2a_gateway.config.home import Home
from a2a_gateway.config.keyring import refuse_if_exposed
from a2a_gateway.config.sizes import bytes_in
from a2a_gateway.config.toml_file import InvalidSetting, SectionT
from a2a_gateway.errors import GatewayError
from a2a_gateway.jose.keys import KeyFormatError, PrivateKey, PublicKey, load_private_key, load_public_keys

Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Groups = Annotated[list[str] | None, typer.Option("--group", help="A group for rules to name; repeatable.")]
Project = Annotated[str, typer.Option(help="The project whose records it reaches.")]
InProject = Annotated[str, typer.Option("--project", help="The project that it is in.")]
MemoryName = Annotated[str, typer.Option("--memory", metavar="NAME", help="Which of the project's memories.")]
Scopes = Annotated[
    list[str] | None, typer.Option("--scope", help="A scope it may hold; repeatable. Default: read and write.")
]
Quota = Annotated[
    str | None, typer.Option(metavar="SIZE", help="Its live values in the store, such as 10GiB; 0 for no limit.")
]
WriteRate = Annotated[
    str | None, typer.Option(metavar="SIZE", help="The bytes that it may store a second; 0 for no limit.")
]
AllowHttp = Annotated[bool, typer.Option("--allow-http", help="Permit plain HTTP beyond loopback.")]
Untrusted = Annotated[bool, typer.Option("--untrusted", help="Whoever is handed its content is tainted.")]
Sensitive = Annotated[bool, typer.Option("--sensitive", help="A tainted caller needs approval to call it.")]
TIME_HELP = "RFC 3339, a date (UTC), or an age such as 15m, 2h or 7d."
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


def home_of(context: typer.Context) -> Home:
    return Home(context.obj)


def read_file(path: Path) -> bytes:
    return sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()


def read_text_file(path: Path) -> str:
    try:
        return decode_text(read_file(path))
    except ValueError as error:
        raise GatewayError(f"{path}: {error}") from None


@contextmanager
def naming_key_file(path: Path) -> Iterator[None]:
    try:
        yield
    except KeyFormatError as error:
        raise GatewayError(f"{path}: {error}") from None


def read_public_keys(path: Path) -> list[PublicKey]:
    with naming_key_file(path):
        return load_public_keys(read_file(path))


def read_private_key_file(path: Path, kid: str | None = None, algorithm: str | None = None) -> PrivateKey:
    if str(path) != "-":
        refuse_if_exposed(path)
    with naming_key_file(path):
        return load_private_key(read_file(path), kid=kid, algorithm=algorithm)


def checked(check: Callable[[str], str], value: str, parameter: str) -> str:
    """Hold an argument to the rule that trust.toml has for it."""
    try:
        return check(value)
    except InvalidSetting as mistake:
        raise typer.BadParameter(str(mistake), param_hint=parameter) from None


def checked_scopes(named: list[str] | None, parameter: str = "--scope") -> list[str] | None:
    scopes = " ".join(named or []).split()
    if not set(scopes) <= set(SCOPES):
        raise typer.BadParameter(f"the scopes are {', '.join(SCOPES)}", param_hint=parameter)
    return scopes or None


def storage_limits(quota: str | None, write_rate: str | None) -> dict[str, int]:
    """The members of a caller's entry for those of the two options that were given."""
    limits: dict[str, int] = {}
    for key, text in (("quota", quota), ("write_rate", write_rate)):
        try:
            limits |= {key: bytes_in(text)} if text is not None else {}
        except InvalidSetting as mistake:
            raise typer.BadParameter(str(mistake), param_hint=f"--{key.replace('_', '-')}") from None
    return limits


def parse_duration(duration: str, parameter: str) -> int:
    found = re.fullmatch(r"([0-9]{1,6})([smhd])|0", duration)
    seconds = int(found[1]) * _UNIT_SECONDS[found[2]] if found and found[1] else 0
    if found is None or seconds > 3650 * _UNIT_SECONDS["d"]:
        raise typer.BadParameter("write a time of up to ten years, like 30s, 15m, 2h or 7d", param_hint=parameter)
    return seconds


def parse_time(text: str, option: str) -> datetime:
    try:
        if age := re.fullmatch(r"(\d+)([smhd])", text):
            return datetime.now(UTC) - timedelta(seconds=int(age[1]) * _UNIT_SECONDS[age[2]])
        moment = datetime.fromisoformat(text)
    except (ValueError, OverflowError):
        raise typer.BadParameter(TIME_HELP, param_hint=f"--{option}") from None
    if moment.tzinfo is None and len(text) > len("2026-01-31"):
        raise typer.BadParameter("say which time zone, with Z or an offset such as +02:00", param_hint=f"--{option}")
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def validated(model: type[SectionT], entry: dict[str, Any]) -> SectionT:
    """Hold the options to the rules that trust.toml has for the entry that they make."""
    turned_off = {
        name: False for name, field in model.model_fields.items() if field.default and entry.get(name) is False
    }
    try:
        return model.model_validate(non_empty(entry) | turned_off)
    except ValidationError as error:
        [first, *_] = error.errors(include_input=False)
        place = "".join(f"{part}: " for part in first["loc"])
        raise typer.BadParameter(place + first["msg"].removeprefix("Value error, ")) from None


def non_empty(members: dict[str, Any]) -> dict[str, Any]:
    return {name: member for name, member in members.items() if member}


def stored_path(path: Path | None, home: Home) -> str | None:
    """Relative to the home if it is inside it, so that the home can move. Links are kept: rotation swaps them."""
    if path is None:
        return None
    path, root = path.absolute(), home.root.absolute()
    return str(path.relative_to(root) if path.is_relative_to(root) else path)
