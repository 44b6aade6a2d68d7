"""These functions write files so that a crash leaves the old content or the new, never a mix."""

import fcntl
import os
import stat
import tempfile
from pathlib import Path

from a2a_gateway._lib.text import marked_encoding


def sync_data(descriptor: int) -> None:
    """Make an open file's content durable."""
    # macOS's fsync stops at the drive's cache.
    if full_sync := getattr(fcntl, "F_FULLFSYNC", None):
        fcntl.fcntl(descriptor, full_sync)
    else:
        os.fdatasync(descriptor)


def sync_path(path: Path) -> None:
    """Make a file's content, or a folder's list of names, durable."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
        sync_data(descriptor)
    finally:
        os.close(descriptor)


def replace_file(path: Path, content: bytes, mode: int = 0o644) -> None:
    """Write `path` atomically. A file that is already there keeps its mode, and a link its target."""
    path = path.resolve()
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "wb") as file:
            os.fchmod(descriptor, stat.S_IMODE(path.stat().st_mode) if path.exists() else mode)
            file.write(content)
            file.flush()
            sync_data(descriptor)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)
    sync_path(path.parent)


def replace_text(path: Path, text: str) -> None:
    """Replace a file that people edit too. It keeps its byte-order mark, without which Windows misreads accents."""
    encoding = marked_encoding(path.read_bytes()) if path.exists() else None
    replace_file(path, f"\ufeff{text}".encode(encoding) if encoding else text.encode())


def create_private_file(path: Path, content: bytes) -> None:
    """Create a file that only its owner can read. Raise FileExistsError rather than overwrite one."""
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(content)
    sync_path(path)


def move(source: Path, target: Path) -> None:
    """Rename a file durably."""
    source.replace(target)
    for folder in {target.parent, source.parent}:
        sync_path(folder)
