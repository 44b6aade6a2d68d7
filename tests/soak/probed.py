"""The real command, with a thread that notes what only the process knows: DuckDB's memory and Python's objects."""

import json
import sys
import threading
import time
from contextlib import suppress

from a2a_gateway.cli.main import main
from a2a_gateway.store.database import Database, DatabaseClosed

FILE = "probe.json"


def _report(database, home):
    with suppress(DatabaseClosed):
        while True:
            time.sleep(0.5)
            [(used,)] = database.query("SELECT sum(memory_usage_bytes) FROM duckdb_memory()")
            (draft := home / f"{FILE}.new").write_text(json.dumps([used, sys.getallocatedblocks()]))
            draft.replace(home / FILE)


def _open_and_report(database, path, *arguments, **options):
    _open(database, path, *arguments, **options)
    if path.name == "store.duckdb" and path.parent.name == "data":
        threading.Thread(target=_report, args=(database, path.parents[1]), daemon=True).start()


if __name__ == "__main__":
    _open, Database.__init__ = Database.__init__, _open_and_report
    main()
