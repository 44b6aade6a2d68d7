"""Verifying the audit log of a gateway that is not running. The store is not changed."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

from a2a_gateway.audit.checkpoints import checkpoint_files
from a2a_gateway.audit.reader import AuditReader
from a2a_gateway.audit.verification import verify_log
from a2a_gateway.jose.keys import PublicKey
from a2a_gateway.store.inspection import open_offline
from a2a_gateway.store.recovery.rebuild import StoreRebuilder
from a2a_gateway.store.recovery.replay import replay, upgrade
from a2a_gateway.store.recovery.startup import scan_store
from a2a_gateway.store.store import lock_store


def verify_log_offline(rebuilder: StoreRebuilder, keys: Sequence[PublicKey], against: str | None) -> dict[str, Any]:
    folder, schema = rebuilder.folder, rebuilder.schema
    with lock_store(rebuilder):
        _, scan = scan_store(folder, schema)
        files = checkpoint_files(folder)
        with closing(open_offline(rebuilder)) as database:
            progress = database.progress()
            if progress.sequence >= scan.last and progress.format == schema.format:
                return verify_log(AuditReader(database, folder), keys, files, against)
        # After a crash the newest records are in the journal alone, so they are folded into a copy.
        folder.make()
        copy = rebuilder.open_copy(folder.database, with_logs=True)
        try:
            upgrade(copy, replay(copy, progress, folder.journal, schema, None), schema)
            return verify_log(AuditReader(copy, folder), keys, files, against)
        finally:
            rebuilder.abandon(copy)
