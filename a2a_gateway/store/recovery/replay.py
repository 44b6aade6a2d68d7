"""Replay brings a database forward, through the journal's frames and through the formats."""

from dataclasses import replace
from pathlib import Path

from a2a_gateway.errors import StoreDamaged
from a2a_gateway.store.database import ApplyProgress, Database
from a2a_gateway.store.errors import DATABASE_ERRORS, describe, is_damage
from a2a_gateway.store.journal.frames import JournalFrame
from a2a_gateway.store.journal.scan import frames_after
from a2a_gateway.store.schema import StoreSchema

BATCH_BYTES = 8 * 2**20  # Large enough to make commits cheap, small enough for any memory setting.


def replay(
    database: Database, progress: ApplyProgress, journal: Path, schema: StoreSchema, end: int | None
) -> ApplyProgress:
    """Apply frames up to `end`, or as far as the journal runs unbroken, and return the progress."""
    batch: list[JournalFrame] = []
    size = 0
    for frame in frames_after(journal, progress.epoch, progress.sequence):
        if end is not None and frame.sequence > end:
            break
        if batch and (size >= BATCH_BYTES or frame.format != progress.format):
            progress, batch, size = database.apply(batch, progress), [], 0
        progress = migrate(database, progress, schema, frame.format)
        batch.append(frame)
        size += len(frame.payload)
    return database.apply(batch, progress) if batch else progress


def migrate(database: Database, progress: ApplyProgress, schema: StoreSchema, target: int) -> ApplyProgress:
    """Migrate to format `target`. Each step is one transaction, so a crash leaves one whole format or the next."""
    schema.refuse_newer(target)
    while progress.format < target:
        step = schema.migrations[progress.format]
        progress = database.rebuild_tables(step.selects, replace(progress, format=progress.format + 1), step.layout)
    return progress


def upgrade(database: Database, progress: ApplyProgress, schema: StoreSchema) -> ApplyProgress:
    """Migrate a store to this version's format for the first time, and explain a failure to the operator."""
    try:
        return migrate(database, progress, schema, schema.format)
    except DATABASE_ERRORS as error:
        if not is_damage(error):
            raise
        raise StoreDamaged(
            f"the store cannot be migrated from format {progress.format}: {describe(error)}. "
            "The failed step changed nothing, and there is a snapshot from before the first."
        ) from None
