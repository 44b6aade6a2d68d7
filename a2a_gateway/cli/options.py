"""Options and inputs that several commands share."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from a2a_gateway.config.home import Home
from a2a_gateway.config.toml_file import Mistake
from a2a_gateway.errors import GatewayError
from a2a_gateway.jose.keys import KeyFormatError, PublicKey, load_public_keys
from a2a_gateway.text import decode_text

Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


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


def checked(check: Callable[[str], str], value: str, parameter: str) -> str:
    """Hold an argument to the rule that trust.toml has for it."""
    try:
        return check(value)
    except Mistake as mistake:
        raise typer.BadParameter(str(mistake), param_hint=parameter) from None
