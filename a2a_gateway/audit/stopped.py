"""Verifying the audit log of a gateway that is not running. The store is not changed."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

from a2a_gateway.audit.sealing import checkpoint_files
from a2a_gateway.audit.source import AuditSource
from a2a_gateway.audit.verification import verify_log
from a2a_gateway.jose.keys import PublicKey
from a2a_gateway.store.inspection import open_stopped
from a2a_gateway.store.rebuild import Rebuilder
from a2a_gateway.store.recovery import survey_store
from a2a_gateway.store.replay import replay, upgrade
from a2a_gateway.store.store import holding


def verify_stopped_log(rebuilder: Rebuilder, keys: Sequence[PublicKey], against: str | None) -> dict[str, Any]:
    folder, blueprint = rebuilder.folder, rebuilder.blueprint
    with holding(rebuilder):
        _, survey = survey_store(folder, blueprint)
        files = checkpoint_files(folder)
        with closing(open_stopped(rebuilder)) as database:
            progress = database.progress()
            if progress.sequence >= survey.last and progress.format == blueprint.format:
                return verify_log(AuditSource(database, folder), keys, files, against)
        # After a crash the newest records are in the journal alone, so they are folded into a copy.
        folder.make()
        copy = rebuilder.open_copy(folder.database, with_logs=True)
        try:
            upgrade(copy, replay(copy, progress, folder.journal, blueprint, None), blueprint)
            return verify_log(AuditSource(copy, folder), keys, files, against)
        finally:
            rebuilder.abandon(copy)
