"""These are the only changes ever made to written segments: a purge's edits, and cutting off a torn tail."""

import logging
import os
from collections.abc import Callable
from pathlib import Path

from a2a_gateway._lib.files import move, replace_file, sync_data, sync_path
from a2a_gateway.store.folder import DataFolder
from a2a_gateway.store.journal.frames import JournalFrame, read_frames

log = logging.getLogger(__name__)

FrameEdit = Callable[[JournalFrame], JournalFrame]


def rewrite_segment(folder: DataFolder, segment: Path, edit: FrameEdit) -> None:
    """Edit the frames of an ended segment. A damaged segment loses its damage, after a copy is set aside."""
    content = segment.read_bytes()
    if not all(isinstance(item, JournalFrame) for item in read_frames(content)):
        log.error("STORE DAMAGE: journal: %s is damaged, and a copy is set aside", segment.name)
        replace_file(folder.place_aside(segment.name), content, 0o600)
    rewrite_frames(folder, segment, edit, keeps_damage=False)


def rewrite_frames(folder: DataFolder, path: Path, edit: FrameEdit, *, keeps_damage: bool) -> bool:
    """Edit a file's frames atomically, and return whether the file was nothing but whole frames."""
    content = path.read_bytes()
    items = list(read_frames(content))
    edited = b"".join(
        edit(item).encode() if isinstance(item, JournalFrame) else content[item.start : item.end] * keeps_damage
        for item in items
    )
    if edited != content:
        with folder.draft() as draft:
            with draft.open("wb") as file:
                file.write(edited)
                file.flush()
                sync_data(file.fileno())
            move(draft, path)
    return all(isinstance(item, JournalFrame) for item in items)


def cut_torn_tail(folder: DataFolder, segment: Path, start: int) -> None:
    """Move a segment's bytes from offset `start` to a set-aside file."""
    replace_file(folder.place_aside(f"{segment.name}.tail"), segment.read_bytes()[start:], 0o600)
    os.truncate(segment, start)
    sync_path(segment)
