"""The newest snapshot, which is what a recovery would begin from, and what earlier recoveries set aside."""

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
from a2a_gateway.store.tables import EpochRow

_GRACE_SECONDS = 60  # For the gateway to notice that one is due, and to take it.
_MOST_NAMED = 3


def readable(patient: DoctorContext) -> Iterator[DoctorFinding]:
    newest, journal = _newest(patient), segments(patient.folder.journal)
    if journal and (first := first_sequence(journal[0])) > (newest.sequence if newest else 0) + 1:
        found = f"it begins at frame {first}, and no snapshot holds all before that, so the database has no spare"
        yield problem("journal", found, *_take_one(patient))
    if newest is None:
        yield skipped("newest", "there is no snapshot to read")
        return
    name = patient.name_of(newest.path)
    try:
        with open_to_read(newest.path) as database:
            progress = database.read_every_row()
        if newest.path.stem != f"{progress.sequence:020d}-{progress.epoch}":
            raise DatabaseInconsistent("it does not hold the frames that its name says")
    except DATABASE_ERRORS as error:
        if is_damage(error):
            yield problem("newest", f"{name} is damaged: {describe(error)}", *_take_one(patient))
        else:
            fix = "run doctor as the gateway's user, with the file readable and not open in another program"
            yield problem("newest", f"{name} cannot be opened: {describe(error)}", fix)
    else:
        yield ok("newest", f"{name} opens, and every row reads: {sum(progress.counts.values())}")


def recent(patient: DoctorContext) -> Iterator[DoctorFinding]:
    newest, mark, period = _newest(patient), patient.mark, max_snapshot_interval(patient.folder, patient.settings.store)
    since = newest.path.stat().st_mtime if newest else _began_at(patient)
    if patient.settings_error or mark is None or since is None:
        yield skipped("age", NO_SETTINGS if patient.settings_error else "the store does not say how far it has got")
        return
    age, later = format_duration(max(0, patient.now - since)), mark.sequence - (newest.sequence if newest else 0)
    found = f"it was taken {age} ago" if newest else f"none has been taken in the store's {age}"
    # A gateway that is stopped takes none, so only the time up to its last write counts.
    waited = (patient.now if patient.is_running else patient.written_at) - since
    if later <= 0:
        yield ok("age", f"{found}, and the store has not changed since")
    elif waited > period + _GRACE_SECONDS:
        fix, command = _take_one(patient)
        found = f"{found}, though one is due after {period:g} s (snapshot_seconds); frames since: {later}"
        yield warning("age", found, f"{fix}; the gateway's log says if one has failed", command)
    else:
        yield ok("age", f"{found}, and none is overdue; frames since: {later}")


def set_aside(patient: DoctorContext) -> Iterator[DoctorFinding]:
    path, names = patient.folder.set_aside, patient.folder.files_set_aside()
    if not names:
        yield ok("set aside", "no recovery has left a file")
        return
    found = f"files that a recovery or restore left: {len(names)}, the last being {', '.join(names[-_MOST_NAMED:])}"
    fix = "they may hold lost or purged data: examine them, and delete them once `store verify` passes"
    yield warning("set aside", found, fix, f"{patient.command('store', 'verify')} && {shell('rm', '-r', path)}")


def _newest(patient: DoctorContext) -> SnapshotFile | None:
    """Of this epoch: a recovery uses no other."""
    return next(reversed(snapshots(patient.folder, patient.mark.epoch if patient.mark else None)), None)


def _began_at(patient: DoctorContext) -> float | None:
    frame = next(frames_after(patient.folder.journal, patient.mark.epoch, 0), None) if patient.mark else None
    return next((row["began_at"] for table, row in frame.rows() if table == EpochRow.TABLE), None) if frame else None


def _take_one(patient: DoctorContext) -> tuple[str, str]:
    return patient.once_running("take a new snapshot"), patient.command("store", "snapshot")
