"""A restore does not give back what was taken away after its snapshot."""

import shutil
import time

import pytest

from a2a_gateway.schema import STORE_SCHEMA
from a2a_gateway.state.deny_list import DenyList, LockRow, RevokedRow, lifted
from a2a_gateway.state.replay_cache import UsedIdRow
from a2a_gateway.state.taints import TaintRow
from a2a_gateway.store.journal.files import segments
from a2a_gateway.store.journal.frames import read_frames
from a2a_gateway.store.tables import lookup_of
from a2a_gateway.upstream.a2a.card_approvals import new_approval, read_approvals
from a2a_gateway.upstream.mcp.tool_watcher import ApprovedToolRow
from a2a_gateway.upstream.push.configs import PushConfigRow
from tests.harness import damage
from tests.harness.gateway import reason_of
from tests.harness.store import BareStore
from tests.store.recovery.test_restore import run_restore


def lock(name, until=None):
    return LockRow(target=name, alias=name, reason="r", locked_by="admin", locked_at=time.time(), until=until)


def append(store, *rows):
    store.run(lambda opened: opened.append(*rows))


def locked(store):
    return store.run(DenyList.load).locked_names


def test_a_client_that_was_locked_after_the_snapshot_stays_locked(stopped):
    leaver, other = (stopped.add_client("--group", "users") for _ in range(2))
    snapshot = stopped.start().cli("store", "snapshot", "--json").json["file"]
    token = leaver.with_token()
    assert stopped.cli("lock", "add", f"client:{leaver.name}", "--reason", "Left.").code == 0
    assert reason_of(token.try_skill("records.list", collection="c")) == "LOCKED"
    stopped.stop()
    assert "locks 1" in stopped.cli("store", "restore", "--snapshot", snapshot).out
    stopped.start()
    assert [each["reason"] for each in stopped.cli("lock", "list", "--json").json] == ["Left."]
    assert (leaver.ask_for_token().is_success, other.ask_for_token().is_success) == (False, True)


def only_the_database(data):
    shutil.rmtree(data / "journal")


def only_the_journal_beyond_a_gap(data):
    damage.main(data).unlink()
    damage.newest(data / "snapshots").unlink()
    segment = next(path for path in segments(data / "journal") if b"client:a" in path.read_bytes())
    frames = list(read_frames(segment.read_bytes()))
    segment.write_bytes(b"rubble" + b"".join(each.encode() for each in frames if b"client:a" in each.payload))


def only_a_later_snapshot(data):
    only_the_database(data)
    damage.cut(damage.main(data), 100)


def only_a_damaged_database(data):
    only_the_database(data)
    damage.newest(data / "snapshots").unlink()
    damage.damage_block(damage.main(data), "records")


def only_what_was_set_aside(data):
    only_a_later_snapshot(data)
    (data / "set-aside").mkdir()
    damage.newest(data / "snapshots").rename(data / "set-aside/later.duckdb")


@pytest.mark.parametrize(
    "leaving",
    [
        only_the_database,
        only_the_journal_beyond_a_gap,
        only_a_later_snapshot,
        only_a_damaged_database,
        only_what_was_set_aside,
    ],
)
def test_a_lock_is_taken_from_whatever_can_be_read(store, tmp_path, leaving):
    backup = shutil.copy(store.write(1, snapshot=True).path, tmp_path)
    store.write(1)
    append(store, lock("client:a"))
    store.write(1, snapshot=True)
    leaving(store.data)
    run_restore(store, tmp_path / backup)
    assert (locked(store), store.keys()) == ({"client:a"}, [0])


def test_a_lock_that_was_lifted_or_is_another_stores_is_not_carried(store, tmp_path):
    other = BareStore(tmp_path / "other")
    append(other, lock("foreign"))
    append(store, lock("lengthened", time.time() + 60), lock("in the snapshot"))
    backup = tmp_path / shutil.copy(store.write(1, snapshot=True).path, tmp_path)
    append(store, lock("lengthened"), lock("expired", time.time() - 1), lock("lifted"), lock("lifted later"))
    append(store, lifted(lock("lifted")), lifted(lock("in the snapshot")))
    shutil.copy(other.write(1, snapshot=True).path, store.data / "snapshots")
    run_restore(store, backup)
    assert locked(store) == {"lengthened", "in the snapshot", "lifted later"}
    append(store, lifted(lock("lifted later")))
    run_restore(store, backup)
    assert {row.target: row.until for row in store.run(DenyList.load).locks} == {
        "lengthened": None,
        "in the snapshot": None,
    }


def test_revocations_taints_used_assertions_deleted_webhooks_and_newer_approvals_are_kept(store):
    soon, names = time.time() + 600, ("agent_uid", "owner_uid", "task_id", "context_id", "config_id", "agent_config_id")
    config = PushConfigRow(project_id="p", id="c", version="1.0", sealed=b"x", made_at=1.0, **dict.fromkeys(names, ""))
    append(store, config, new_approval("a", "old", b"{}"))
    append(store, ApprovedToolRow(server_uid="s", name="t", approved_at=1.0, definition=b"old"))
    snapshot = store.write(1, snapshot=True)
    append(
        store,
        config.deleted(),
        new_approval("a", "new", b"{}"),
        ApprovedToolRow(server_uid="s", name="t", approved_at=2.0, definition=b"new" * 3000),
        RevokedRow(id="token", until=soon),
        TaintRow(uid="u", source="agent:web", principal="p", decision_id="d", until=soon),
        UsedIdRow(lookup=lookup_of(UsedIdRow, "u", "jti"), expires_at=soon),
    )
    run_restore(store, snapshot.path)

    async def check(opened):
        cards = await read_approvals(opened, "a")
        assert (cards.approved.digest, cards.superseded) == ("new", {"old"})
        assert (await opened.latest(ApprovedToolRow, "s", "t")).definition == b"new" * 3000
        assert (await opened.latest(PushConfigRow, "c")).sealed == b""
        assert await (await DenyList.load(opened)).was_ever_revoked(["token"])
        assert (await opened.latest(TaintRow, "u", "agent:web")).until == soon
        assert (await opened.latest(UsedIdRow, "u", "jti")).expires_at == soon

    store.run(check)


def test_a_restore_holds_only_the_deleted_webhooks_in_memory(store):
    names = ("agent_uid", "owner_uid", "task_id", "context_id", "config_id", "agent_config_id")
    shared = {"project_id": "p", "version": "1.0", "sealed": b"x", "made_at": 1.0, **dict.fromkeys(names, "")}
    configs = [PushConfigRow(id=str(number), **shared) for number in range(50)]
    append(store, *configs)
    snapshot = store.write(1, snapshot=True)
    append(store, configs[7].deleted())
    rule, given = STORE_SCHEMA.carried_over[PushConfigRow], []

    def choose(known, restored):
        given.extend([[row.id for row in known], [row.id for row in restored.values()]])
        return rule.choose(known, restored)

    store.use_schema(carried_over={PushConfigRow: rule._replace(choose=choose)})
    run_restore(store, snapshot.path)
    assert given == [["7"], ["7"]]
    rows = store.run(lambda opened: opened.latest_of_each(PushConfigRow, [["7"], ["8"]]))
    assert [row.sealed for row in rows] == [b"", b"x"]
