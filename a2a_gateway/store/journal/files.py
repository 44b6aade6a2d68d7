"""The journal's files: data/journal/, in segments named after their first sequence number."""

import os
from pathlib import Path

from a2a_gateway._lib.files import sync_data, sync_path
from a2a_gateway.store.journal.frames import JournalFrame
from a2a_gateway.store.journal.watermark import WatermarkFile


def segment_path(folder: Path, first_sequence: int) -> Path:
    return folder / f"{first_sequence:020d}.journal"


def segments(folder: Path) -> list[Path]:
    return sorted(folder.glob("[0-9]" * 20 + ".journal"))


def first_sequence(segment: Path) -> int:
    return int(segment.stem)


class Journal:
    """The writing end. It is used from one thread at a time."""

    def __init__(self, folder: Path, watermark: WatermarkFile, segment_bytes: int) -> None:
        self._folder, self._watermark, self._segment_bytes = folder, watermark, segment_bytes
        self._descriptor: int | None = None
        self._size = 0
        self._failure: OSError | None = None
        if existing := segments(folder):
            self._open(existing[-1])

    def append(self, frame: JournalFrame) -> None:
        """Return once the frame is durable. After an OSError it is not in the journal."""
        if self._failure:
            raise OSError(self._failure.errno, f"{self._failure.strerror} (earlier; restart to try again)")
        if self._descriptor is None or self._size >= self._segment_bytes:
            self._open(segment_path(self._folder, frame.sequence))
        assert self._descriptor is not None  # noqa: S101
        content = memoryview(frame.encode())
        try:
            written = 0
            while written < len(content):
                written += os.pwrite(self._descriptor, content[written:], self._size + written)
        except OSError:
            self._take_back(self._descriptor)
            raise
        try:
            sync_data(self._descriptor)
        except OSError as error:
            # The kernel may have dropped the pages, so a later sync that succeeds would prove nothing.
            self._failure = error
            self._take_back(self._descriptor)
            raise
        self._size += len(content)
        self._watermark.note_acknowledged(frame)

    def end_segment(self) -> list[Path]:
        """Returns the segments that will never be appended to again."""
        self.close()
        return [segment for segment in segments(self._folder) if segment.stat().st_size]

    def close(self) -> None:
        """A later append begins a new segment."""
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _take_back(self, descriptor: int) -> None:
        try:
            os.ftruncate(descriptor, self._size)
            sync_data(descriptor)
        except OSError as error:
            self._failure = self._failure or error

    def _open(self, segment: Path) -> None:
        descriptor = os.open(segment, os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            sync_path(self._folder)
        except OSError as error:
            os.close(descriptor)
            self._failure = error
            raise
        self.close()
        self._descriptor, self._size = descriptor, os.fstat(descriptor).st_size
