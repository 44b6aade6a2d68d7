import base64
import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import duckdb
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from tests.audit.test_merkle import tree_hash
from tests.conftest import USERS_MAY_DO_ANYTHING
from tests.harness import damage
from tests.harness.gateway import Gateway, cli, wait_until
from tests.harness.oauth import Browser


def make_records(caller, count):
    def put(number):
        return caller.try_skill("records.put", collection="c", key=str(number), value=1).headers["Decision-Id"]

    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(put, range(count)))


def check_proof(gateway, record_id, *options, change=lambda proof: proof):
    folder = gateway.home.parent
    (folder / "proof").write_text(change(gateway.cli("audit", "prove", record_id, *options).out))
    (folder / "jwks").write_bytes(gateway.http.get("/.well-known/jwks.json").content)
    return cli("-C", folder, "audit", "verify-proof", folder / "proof", "--keys", folder / "jwks", "--json")


@pytest.fixture(scope="module")
def honest_home(tmp_path_factory):
    """Stopped, with some 600 records, and with a checkpoint kept elsewhere from near their end."""
    with Gateway(tmp_path_factory.mktemp("audited") / "home") as gateway:
        gateway.postgres = None  # Each test moves its own copy.
        gateway.write_rules(USERS_MAY_DO_ANYTHING)
        caller = gateway.add_client("--group", "users", "--rate", "0")
        gateway.start().stop()
        shutil.copytree(gateway.home / "data", gateway.home / "earlier-data")
        gateway.start()
        make_records(caller, 300)
        (gateway.home / "kept").write_text(gateway.cli("audit", "checkpoint").out)
        gateway.stop()
    return gateway.home


@pytest.fixture
def audited(stopped, honest_home):
    for name in ("data", "keys", "policy"):
        shutil.rmtree(stopped.home / name)
        shutil.copytree(honest_home / name, stopped.home / name)
    return stopped


def tamper(gateway, sql):
    with duckdb.connect(damage.main(gateway.home / "data")) as connection:
        connection.execute(sql)


EDITED_LEAF = "encode(replace(decode(leaf), '127.0.0.1', '127.0.0.2'))"
ITS_HASH = f"unhex(sha256(unhex('00') || {EDITED_LEAF}))"
A_DECISION = "position = (SELECT min(position) FROM audit WHERE position > 300 AND kind = 'decision')"
TAMPERING = {
    "edited": (f"UPDATE audit SET leaf = {EDITED_LEAF} WHERE {A_DECISION}", ") is edited"),
    "edited with its hash": (
        f"UPDATE audit SET leaf = {EDITED_LEAF}, leaf_hash = {ITS_HASH} WHERE {A_DECISION}",
        "records 256 to 511 are edited",
    ),
    "hidden from searches": ("UPDATE audit SET principal = 'x' WHERE position = 7", "record 7 ("),
    "removed": ("DELETE FROM audit WHERE position = 300", "record 300 is removed"),
    "forged far ahead": (
        f"INSERT INTO audit SELECT * REPLACE ({2**63 - 1} AS position) FROM audit LIMIT 1",
        "are removed",
    ),
    "first removed": ("DELETE FROM audit WHERE position = 0", "record 0 is removed"),
    "removed and renumbered": (
        "DELETE FROM audit WHERE position = 550; UPDATE audit SET position = position - 1 WHERE position > 550",
        "cut off",
    ),
    "reordered": ("UPDATE audit SET position = 1101 - position WHERE position IN (550, 551)", "reordered"),
    "cut off": ("DELETE FROM audit WHERE position > 590", "cut off"),
    "cut off with its checkpoints": (
        "DELETE FROM audit WHERE position > 590; DELETE FROM audit_checkpoints WHERE size > 590",
        "cut off: data/checkpoints/",
    ),
    "checkpoint edited": (
        "UPDATE audit_checkpoints SET note = replace(note, chr(10) || '6', chr(10) || '5')",
        "changed after",
    ),
}


@pytest.mark.parametrize("kind", TAMPERING)
@pytest.mark.embedded
def test_verify_finds_tampering_while_the_gateway_is_stopped(audited, kind):
    assert audited.cli("audit", "verify", "--json").json["origins"][0]["signed"] > 600
    sql, complaint = TAMPERING[kind]
    tamper(audited, sql)
    refused = audited.cli("audit", "verify")
    assert (refused.code, complaint in refused.err) == (1, True), refused.err


@pytest.mark.embedded
def test_a_gap_does_not_hide_what_was_done_after_it(audited):
    tamper(audited, "DELETE FROM audit WHERE position < 100;" + TAMPERING["reordered"][0])
    first, *later = json.loads(audited.cli("audit", "verify", "--json").out)["problems"]
    assert first == "epoch 1: records 0 to 99 are removed"
    assert "reordered" in later[0]


@pytest.mark.embedded
def test_a_running_gateway_neither_signs_over_an_edit_nor_proves_it(audited):
    tamper(audited, TAMPERING["edited with its hash"][0])
    audited.start()
    assert "edited" in audited.cli("audit", "verify").err
    [edited] = [record for record in audited.audit() if record.get("address") == "127.0.0.2"]
    assert "not in the log" in audited.cli("audit", "prove", edited["id"]).err


