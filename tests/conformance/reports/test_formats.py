"""Every format shows the same findings, worst first, and keeps a target's text as text."""

import io
import json
import re
import shlex
import subprocess
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from starlette.responses import JSONResponse

from a2a_gateway.demo.agents import DemoPricingAgent, agent_app, serving, signed_card
from a2a_gateway.jose.keys import generate_pem
from conformance.reports import html, junit, sarif
from conformance.reports.curl import curl_command
from conformance.reports.findings import by_reason, coverage_warning, findings_in, verdict
from conformance.reports.terminal import TerminalOutput
from conformance.results import Cause
from tests.harness.conformance import conformance
from tests.harness.reports import CHECKS, ended, failed, report_of, step
from tests.harness.stock import chromium

TOKEN = "eyJhbGciOiJFUzI1NiJ9.eyJzdWIiOiJmaXJzdCJ9.c2lnbmF0dXJlLW9mLXRoZS10ZXN0"
HOSTILE = "<img src=x> [a](https://x.invalid) {0} [bold] ##[error]x ##vso[task.complete] " + "::error::x " * 20


def printed(report, **options):
    output = TerminalOutput(file := io.StringIO(), **options)
    output.start(report, len(report.results))
    for result in report.results:
        output.show(result)
    output.finish(report)
    return file.getvalue()


def careless_app(url):
    """Return an SDK agent that asks for a bearer token, and takes any."""
    app = agent_app(signed_card("Pricing", url, generate_pem(), "kid"), DemoPricingAgent())

    async def guarded(scope, receive, send):
        is_refused = scope.get("method") == "POST" and b"authorization" not in dict(scope["headers"])
        await (JSONResponse({}, 401) if is_refused else app)(scope, receive, send)

    return guarded


def test_a_run_opens_with_the_worst_finding_and_its_command_repeats_it(tmp_path):
    with serving(careless_app) as url:
        (tmp_path / "my target.toml").write_text(f'url = "{url}"\nclients.first.token_env = "TOKEN"')
        options = ("--target", "my target.toml", "--only", "DSC-02,TOK-06,PRO-11", "--sarif", "out.sarif", "--json")
        ran = conformance("run", *options, cwd=tmp_path, TOKEN=TOKEN)
        worst = json.loads(ran.out)["findings"][0]
        again = subprocess.run([*shlex.split(worst["command"]), "--noproxy", "*"], capture_output=True, text=True)
    assert (ran.code, worst["id"], worst["severity"]) == (1, "TOK-06", "critical")
    assert ran.err.split("\n\n")[1].startswith("CRITICAL  TOK-06 breaks a spec's MUST")
    assert (worst["command"] in ran.err, "Bearer [redacted]" in worst["command"]) == (True, True)
    assert (again.stdout.startswith("HTTP/1.1 200"), '"result"' in again.stdout) == (True, True)
    first = json.loads(log := (tmp_path / "out.sarif").read_text())["runs"][0]["results"][0]
    location = first["locations"][0]["physicalLocation"]["artifactLocation"]
    assert (first["ruleId"], location, "eyJ" in log) == ("TOK-06", {"uri": "my%20target.toml"}, False)


def test_a_fault_is_one_finding_on_all_its_bindings_and_accepted_ones_come_last():
    repeat = next(each.id for each in CHECKS.values() if each.title.startswith("TOK-01 over gRPC"))
    report = report_of(
        failed("PRO-17", "one error"),
        failed("PRO-27", "another error"),
        failed("PRO-12", "one error"),
        failed("TOK-02", accepted="planned"),
        failed("TOK-01", "it got 403", "low"),
        failed(repeat),
        failed("TOK-06"),
        *(failed(each, "a message must succeed", "low", "succeeds") for each in ("AZN-03", "AZN-04")),
    )
    found = findings_in(report)
    assert [each.ids for each in found[:2]] == [["TOK-06"], [repeat, "TOK-01"]]
    assert sorted(each.ids for each in found[2:-1]) == [["AZN-03", "AZN-04"], ["PRO-12"], ["PRO-17", "PRO-27"]]
    assert (found[-1].ids, verdict(report)) == (["TOK-02"], "6 findings: 3 critical, 3 low (1 accepted).")


def test_a_wrong_status_is_not_given_the_gain_or_the_score_of_a_breach():
    for severity, rule_id, score in (("critical", "TOK-02", "9.5"), ("low", "TOK-02/low", "2.0")):
        report = report_of(failed("TOK-02", severity=severity))
        [rule] = json.loads(sarif.render(report))["runs"][0]["tool"]["driver"]["rules"]
        assert (rule["id"], rule["properties"]["security-severity"]) == (rule_id, score)
        assert (CHECKS["TOK-02"].gain in " ".join(printed(report).split())) == (severity == "critical")


