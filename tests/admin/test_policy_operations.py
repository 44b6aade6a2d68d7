import json
import shutil
import signal

import pytest

from a2a_gateway.cards import sign_card
from tests.harness.agents import plain_card
from tests.harness.firm import approval_of
from tests.harness.gateway import reason_of, result_of, wait_until
from tests.harness.oauth import ProofKey
from tests.harness.tools import call_tool

NO_PRICING = '@id("freeze") forbid (principal in Group::"sales", action, resource == Agent::"pricing");'
FAILING = '[tests.prices]\nprincipal = "intern-bot"\naction = "SendMessage"\nresource = "pricing"\nexpect = "allow"\n'


@pytest.fixture
def gateway(firm):
    return firm.gateway


@pytest.fixture
def elsewhere(gateway, tmp_path):
    for folder in ("policy", "keys/trusted"):
        shutil.copytree(gateway.home / folder, tmp_path / folder)
    return tmp_path


def explained(gateway, response, *options):
    return gateway.cli("policy", "explain", response.headers["Decision-Id"], "--json", *options).json


def in_force(gateway):
    return gateway.cli("status", "--json").json["policy"]["revision"]


def test_a_recorded_call_of_any_kind_is_asked_again_as_it_was_decided(firm, gateway):
    key, held = ProofKey(gateway), firm.tainted()
    bound = key.headers("GET", "/agents/store/tasks", key.token_for(firm.sales)) | {"A2A-Version": "1.0"}
    writes = [{"collection": name, "key": "k", "value": 1} for name in ("quotes", "salaries")]
    calls = [
        ("allow", firm.sales.send("pricing")),
        ("allow", firm.through_planner(firm.sales).send("pricing")),
        ("allow", firm.outsider("Sales").send("pricing")),
        ("allow", call_tool(firm.sales, "crm.lookup")),
        ("allow", gateway.http.get("/agents/store/tasks", headers=bound)),
        ("allow", gateway.http.get("/agents/pricing/.well-known/agent-card.json")),
        ("deny", firm.outsider("Other").send("pricing")),
        ("deny", firm.sales.with_token(scope="read").send("pricing")),
        ("deny", firm.sales.try_skill("records.commit", writes=writes)),
        ("deny", firm.exchange(firm.sales, "bank")),
        ("approval", held.send("bank")),
    ]
    for outcome, response in calls:
        report = explained(gateway, response)
        assert (report["now"]["outcome"], report["outcome"]) == (
            outcome,
            "allowed" if outcome == "allow" else "refused",
        )
        assert report["now"]["rules"] == report["rules"]
    assert explained(gateway, calls[1][1])["chain"] == [
        'Client::"sales-bot"',
        'Client::"planner-bot"',
        'Agent::"pricing"',
    ]
    assert "ActOnBehalf" in explained(gateway, calls[-2][1])["now"]["suggestion"]
    assert approval_of(calls[-1][1]) in explained(gateway, calls[-1][1])["cause"]


def test_a_refusal_is_explained_mended_by_its_suggestion_and_kept_as_a_test(firm, gateway):
    refused = firm.intern.send("pricing")
    text = gateway.cli("policy", "explain", refused.headers["Decision-Id"]).out
    assert ("authorize" in text, "no rule permits it" in text) == (True, True)
    with firm.drafting(text.partition("just that:")[2]):
        assert explained(gateway, refused, "--draft", gateway.home)["now"]["outcome"] == "allow"
        explained(gateway, refused, "--save-test", "--expect", "allow")
        gateway.cli("policy", "apply", "--json").json  # noqa: B018
        assert (firm.intern.send("pricing").status_code, firm.intern.send("web").status_code) == (200, 403)
        gateway.write_rules("", "draft")
        blocked = gateway.cli("policy", "apply")
        assert (blocked.code, "policy/tests/saved.toml:1: the test" in blocked.err) == (78, True)
        assert firm.intern.send("pricing").status_code == 200


def test_the_deciding_rule_is_shown_where_it_stood_at_the_time(firm, gateway):
    with firm.drafting("\n\n" + NO_PRICING):
        gateway.cli("policy", "apply")
        refused = firm.sales.send("pricing")
    report = explained(gateway, refused)
    assert [(rule["file"], rule["line"], rule["text"]) for rule in report["rules"]] == [
        ("policy/draft.cedar", 3, NO_PRICING)
    ]
    assert (report["stage"], report["now"]["outcome"]) == ("authorize", "allow")


