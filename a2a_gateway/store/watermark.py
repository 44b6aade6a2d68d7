"""data/acknowledged: how far the journal had got, kept apart from it so that a lost tail is noticed.

It is written after each journal sync and is not itself synced until the store closes. So it is exact after
a crash of the process, may lag after a power loss, and is never ahead.
"""

import contextlib
import os
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path

from a2a_gateway.files import sync_data, sync_path

_FIELDS = struct.Struct(">16sQ?")


@dataclass(frozen=True)
class Watermark:
    epoch: str
    sequence: int
    closed_cleanly: bool = False


def _encode(mark: Watermark) -> bytes:
    fields = _FIELDS.pack(bytes.fromhex(mark.epoch), mark.sequence, mark.closed_cleanly)
    return fields + zlib.crc32(fields).to_bytes(4)


def read_watermark(path: Path) -> Watermark | None:
    try:
        content = path.read_bytes()
        epoch, sequence, closed_cleanly = _FIELDS.unpack_from(content)
    except (FileNotFoundError, struct.error):
        return None
    mark = Watermark(epoch.hex(), sequence, closed_cleanly)
    return mark if content.startswith(_encode(mark)) else None


class WatermarkFile:
    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
        sync_path(path.parent)

    def advance(self, mark: Watermark) -> None:
        # The frame is durable already, so failing to note that must not turn into a refusal of it.
        with contextlib.suppress(OSError):
            os.pwrite(self._descriptor, _encode(mark), 0)

    def settle(self, mark: Watermark) -> None:
        os.pwrite(self._descriptor, _encode(mark), 0)
        sync_data(self._descriptor)

    def close(self) -> None:
        os.close(self._descriptor)
