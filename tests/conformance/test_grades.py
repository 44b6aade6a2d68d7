"""A failure is graded by what went wrong, and another product is not held to this gateway's conventions."""

from contextlib import ExitStack

import pytest

from a2a_gateway.demo.process import free_port
from conformance.catalog import all_checks
from conformance.check_definition import Check
from conformance.decorators import OWN_RULE
from conformance.errors import CheckFailed
from conformance.interrupts import InterruptHandler
from conformance.results import Report
from conformance.run_setup import RunOptions, open_run
from conformance.runner import CheckRunner
from conformance.scenarios.audit import decision_id, field_of
from conformance.target import AuditSettings
from tests.harness.conformance import conformance

CHECKS = {check.id: check for check in all_checks()}
GAIN = "An attacker gets in."


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Yield a run against the suite's own agent and tool server, which have none of this gateway's conventions."""
    file, ports = tmp_path_factory.mktemp("grades") / "target.toml", [free_port() for _ in range(3)]
    file.write_text(f"""
        url = "http://127.0.0.1:{ports[0]}/agents/echo/"
        mcp_url = "http://127.0.0.1:{ports[0]}/tools/tools"
        [mocks]
        ports = {ports}
        keys = "keys"
        route = "http://127.0.0.1:{ports[0]}/agents/{{name}}/"
        tool_servers = ["tools"]
    """)
    with ExitStack() as stack:
        yield open_run(RunOptions(target_file=file), stack, InterruptHandler(), strict=False)


def result_of(run, check, **options):
    if not isinstance(check, Check):
        check = Check("CNT-00", "", "", (), (), "baseline", "", check, "critical", "must", GAIN, "should")
    return CheckRunner(run, Report("", "", ""), {}, lambda _: None, runs_strict_checks=False, **options).run_check(
        check
    )


def valid_message(run):
    return run.accepted(run.agent.send(None), "a message")


def gets_through(run):
    run.refused(valid_message(run), "a forged message")


def wrong_status(run):
    valid_message(run)
    run.refused(run.http.get(f"{run.mocks.url}/missing"), "a forged request", 401)


def failed_valid_request(run):
    valid_message(run)
    run.accepted(run.http.get(f"{run.mocks.url}/missing"), "a good request")


def cannot_go_on(run):
    valid_message(run)
    raise CheckFailed("the answer has no id")


def only_advice(run):
    with run.graded("advice"):
        gets_through(run)


def lesser_fault(run):
    with run.graded("should", "medium"):
        gets_through(run)


def both(run):
    wrong_status(run)
    gets_through(run)


@pytest.mark.parametrize(
    ("body", "grades", "is_accepted"),
    [
        (gets_through, ("critical", "must", GAIN), False),
        (only_advice, ("critical", "advice", GAIN), False),
        (both, ("critical", "must", GAIN), False),
        (lesser_fault, ("medium", "should", ""), True),
        (wrong_status, ("low", "should", ""), True),
        (failed_valid_request, ("low", "advice", ""), False),
        (cannot_go_on, ("low", "advice", ""), False),
    ],
)
def test_a_failure_has_the_grades_of_its_worst_step(run, body, grades, is_accepted):
    result = result_of(run, body)
    assert (result.outcome, (result.severity, result.level, result.gain), result.accepted) == ("fail", grades, "")
    assert result.reason.startswith(result.worst_step.problem)
    assert bool(result_of(run, body, fail_on="high").accepted) == is_accepted


def test_the_threshold_decides_the_exit_code(run):
    command = ("run", run.target.url, "--json", "--only", "PRO-11,CRD-01")
    card = run.mocks.agents["echo"].card
    run.mocks.agents["echo"].serve_card(card)
    try:
        plain, lenient = conformance(*command), conformance(*command, "--fail-on", "medium")
    finally:
        run.mocks.reset()
    assert (plain.code, lenient.code, lenient.having("fail")) == (1, 0, ["CRD-01"]), lenient.err
    assert (plain.checks["CRD-01"]["severity"], plain.checks["CRD-01"]["level"]) == ("low", "advice")


@pytest.mark.parametrize(("state", "outcome"), [("REJECTED", "pass"), ("COMPLETED", "fail")])
def test_a_rejected_task_is_a_refusal(run, state, outcome):
    def body(run):
        valid_message(run)
        run.mocks.agents["echo"].script = lambda task: {"task": task | {"status": {"state": f"TASK_STATE_{state}"}}}
        run.refused(run.agent.send(None), "a reply", is_reply=True)

    assert result_of(run, body).outcome == outcome


def test_only_a_check_that_cites_a_spec_says_that_a_spec_asks_for_it():
    for check in all_checks():
        specs = [each for each in check.clause.split("; ") if not each.startswith((OWN_RULE, "SP 800", "OWASP"))]
        assert specs or check.level == "advice", check.id
        assert check.gain.endswith("."), check.id


@pytest.mark.parametrize(
    ("check_id", "outcome", "reason"),
    [
        ("DSC-01", "absent", "no resource metadata"),
        ("CNT-12", "absent", "does not declare"),
        ("CNT-13", "absent", "does not declare"),
        ("MCP-02", "not_run", "the target lists `echo`, and not `conformance-tools.echo`"),
    ],
)
def test_another_product_does_not_fail_for_lack_of_our_conventions(run, check_id, outcome, reason, monkeypatch):
    monkeypatch.setattr(run, "mock", lambda: run.agent)
    monkeypatch.setattr(run, "timeout", lambda _: 0)
    monkeypatch.setattr(run, "token", lambda _="first": "any")
    run.mocks.tools["tools"].script = lambda _: {"isError": True, "content": []}  # It would take any tool's name.
    result = result_of(run, CHECKS[check_id])
    assert (result.outcome, reason in result.reason) == (outcome, True), result.reason


@pytest.mark.parametrize(
    ("key", "body"),
    [
        ("decision_header", lambda run: decision_id(run, valid_message(run))),
        ("rule", lambda run: run.expect(valid_message(run) and field_of(run, {"id": 1}, "rule"), "it has the rule")),
    ],
)
def test_what_is_missing_fails_only_under_a_name_that_was_given(run, key, body, monkeypatch):
    unnamed = result_of(run, body)
    assert (unnamed.outcome, f"`{key}`" in unnamed.reason) == ("not_run", True)
    monkeypatch.setattr(run, "target", run.target.model_copy(update={"audit": AuditSettings(**{key: "theirs"})}))
    assert result_of(run, body).outcome == "fail"
