"""A caller that goes on calling after it is shut out leaves a few records, and a summary of the rest."""

import json

import pytest

from a2a_gateway.audit.records import Record
from a2a_gateway.audit.refusal_summary import RefusalCounts, RefusalSummary
from tests.harness.gateway import Gateway, reason_of, result_of
from tests.harness.oauth import assertion_form, register_with_key
from tests.harness.push import Scene
from tests.harness.tools import call_tool

OWN_RECORDS, CALLS = 3, 20


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    limits = {"refusal_records_per_minute": OWN_RECORDS, "anonymous_records_per_minute": OWN_RECORDS}
    with Gateway(tmp_path_factory.mktemp("counted"), limits=limits, log={"format": "json"}) as own:
        own.write_rules('permit (principal in Group::"users", action, resource);')
        yield own.start()
        assert "Traceback" not in own.log


@pytest.fixture
def caller(gateway):
    return gateway.add_client("--group", "users").with_token()


def lock(caller):
    assert caller.gateway.cli("lock", "add", f"client:{caller.name}", "--reason", "a test").code == 0


def revoke(caller):
    return caller.gateway.http.post("/oauth/revoke", data={"token": caller.token}, auth=(caller.name, caller.secret))


def list_records(caller):
    return caller.try_skill("records.list", collection="notes")


def summaries_for(gateway, answers):
    """Every answer is in a record of its own or in a summary, and its Decision-Id says in which."""
    ids, records = [each.headers["Decision-Id"] for each in answers], {each["id"]: each for each in gateway.audit()}
    own = [each for each in ids if records[each]["kind"] == "decision"]
    summaries = [records[each] for each in set(ids) - set(own)]
    assert ids[:OWN_RECORDS] == own[:OWN_RECORDS]
    assert len(own) <= 2 * OWN_RECORDS  # A minute may have ended meanwhile.
    assert len(own) + sum(each["details"]["total"] for each in summaries) == len(answers)
    return summaries


@pytest.mark.parametrize(
    ("shut_out", "ask", "status", "cause"),
    [
        (lock, list_records, 403, "the lock on client:"),
        (lock, lambda caller: call_tool(caller, "any.tool"), 403, "the lock on client:"),
        (lock, lambda caller: caller.ask_for_token(), 400, "the lock on client:"),
        (revoke, list_records, 401, "revoked"),
    ],
    ids=["locked", "locked-mcp", "locked-token-endpoint", "revoked"],
)
def test_the_first_refusals_are_recorded_and_the_rest_counted(gateway, caller, shut_out, ask, status, cause):
    assert result_of(list_records(caller))
    shut_out(caller)
    answers = [ask(caller) for _ in range(CALLS)]
    assert {each.status_code for each in answers} == {status}
    summary = summaries_for(gateway, answers)[0]
    assert (summary["principal"], summary["principal_uid"]) == (f'Client::"{caller.name}"', caller.uid)
    assert [each.startswith(cause) for each in summary["details"]["causes"]] == [True]
    assert summary in gateway.cli("audit", "tail", "--principal", caller.name, "--json").json
    assert cause in gateway.cli("audit", "show", summary["id"]).out
    assert gateway.cli("policy", "explain", summary["id"]).code == 0
    lines = [line for line in map(json.loads, gateway.log.splitlines()) if caller.name in line.get("principal", "")]
    assert sum(line["outcome"] == "deny" for line in lines) <= 2 * OWN_RECORDS


@pytest.mark.parametrize("ask", [list_records, lambda caller: caller.ask_for_token()], ids=["call", "token"])
def test_a_caller_over_its_rate_is_counted(gateway, ask):
    caller = gateway.add_client("--group", "users").with_token()
    gateway.edit_trust("clients", caller.name, rate=0.01)
    refused = [each for each in (ask(caller) for _ in range(CALLS)) if each.status_code == 429]
    assert set(summaries_for(gateway, refused)[0]["details"]["causes"]) == {"over calls_per_second"}


def test_a_locked_clients_push_events_are_counted(gateway, own_agent, webhook):
    scene = Scene(gateway, own_agent, webhook)
    relay = scene.relay()
    assert relay.post(n=0).is_success
    lock(scene.caller)
    answers = [relay.post(n=1) for _ in range(CALLS)]
    assert set(map(reason_of, answers)) == {"LOCKED"}
    assert summaries_for(gateway, answers)[0]["principal_uid"] == scene.caller.uid