def test_refusals_outside_policy_name_their_stage(firm, gateway):
    gone = gateway.add_client("--group", "sales")
    before, stranger = gone.send("pricing"), gateway.http.post("/agents/pricing/")
    gateway.cli("lock", "add", f"client:{gone.name}", "--reason", "a test")
    calls = [
        gone.send("pricing"),
        stranger,
        firm.sales.post("pricing", content="{"),
        firm.sales.rpc("pricing", "GetTask", {"id": "x"}),
    ]
    calls.append(firm.sales.try_skill("records.get", collection="none", key="k"))
    assert [(each["stage"], each["reason"]) for each in (explained(gateway, call) for call in calls)] == [
        ("authenticate", "LOCKED"),
        ("authenticate", "UNAUTHENTICATED"),
        ("inspect", "PARSE_ERROR"),
        ("check", "TASK_NOT_FOUND"),
        ("perform", "RECORD_NOT_FOUND"),
    ]
    assert "no test was saved" in gateway.cli("policy", "explain", stranger.headers["Decision-Id"], "--save-test").err
    gateway.cli("client", "remove", gone.name)
    assert gone.name in explained(gateway, before)["not_asked"]
    assert "NOT_FOUND" in gateway.cli("policy", "explain", "0" * 32).err


def test_diff_replays_recorded_calls_and_changes_nothing(firm, gateway):
    caller, before = gateway.add_client("--group", "sales"), in_force(gateway)
    ids = [caller.send(name).headers["Decision-Id"] for name in ("pricing", "planner", "pricing", "pricing")]
    with firm.drafting(NO_PRICING):
        text = gateway.cli("policy", "diff", "--replay", 4).out
        report = gateway.cli("policy", "diff", "--json").json
        assert (in_force(gateway), caller.send("pricing").status_code) == (before, 200)
        gateway.write_rules(NO_PRICING + "\n// and more", "draft")
        assert "have changed" in gateway.cli("policy", "apply", "--revision", report["draft"]).err
    assert "3 of the last 4 decisions would change" in text
    [example] = [each for each in report["replay"]["examples"] if caller.name in each["principal"]]
    assert (example["count"], example["id"], example["rules"]) == (3, ids[-1], ["freeze"])
    assert {(row["resource"], row["outcome"]) for row in report["access"]} == {('Agent::"pricing"', "deny")}
    assert "Nothing would change" in gateway.cli("policy", "diff").out


def test_diff_warns_of_what_apply_would_refuse(firm, gateway):
    with firm.drafting("forbid (principal, action, resource is Gateway);"):
        (gateway.home / "policy/tests/more.toml").write_text(FAILING)
        said = gateway.cli("policy", "diff").err
    assert ("last admin" in said, '"prices" fails' in said) == (True, True)


def test_a_draft_in_shadow_decides_nothing_and_outlasts_a_restart(firm, gateway, elsewhere):
    assert "could never disagree" in gateway.cli("policy", "shadow", "start").err
    (elsewhere / "policy/new.cedar").write_text(
        NO_PRICING + 'permit (principal in Group::"interns", action, resource is Agent);'
    )
    draft = gateway.cli("policy", "shadow", "start", "--draft", elsewhere, "--json").json["draft"]
    lost, same = firm.sales.send("pricing"), firm.sales.send("planner")
    gateway.kill()
    gateway.start()
    assert (lost.status_code, firm.intern.send("pricing").status_code, firm.sales.send("pricing").status_code) == (
        200,
        403,
        200,
    )
    assert (gateway.record_of(lost)["shadow"]["rules"], "shadow" in gateway.record_of(same)) == (["freeze"], False)
    report = gateway.cli("policy", "shadow", "status", "--json").json
    assert [(each["principal"], each["would"], each["count"]) for each in report["disagreements"]] == [
        ('Client::"sales-bot"', "deny", 2),
        ('Client::"intern-bot"', "allow", 1),
    ]
    assert (report["draft"], report["disagreed"]) == (draft, 3)
    with firm.drafting((elsewhere / "policy/new.cedar").read_text(), "new"):
        gateway.cli("policy", "apply")
        assert gateway.cli("policy", "shadow", "status", "--json").json["draft"] is None
    gateway.cli("policy", "shadow", "start", "--draft", elsewhere)
    assert gateway.cli("policy", "shadow", "stop").code == 0
    assert "shadow" not in gateway.record_of(firm.sales.send("pricing"))


