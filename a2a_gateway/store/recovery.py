"""Making a store, and opening one with everything that it acknowledged."""

import os
import secrets
import time
from collections.abc import Iterator
from contextlib import closing

import duckdb
import msgspec

from a2a_gateway.config.settings import StoreSettings
from a2a_gateway.errors import StoreDamaged
from a2a_gateway.files import replace_file
from a2a_gateway.store.database import Database, Progress
from a2a_gateway.store.folder import DataFolder
from a2a_gateway.store.frames import Frame, Rubble, read_frames
from a2a_gateway.store.journal import Journal, segments
from a2a_gateway.store.tables import FORMAT, Epoch, Layout
from a2a_gateway.store.watermark import WatermarkFile, read_watermark


def create_store(folder: DataFolder, layout: Layout, settings: StoreSettings) -> None:
    folder.make()
    epoch = Epoch(
        position=0,
        id=secrets.token_hex(16),
        number=1,
        began_at=time.time(),
        fence_floor=0,
        layout=msgspec.json.encode(layout),
    )
    frame = Frame.of(epoch.id, 1, [epoch])
    with (
        closing(WatermarkFile(folder.watermark)) as watermark,
        closing(Journal(folder.journal, watermark, settings.segment_bytes)) as journal,
        closing(Database(folder.database, settings.memory_bytes)) as database,
    ):
        journal.append(frame)
        database.create_tables(layout)
        database.fold([frame], Progress(0, FORMAT, epoch.id))


def recover(folder: DataFolder, settings: StoreSettings) -> tuple[Database, Progress]:
    # DuckDB would silently make an empty one.
    if not folder.database.exists():
        raise StoreDamaged(f"{folder.database} is missing")
    try:
        database = Database(folder.database, settings.memory_bytes)
        progress = database.progress()
        if progress is None or progress.format != FORMAT:
            raise StoreDamaged(f"{folder.database} is not a store of format {FORMAT}")
        for frame in _frames_after(folder, progress):
            progress = database.fold([frame], progress)
    except duckdb.Error as error:
        raise StoreDamaged(f"{folder.database} cannot be opened: {error}") from None
    return database, progress


def _frames_after(folder: DataFolder, progress: Progress) -> Iterator[Frame]:
    mark = read_watermark(folder.watermark)
    last, torn = 0, None
    for segment in segments(folder.journal):
        for item in read_frames(segment.read_bytes()):
            if isinstance(item, Rubble):
                torn = torn or (segment, item.start)
            elif torn or item.sequence != last + 1 or item.epoch != progress.epoch:
                raise StoreDamaged(f"the journal is damaged after frame {last}")
            elif (last := item.sequence) > progress.sequence:
                yield item
    if last < max(progress.sequence, mark.sequence if mark else 0):
        raise StoreDamaged(f"the journal ends at frame {last}, before the last that was acknowledged")
    if torn:
        segment, start = torn
        replace_file(folder.place_aside(segment.name), segment.read_bytes()[start:], 0o600)
        os.truncate(segment, start)
