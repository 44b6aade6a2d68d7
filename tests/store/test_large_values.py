import json
import random
import tracemalloc

import duckdb
import pytest

from a2a_gateway.skills.records.export_and_purge import EXPORTER, export_pages
from a2a_gateway.skills.records.rows import RecordRow
from a2a_gateway.store import database
from a2a_gateway.store.large_values import PIECE_BYTES
from a2a_gateway.store.retention import drop_rows
from a2a_gateway.store.snapshot_schedule import snapshot_now
from tests.harness import damage
from tests.harness.store import BareStore, record_row


def row_of_size(key, size):
    row = record_row(key)
    row.value = json.dumps(random.Random(key).randbytes(size).hex()[: size - 2]).encode()
    return row


@pytest.mark.parametrize("size", [PIECE_BYTES - 1, PIECE_BYTES, PIECE_BYTES + 1, 3 * PIECE_BYTES, 2**20])
def test_a_value_of_any_size_comes_back_whole_from_duckdb(store, size):
    store.run(lambda running: running.append(row_of_size(0, size), row_of_size(1, size)))
    rows = store.run(lambda running: running.select(RecordRow, "ORDER BY position"))
    assert [row.value for row in rows] == [row_of_size(0, size).value, row_of_size(1, size).value]


def test_more_large_values_than_fit_in_memory_are_written_snapshotted_dropped_recovered_and_exported(tmp_path):
    store, count = BareStore(tmp_path / "data", memory_bytes=128 * 2**20), 160

    async def fill(running):
        for key in range(count):
            await running.append(row_of_size(key, 2**20))
            await running.applier.catch_up()
        await snapshot_now(running)
        await drop_rows(running, {RecordRow: "position % 10 = 0"})  # The snapshot brings them back.
        return await running.scan(lambda database: database.query("SELECT position FROM records"))

    async def export(running):
        return await running.long_scan(
            lambda db: EXPORTER.write(running, export_pages(db, None, history=False), "parquet")
        )

    assert store.run(fill) == [(position,) for position in range(count) if position % 10]
    damage.main(store.data).unlink()
    with store.run(export).file as file:
        (tmp_path / "all.parquet").write_bytes(file.read())
    found = duckdb.sql(f"SELECT key, length(value) FROM '{tmp_path}/all.parquet'").fetchall()
    assert found == [(str(key), 2**20) for key in range(count)]


def test_rows_are_read_from_a_file_a_batch_at_a_time(store, monkeypatch):
    monkeypatch.setattr(database, "_WINDOW_ROWS", 16)
    monkeypatch.setattr(database, "_BATCH_BYTES", 2**18)
    store.run(lambda running: running.append(*(row_of_size(key, 2**17) for key in range(100))))

    def read(opened):
        tracemalloc.start()
        rows = opened.stored_rows("records", "position % ? = 1", [2])
        whole = [row["position"] for row in rows if row["value"] == row_of_size(row["position"], 2**17).value]
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return whole, peak

    whole, peak = store.run(lambda running: running.long_scan(read))
    assert whole == list(range(1, 100, 2))
    assert peak < 50 * 2**17 / 3
