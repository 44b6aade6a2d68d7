"""Bringing a database forward: through the journal's frames, and through the formats."""

from dataclasses import replace
from pathlib import Path

from a2a_gateway.errors import StoreDamaged
from a2a_gateway.store.blueprint import Blueprint
from a2a_gateway.store.database import Database, Progress
from a2a_gateway.store.faults import DATABASE_ERRORS, describe, is_damage
from a2a_gateway.store.frames import Frame
from a2a_gateway.store.survey import frames_after

BATCH_BYTES = 8 * 2**20  # Large enough to make commits cheap, small enough for any memory setting.


def replay(database: Database, progress: Progress, journal: Path, blueprint: Blueprint, end: int | None) -> Progress:
    """Fold frames up to `end`, or as far as the journal runs unbroken. The result says how far that was."""
    batch: list[Frame] = []
    size = 0
    for frame in frames_after(journal, progress.epoch, progress.sequence):
        if end is not None and frame.sequence > end:
            break
        if batch and (size >= BATCH_BYTES or frame.format != progress.format):
            progress, batch, size = database.fold(batch, progress), [], 0
        progress = migrate(database, progress, blueprint, frame.format)
        batch.append(frame)
        size += len(frame.payload)
    return database.fold(batch, progress) if batch else progress


def migrate(database: Database, progress: Progress, blueprint: Blueprint, target: int) -> Progress:
    """Each step is one transaction, so a crash leaves the store whole in one format or the next."""
    blueprint.refuse_newer(target)
    while progress.format < target:
        step = blueprint.migrations[progress.format]
        progress = database.rebuild_tables(step.selects, replace(progress, format=progress.format + 1), step.layout)
    return progress


def upgrade(database: Database, progress: Progress, blueprint: Blueprint) -> Progress:
    """The first migration of a store to this version's format, as opposed to one that replay repeats."""
    try:
        return migrate(database, progress, blueprint, blueprint.format)
    except DATABASE_ERRORS as error:
        if not is_damage(error):
            raise
        raise StoreDamaged(
            f"the store cannot be migrated from format {progress.format}: {describe(error)}. "
            "The failed step changed nothing, and there is a snapshot from before the first."
        ) from None
