"""Reading the journal: what is in it, and what is wrong with it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path

from a2a_gateway.cancellation import raise_if_cancelled
from a2a_gateway.store.frames import Frame, Rubble, read_frames
from a2a_gateway.store.journal import first_sequence, segments


@dataclass
class Survey:
    epoch: str | None
    format: int = 0
    first: int = 0
    last: int = 0
    """The first and last whole frames; 0 if there is none."""
    implied_last: int = 0
    """A frame that must have been synced, since a later one was begun."""
    damage: list[str] = field(default_factory=list)
    """Faults that have whole frames after them."""
    torn: dict[Path, int] = field(default_factory=dict)
    """Where bytes begin, in each segment, that have no whole frame after them."""


def survey_journal(paths: Sequence[Path], epoch: str | None, most_bytes: float = math.inf) -> Survey:
    """Check every frame, or those of the newest segments that have `most_bytes` between them.

    Without an `epoch` to expect, that of the first frame is taken.
    """
    later_bytes = accumulate((path.stat().st_size for path in reversed(paths[1:])), initial=0)
    skipped = sum(size >= most_bytes for size in later_bytes)
    survey = Survey(epoch, first=first_sequence(paths[0]) if skipped else 0)
    for segment in paths[skipped:]:
        raise_if_cancelled()
        survey.implied_last = max(survey.implied_last, first_sequence(segment) - 1)
        for item in read_frames(segment.read_bytes()):
            if isinstance(item, Rubble):
                survey.torn.setdefault(segment, item.start)
                survey.implied_last = max(survey.implied_last, (item.sequence or 0) - 1)
            else:
                _note_frame(survey, segment, item)
    return survey


def _note_frame(survey: Survey, segment: Path, frame: Frame) -> None:
    survey.format = max(survey.format, frame.format)
    survey.epoch = survey.epoch or frame.epoch
    if frame.epoch != survey.epoch or frame.sequence <= survey.last:
        if (fault := f"{segment.name} holds frames that do not belong there") not in survey.damage:
            survey.damage.append(fault)
        return
    survey.damage += [f"{path.name} is damaged from byte {start}" for path, start in survey.torn.items()]
    survey.torn.clear()
    if survey.last and frame.sequence > survey.last + 1:
        survey.damage.append(f"{frames_named(survey.last + 1, frame.sequence - 1)} cannot be read")
    survey.first, survey.last = survey.first or frame.sequence, frame.sequence


def frames_named(first: int, last: int) -> str:
    return f"frame {first}" if first == last else f"frames {first} to {last}"


def frames_after(folder: Path, epoch: str, sequence: int) -> Iterator[Frame]:
    """The frames that follow `sequence`, up to the first one that is missing. None is ever skipped."""
    paths = segments(folder)
    start = max((index for index, path in enumerate(paths) if first_sequence(path) <= sequence + 1), default=0)
    for segment in paths[start:]:
        for frame in read_frames(segment.read_bytes()):
            if isinstance(frame, Rubble) or frame.epoch != epoch or frame.sequence <= sequence:
                continue
            if frame.sequence > sequence + 1:
                return
            sequence += 1
            yield frame
