import contextlib
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from a2a_gateway._lib import clock
from a2a_gateway._lib.text import timestamp
from a2a_gateway.config.sizes import bytes_in
from a2a_gateway.config.toml_file import InvalidSetting
from a2a_gateway.schema import STORE_SCHEMA
from a2a_gateway.store.usage import MeteredRow
from a2a_gateway.store.usage_recount import open_usage
from tests.conftest import USERS_MAY_DO_ANYTHING
from tests.harness.agents import ScriptedAgent
from tests.harness.gateway import Gateway, reason_of, result_of, wait_until
from tests.harness.memory import Memory, admin, refused, unique
from tests.harness.oauth import EXCHANGE, App, Browser, holding
from tests.harness.store import BareStore
from tests.harness.work import Team


def totals_and_tables(gateway):
    """Of a stopped gateway: what it has counted as it went, and what the tables hold."""

    async def read(store):
        await open_usage(store)
        counted = {(uid, kind): size for uid, kinds in store.writer.usage.of_owners() for kind, size in kinds.items()}
        held = {}
        for table in (table for table in STORE_SCHEMA.tables if issubclass(table, MeteredRow)):
            found = await store.scan(lambda database, table=table: database.query(table.usage_query(clock.now())))
            held |= {(uid, table.TABLE): size for uid, size in found}
        return {account: size for account, size in counted.items() if size}, held

    return BareStore(gateway.home / "data").run(read)


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with Gateway(tmp_path_factory.mktemp("quotas")) as own:
        own.write_rules(USERS_MAY_DO_ANYTHING, "users")
        yield own.start()
        assert "Traceback" not in own.log


def limited(gateway, quota="10kB"):
    return gateway.add_client("--group", "users", "--quota", quota)


def usage_of(gateway, uid):
    return next((each for each in gateway.cli("store", "usage", "--json").json if each["uid"] == uid), None)


def used(caller):
    return (usage_of(caller.gateway, caller.uid) or {"used_bytes": 0})["used_bytes"]


def put(caller, key, size, collection="c"):
    return caller.try_skill("records.put", collection=collection, key=key, value="x" * size)


@pytest.mark.parametrize(
    ("text", "size"),
    [("1MB", 10**6), ("10 MiB", 10 * 2**20), ("2g", 2 * 2**30), ("5000", 5000), ("0", 0), ("1.5 kb", 1500), ("7B", 7)],
)
def test_sizes_are_read_as_people_write_them(text, size):
    assert bytes_in(text) == size


@pytest.mark.parametrize("text", ["4.096", "", "-1", "1,000", "0.4", "lots", "5 mbit", "1e9", "99999999 PB", "1 M B"])
def test_what_is_no_size_is_refused(text):
    with pytest.raises(InvalidSetting, match="not a size"):
        bytes_in(text)


def test_a_quota_is_on_by_default_and_can_be_set_lifted_and_changed(gateway):
    default, free = gateway.add_client("--group", "users"), limited(gateway, "0")
    for caller in (default, free):
        result_of(put(caller, caller.name, 20_000))
    assert [usage_of(gateway, each.uid)["quota_bytes"] for each in (default, free)] == [4 * 2**30, None]
    gateway.edit_trust("clients", free.name, quota="1 kB")
    assert reason_of(put(free, unique("key"), 1)) == "QUOTA_EXCEEDED"
    mistake = gateway.cli("client", "add", "typo", "--quota", "plenty")
    assert (mistake.code, "not a size" in mistake.err) == (2, True)