def test_shadow_judges_a_commit_as_a_whole(firm, gateway, elsewhere):
    (elsewhere / "policy/new.cedar").write_text('permit (principal, action, resource == Collection::"default/quotes");')
    gateway.cli("policy", "shadow", "start", "--draft", elsewhere)
    writes = [{"collection": name, "key": "k", "value": 1} for name in ("quotes", "other")]
    records = [gateway.record_of(firm.intern.try_skill("records.commit", writes=writes[:count])) for count in (1, 2)]
    gateway.cli("policy", "shadow", "stop")
    assert ["shadow" in record for record in records] == [True, False]


def test_a_partners_long_card_is_replayed_with_its_provider(firm, gateway, tmp_path):
    signer = firm.agents["pricing"]
    card = sign_card(plain_card(provider={"organization": "A" * 2000, "url": "https://a.example"}), signer.key)
    (tmp_path / "card").write_text(json.dumps(card))
    (tmp_path / "key").write_text(signer.public_jwk)
    rule = """permit (principal is Client, action, resource is Agent)
    when { principal has card_provider && principal.card_provider like "A*" };"""
    with firm.drafting(""):
        partner = gateway.add_client("--card", tmp_path / "card", "--card-keys", tmp_path / "key")
        partner.send("pricing")
        gateway.write_rules(rule, "draft")
        assert "1 of the last 1 decisions" in gateway.cli("policy", "diff", "--replay", 1).out


def test_no_way_of_applying_gets_past_a_failing_test(firm, gateway):
    before = in_force(gateway)
    with firm.drafting(NO_PRICING):
        (gateway.home / "policy/tests/more.toml").write_text(FAILING)
        assert gateway.cli("policy", "apply").code == 78
        gateway.process.send_signal(signal.SIGHUP)
        wait_until(lambda: '"prices" fails' in gateway.log)
        assert in_force(gateway) == before
        gateway.kill()
        assert gateway.exit_code_of_serve() == 78
        assert [gateway.cli(*words).code for words in (("client", "add", "x"), ("grant", "sales", "web"))] == [78, 78]
        (gateway.home / "policy/tests/more.toml").unlink()
        gateway.start()


def test_unused_follows_a_rule_that_moved(firm, gateway):
    used, idle = (
        f'permit (principal in Group::"interns", action, resource == Agent::"{name}");\n'
        for name in ("planner", "bank")
    )
    with firm.drafting(used + idle):
        gateway.cli("policy", "apply")
        result_of(firm.intern.send("planner"))
        gateway.apply_rules(idle + used, "draft")
        unused = [each["rule"]["text"] for each in gateway.cli("policy", "unused", "--json").json["rules"]]
        assert (idle.strip() in unused, used.strip() in unused) == (True, False)
        assert "policy/draft.cedar:2" in gateway.cli("policy", "unused", "--since", "2999-01-01").out


def test_rollback_rewrites_the_files_applies_them_and_keeps_unapplied_edits(firm, gateway):
    before = in_force(gateway)
    frozen = gateway.apply_rules(NO_PRICING, "freeze")["revision"]
    [newest, *_] = gateway.cli("policy", "history", "--json").json
    assert (newest["id"], newest["by"], newest["files"]) == (frozen, 'Client::"admin"', ["policy/freeze.cedar"])
    assert f"+{NO_PRICING}" in gateway.cli("policy", "history", frozen[:8]).out
    gateway.write_rules("half a thought", "notes")
    done = gateway.cli("policy", "rollback", "--json").json
    assert (in_force(gateway), done["files"]) == (before, ["policy/freeze.cedar", "policy/notes.cedar"])
    assert (gateway.home / done["set_aside"] / "policy/notes.cedar").read_text() == "half a thought"
    assert gateway.cli("status", "--json").json["policy"]["files_in_force"]
    assert gateway.cli("policy", "rollback", frozen, "--json").json["set_aside"] is None
    assert firm.sales.send("pricing").status_code == 403
    assert (gateway.cli("policy", "rollback", "nope").code, gateway.cli("policy", "rollback", before).code) == (1, 0)


