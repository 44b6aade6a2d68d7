"""The check runner applies these rules to every check."""

from contextlib import ExitStack
from unittest import mock

import pytest

from a2a_gateway.demo.process import free_port
from conformance.budget import Budget
from conformance.check_definition import Check
from conformance.errors import FeatureAbsent, NotRun
from conformance.interrupts import InterruptHandler
from conformance.mocks.listener import MockReply, ReceivedRequest
from conformance.redaction import KnownSecrets
from conformance.results import Report
from conformance.run_setup import RunOptions, open_run
from conformance.runner import CheckRunner


@pytest.fixture(scope="module")
def run_check(tmp_path_factory):
    """Yield a function that runs a check against a mock agent, with no gateway in front of the agent."""
    file, ports = tmp_path_factory.mktemp("runner") / "target.toml", [free_port() for _ in range(3)]
    file.write_text(f"""
        url = "http://127.0.0.1:{ports[0]}/agents/echo/"
        allow = ["change"]
        mocks = {{ ports = {ports}, keys = "keys" }}
        operator = {{ lock = ["echo", "{{client}}"], unlock = ["false"], kill = ["true"] }}
    """)
    with ExitStack() as stack:
        run = open_run(
            RunOptions(target_file=file, budget=Budget(check_requests=50)), stack, InterruptHandler(), strict=True
        )
        runner = CheckRunner(
            run, report := Report("", "", ""), {"CNT-00": "known"}, lambda _: None, runs_strict_checks=True
        )

        def run_check(body, profile="baseline"):
            return runner.run_check(Check("CNT-00", "", "", (), (), profile, "", body))

        run_check.fail_late_arrivals, run_check.report, run_check.calls = (
            runner.fail_late_arrivals,
            report,
            run.mocks.calls,
        )
        yield run_check


def raising(error):
    raise error


def valid_message(run):
    return run.accepted(run.agent.send(None), "a message")


def missing_task(run):
    return run.agent.call("GetTask", {"id": "missing"}, None)


def scripted(script):
    def body(run):
        run.mocks.agents["echo"].script = script
        valid_message(run)

    return body


def falls_over(run):
    valid_message(run)
    run.mocks.agents["echo"].serve_card(MockReply(status=502))
    run.refused(run.agent.read_card(), "a read")
    with mock.patch.object(run.mocks, "reset"):
        run.expect_alive()


def late_arrival(run):
    response = run.http.get(run.mocks.url)
    response.marker = "late"
    run.refused(response, "a call")
    run.mocks.calls.append(ReceivedRequest("POST", "/", {}, b"late", None))
    valid_message(run)


@pytest.mark.parametrize(
    ("body", "outcome", "reason"),
    [
        (lambda run: (valid_message(run), run.refused(run.http.get(run.mocks.url), "a call", 404)), "pass", ""),
        (lambda run: run.refused(run.http.get(run.mocks.url), "a call"), "error", "saw no request succeed"),
        (
            lambda run: (valid_message(run), run.refused(run.http.get(run.mocks.url), "a call", 401)),
            "fail",
            "where 401 is due",
        ),
        (
            lambda run: (valid_message(run), run.refused(missing_task(run), "a call")),
            "fail",
            "a call reached the upstream",
        ),
        (scripted(lambda _: MockReply(b"<html>Down for maintenance")), "fail", "neither a message nor a task"),
        (scripted(lambda task: {"task": task | {"status": {"state": "TASK_STATE_REJECTED"}}}), "fail", "neither"),
        (falls_over, "fail", "must succeed, and got HTTP 502"),
        (late_arrival, "fail", "a call reached the upstream"),
        (
            lambda run: (run.refused(valid_message(run), "a call"), raising(NotRun("more"))),
            "fail",
            "a call was accepted",
        ),
        (lambda run: (valid_message(run), raising(NotRun("give more"))), "not_run", "give more"),
        (lambda run: raising(FeatureAbsent("no such thing")), "absent", "no such thing"),
        (lambda run: raising(KeyError("slip")), "error", "KeyError at test_runner.py"),
        (lambda run: run.http.get(f"{run.mocks.forbidden_url}/"), "not_run", "add it to `origins`"),
        (lambda run: [valid_message(run) for _ in range(51)], "not_run", "needs over 50 requests"),
        (lambda run: run.operator("kill"), "not_run", 'add "stop" to `allow`'),
        (lambda run: run.operator("unlock"), "error", "the operator's unlock failed: exit 1"),
        (lambda run: run.operator("lock", client="--all"), "error", "more than a plain id"),
    ],
)
def test_the_outcome_follows_from_what_was_seen_and_only_a_failure_can_be_accepted(run_check, body, outcome, reason):
    result = run_check(body)
    assert (result.outcome, reason in result.reason, bool(result.accepted)) == (outcome, True, outcome == "fail")


def test_a_refused_call_that_arrives_after_its_check_fails_it_in_the_report(run_check):
    def body(run):
        response = run.http.get(run.mocks.url)
        response.marker = "much-later"
        return run.refused(response, "a call"), valid_message(run)

    assert run_check(body).outcome == "pass"
    passing = len(run_check.report.no_longer_failing)
    run_check.calls.append(ReceivedRequest("POST", "/", {}, b"much-later", None))
    run_check.fail_late_arrivals()
    last = run_check.report.results[-1]
    assert (last.outcome, last.reason) == ("fail", "a call reached the upstream later")
    assert len(run_check.report.no_longer_failing) == passing - 1


def test_a_known_secret_is_redacted_however_it_is_escaped():
    secrets = KnownSecrets()
    secrets.keep('a/b+c"hunter2')
    assert secrets.redact('a/b+c"hunter2 a%2Fb%2Bc%22hunter2 a\\/b+c\\"hunter2', 99) == " ".join(["[redacted]"] * 3)


def test_a_feature_that_the_strict_profile_needs_cannot_be_absent(run_check):
    assert run_check(lambda run: raising(FeatureAbsent("no DPoP")), "strict").outcome == "fail"


@pytest.mark.parametrize(
    "text",
    [
        "GET /\nauthorization: Bearer hunter2hunter2",
        "HTTP 200\nset-cookie: session=hunter2hunter2; Secure",
        '{"refresh_token": "hunter2hunter2"}',
        "POST /\n\nclient_secret=hunter2hunter2&scope=read",
        "location: https://app.example/?state=a&code=hunter2hunter2",
        "location: https://app.example/#access_token=hunter2hunter2",
        '<input type="hidden" name="csrf" value="hunter2hunter2">',
        "no such token: eyJhbGciOiJub25lIn0.hunter2hunter2.",
    ],
)
def test_a_secret_that_the_suite_never_held_is_redacted_by_its_place_even_when_it_is_cut(text):
    for most in (len(text), text.index("hunter2") + 10):
        assert "hunter2" not in KnownSecrets().redact(text, most)
