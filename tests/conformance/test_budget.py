"""A run keeps to its budget, says what a check that is over it needs, and runs on the gateway's default limits."""

import tomllib
from contextlib import ExitStack

import pytest

from a2a_gateway.config.guard import Checks
from a2a_gateway.config.limits import Limits
from a2a_gateway.demo.process import free_port
from conformance import suite_run
from conformance.budget import Budget
from conformance.check_definition import Check
from conformance.interrupts import InterruptHandler
from conformance.local_gateway import config_files
from conformance.protocol.jose import SigningKey, now
from conformance.results import Report
from conformance.run_setup import RunOptions, open_run
from conformance.runner import CheckRunner
from conformance.scenarios.limits import reachable_limit
from tests.harness.conformance import conformance


@pytest.fixture
def run_checks(tmp_path):
    """Return a function that runs checks against the mock agents, with no gateway in front of them."""

    def run_checks(*bodies, budget=None, waits_for="", more=""):
        file, ports = tmp_path / "target.toml", [free_port() for _ in range(3)]
        file.write_text(f"""
            url = "http://127.0.0.1:{ports[0]}/agents/echo/"
            stated = {{ code_seconds = 300, stream_seconds = 3600, open_streams = 5000 }}
            {more}
            [mocks]
            ports = {ports}
            keys = "keys"
        """)
        checks = [
            Check(f"CNT-0{number}", "", "", (), (), "baseline", "", body, waits_for=waits_for)
            for number, body in enumerate(bodies)
        ]
        with ExitStack() as stack:
            options = RunOptions(target_file=file, budget=budget or Budget())
            run, waiting = open_run(options, stack, InterruptHandler(), strict=False), checks if waits_for else []
            runner = CheckRunner(run, Report("", "", ""), {}, lambda _: None, runs_strict_checks=True, waiting=waiting)
            return list(map(runner.run_check, checks))

    return run_checks


def message(run, what="a message"):
    return run.accepted(run.agent.send(None), what)


@pytest.mark.parametrize(
    ("need", "reason", "enough"),
    [
        (lambda run: run.delay("code_seconds"), "it needs 5 min for code_seconds: pass --slow", {"check_seconds": 300}),
        (
            lambda run: run.delay("stream_seconds"),
            "it needs 60 min for stream_seconds, too long even for --slow: pass --check-seconds 3600",
            {"check_seconds": 3600},
        ),
        (
            lambda run: reachable_limit(run, "open_streams", 2),
            "it needs up to 10,050 requests for open_streams: pass --check-requests 10050",
            {"check_requests": 10_050},
        ),
    ],
)
def test_a_check_over_the_budget_names_a_budget_that_is_enough(run_checks, need, reason, enough):
    [over] = run_checks(lambda run: (message(run), need(run)))
    assert (over.outcome, over.reason[: len(reason)]) == ("not_run", reason)
    [within] = run_checks(lambda run: (message(run), need(run)), budget=Budget(**enough))
    assert within.outcome == "pass"


def test_no_check_begins_once_the_run_has_sent_its_requests(run_checks):
    first, second = run_checks(message, message, budget=Budget(run_requests=1))
    assert (first.outcome, second.outcome, second.requests) == ("pass", "not_run", 0)
    assert "raise --run-requests" in second.reason


@pytest.mark.parametrize(("stated", "outcome"), [("code_seconds", "not_run"), ("fetch_seconds", "fail")])
def test_a_target_fails_only_once_its_stated_time_has_passed(run_checks, monkeypatch, stated, outcome):
    monkeypatch.setattr(suite_run, "GRACE_SECONDS", 0)

    def body(run):
        run.accepted_within(stated, lambda: run.agent.call("GetTask", {"id": "missing"}, None), "a read")

    assert run_checks(body, budget=Budget(check_seconds=0))[0].outcome == outcome


@pytest.mark.parametrize(("life", "outcome"), [(200, "not_run"), (2000, "pass")])
def test_a_given_token_must_outlast_the_wait(run_checks, monkeypatch, life, outcome):
    monkeypatch.setenv("GIVEN", SigningKey.new().sign({"exp": now() + life}))
    [result] = run_checks(
        lambda run: (message(run), run.delay("code_seconds")),
        budget=Budget(check_seconds=300),
        more='clients.first.token_env = "GIVEN"',
    )
    assert (result.outcome, "expires during the wait" in result.reason) == (outcome, outcome == "not_run")


def test_checks_that_wait_overlap_and_keep_their_own_steps(run_checks):
    order = []

    def waiter(name):
        def body(run):
            order.append(message(run, f"{name} before") and name)
            yield 0
            order.append(name)
            run.expect(name == "good", f"{name} after")

        return body

    results = run_checks(waiter("bad"), waiter("good"), waits_for="code_seconds")
    assert order == ["bad", "good", "bad", "good"]
    assert [(each.outcome, [step.what for step in each.steps]) for each in results] == [
        ("fail", ["bad before", "bad after"]),
        ("pass", ["good before", "good after"]),
    ]


def test_the_stated_defaults_are_the_gateways():
    stated = config_files.stated(default_limits=True)
    assert stated.pop("input_turns") == Checks().input_turns
    assert stated == {name: getattr(Limits(), setting) for name, (setting, *_) in config_files._LIMITS.items()}


def test_the_default_limits_run_without_waiting_and_the_rest_is_announced(tmp_path):
    only = "--only=CRD-05,CRD-19,MCP-06,MCP-19"
    ran = conformance("run", "--self", "--default-limits", "--json", "--keep", tmp_path / "kept", only)
    assert "limits" not in tomllib.loads((tmp_path / "kept/home/gateway.toml").read_text())
    assert (ran.code, ran.having("pass")) == (0, ["CRD-05", "MCP-06"]), ran.err
    assert ran.checks["MCP-19"]["reason"] == "it needs 5 min for input_seconds: pass --slow"
    assert "24 h for card_max_age_seconds, too long even for --slow" in ran.checks["CRD-19"]["reason"]
    assert "--slow would run 1 more, and wait for about 5 min." in ran.err