def test_past_its_quota_a_caller_can_still_read_shrink_and_delete(gateway):
    caller, first, second = limited(gateway), unique("key"), unique("key")
    result_of(put(caller, first, 9000))
    refusal = refused(response := put(caller, second, 2000))
    assert (refusal.reason, refusal.metadata["quota"]) == ("QUOTA_EXCEEDED", "10000")
    assert f'quota of Client::"{caller.name}" is 10000 bytes' in refusal.message
    assert int(refusal.metadata["used"]) == used(caller) > 9000
    results = [each for each in gateway.audit() if each["id"] == response.headers["Decision-Id"]]
    assert [each["result"]["reason"] for each in results] == ["QUOTA_EXCEEDED"]
    assert reason_of(caller.try_skill("records.get", collection="c", key=second)) == "RECORD_NOT_FOUND"
    assert f'{caller.name}" uses 9.1 kB of 10.0 kB' in gateway.cli("status").err
    assert any(
        caller.name in each["found"] and each["fix"] for each in gateway.cli("doctor", "--json").json["findings"]
    )

    gateway.edit_trust("clients", caller.name, quota=1000)
    assert caller.skill("records.get", collection="c", key=first)["version"] == 1
    result_of(put(caller, first, 9000))
    result_of(put(caller, first, 5000))
    assert reason_of(put(caller, first, 5001)) == "QUOTA_EXCEEDED"
    swap = [{"collection": "c", "key": first, "op": "delete"}, {"collection": "c", "key": second, "value": "x" * 4000}]
    caller.skill("records.commit", writes=swap)
    caller.skill("records.delete", collection="c", key=second)
    assert used(caller) == 0


def test_room_comes_back_when_another_overwrites_deletes_or_purges(gateway):
    caller, other, keys = limited(gateway), limited(gateway), [unique("key") for _ in range(3)]
    for key in keys:
        result_of(put(caller, key, 3000))
    each = used(caller) // 3
    result_of(put(other, keys[0], 3000))
    assert (used(caller), used(other)) == (2 * each, each)
    other.skill("records.delete", collection="c", key=keys[1])
    assert gateway.cli("store", "purge", "c", keys[2]).code == 0
    assert (used(caller), used(other)) == (0, each)


def test_concurrent_writes_cannot_race_past_it(gateway):
    caller = limited(gateway).with_token()
    with ThreadPoolExecutor(16) as pool:
        responses = list(pool.map(lambda _: put(caller, unique("key"), 3000), range(32)))
    assert sum(response.is_success for response in responses) == 3
    assert {reason_of(response) for response in responses if not response.is_success} == {"QUOTA_EXCEEDED"}


def test_a_retry_counts_once(gateway):
    caller, write = limited(gateway), {"collection": "c", "key": unique("key"), "value": "x" * 9000}
    assert caller.skill("records.put", "once", **write) == caller.skill("records.put", "once", **write)
    assert 9000 < used(caller) < 10_000


def test_a_persons_quota_holds_in_every_app_and_an_outsider_has_one_each(gateway, issuer):
    with Browser(gateway) as browser:
        browser.sign_in("--group", "users", "--quota", "5kB")
        apps = [App(gateway, "--group", "users", "--quota", "0") for _ in range(2)]
        first, second = (holding(gateway, app.tokens_of(browser)["access_token"]) for app in apps)
    result_of(put(first, unique("key"), 3000))
    assert f'User::"local/{browser.user}"' in refused(put(second, unique("key"), 3000)).message

    issuer.register(gateway, "--audience", "gateway", "--map-group", "staff=users", "--quota", "5kB")
    ada, bea = (holding(gateway, issuer.token(sub=name, groups=["staff"])) for name in ("ada", "bea"))
    for caller in (ada, bea):
        result_of(put(caller, unique("key"), 3000))
    assert reason_of(put(ada, unique("key"), 3000)) == "QUOTA_EXCEEDED"
    listed = {each["principal"]: each["quota_bytes"] for each in gateway.cli("store", "usage", "--json").json}
    assert listed[f'User::"{issuer.name}/ada"'] == 5000


def test_what_an_agent_stores_for_a_caller_counts_against_that_caller(gateway):
    caller, bot = limited(gateway), limited(gateway, "0")
    gateway.apply_rules('permit (principal in Group::"users", action == Action::"ActOnBehalf", resource);')
    with ScriptedAgent() as agent:
        result_of(caller.send(gateway.add_agent(agent, "--client", bot.name)))
        token = agent.headers[-1]["Authorization"].removeprefix("Bearer ")
        acting = bot.with_token(**EXCHANGE, subject_token=token, resource=f"{gateway.url}/agents/store/")
        result_of(put(acting, key := unique("key"), 6000))
        for writer in (acting, caller):
            assert reason_of(put(writer, unique("key"), 6000)) == "QUOTA_EXCEEDED"
        result_of(put(caller, key, 6000))
    gateway.remove_stopped_upstreams()
    assert (used(bot), 6000 < used(caller) < 7000) == (0, True)