def test_a_locked_admins_console_pages_are_counted(gateway, browser):
    admin = gateway.add_client("--group", "admins", "--scope", "admin")
    browser.submit(browser.get(gateway.http.post("/admin/v1/console/link", headers=admin.headers).json()["url"]))
    assert browser.get("/console/clients").is_success
    lock(admin)
    answers = [browser.get("/console/clients") for _ in range(CALLS)]
    assert {each.status_code for each in answers} == {403}
    assert summaries_for(gateway, answers)[0]["principal_uid"] == admin.uid


def test_a_revocation_is_always_recorded_and_its_repeats_are_counted(gateway, caller):
    other_token = caller.with_token()
    lock(caller)
    assert gateway.record_of(revoke(caller))["tokens"]
    assert summaries_for(gateway, [revoke(caller) for _ in range(CALLS)])
    assert gateway.record_of(revoke(other_token))["tokens"]


def test_a_locked_clients_assertions_are_used_up_and_add_no_rows(gateway):
    def used_ids():
        tables = gateway.cli("store", "status", "--json").json["tables"]
        return next(each["rows"] for each in tables if each["name"] == "used_ids")

    client, before = register_with_key(gateway), used_ids()
    lock(client)
    forms = [assertion_form(client) for _ in range(CALLS)]
    assert summaries_for(gateway, [gateway.http.post("/oauth/token", data=form) for form in forms])
    assert used_ids() - before <= 2 * OWN_RECORDS
    assert gateway.cli("lock", "remove", f"client:{client.name}").code == 0
    assert gateway.http.post("/oauth/token", data=forms[-1]).json()["error"] == "invalid_client"
    assert gateway.http.post("/oauth/token", data=assertion_form(client)).is_success


def test_a_removed_client_is_counted_with_strangers_and_named_by_its_uid(gateway, caller):
    assert gateway.cli("client", "remove", caller.name).code == 0
    assert {reason_of(list_records(caller)) for _ in range(CALLS)} == {"INVALID_TOKEN"}
    records = gateway.audit()
    own = sum(caller.uid in each.get("cause", "") for each in records)
    causes = [each["details"]["causes"] for each in records if each["kind"] == "summary"]
    assert own <= 2 * OWN_RECORDS
    assert own + sum(count for each in causes for cause, count in each.items() if caller.uid in cause) == CALLS


def test_a_flood_of_refusals_hides_no_denial_by_policy_and_no_other_reason(gateway):
    caller = gateway.add_client().with_token()
    denied = [list_records(caller) for _ in range(CALLS)]
    lock(caller)
    assert summaries_for(gateway, [list_records(caller) for _ in range(CALLS)])
    revoke(caller)
    revoked, records = list_records(caller), {each["id"]: each for each in gateway.audit()}
    assert {records[each.headers["Decision-Id"]]["reason"] for each in denied} == {"POLICY_DENIED"}
    assert records[revoked.headers["Decision-Id"]]["cause"] == "revoked"


def test_a_summary_is_small_whatever_it_counts():
    summary = RefusalSummary.begin(None)
    for number in range(5000):
        summary.add(Record(kind="decision", outcome="deny", address=f"2001:db8::{number}", cause=f"{number} " * 500))
    details = summary.as_record().details
    assert (sum(details["causes"].values()), sum(details["addresses"].values())) == (5000, 5000)
    assert len(json.dumps(details)) < 5000


def test_many_callers_together_leave_a_bounded_number_of_records_and_summaries():
    counts = RefusalCounts(records_each=2)
    refusals = [Record(kind="decision", outcome="deny", principal_uid=str(number // 3)) for number in range(9000)]
    ids = [counts.count(each) for each in refusals if counts.is_over_allowance(each)]
    assert len(refusals) - len(ids) <= 2 * 200
    assert len(set(ids)) == len(counts.take()) == 101


def test_an_assertion_that_was_over_the_rate_is_not_remembered(gateway):
    key = register_with_key(gateway, "--rate", "1")
    forms = [assertion_form(key) for _ in range(CALLS)]
    statuses = [gateway.http.post("/oauth/token", data=form).status_code for form in forms]
    last_refused = max(number for number, status in enumerate(statuses) if status == 429)
    assert "used before" in gateway.http.post("/oauth/token", data=forms[statuses.index(200)]).text
    assert gateway.http.post("/oauth/token", data=forms[last_refused]).status_code in (200, 429)
