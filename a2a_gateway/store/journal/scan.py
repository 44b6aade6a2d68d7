"""A scan reads the journal, and reports which frames it has and what is wrong with it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path

from a2a_gateway._lib.cancellation import raise_if_cancelled
from a2a_gateway.store.journal.files import first_sequence, segments
from a2a_gateway.store.journal.frames import CorruptRange, JournalFrame, read_frames


@dataclass
class JournalScan:
    """A journal scan holds the range of whole frames in the journal, and the damage that was found."""

    epoch: str | None
    format: int = 0
    first: int = 0
    last: int = 0
    """`first` and `last` are the numbers of the first and last whole frames, or 0 if there is none."""
    implied_last: int = 0
    """A frame that must have been synced, since a later one was begun."""
    damage: list[str] = field(default_factory=list)
    """Faults that have whole frames after them."""
    torn: dict[Path, int] = field(default_factory=dict)
    """For each segment, the offset of damaged bytes that have no whole frame after them."""

    def describe_torn(self) -> list[str]:
        return [f"{path.name} is damaged from byte {start}" for path, start in self.torn.items()]


def scan_journal(paths: Sequence[Path], epoch: str | None, most_bytes: float = math.inf) -> JournalScan:
    """Check every frame, or only those of the newest segments that have `most_bytes` between them.

    Without an `epoch` to expect, the first frame's is taken.
    """
    later_bytes = accumulate((path.stat().st_size for path in reversed(paths[1:])), initial=0)
    skipped = sum(size >= most_bytes for size in later_bytes)
    scan = JournalScan(epoch, first=first_sequence(paths[0]) if skipped else 0)
    for segment in paths[skipped:]:
        raise_if_cancelled()
        scan.implied_last = max(scan.implied_last, first_sequence(segment) - 1)
        for item in read_frames(segment.read_bytes()):
            if isinstance(item, CorruptRange):
                scan.torn.setdefault(segment, item.start)
                scan.implied_last = max(scan.implied_last, (item.sequence or 0) - 1)
            else:
                _note_frame(scan, segment, item)
    return scan


def _note_frame(scan: JournalScan, segment: Path, frame: JournalFrame) -> None:
    scan.format = max(scan.format, frame.format)
    scan.epoch = scan.epoch or frame.epoch
    if frame.epoch != scan.epoch or frame.sequence <= scan.last:
        if (fault := f"{segment.name} holds frames that do not belong there") not in scan.damage:
            scan.damage.append(fault)
        return
    scan.damage += scan.describe_torn()
    scan.torn.clear()
    if scan.last and frame.sequence > scan.last + 1:
        scan.damage.append(f"{describe_frames(scan.last + 1, frame.sequence - 1)} cannot be read")
    scan.first, scan.last = scan.first or frame.sequence, frame.sequence


def describe_frames(first: int, last: int) -> str:
    return f"frame {first}" if first == last else f"frames {first} to {last}"


def frames_after(folder: Path, epoch: str, sequence: int) -> Iterator[JournalFrame]:
    """Yield the frames that follow `sequence`, up to the first one that is missing. No frame is ever skipped."""
    paths = segments(folder)
    start = max((index for index, path in enumerate(paths) if first_sequence(path) <= sequence + 1), default=0)
    for segment in paths[start:]:
        for frame in read_frames(segment.read_bytes()):
            if isinstance(frame, CorruptRange) or frame.epoch != epoch or frame.sequence <= sequence:
                continue
            if frame.sequence > sequence + 1:
                return
            sequence += 1
            yield frame
