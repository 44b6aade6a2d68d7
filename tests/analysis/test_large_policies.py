"""Questions about every caller: they ask Cedar little, end at their time limit, show progress and can be stopped."""

import signal
import subprocess

import pytest

from a2a_gateway.analysis import permissions
from a2a_gateway.analysis.access_report import AccessAnalyzer
from a2a_gateway.analysis.rule_warnings import warnings_of
from a2a_gateway.policy.engine import PolicyEngine
from tests.harness import large_policy
from tests.harness.gateway import PROGRAM, Gateway, cli
from tests.harness.paper import TRUST, checkout, revision_with

RULES = 200
LARGE_TRUST = TRUST + large_policy.entries_for(RULES)
SHAPES = [large_policy.client_and_collection, large_policy.all_in_the_condition, large_policy.mixed]
# Each of 400 names can be tainted by each source and have each finding, so asking about them all takes many minutes.
ENDLESS = "".join(
    f'permit (principal, action, resource is Collection) when {{ resource.name == "k{number}" '
    f'&& context.tainted_by.contains("agent:a{number}") && context.findings.contains("secrets") }};\n'
    for number in range(400)
)
SMALL = 'permit (principal, action, resource == Collection::"default/notes");'


@pytest.fixture
def decisions(monkeypatch):
    made, decide = [], PolicyEngine.decide
    monkeypatch.setattr(PolicyEngine, "decide", lambda *arguments: made.append(1) or decide(*arguments))
    return made


@pytest.mark.parametrize("shape", SHAPES)
def test_a_comparison_asks_only_about_what_the_draft_touches(shape, decisions):
    rules = large_policy.rules_of(shape, RULES)
    added = 'permit (principal == Client::"c7", action == Action::"SendMessage", resource == Agent::"a9");'
    base, draft = (revision_with(each, trust=LARGE_TRUST) for each in (rules, rules + added))
    decisions.clear()
    [row] = AccessAnalyzer(base, draft).report().access
    assert (row.principal, row.resource, row.actions) == ('Client::"c7"', 'Agent::"a9"', ["SendMessage"])
    assert 0 < len(decisions) < 50


def test_a_caller_is_not_asked_about_names_that_only_the_rules_of_others_have(decisions):
    rules = large_policy.rules_of(large_policy.client_and_collection, RULES)
    own = 'permit (principal == Client::"c7", action, resource is Collection) when { resource.name like "k19*" };'
    revision = revision_with(rules + own, trust=LARGE_TRUST)
    decisions.clear()
    allowed = {row.resource for row in permissions.what_can(revision, "c7").access}
    assert {'Collection::"default/k7"', 'Collection::"default/k19*"'} <= allowed
    assert 0 < len(decisions) < RULES


@pytest.mark.parametrize(
    ("rule", "resource"),
    [
        ("permit (BEA) when { resource.name == context.client };", "bea"),
        ('permit (BEA); forbid (BEA) when { resource.name like "B*" };', "bea"),
    ],
)
def test_a_name_from_the_rule_of_another_is_asked_about_if_own_rules_can_tell_it_apart(rule, resource):
    other = f'permit (principal == Client::"ann", action, resource == Collection::"default/{resource}");'
    own = rule.replace("BEA", 'principal == Client::"bea", action, resource is Collection')
    rows = permissions.what_can(revision_with(other + own), "bea").access
    assert f'Collection::"default/{resource}"' in {row.resource for row in rows}


def test_each_unknown_name_is_warned_of_and_the_first_come_with_a_suggestion():
    rules = "".join(f'permit (principal == Client::"c{number}x", action, resource);\n' for number in range(10, 60))
    fixes = [each.fix for each in warnings_of(revision_with(rules, trust=LARGE_TRUST))]
    assert [fix.startswith("did you mean") for fix in fixes] == [True] * 20 + [False] * 30


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Gateway(tmp_path_factory.mktemp("large")) as gateway:
        yield gateway.start()
        assert "Traceback" not in gateway.log


@pytest.fixture(params=["offline", "in the gateway"])
def diff_with(request, tmp_path):
    """Gives the arguments that compare a draft that adds some rules."""
    if request.param == "offline":
        old = checkout(tmp_path / "old")
        return lambda rules: ("-C", checkout(tmp_path / "new", rules), "policy", "diff", "--against", old)
    gateway = request.getfixturevalue("running")
    return lambda rules: gateway.write_rules(rules) or ("-C", gateway.home, "policy", "diff")


def test_a_comparison_that_reaches_its_time_limit_fails_and_gives_no_answer(diff_with):
    cut = cli(*diff_with(ENDLESS), "--time-limit", 2, "--json")
    assert (cut.code, cut.out) == (1, "")
    progress, *_, error = cut.err.splitlines()
    assert progress.endswith((" callers", "not begun yet"))
    assert "stopped at its time limit of 2 s" in error
    assert cli(*diff_with(SMALL), "--json").json["access"]


@pytest.mark.parametrize("question", [("who-can", "store"), ("what-can", "ann")])
def test_the_other_questions_have_the_time_limit_too(tmp_path, question):
    cut = cli("-C", checkout(tmp_path, ENDLESS), "policy", *question, "--time-limit", 1)
    assert (cut.code, cut.out) == (1, "")
    assert "stopped at its time limit of 1 s" in cut.err
    assert cli("-C", checkout(tmp_path, SMALL), "policy", *question, "--json").json["access"]


@pytest.mark.parametrize("reason", ["LOCKED", "POLICY_DENIED"])
def test_a_read_that_is_under_way_ends_when_its_caller_loses_the_right(running, reason):
    running.write_rules("")
    deputy = running.add_client("--group", "admins", "--scope", "admin").with_token()
    running.write_rules(ENDLESS)
    asked = {"progress": True, "time_limit": 20}
    with running.http.stream("POST", "/admin/v1/policy/diff", json=asked, headers=deputy.headers) as response:
        events = (line for line in response.iter_lines() if line.startswith("data:"))
        assert "progress" in next(events)
        if reason == "LOCKED":
            assert running.cli("lock", "add", f"client:{deputy.name}", "--reason", "A test.").code == 0
        else:
            running.apply_rules(f'forbid (principal == Client::"{deputy.name}", action, resource);')
        *_, last = events
    assert reason in last


def test_ctrl_c_stops_a_comparison(request, diff_with):
    command = [*PROGRAM, *map(str, diff_with(ENDLESS)), "--time-limit", "600"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any(line.endswith(" callers\n") for line in process.stderr)
            process.send_signal(signal.SIGINT)
            out, err = process.communicate(timeout=30)
        finally:
            process.kill()
    assert (process.returncode, out) == (130, "")
    assert "Traceback" not in err
    if "--against" not in command:
        gateway = request.getfixturevalue("running")
        results = (record.get("result", {}) for _ in range(200) for record in gateway.audit(10))
        assert any(each.get("cause") == "the caller left" for each in results)
        # An admin's comparisons take turns, so this one ends only if the gateway has stopped the first.
        assert cli(*diff_with(SMALL), "--json").json["access"]
