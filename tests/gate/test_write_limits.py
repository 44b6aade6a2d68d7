"""The rate of bytes, the share of the writer's queue, and the disk's reserve."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from a2a_gateway.config.limits import MIB
from a2a_gateway.config.settings import DAY, StoreSettings
from a2a_gateway.store import disk as disks
from a2a_gateway.store.backlog import WriteBacklog
from a2a_gateway.store.folder import DataFolder
from tests.harness.disk import SmallDisk
from tests.harness.gateway import envelope, message, reason_of, result_of, wait_until
from tests.harness.memory import admin, refused, unique
from tests.harness.oauth import Browser


def put(caller, size, key=None):
    return caller.try_skill("records.put", collection="c", key=key or unique("key"), value="x" * size)


def test_past_its_rate_of_bytes_a_writer_waits_and_is_refused_only_what_would_wait_too_long(gateway, alice):
    caller = gateway.add_client("--group", "users", "--write-rate", "10kB")
    result_of(put(caller, 170_000))
    began = time.monotonic()
    result_of(put(caller, 10))
    assert time.monotonic() - began > 0.3

    stuck = gateway.add_client("--group", "users", "--write-rate", "100")
    result_of(put(stuck, 100_000, key := unique("key")))
    refusal = refused(response := put(stuck, 10))
    assert (refusal.reason, refusal.metadata["limit"]) == ("RATE_LIMITED", "write_bytes_per_second")
    assert int(response.headers["Retry-After"]) > 800
    assert stuck.skill("records.get", collection="c", key=key)["version"] == 1
    assert stuck.skill("records.delete", collection="c", key=key) == {"version": 2}
    result_of(put(alice, 10))


def test_a_lock_stops_a_write_that_is_waiting(gateway):
    caller = gateway.add_client("--group", "users", "--write-rate", "10kB")
    result_of(put(caller, 190_000))
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(put, caller, 10)
        assert gateway.cli("lock", "add", f"client:{caller.name}", "--reason", "Test.").code == 0
        assert reason_of(waiting.result()) == "LOCKED"
    assert gateway.cli("lock", "remove", f"client:{caller.name}").code == 0


def test_a_waiting_write_whose_caller_hangs_up_is_not_made(gateway):
    caller, write = (
        gateway.add_client("--group", "users", "--write-rate", "1kB"),
        {"collection": "c", "key": unique("k")},
    )
    result_of(put(caller, 100_000))
    parts = [{"data": {"skill": "records.put", "input": write | {"value": 1}}}]
    with pytest.raises(httpx.ReadTimeout):
        caller.post("store", json=envelope("SendMessage", {"message": message(parts=parts)}), timeout=0.3)
    wait_until(lambda: "INTERRUPTED" in gateway.cli("audit", "tail", "--principal", caller.name).out)
    assert reason_of(caller.try_skill("records.get", **write)) == "RECORD_NOT_FOUND"


def test_a_caller_over_its_share_of_the_queue_waits_and_others_do_not():
    async def scene():
        backlog = WriteBacklog(1_000_000)
        backlog.add("flood", 5_000_000)
        assert [backlog.is_full_for(caller) for caller in ("flood", "other", "")] == [True, False, False]
        first, left, second = (asyncio.create_task(backlog.reserve("flood", 300_000)) for _ in range(3))
        await backlog.reserve("other", 600_000)
        assert (backlog.try_reserve("third", 100_000), backlog.try_reserve("third", 0)) == (False, True)
        backlog.release("other", 600_000)
        await asyncio.sleep(0)
        left.cancel()
        assert not first.done()
        backlog.remove("flood", 5_000_000)
        backlog.admit_waiters()
        await first
        assert not second.done()
        backlog.release("flood", 300_000)
        await second
        assert (left.cancelled(), backlog.reserved_bytes) == (True, 300_000)

    asyncio.run(scene())


def test_a_writer_with_no_limits_brings_no_refusal_on_anyone(stopped):
    stopped.configure(store={"queue_bytes": 100_000})
    lifted = ("--rate", "0", "--quota", "0", "--write-rate", "0")
    flood, other = stopped.add_client("--group", "users", *lifted), stopped.add_client("--group", "users")
    stopped.start()
    with ThreadPoolExecutor(8) as pool:
        flood = flood.with_token()
        writes = [pool.submit(put, flood, 200_000, f"{number:02}") for number in range(24)]
        while not writes[-1].done():
            result_of(put(other, 10, "other"))
    assert {write.result().status_code for write in writes} == {200}
    assert len(other.skill("records.list", collection="c")["records"]) == 25


def test_as_the_disk_fills_writers_then_others_are_refused_and_the_admin_is_not(stopped):
    disk, margin = SmallDisk(stopped, 160 * MIB), 10 * MIB
    caller, culprit = stopped.add_client("--group", "users", "--write-rate", "0"), stopped.add_client()
    stopped.start()
    wait_until(lambda: (disk.data / "reserve").exists())
    for key in "abcd":
        result_of(put(caller, 1000, key))

    def standing():
        return stopped.cli("status", "--json").json["store"]["disk"]

    def answers():
        read = caller.try_skill("records.get", collection="c", key="d")
        deletion = caller.try_skill("records.delete", collection="c", key="none")
        calls = put(caller, 10, "d"), read, deletion, caller.ask_for_token()
        return ["refused" if each.status_code == 503 else "served" for each in calls]

    def come_to(state):
        while (now := standing())["state"] != state:
            assert now["free_bytes"] > margin
            disk.leave_free(now["free_bytes"] - margin // 3)
        disk.leave_free(now["free_bytes"] - margin // 5)
        standing()  # An admin's call makes it measure anew.

    disk.leave_free(standing()["reserve_bytes"] + 2 * MIB)
    assert (reason_of(put(caller, 900_000)), answers()) == ("DISK_FULL", ["served"] * 4)
    assert "would use the disk's reserve" in stopped.cli("store", "snapshot").err
    come_to("no_writes")
    assert answers() == ["refused", "served", "served", "served"]
    come_to("deletes_only")
    assert answers() == ["refused", "refused", "served", "served"]
    assert caller.skill("records.delete", collection="c", key="a") == {"version": 2}
    come_to("admins_only")
    assert answers() == ["refused"] * 4
    assert "disk is nearly full" in refused(put(caller, 10)).message

    assert stopped.cli("lock", "add", f"client:{culprit.name}", "--reason", "Test.").code == 0
    assert stopped.cli("store", "purge", "c", "b").code == 0
    assert admin(stopped, "POST", "corpus/add", documents=[{"path": "a", "text": "b"}]).status_code == 503
    with Browser(stopped) as browser:
        browser.submit(browser.get(stopped.cli("console", "--json").json["url"]))
        assert "All calls but the admin" in browser.get("/console/store").text
    records = stopped.audit()
    assert not [each for each in records if each.get("reason") == "DISK_FULL"]
    assert any("DISK_FULL" in str(each["details"]) for each in records if each["kind"] == "summary")
    doctor = stopped.cli("doctor")
    assert (doctor.code, "all calls but the admin's are refused" in doctor.out) == (1, True)

    disk.leave_free(0)
    assert standing()["free_bytes"] > 2 * MIB
    assert 0 < (disk.data / "reserve").stat().st_size < margin
    disk.take(0)
    wait_until(lambda: (disk.data / "reserve").stat().st_size == margin)
    assert answers() == ["served"] * 4
    assert stopped.cli("store", "snapshot").code == 0


def test_a_job_that_fails_is_a_problem_until_it_works_again(stopped):
    stopped.configure(store={"snapshot_seconds": 0.1})
    disk = SmallDisk(stopped, 160 * MIB)
    disk.leave_free(30 * MIB)
    stopped.start()
    wait_until(lambda: "warning: store: a snapshot failed" in stopped.cli("status").err)
    assert "a snapshot failed" in stopped.cli("doctor").out
    disk.take(0)
    wait_until(lambda: "failed" not in stopped.cli("status").err, 60)


def test_the_days_left_come_from_measured_growth(tmp_path, monkeypatch):
    disk, moment = disks.DiskMonitor(DataFolder(tmp_path), StoreSettings()), time.monotonic()

    def grow_to(size, seconds):
        with (tmp_path / "archive").open("ab") as file:
            file.truncate(size)
        with monkeypatch.context() as patch:
            patch.setattr(disks, "time", type("Clock", (), {"monotonic": lambda: moment + seconds}))
            asyncio.run(disk.sample_growth())

    grow_to(0, 0)
    grow_to(MIB, 200)
    assert (disk.growth_bytes_a_day, disk.days_left) == (None, None)
    grow_to(2 * MIB, 400)
    assert disk.growth_bytes_a_day == pytest.approx(MIB * DAY / 200)
    assert disk.days_left == pytest.approx(disk.space.writable_bytes / disk.growth_bytes_a_day, rel=0.1)


def test_status_and_the_metrics_say_so_while_the_growth_is_not_known(stopped):
    caller = stopped.add_client("--group", "users", "--quota", "2kB")
    result_of(put(stopped.start() and caller, 922, "k"))
    assert "days left not known yet" in stopped.cli("status").out
    token = stopped.cli("token", "--scope", "metrics").out.strip()
    lines = stopped.http.get("/metrics", headers={"Authorization": f"Bearer {token}"}).text.splitlines()
    wanted = ["disk_days_left NaN", 'used_bytes{table="records"} 997.0', "quota_used_ratio 0.4985"]
    assert {f"a2a_gateway_store_{each}" for each in wanted} <= set(lines)
