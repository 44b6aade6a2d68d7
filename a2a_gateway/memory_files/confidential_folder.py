"""Decides whether a file is in an export's confidential folder, by whichever path or link the file was named."""

from pathlib import Path
from typing import NamedTuple

from a2a_gateway._lib.text import decode_text
from a2a_gateway.memory_files.export_layout import CONFIDENTIAL
from a2a_gateway.memory_files.export_parser import ExportHeader, header_of
from a2a_gateway.memory_files.outline import lines_of


class ConfidentialFolder(NamedTuple):
    """The confidential folder of an export."""

    project: str | None
    """The project that the folder belongs to. It is unknown once the export has no confidential entry left."""


def confidential_folder_of(file: Path) -> ConfidentialFolder | None:
    """Return the confidential folder that contains the file, if any. Raise ValueError if that cannot be told."""
    found = None
    for folder in (each for each in (*file.resolve().parents, *file.absolute().parents) if each.name == CONFIDENTIAL):
        if not file.parent.resolve().is_relative_to(folder.resolve()) and folder not in file.resolve().parents:
            continue  # The path only passes through the folder, as `confidential/../MEMORY.md` does.
        if (header := _header_in(folder)) and header.project:
            return ConfidentialFolder(header.project)
        if _header_in(folder.parent):
            found = ConfidentialFolder(None)
    return found


def _header_in(folder: Path) -> ExportHeader | None:
    index = folder / "MEMORY.md"
    try:
        return header_of(lines_of(decode_text(index.read_bytes()))) if index.is_file() else None
    except (ValueError, OSError) as error:
        raise ValueError(f"it may be confidential, and {index}, which would say, cannot be read: {error}") from None
