import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from tests.harness.gateway import reason_of


@pytest.fixture
def place():
    return {"collection": "notes", "key": str(uuid.uuid4())}


def test_a_record_comes_back_with_who_wrote_it_when_and_under_which_decision(gateway, alice, bob, place):
    before = datetime.now(UTC)
    assert alice.skill("records.put", **place, value="first") == {"version": 1}
    written = alice.try_skill("records.put", **place, value={"big": 2**70, "none": None})
    found = bob.skill("records.get", **place)
    assert before <= datetime.fromisoformat(found["provenance"].pop("written_at")) <= datetime.now(UTC)
    assert found == {
        "value": {"big": 2**70, "none": None},
        "version": 2,
        "provenance": {
            "principal": 'Client::"alice"',
            "principal_uid": alice.uid,
            "decision_id": (decision := written.headers["Decision-Id"]),
            "origin": {"source": 'Client::"alice"', "trust": "authenticated", "findings": [], "decisionId": decision},
        },
    }
    record = gateway.record_of(written)
    assert (record["action"], record["resource"]) == ("records.put", 'Collection::"default/notes"')


@pytest.mark.parametrize("value", [None, False, 0, "", [], {}])
def test_an_empty_value_is_still_a_value(alice, place, value):
    alice.skill("records.put", **place, value=value)
    found = alice.skill("records.get", **place)["value"]
    assert (found, type(found)) == (value, type(value))


def test_projects_are_kept_apart(gateway, alice, place):
    outsider = gateway.add_client("--group", "users", "--project", "other")
    alice.skill("records.put", **place, value="ours")
    assert reason_of(outsider.try_skill("records.get", **place)) == "RECORD_NOT_FOUND"
    assert reason_of(outsider.try_skill("records.get", **place, project="default")) == "INVALID_PARAMS"
    assert outsider.skill("records.put", **place, value="theirs") == {"version": 1}
    assert alice.skill("records.get", **place)["value"] == "ours"


def test_names_are_only_ever_data(gateway, alice):
    places = [("a/b", "c"), ("a", "b/c"), ("'; DROP TABLE records; --", "%"), ('é"', "\0\n")]
    for collection, key in places:
        assert alice.skill("records.put", collection=collection, key=key, value=key) == {"version": 1}
    gateway.audit()  # Reading the audit log moves every row into DuckDB.
    assert [alice.skill("records.get", collection=c, key=k)["value"] for c, k in places] == [k for _, k in places]


def test_policy_decides_on_the_skill_and_the_collection(gateway, place):
    clerk = gateway.add_client("--group", "clerks")
    rule = """permit (principal in Group::"clerks", action == Action::"records.put",
                      resource == Collection::"default/notes");"""
    gateway.apply_rules(rule, "clerks")
    assert clerk.skill("records.put", **place, value=1) == {"version": 1}
    assert reason_of(clerk.try_skill("records.get", **place)) == "POLICY_DENIED"
    assert reason_of(clerk.try_skill("records.put", collection="payroll", key="k", value=1)) == "POLICY_DENIED"


def test_if_version_is_compare_and_set_even_as_an_sdk_spells_numbers(alice, place):
    assert alice.skill("records.put", **place, value="a", if_version=0) == {"version": 1}
    assert reason_of(alice.try_skill("records.put", **place, value="b", if_version=0)) == "VERSION_CONFLICT"
    assert alice.skill("records.put", **place, value="c", if_version=1.0) == {"version": 2}


def test_concurrent_writes_each_get_their_own_version(alice, place):
    with ThreadPoolExecutor(8) as pool:
        versions = pool.map(lambda n: alice.skill("records.put", **place, value=n)["version"], range(40))
    assert sorted(versions) == list(range(1, 41))


@pytest.mark.parametrize(
    ("changes", "reason", "complaint"),
    [
        ({"if_verison": 1}, "INVALID_PARAMS", "if_verison"),
        ({"if_version": 1.5}, "INVALID_PARAMS", "if_version"),
        ({"if_version": True}, "INVALID_PARAMS", "if_version"),
        ({"collection": "a\n"}, "INVALID_PARAMS", "collection"),
        ({"key": ""}, "INVALID_PARAMS", "key"),
        ({"value": "x" * 2**20}, "TOO_LARGE", "record_bytes"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(alice, place, changes, reason, complaint):
    response = alice.try_skill("records.put", **(place | {"value": 1} | changes))
    assert reason_of(response) == reason
    assert complaint in response.json()["error"]["message"]
    assert reason_of(alice.try_skill("records.get", **place)) == "RECORD_NOT_FOUND"


def test_a_caller_that_misaddresses_the_store_is_shown_how(alice):
    assert "one data part" in alice.send("store", "remember this").json()["error"]["message"]
    assert '"records.put"' in alice.try_skill("record.put").json()["error"]["message"]
    assert reason_of(alice.rpc("store", "GetTask", {"id": "t"})) == "TASK_NOT_FOUND"
