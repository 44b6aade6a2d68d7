"""Whether the store can be written, and has the room that it needs."""

import os
import shutil
from collections.abc import Iterator

from rich.filesize import decimal

from a2a_gateway.cli.doctor.findings import Finding, ok, problem, skipped, warning
from a2a_gateway.cli.doctor.patient import NO_SETTINGS, Patient
from a2a_gateway.config.home import SETTINGS_FILE
from a2a_gateway.store.journal import segments


def store(patient: Patient) -> Iterator[Finding]:
    folder = patient.folder
    failure = patient.status and patient.status["store"]["problem"]
    if failure or patient.store_is_down:
        fix = "free disk space, or mend the fault that the gateway's log names; if that does not do it, restart it"
        yield problem("store", f"the gateway cannot use it: {failure or 'every call is refused'}", fix)
    elif patient.status:
        yield ok("store", f"the gateway writes to it, and is at frame {patient.status['store']['frames']}")
    elif folder.root.exists() and not os.access(folder.root, os.R_OK | os.W_OK | os.X_OK):
        fix = "run doctor as the gateway's user; if this is that user, chown data/ to it, or mount it for writing"
        yield problem("store", "this user cannot write to data/", fix)
    elif not segments(folder.journal):
        fix = f"put back data/ or data/journal/; or {patient.once_stopped('go on from what is left')}"
        found = "it has no journal, as a backup has none, so the gateway will not start"
        yield problem("store", found, fix, patient.command("store", "restore"))
    elif not folder.database.exists():
        fix = "start the gateway, which rebuilds it from a snapshot and the journal"
        yield warning("store", f"{patient.name_of(folder.database)} is missing", fix)
    elif patient.is_running:
        yield skipped("store", "the gateway could not be asked about it")
    else:
        yield ok("store", "data/ can be written, and has a journal and a database; `store verify` reads them")


def room(patient: Patient) -> Iterator[Finding]:
    folder = patient.folder
    if not folder.root.exists():
        yield skipped("free space", "data/ is missing")
        return
    free, reserve = shutil.disk_usage(folder.root).free, patient.settings.audit.reserve_bytes
    # A snapshot is a second copy of the tables. A rebuild makes a third, and replays the journal into it.
    snapshot = folder.database.stat().st_size if folder.database.exists() else 0
    rebuild = 2 * snapshot + sum(path.stat().st_size for path in segments(folder.journal))

    def make_room(wanted: int) -> str:
        return f"free {decimal(wanted - free)} or more on the disk of {folder.root}, or grow it"

    subject, found = "free space", decimal(free)
    if free <= snapshot:
        yield problem(subject, f"{found}, and a snapshot may take {decimal(snapshot)}", make_room(rebuild))
    elif free < rebuild:
        yield warning(subject, f"{found}, and a rebuild may take {decimal(rebuild)}", make_room(rebuild))
    else:
        yield ok(subject, f"{found}; a snapshot may take {decimal(snapshot)}, and a rebuild {decimal(rebuild)}")

    if patient.settings_error:
        yield skipped("reserve", NO_SETTINGS)
    elif free < reserve:
        found = f"less than reserve_bytes ({decimal(reserve)}) is free, so anonymous requests get no audit record"
        yield warning(
            "reserve", found, f"{make_room(reserve)}; or lower reserve_bytes under [audit] in {SETTINGS_FILE}"
        )
    else:
        yield ok("reserve", f"more than reserve_bytes ({decimal(reserve)}) is free")