def test_memory_counts_until_it_is_superseded_or_purged(gateway):
    caller = limited(gateway)
    memory, words = Memory(caller, unique("memory")), "word " * 1200
    claim = memory.remember(text=words, kind="observation", topic="t")["id"]
    assert reason_of(caller.try_skill("memory.log", memory=memory.name, task=words)) == "QUOTA_EXCEEDED"
    memory.supersede(
        id=claim, date=timestamp(time.time()), reason="Shorter.", successor={"text": "A word.", "kind": "observation"}
    )
    short, log = used(caller), memory.log(task=words)["id"]
    assert short < 1000 < 6000 < used(caller)
    assert gateway.cli("memory", "purge", log, "--memory", memory.name).code == 0
    assert used(caller) == short


def test_notes_count_until_they_expire(gateway):
    caller, note = limited(gateway), {"run": "r", "text": "word " * 1200}
    caller.skill("memory.note", **note, ttl_seconds=1)
    wait_until(lambda: caller.try_skill("memory.note", **note).is_success)
    assert reason_of(caller.try_skill("memory.note", **note)) == "QUOTA_EXCEEDED"


def test_work_counts_until_it_is_replaced_or_its_item_ends(gateway):
    team = Team(gateway)
    item, worker = team.new_item(), team.first
    gateway.edit_trust("clients", worker.name, quota=10_000)
    fence = team.claim(worker, item)
    for number in range(3):
        worker.skill("work.capture", **fence, head="", diff=f"{number}\n" * 2000)
        worker.skill("work.checkpoint", **fence, summary="word " * 200, next=["More"])
    assert reason_of(worker.try_skill("work.capture", **fence, head="", diff="x" * 10_000)) == "QUOTA_EXCEEDED"
    team.attest(item)
    assert all(map(used, (worker, team.planner, team.checker)))
    worker.skill("work.complete", **fence)
    team.planner.skill("work.cancel", item=team.new_item(), reason="Not needed.")
    assert not any(map(used, (worker, team.planner, team.checker)))
    worker.skill("work.capture", **team.claim(worker, team.new_item()), head="", diff="+ left open")


def test_documents_count_until_they_are_removed(gateway):
    def documents():
        [own] = (
            each for each in gateway.cli("store", "usage", "--json").json if each["principal"] == 'Client::"admin"'
        )
        return own["tables"]["documents"]

    for text in ("word " * 4000, "word " * 2000):
        given = [{"path": path, "text": text} for path in ("a", "ü")]
        assert admin(gateway, "POST", "corpus/add", documents=given).is_success
    assert 20_000 < documents() < 20_300
    assert admin(gateway, "POST", "corpus/remove", paths=["a"]).is_success
    assert 10_000 < documents() < 10_150


def test_after_all_that_and_a_crash_the_totals_are_what_the_tables_hold(gateway):
    caller = limited(gateway)
    with ThreadPoolExecutor(4) as pool, contextlib.suppress(Exception):
        result_of(put(caller, "shared", 5000))
        for number in range(200):
            pool.submit(put, caller, "shared", number)
        gateway.kill()
    counted, held = totals_and_tables(gateway)
    gateway.start()
    assert counted == held
    assert used(caller) == held[caller.uid, "records"]


def test_a_restore_takes_the_totals_back_and_a_purge_that_it_repeats_frees_room_again(stopped):
    caller = limited(stopped.start())
    for key in ("kept", "purged"):
        result_of(put(caller, key, 3000))
    snapshot = stopped.cli("store", "snapshot", "--json").json["file"]
    result_of(put(caller, f"lost-{uuid.uuid4()}", 3000))
    assert stopped.cli("store", "purge", "c", "purged").code == 0
    stopped.stop()
    assert stopped.cli("store", "restore", "--snapshot", snapshot).code == 0
    assert totals_and_tables(stopped) == ({(caller.uid, "records"): 3002 + 64 + len("defaultckept")},) * 2
