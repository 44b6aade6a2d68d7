"""The options of the export commands, and the download of an export from the admin API."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import typer

from a2a_gateway.admin_client import AdminClient
from a2a_gateway.cli._shared import output
from a2a_gateway.errors import GatewayError

ExportFormat = Literal["jsonl", "parquet", "csv"]


Destination = Annotated[Path | None, typer.Argument(metavar="[FILE]", help="A new file. Default: stdout.")]
FormatOption = Annotated[
    ExportFormat | None, typer.Option("--format", help="Default: by the file's ending, else jsonl.")
]


def save_export(
    gateway: AdminClient, path: str, arguments: Mapping[str, Any], file: Path | None, chosen: ExportFormat | None
) -> None:
    """Streams an export to a new private file, or to stdout."""
    ending = file.suffix.lower()[1:] if file else ""
    file_format = chosen or (ending if ending in get_args(ExportFormat) else "jsonl")
    if file is None and file_format == "parquet":
        raise typer.BadParameter("Parquet is not text; name a FILE to write")
    if file and file.exists():
        raise GatewayError(f"{file} already exists")
    with gateway.stream("GET", path, params={**arguments, "format": file_format}) as response:
        if file:
            try:
                with open(file, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as target:
                    target.writelines(response.iter_bytes())
            except BaseException as error:
                if not isinstance(error, FileExistsError):
                    file.unlink(missing_ok=True)  # A partial export would look complete.
                raise
        elif sys.stdout.isatty():
            for line in response.iter_lines():
                output.show(line)
        else:
            sys.stdout.buffer.writelines(response.iter_bytes())
    output.say(f"Exported {response.headers['Export-Rows']} rows.")
