"""Checks of the newest snapshot, from which a recovery would start, and of the files that recoveries set aside."""

from collections.abc import Iterator

from a2a_gateway._lib.text import format_duration
from a2a_gateway.doctor.context import NO_SETTINGS, DoctorContext
from a2a_gateway.doctor.findings import DoctorFinding, ok, problem, shell, skipped, warning
from a2a_gateway.store.database import open_to_read
from a2a_gateway.store.errors import DATABASE_ERRORS, DatabaseInconsistent, describe, is_damage
from a2a_gateway.store.journal.files import first_sequence, segments
from a2a_gateway.store.journal.scan import frames_after
from a2a_gateway.store.snapshot_schedule import max_snapshot_interval
from a2a_gateway.store.snapshots import SnapshotFile, snapshots
from a2a_gateway.store.tables import StoreEpochRow

_GRACE_SECONDS = 60  # Time for the gateway to notice that a snapshot is due, and to take it.
_MAX_NAMED = 3


def readable(context: DoctorContext) -> Iterator[DoctorFinding]:
    newest, journal = _newest(context), segments(context.folder.journal)
    if journal and (first := first_sequence(journal[0])) > (newest.sequence if newest else 0) + 1:
        found = f"it begins at frame {first}, and no snapshot holds all before that, so the database has no spare"
        yield problem("journal", found, *_snapshot_fix(context))
    if newest is None:
        yield skipped("newest", "there is no snapshot to read")
        return
    name = context.name_of(newest.path)
    try:
        with open_to_read(newest.path) as database:
            progress = database.read_every_row()
        if newest.path.stem != f"{progress.sequence:020d}-{progress.epoch}":
            raise DatabaseInconsistent("it does not hold the frames that its name says")
    except DATABASE_ERRORS as error:
        if is_damage(error):
            yield problem("newest", f"{name} is damaged: {describe(error)}", *_snapshot_fix(context))
        else:
            fix = "run doctor as the gateway's user, with the file readable and not open in another program"
            yield problem("newest", f"{name} cannot be opened: {describe(error)}", fix)
    else:
        yield ok("newest", f"{name} opens, and every row reads: {sum(progress.counts.values())}")


def recent(context: DoctorContext) -> Iterator[DoctorFinding]:
    newest, mark, period = (
        _newest(context),
        context.watermark,
        max_snapshot_interval(context.folder, context.settings.store),
    )
    since = newest.path.stat().st_mtime if newest else _began_at(context)
    if context.settings_error or mark is None or since is None:
        yield skipped("age", NO_SETTINGS if context.settings_error else "the store does not say how far it has got")
        return
    age, later = format_duration(max(0, context.now - since)), mark.sequence - (newest.sequence if newest else 0)
    found = f"it was taken {age} ago" if newest else f"none has been taken in the store's {age}"
    # A stopped gateway takes no snapshot, so only the time up to its last write counts.
    waited = (context.now if context.is_running else context.written_at) - since
    if later <= 0:
        yield ok("age", f"{found}, and the store has not changed since")
    elif waited > period + _GRACE_SECONDS:
        fix, command = _snapshot_fix(context)
        found = f"{found}, though one is due after {period:g} s (snapshot_seconds); frames since: {later}"
        yield warning("age", found, f"{fix}; the gateway's log says if one has failed", command)
    else:
        yield ok("age", f"{found}, and none is overdue; frames since: {later}")


def set_aside(context: DoctorContext) -> Iterator[DoctorFinding]:
    path, names = context.folder.set_aside, context.folder.files_set_aside()
    if not names:
        yield ok("set aside", "no recovery has left a file")
        return
    found = f"files that a recovery or restore left: {len(names)}, the last being {', '.join(names[-_MAX_NAMED:])}"
    fix = "they may hold lost or purged data: examine them, and delete them once `store verify` passes"
    yield warning("set aside", found, fix, f"{context.command('store', 'verify')} && {shell('rm', '-r', path)}")


def _newest(context: DoctorContext) -> SnapshotFile | None:
    """Returns the newest snapshot of this epoch, since a recovery uses no other."""
    return next(reversed(snapshots(context.folder, context.watermark.epoch if context.watermark else None)), None)


def _began_at(context: DoctorContext) -> float | None:
    frame = next(frames_after(context.folder.journal, context.watermark.epoch, 0), None) if context.watermark else None
    return (
        next((row["began_at"] for table, row in frame.rows() if table == StoreEpochRow.TABLE), None) if frame else None
    )


def _snapshot_fix(context: DoctorContext) -> tuple[str, str]:
    return context.once_running("take a new snapshot"), context.command("store", "snapshot")
