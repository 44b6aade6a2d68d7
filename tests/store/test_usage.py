"""Counting what a store held before there were quotas."""

import shutil

import pytest

from a2a_gateway.skills.records.rows import RecordRow
from a2a_gateway.store import usage_recount
from a2a_gateway.store.usage import MeteredRow
from a2a_gateway.store.usage_recount import open_usage
from tests.harness.gateway import reason_of, result_of
from tests.harness.store import record_row
from tests.store.test_migration import unpack


async def totals(store):
    await open_usage(store)
    usage = store.writer.usage
    return {uid: dict(kinds) for uid, kinds in usage.of_owners()}, usage.inherited == usage.by_subject


@pytest.mark.parametrize("lost", [[], ["store.duckdb", "snapshots/*"]], ids=str)
@pytest.mark.parametrize(("number", "tables"), [(1, {"records"}), (3, {"memories", "documents", "work_events"})])
def test_an_older_store_is_counted_once(tmp_path, monkeypatch, number, tables, lost):
    store = unpack(number, tmp_path)
    counted, is_inherited = store.run(totals, then_crash=True)
    assert (tables <= {kind for kinds in counted.values() for kind in kinds}, is_inherited) == (True, True)
    records = store.run(lambda running: running.select(RecordRow, "ORDER BY position"))
    live = {row.lookup: row for row in records}.values()
    assert sum(kinds.get("records", 0) for kinds in counted.values()) == sum(row.metered_bytes() for row in live)

    for path in (path for pattern in lost for path in store.data.glob(pattern)):
        path.unlink()
    monkeypatch.setattr(MeteredRow, "usage_query", None)
    assert store.run(totals) == (counted, True)


@pytest.mark.parametrize(("default", "is_exempt"), [(5000, True), (10_000, False)])
def test_an_upgrade_stops_no_client_that_is_over_the_default(stopped, tmp_path, default, is_exempt):
    old, caller = unpack(1, tmp_path / "old"), stopped.add_client("--group", "users")
    shutil.rmtree(stopped.home / "data")
    shutil.copytree(old.data, stopped.home / "data")
    uid = old.run(lambda running: running.latest(RecordRow, "default", "notes", "greeting")).principal_uid
    stopped.edit_trust("clients", caller.name, uid=uid)
    stopped.configure(limits={"storage_bytes": default})
    assert stopped.cli("store", "restore", "--new-epoch").code == 0  # Its audit log was signed with other keys.
    stopped.start()

    def put(key):
        return caller.try_skill("records.put", collection="c", key=key, value="x" * 20_000)

    assert put("first").is_success == is_exempt
    assert ("with no quota, as they were over" in stopped.cli("doctor").out) == is_exempt
    stopped.edit_trust("clients", caller.name, quota=5000)
    assert reason_of(put("second")) == "QUOTA_EXCEEDED"
    result_of(caller.try_skill("records.delete", collection="notes", key="greeting"))


@pytest.mark.parametrize("bytes_per_row", [2**27, 1])
def test_a_count_in_slices_takes_each_live_value_once(store, monkeypatch, bytes_per_row):
    rows = [record_row(key, version) for version in (1, 2) for key in range(50)]
    for row in rows[::3]:
        row.value = b"x" * 9000

    async def work(running):
        await running.append(*rows)
        await usage_recount.recount(running, [RecordRow.TABLE])
        return dict(running.writer.usage.by_subject)

    monkeypatch.setattr(usage_recount, "_BYTES_PER_SLICE_ROW", bytes_per_row)
    assert store.run(work) == {"a": sum(row.metered_bytes() for row in rows[50:])}