@pytest.mark.embedded
def test_a_log_that_contradicts_its_checkpoint_is_not_served_and_the_journal_mends_it(audited):
    tamper(audited, TAMPERING["cut off with its checkpoints"][0])
    assert audited.exit_code_of_serve() == 65
    damage.main(audited.home / "data").unlink()
    assert audited.start().cli("audit", "verify").code == 0


@pytest.mark.embedded
def test_a_checkpoint_kept_elsewhere_finds_what_no_local_file_can(audited, honest_home):
    against = ("audit", "verify", "--against", honest_home / "kept")
    assert "extends that checkpoint" in audited.cli(*against).out
    tamper(audited, "DELETE FROM audit WHERE position > 0; DELETE FROM audit_checkpoints WHERE size > 1")
    shutil.rmtree(audited.home / "data/checkpoints")
    assert "before the last that was written" in audited.cli("audit", "verify").err
    assert "missing from data/checkpoints" in audited.cli("audit", "verify").err

    shutil.rmtree(audited.home / "data")
    shutil.copytree(honest_home / "earlier-data", audited.home / "data")
    assert audited.cli("audit", "verify").code == 0
    assert "cut off: the checkpoint that you gave" in audited.cli(*against).err


@pytest.mark.embedded
def test_a_restore_does_not_launder_the_epoch_before_it(audited):
    assert audited.cli("store", "restore", "--new-epoch", "--json").json["epoch"] == 2
    assert audited.cli("audit", "verify").code == 0
    shutil.rmtree(audited.home / "data/checkpoints")
    tamper(
        audited, "DELETE FROM audit_checkpoints WHERE size > 1; DELETE FROM audit_tiles;" + TAMPERING["reordered"][0]
    )
    assert "not those that the restore after it kept" in audited.cli("audit", "verify").err


def test_after_a_crash_the_records_in_the_journal_are_verified_too(stopped):
    caller = stopped.add_client("--group", "users")
    stopped.start()
    make_records(caller, 5)
    stopped.kill()
    [origin] = stopped.cli("audit", "verify", "--json").json["origins"]
    assert origin["records"] >= 12


def test_an_export_and_a_checkpoint_can_be_checked_with_none_of_our_code(audited, tmp_path):
    answer = audited.start().cli("audit", "checkpoint", "--json").json
    assert audited.cli("audit", "export", tmp_path / "all.jsonl").code == 0
    text, _, signature_line = answer["checkpoint"].partition("\n\n")
    origin, size, root = text.split("\n")
    name, key_id, key = answer["verifier_key"].split("+", 2)
    dash, signer, signature = signature_line.split()
    assert (dash, signer, name, base64.b64decode(signature)[:4].hex()) == ("\u2014", origin, origin, key_id)
    Ed25519PublicKey.from_public_bytes(base64.b64decode(key)[1:]).verify(
        base64.b64decode(signature)[4:], f"{text}\n".encode()
    )
    assert tree_hash((tmp_path / "all.jsonl").read_bytes().splitlines()[: int(size)]) == base64.b64decode(root)
    assert damage.newest(audited.home / "data/checkpoints").read_text().startswith(origin)


def test_a_proof_verifies_offline_for_its_own_record_only(audited):
    def for_another_record(proof):
        return proof.replace(proof.split()[2], base64.b64encode(b'{"kind":"decision"}').decode())

    records = audited.start().audit()
    for record in (records[0], records[128], records[200], records[-1]):
        record.pop("result", None)
        del record["cursor"]
        assert check_proof(audited, record["id"]).json["record"] == record
    assert check_proof(audited, records[200]["id"], "--result").json["record"]["kind"] == "result"
    for change in (for_another_record, lambda proof: proof.replace("index 0", "index 1")):
        assert "not in the log" in check_proof(audited, records[0]["id"], change=change).err
    assert "no such audit record" in audited.cli("audit", "prove", "nonsense").err