@pytest.mark.parametrize("verb", [("remove",), ("rotate", "--overlap", "0")])
def test_rollback_brings_back_no_dead_credential_unasked(firm, gateway, verb):
    leaked = gateway.add_client("--group", "sales")
    then = in_force(gateway)
    gateway.cli("client", verb[0], leaked.name, *verb[1:])
    gateway.apply_rules(NO_PRICING, "freeze")
    refused = gateway.cli("policy", "rollback", then)
    assert (refused.code, leaked.name in refused.err, firm.sales.send("pricing").status_code) == (1, True, 403)
    gateway.cli("policy", "rollback", then, "--rules-only")
    assert (leaked.ask_for_token().status_code, firm.sales.send("pricing").status_code) == (401, 200)
    gateway.cli("policy", "rollback", then, "--revive")
    assert leaked.ask_for_token().status_code == 200


def test_rollback_promotes_nobody_unasked_and_with_rules_only_leaves_other_edits(firm, gateway):
    with firm.drafting(""):
        ops = gateway.add_client("--group", "admins", "--scope", "admin")
        then = in_force(gateway)
        gateway.edit_trust("clients", ops.name, groups=[])
        assert f"a group or scope of the client {ops.name}" in gateway.cli("policy", "rollback").err
        trust = gateway.home / "policy/trust.toml"
        trust.write_text(edited := trust.read_text() + "# not applied\n")
        assert (gateway.cli("policy", "rollback", then, "--rules-only").code, trust.read_text()) == (0, edited)
        newer = gateway.add_client()
        assert f"clients.{newer.name} is removed" in gateway.cli("policy", "rollback").out


def reach_of(caller):
    tries = {
        "agent": caller.send("pricing"),
        "lookup": call_tool(caller, "crm.lookup"),
        "update": call_tool(caller, "crm.update"),
        "read quotes": caller.try_skill("records.list", collection="quotes"),
        "write quotes": caller.try_skill("records.put", collection="quotes", key="k", value=1),
        "write notes": caller.try_skill("records.put", collection="notes", key="k", value=1),
    }
    return {name for name, response in tries.items() if "POLICY_DENIED" not in response.text}


@pytest.mark.parametrize(
    ("what", "reach"),
    [
        ("pricing", {"agent"}),
        ("crm", {"lookup", "update"}),
        ("crm.lookup collection:default/quotes", {"lookup", "read quotes", "write quotes"}),
        ("collection:quotes --read-only", {"read quotes"}),
        ("store", {"read quotes", "write quotes", "write notes"}),
    ],
)
def test_a_grant_opens_what_it_names_once_and_can_be_taken_back(firm, gateway, what, reach):
    words, file = ("grant", "interns", *what.split()), gateway.home / "policy/grants.cedar"
    granted = gateway.cli(*words)
    assert ("warning" in granted.err, granted.out.strip() in file.read_text(), reach_of(firm.intern)) == (
        False,
        True,
        reach,
    )
    assert gateway.cli(*words, "--json").json["changed"] is False
    assert (gateway.cli(*words, "--remove").code, "permit" in file.read_text()) == (0, False)
    assert reason_of(firm.intern.send("pricing")) == "POLICY_DENIED"


def test_a_grant_says_when_it_is_not_enough_or_not_all_and_refuses_slips(firm, gateway):
    with firm.drafting(""):
        assert "(policy/firm.cedar:16)" in gateway.cli("grant", "sales", "collection:salaries").err
        gateway.cli("grant", "sales-bot", "pricing")
        assert "may still" in gateway.cli("grant", "sales-bot", "pricing", "--remove").err
        assert 'needs the scope "metrics"' in gateway.cli("grant", "sales", "metrics").err
        for words in (["store", "--read-only"], ["collection:q"]):
            gateway.cli("grant", "interns", *words)
        assert "may still records.get" in gateway.cli("grant", "interns", "collection:q", "--remove").err
        slips = {
            "sails pricing": '"sales"',
            "sales prizing": '"pricing"',
            "sales gateway": "admins",
            "sales crm.*": "pattern",
            "sales work.aprove": '"work.approve"',
            "sales work.list:a": "takes no name",
            "sales work.approve --read-only": "granted whole",
            "sales collection:DEFAULT/quotes": '"default"',
        }
        for words, said in slips.items():
            refused = gateway.cli("grant", *words.split())
            assert (refused.code, said in refused.err) == (1, True)