def test_the_terminal_stays_short_if_every_check_fails_unless_it_is_verbose(monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    report = report_of(*(failed(each, f"{each} found its own fault") for each in CHECKS))
    assert len(printed(report).splitlines()) < 60
    assert set(re.findall(r"(\S+) found its own fault", printed(report, verbose=True))) == set(CHECKS)


def test_a_run_of_few_checks_says_so_and_names_the_best_next_step():
    lacking = [ended(each, "not_run", "give [mocks]") for each in ("DLG-01", "DLG-02", "CRD-03")]
    lacking += [ended(each, "not_run", "give [clients.first]") for each in ("TOK-01", "TOK-02")]
    report = report_of(ended("CRD-02", "pass"), *lacking, left_out=4)
    assert [each.reason for each in by_reason(report, "not_run")] == ["give [clients.first]", "give [mocks]"]
    with_clients = by_reason(replace(report, supplied={"clients"}), "not_run")[0]
    assert (with_clients.reason, with_clients.needing_more) == ("give [mocks]", 0)
    for text in (printed(report), html.render(report), sarif.render(report)):
        assert "This is a partial result: 1 of the 10 checks passed or failed" in text
    assert coverage_warning(report_of(ended("CRD-02", "pass"), ended("CRD-14", "absent"))) == ""
    assert verdict(report_of(ended("CRD-14", "absent"))) == "No check ran."


def test_a_cause_comes_first_in_every_format_and_stands_for_its_checks():
    cause = Cause("login:first", "the login failed", "Correct the secret.", step("refused"))
    report = report_of(failed("TOK-06"), ended("TOK-02", "not_run", "see the cause", cause=cause.id), causes=[cause])
    for text in (printed(report), html.render(report)):
        assert text.index("Correct the secret.") < text.index("TOK-06")
    assert "see the cause" not in printed(report)
    suite = ElementTree.fromstring(junit.render(report)).find("testsuite")
    first = suite.find("testcase/failure")
    assert (suite.get("tests"), suite.get("failures"), first.get("message")) == ("3", "2", "the login failed")
    [run] = json.loads(sarif.render(report))["runs"]
    assert [each["ruleId"] for each in run["results"]] == ["cause/login:first", "TOK-06"]
    assert run["invocations"][0]["executionSuccessful"] is False


def test_a_sarif_result_keeps_its_fingerprint_and_is_suppressed_only_if_it_is_accepted():
    def result(*results):
        return json.loads(sarif.render(report_of(*results)))["runs"][0]["results"][0]

    first, again, other = (
        result(failed("PRO-17", "task 1")),
        result(failed("PRO-27", "task 2")),
        result(failed("PRO-12")),
    )
    assert first["partialFingerprints"] == again["partialFingerprints"] != other["partialFingerprints"]
    assert first["locations"][0]["physicalLocation"]["artifactLocation"] == {"uri": "agent.example"}
    [suppression] = result(failed("PRO-17", accepted="planned"))["suppressions"]
    assert (first["suppressions"], suppression["justification"]) == ([], "planned")


def test_a_targets_text_is_no_markup_link_or_ci_command(tmp_path):
    ids = ("TOK-01", "TOK-02", "TOK-06", "PRO-11", "PRO-21")
    results = [*(failed(each, f"{each} {HOSTILE}") for each in ids), ended("CRD-14", "absent", HOSTILE)]
    report = report_of(*results, causes=[Cause("card", HOSTILE, HOSTILE, step(HOSTILE))])
    for verbose in (False, True):
        text = printed(report, verbose=verbose)
        assert ("[bold]" in text, re.findall(r"(?m)^\s*::|##(?:vso)?\[", text)) == (True, [])
    for result in json.loads(sarif.render(report))["runs"][0]["results"]:
        assert r"\[a\](https://x.invalid) {{0}}" in result["message"]["text"]
    (page := tmp_path / "report.html").write_text(html.render(report), encoding="utf-8")
    with chromium() as tab:
        tab.set_viewport_size({"width": 375, "height": 700})
        tab.goto(page.as_uri())
        assert (tab.locator("img").count(), tab.evaluate("document.documentElement.scrollWidth")) == (0, 375)
        assert tab.locator(".finding .badge").all_inner_texts() == ["blocked", *["critical"] * 3, "low"]


@pytest.mark.parametrize(
    ("request_text", "words"),
    [
        ("GET /a\nhost: agent.example\nuser-agent: a2a-conformance", ["https://agent.example/a"]),
        ("GET /a/../b\nhost: x.invalid", ["--path-as-is", "https://agent.example/a/../b", "-H", "host: x.invalid"]),
        ("DELETE /[1-9]\norigin:", ["--globoff", "-X", "DELETE", "https://agent.example/[1-9]", "-H", "origin;"]),
        ("POST /$(id)\ncontent-length: 7\n\n@a'`id`", ["https://agent.example/$(id)", "--data-raw", "@a'`id`"]),
        ("POST /\n\nlong… (9 more characters)", None),
        ("POST /\n\n(sent in chunks)", None),
        ("GET @x.invalid/", None),
    ],
)
def test_a_command_sends_the_request_as_shown_or_is_left_out(request_text, words):
    shown = replace(step(""), request=request_text)
    assert shlex.split(curl_command(shown)) == (["curl", "-i", *words] if words else [])
    assert curl_command(replace(shown, origin="")) == ""
