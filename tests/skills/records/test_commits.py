from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

from tests.harness.gateway import envelope, message, reason_of


def keys_in(caller, collection):
    return [record["key"] for record in caller.skill("records.list", collection=collection, page_size=1000)["records"]]


@pytest.mark.parametrize(
    ("last", "reason"),
    [
        ({"key": "old", "value": 1, "if_version": 0}, "VERSION_CONFLICT"),
        ({"key": "missing", "op": "delete"}, "RECORD_NOT_FOUND"),
        ({"key": "old", "value": 1, "fence": {"lease": "never taken", "token": 1}}, "STALE_FENCE"),
        ({"key": "old", "value": "x" * 2**20}, "TOO_LARGE"),
        ({"key": "old"}, "INVALID_PARAMS"),
        ({"key": "new", "value": 2}, "INVALID_PARAMS"),
    ],
)
def test_a_commit_is_all_or_none(alice, place, last, reason):
    here = {"collection": place["collection"]}
    alice.skill("records.put", **here, key="old", value=0)
    first = here | {"key": "new", "value": 1}
    assert reason_of(alice.try_skill("records.commit", writes=[first, here | last])) == reason
    assert keys_in(alice, **here) == ["old"]
    assert alice.skill("records.commit", writes=[first, here | {"key": "old", "op": "delete"}]) == {"versions": [1, 2]}
    assert keys_in(alice, **here) == ["new"]


def test_a_commit_takes_a_thousand_writes_and_no_more(alice, place):
    writes = [place | {"key": str(n), "value": n} for n in range(1001)]
    assert "commit_writes" in alice.try_skill("records.commit", writes=writes).text
    assert alice.skill("records.commit", writes=writes[:1000]) == {"versions": [1] * 1000}
    assert len(keys_in(alice, place["collection"])) == 1000
    assert alice.skill("records.commit", writes=writes[:1000]) == {"versions": [2] * 1000}


def test_policy_is_asked_about_every_write_in_a_commit(gateway, place):
    clerk = gateway.add_client("--group", "users")
    who = f'principal == Client::"{clerk.name}"'
    rules = f"""@id("no-payroll") forbid ({who}, action == Action::"records.put",
                                          resource == Collection::"default/payroll");
                @id("no-deleting") forbid ({who}, action == Action::"records.delete", resource);"""
    gateway.apply_rules(rules, clerk.name)
    allowed = place | {"value": 1}
    for write, rule in (({"collection": "payroll", "value": 1}, "no-payroll"), ({"op": "delete"}, "no-deleting")):
        response = clerk.try_skill("records.commit", writes=[allowed, place | {"key": "other"} | write])
        assert (reason_of(response), gateway.record_of(response)["rules"]) == ("POLICY_DENIED", [rule])
    assert keys_in(clerk, place["collection"]) == []
    record = gateway.record_of(clerk.try_skill("records.commit", writes=[allowed]))
    assert (record["action"], record["details"]["also"]) == ("records.commit", [["records.put", record["resource"]]])


def test_a_value_that_fails_its_collections_schema_is_refused_with_the_path(stopped):
    with (stopped.home / "policy/trust.toml").open("a") as trust:
        trust.write("""
            [collections."default/orders".schema]
            properties.lines.items.properties."a/b" = { type = "integer" }
            [collections."*/orders"]
            schema = '{"required": ["lines"]}'
        """)
    caller, other = stopped.add_client("--group", "users"), stopped.add_client("--group", "users", "--project", "p")
    stopped.start()
    bad = {"collection": "orders", "key": "k", "value": {"lines": [{"a/b": 3.0}, {"a/b": 2**70}, {"a/b": "three"}]}}
    for response in (caller.try_skill("records.put", **bad), caller.try_skill("records.commit", writes=[bad])):
        [info] = response.json()["error"]["data"]
        assert (info["reason"], info["metadata"]["path"]) == ("SCHEMA_VIOLATION", "/lines/2/a~1b")
    assert reason_of(other.try_skill("records.put", **(bad | {"value": {}}))) == "SCHEMA_VIOLATION"
    assert (
        other.skill("records.put", **bad)
        == caller.skill("records.put", **(bad | {"collection": "x"}))
        == {"version": 1}
    )


def test_sixteen_clients_incrementing_by_compare_and_set_end_at_the_exact_count(gateway, alice, place):
    def increment_five_times(caller):
        done = conflicts = 0
        while done < 5 and conflicts < 2000:
            found = caller.skill("records.get", **place)
            response = caller.try_skill("records.put", **place, value=found["value"] + 1, if_version=found["version"])
            if "result" in response.json():
                done += 1
            else:
                assert reason_of(response) == "VERSION_CONFLICT"
                conflicts += 1
        return conflicts

    callers = [gateway.add_client("--group", "users", "--rate", "0") for _ in range(16)]
    alice.skill("records.put", **place, value=0)
    with ThreadPoolExecutor(16) as pool:
        assert sum(pool.map(increment_five_times, callers)) > 0
    found = alice.skill("records.get", **place)
    assert (found["value"], found["version"]) == (80, 81)


def test_no_moment_shows_half_of_a_commit(alice, place):
    alice.skill("records.commit", writes=[place | {"key": key, "value": 1} for key in "abc"])
    records = alice.skill("records.list", collection=place["collection"])["records"]
    assert len({record["provenance"]["written_at"] for record in records}) == 1


def test_a_commit_over_many_collections_leaves_a_small_audit_record(gateway, alice):
    writes = [{"collection": f"{n:03}" + "\U0001f9fe" * 125, "key": "k", "op": "delete"} for n in range(1000)]
    response = alice.post(
        "store",
        content=msgspec.json.encode(
            envelope(
                "SendMessage",
                {"message": message(parts=[{"data": {"skill": "records.commit", "input": {"writes": writes}}}])},
            )
        ),
    )
    record = gateway.record_of(response)
    assert (record["outcome"], len(record["details"]["also"]) + record["details"]["and_more"]) == ("allow", 1999)
    assert len(msgspec.json.encode(record)) < 8000