def test_old_records_move_to_parquet_and_stay_searchable_provable_and_verifiable(audited, honest_home, tmp_path):
    def live_rows():
        return {table["name"]: table["rows"] for table in audited.cli("store", "status", "--json").json["tables"]}[
            "audit"
        ]

    before = audited.start().audit()
    audited.stop()
    audited.configure(audit={"archive_after_seconds": 1}, store={"retention_seconds": 0.3})
    audited.start()
    wait_until(lambda: live_rows() < 300)
    assert audited.audit()[: len(before)] == before
    assert audited.cli("audit", "show", before[100]["id"], "--json").json == before[100]
    assert check_proof(audited, before[100]["id"]).code == 0
    assert audited.cli("audit", "verify", "--against", honest_home / "kept").code == 0
    audited.kill()
    damage.main(audited.home / "data").unlink()
    assert audited.start().audit()[: len(before)] == before
    audited.stop()

    archive = min((audited.home / "data/archive").iterdir())
    shutil.move(archive, tmp_path / "old.parquet")
    if audited.postgres:  # The replica's file is only a copy.
        assert audited.cli("audit", "verify").code == 0
        return
    assert "it is missing" in audited.cli("audit", "verify").err
    shutil.rmtree(audited.home / "data/audit-index", ignore_errors=True)  # After a few seconds it covers the archive.
    assert audited.start().cli("audit", "tail", "--since", datetime.now(UTC).isoformat()).code == 0
    with Browser(audited) as admin:
        admin.submit(admin.get(audited.cli("console", "--json").json["url"]))
        page = admin.get("/console/decisions?principal=nobody").text
        while "Search further back" in page:  # A slow machine takes more than one page's time to reach the archive.
            token = re.search(r"page_token=(\w+)", page)[1]
            page = admin.get(f"/console/decisions?principal=nobody&page_token={token}").text
    assert (f"{archive.name} cannot be read" in page, "are in archives" in page) == (True, True)
    audited.stop()
    duckdb.sql(f"COPY (FROM '{tmp_path}/old.parquet' WHERE position != 9) TO '{tmp_path}/new.parquet'")
    shutil.move(tmp_path / "new.parquet", archive)
    assert "record 9 is removed" in audited.cli("audit", "verify").err


def test_young_records_move_too_when_the_database_has_too_many(audited):
    before = audited.start().audit()
    audited.stop()
    audited.configure(audit={"archive_after_records": 500}, store={"retention_seconds": 0.3})
    audited.start()
    [archive] = wait_until(lambda: list(audited.home.glob("data/archive/*")))
    assert 500 < len(duckdb.execute("FROM read_parquet(?)", [str(archive)]).fetchall()) < 600
    assert audited.audit()[: len(before)] == before


def test_filters_pick_decisions_with_their_results(gateway, place, tmp_path):
    def tail(*options):
        return [
            record["id"] for record in gateway.cli("audit", "tail", "--principal", caller.name, *options, "--json").json
        ]

    caller = gateway.add_client("--group", "users", "--project", "filtered")
    allowed = caller.try_skill("records.put", **place, value=1).headers["Decision-Id"]
    denied = caller.send("nobody").headers["Decision-Id"]
    assert tail("--outcome", "deny") == tail("--resource", 'Agent::"nobody"') == tail("-n", 1) == [denied]
    assert tail("--action", "records.put") == tail("--resource", f"filtered/{place['collection']}") == [allowed]
    assert tail("--since", "1h", "--project", "filtered")[1:] == [allowed, denied]
    assert tail("--until", "2020-01-01") == tail("--action", "' OR true --") == []
    assert tail("--since", "0001-01-01T00:00:00+14:00", "--until", "9999-12-31T23:59:59.999999Z") == tail()
    assert gateway.cli("audit", "tail", "--since", "2026-01-01T10:00").code == 2
    assert "result.outcome" in gateway.cli("audit", "show", allowed).out

    gateway.cli("audit", "export", tmp_path / "some.parquet", "--principal", caller.name, "--action", "records.put")
    rows = duckdb.sql(f"SELECT id, kind, year(time) > 2020, record FROM '{tmp_path}/some.parquet'").fetchall()
    assert [row[:3] for row in rows] == [(allowed, "decision", True), (allowed, "result", True)]
    assert json.loads(rows[0][3])["principal_uid"] == caller.uid


def test_short_of_disk_strangers_write_nothing_and_clients_are_still_recorded(stopped):
    stopped.configure(audit={"reserve_bytes": 2**60})
    caller = stopped.add_client()
    stopped.start()
    [segment] = (stopped.home / "data/journal").iterdir()
    before = segment.stat().st_size
    for _ in range(10):
        assert stopped.http.post("/agents/store").status_code == 401
        assert stopped.http.get("/.well-known/agent-card.json").status_code == 200
    assert segment.stat().st_size == before
    assert stopped.record_of(caller.send("store"))["outcome"] == "deny"
    assert [record["details"]["total"] for record in stopped.audit() if record["kind"] == "summary"] == [20]


def test_a_failure_is_found_though_its_decision_was_archived_before_it(stopped, own_agent):
    stopped.configure(audit={"archive_after_seconds": 0.1, "checkpoint_seconds": 0.1}, store={"retention_seconds": 0.2})
    name, caller = stopped.add_agent(own_agent), stopped.add_client("--group", "users")

    def archived():
        files = [str(path) for path in (stopped.home / "data/archive").glob("*.parquet")]
        query = "SELECT 1 FROM read_parquet(?) WHERE action = 'SendMessage'"
        with duckdb.connect() as connection:
            return files and connection.execute(query, [files]).fetchall()

    own_agent.script = lambda _: {"not": f"a reply {bool(wait_until(archived))}"}
    stopped.start()
    decision = caller.send(name).headers["Decision-Id"]
    for options in (["--failed"], ["--reason", "INVALID_AGENT_RESPONSE"]):
        assert [each["id"] for each in stopped.cli("audit", "tail", "--json", *options).json] == [decision]
    assert stopped.cli("audit", "tail", "--json", "--failed", "--reason", "LOCKED").json == []
