"""Writing rows to JSON Lines or Parquet, for an admin to download."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from io import BufferedReader
from typing import Any, Literal

from a2a_gateway.store.database import connect, literal
from a2a_gateway.store.snapshots import draft_in
from a2a_gateway.store.store import Store

ExportFormat = Literal["jsonl", "parquet"]
# Small row groups, because each is built in memory.
PARQUET_OPTIONS = "FORMAT parquet, COMPRESSION zstd, ROW_GROUP_SIZE 8192"


class Export:
    """The file is open and already unlinked, so that no crash can leave it behind."""

    def __init__(self, file: BufferedReader, rows: int) -> None:
        self.file, self.rows = file, rows
        self.sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        file.seek(0)


@dataclass(frozen=True)
class Exporter:
    columns: dict[str, str]
    """Names and SQL types, for Parquet."""
    as_columns: Callable[[Any], Sequence[Any]]
    as_line: Callable[[Any], bytes]

    def write(self, store: Store, pages: Iterable[Sequence[Any]], export_format: ExportFormat) -> Export:
        rows = 0
        with draft_in(store.folder) as target, draft_in(store.folder) as scratch:
            if export_format == "jsonl":
                with target.open("wb") as lines:
                    for page in pages:
                        lines.writelines(self.as_line(row) + b"\n" for row in page)
                        rows += len(page)
            else:
                with closing(connect(scratch, store.settings.memory_bytes)) as connection:
                    definitions = ", ".join(f'"{name}" {sql_type}' for name, sql_type in self.columns.items())
                    connection.execute(f"CREATE TABLE export ({definitions})")
                    for page in pages:
                        with connection.appender("export") as appender:
                            appender.append_rows(list(map(self.as_columns, page)))
                        rows += len(page)
                    connection.execute(f"COPY export TO {literal(target)} ({PARQUET_OPTIONS})")
            return Export(target.open("rb"), rows)
