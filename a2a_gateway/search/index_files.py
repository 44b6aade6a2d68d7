"""These functions notice that a search index's files were changed or damaged, and remove them."""

import json
import os
import shutil
import struct
import zlib
from pathlib import Path

Listing = frozenset[tuple[str, int, int, int]]

_CATALOGUES = frozenset({"meta.json", ".managed.json"})
_TRAILER = struct.Struct("<II")  # The footer's length, and a magic number.


class SearchIndexInvalid(Exception):
    """A search index must be rebuilt. The message says why, and quotes nothing from the index."""


def listing(folder: Path) -> Listing:
    """Return a value that changes when a file of the folder is written, replaced or removed."""
    try:
        with os.scandir(folder) as entries:
            found = [(entry.name, entry.stat()) for entry in entries if not entry.name.endswith(".lock")]
    except FileNotFoundError:
        return frozenset()
    return frozenset((name, stat.st_ino, stat.st_size, stat.st_ctime_ns) for name, stat in found)


def verify(folder: Path, files: Listing) -> None:
    """Check the checksums. tantivy writes but never checks them, so a flipped bit would rank wrongly for good."""
    names = {name for name, *_ in files}
    if not names >= _CATALOGUES:
        raise SearchIndexInvalid("a file is missing")
    for name in names - _CATALOGUES:
        if not _matches_its_checksum(memoryview((folder / name).read_bytes())):
            raise SearchIndexInvalid("a file is damaged")


def _matches_its_checksum(content: memoryview) -> bool:
    try:
        footer_bytes, _ = _TRAILER.unpack(content[-_TRAILER.size :])
        end = -_TRAILER.size - footer_bytes
        return bool(json.loads(bytes(content[end : -_TRAILER.size]))["crc"] == zlib.crc32(content[:end]))
    except (struct.error, ValueError, LookupError, TypeError):
        return False


def make_private_folder(folder: Path) -> None:
    if not folder.parent.exists():
        make_private_folder(folder.parent)
    folder.mkdir(mode=0o700, exist_ok=True)


def remove(path: Path) -> None:
    # Try twice: an admin may be deleting it too, and tantivy may add a lock file just after an index is opened.
    shutil.rmtree(path, ignore_errors=True)
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def empty(folder: Path) -> None:
    """Remove what is in the folder. The folder itself stays, since it may be a link or a mount."""
    if folder.is_dir():
        for child in list(folder.iterdir()):
            remove(child)
