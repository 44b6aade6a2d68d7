"""Reading a file that an option names, and that is of no use empty."""

from pathlib import Path

from a2a_gateway._lib.text import is_blank
from a2a_gateway.cli._shared.options import read_file, read_text_file
from a2a_gateway.errors import GatewayError


def read_required_file(path: Path) -> bytes:
    if is_blank(content := read_file(path)):
        raise _empty(path)
    return content


def read_required_text(path: Path) -> str:
    if is_blank(text := read_text_file(path)):
        raise _empty(path)
    return text


def _empty(path: Path) -> GatewayError:
    return GatewayError("standard input is empty" if str(path) == "-" else f"{path}: the file is empty")
