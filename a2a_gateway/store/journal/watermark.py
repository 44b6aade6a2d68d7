"""The watermark in data/acknowledged says how far the journal and DuckDB had got, so that a lost tail is noticed.

It is written after each journal sync, before any caller gets a response, but is itself synced only with each DuckDB
commit. So it is never ahead, and lags only after a power loss, by the frames that were not yet applied.
"""

import contextlib
import functools
import os
import struct
import uuid
import zlib
from pathlib import Path
from typing import Any, NamedTuple

from a2a_gateway._lib.files import sync_data, sync_path
from a2a_gateway.store.journal.frames import JournalFrame

# Two slots, each followed by its CRC-32, because two threads write them.
_ACKNOWLEDGED = struct.Struct(">H16sQ?16s")  # Format, epoch, sequence, closed cleanly, boot id.
_APPLIED = struct.Struct(">Q")
_APPLIED_OFFSET = 64
_UNKNOWN_BOOT = bytes(16)


class JournalWatermark(NamedTuple):
    """A watermark is the last acknowledged frame and the last applied frame, as read from the file."""

    format: int
    epoch: str
    sequence: int
    closed_cleanly: bool
    is_exact: bool
    """Whether nothing beyond `sequence` was acknowledged: the store was closed, or the machine has stayed up."""
    applied: int
    """A frame that DuckDB had committed."""


@functools.cache
def _boot_id() -> bytes:
    try:
        return uuid.UUID(Path("/proc/sys/kernel/random/boot_id").read_text().strip()).bytes
    except (OSError, ValueError):
        return _UNKNOWN_BOOT


def _pack(layout: struct.Struct, *values: Any) -> bytes:
    fields = layout.pack(*values)
    return fields + zlib.crc32(fields).to_bytes(4)


def _unpack(layout: struct.Struct, content: bytes) -> tuple[Any, ...] | None:
    fields, checksum = content[: layout.size], content[layout.size : layout.size + 4]
    return layout.unpack(fields) if checksum == zlib.crc32(fields).to_bytes(4) else None


def read_watermark(path: Path) -> JournalWatermark | None:
    content = path.read_bytes() if path.exists() else b""
    if (acknowledged := _unpack(_ACKNOWLEDGED, content)) is None:
        return None
    format_version, epoch, sequence, closed_cleanly, boot = acknowledged
    [applied] = _unpack(_APPLIED, content[_APPLIED_OFFSET:]) or (0,)
    is_exact = closed_cleanly or boot == _boot_id() != _UNKNOWN_BOOT
    return JournalWatermark(format_version, epoch.hex(), sequence, closed_cleanly, is_exact, applied)


class WatermarkFile:
    """The watermark file is the open data/acknowledged, which the journal and the applier both write."""

    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
        sync_path(path.parent)

    def note_acknowledged(self, frame: JournalFrame) -> None:
        # The frame is durable already, so failing to note that must not turn into a refusal of it.
        with contextlib.suppress(OSError):
            self._write(frame.format, frame.epoch, frame.sequence, closed_cleanly=False)

    def note_applied(self, sequence: int) -> None:
        with contextlib.suppress(OSError):
            os.pwrite(self._descriptor, _pack(_APPLIED, sequence), _APPLIED_OFFSET)
            sync_data(self._descriptor)

    def settle(self, format_version: int, epoch: str, sequence: int, *, closed_cleanly: bool) -> None:
        """Write and sync both slots, at a moment when DuckDB has every frame."""
        self._write(format_version, epoch, sequence, closed_cleanly=closed_cleanly)
        self.note_applied(sequence)
        sync_data(self._descriptor)

    def close(self) -> None:
        os.close(self._descriptor)

    def _write(self, format_version: int, epoch: str, sequence: int, *, closed_cleanly: bool) -> None:
        slot = _pack(_ACKNOWLEDGED, format_version, bytes.fromhex(epoch), sequence, closed_cleanly, _boot_id())
        os.pwrite(self._descriptor, slot, 0)
