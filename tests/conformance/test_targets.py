"""These tests run the suite against other targets: a bare agent, and dead, refusing or hostile servers."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from a2a_gateway.demo.agents import DemoPricingAgent, agent_app, serving, signed_card
from a2a_gateway.demo.process import free_port
from a2a_gateway.jose.keys import generate_pem
from conformance.catalog import all_checks
from tests.harness.agents import SdkAgent, plain_card
from tests.harness.conformance import conformance
from tests.harness.stock import chromium

ROOT = Path(__file__).parents[2]
MEMORY_CHECKS = ["MEM-01", "MEM-02", "MEM-03", "MEM-04"]
MARKUP = '<img src=x onerror="document.title=1"><script>document.title=1</script>]]>\x1b[2J\u202e\ud800[bold] é'


def bare_app(url):
    card = signed_card("Pricing", url, generate_pem(), "kid")
    card.ClearField("signatures")
    return agent_app(card, DemoPricingAgent())


def answering(status, body, card_url=None, **card):
    """Serve a target that has a card, and gives the same response to every other request."""

    def make_app(url):
        async def serve(request):
            if request.url.path.endswith("agent-card.json"):
                return JSONResponse(plain_card(card_url or url, **card))
            return JSONResponse(None, status) if body is None else Raw(body(request), status)

        return Starlette(routes=[Route("/{any:path}", serve, methods=["GET", "POST", "DELETE"])])

    return serving(make_app)


class Raw(JSONResponse):
    def render(self, content):
        return json.dumps(content).encode()


def target_file(folder, url, more=""):
    clients = "".join(f'{role} = {{ token_env = "TOKEN" }}\n' for role in ("first", "second", "denied", "slow"))
    (folder / "target.toml").write_text(f'url = "{url}"\n{more}\n[clients]\n{clients}')
    return folder / "target.toml"


@pytest.fixture(scope="module")
def bare():
    with serving(bare_app) as url:
        yield url


def test_a_bare_sdk_agent_fails_what_it_should_and_is_told_what_to_do(bare, tmp_path):
    ran = conformance("run", bare, "--json", "--junit", tmp_path / "junit.xml")
    assert (ran.code, ran.having("error"), len(ran.checks)) == (1, [], len(all_checks()))
    assert (ran.having("fail"), ran.causes) == (["CRD-01"], {"no-authentication": "critical"})
    explained = {check_id for check_id, check in ran.checks.items() if check["cause"]}
    assert explained >= {"NET-03", "NET-04", "NET-05", "TOK-01", "TOK-02", "TOK-06", "AZN-03", "AZN-04"}
    assert "[mocks]" in ran.checks["AZN-05"]["reason"]
    assert ran.having("pass") == ["CRD-02", "PRO-11", "PRO-12", "PRO-13", "PRO-17", "PRO-18"]
    assert ran.checks["CRD-01"]["reason"] == "the card is not signed"
    assert "[clients.first]" in ran.checks["TOK-12"]["reason"]
    assert "To mend it: Sign the card" in " ".join(ran.err.split())
    suite = ElementTree.parse(tmp_path / "junit.xml").find("testsuite")
    assert (suite.get("failures"), int(suite.get("tests")) - int(suite.get("skipped"))) == ("2", 8)


@pytest.mark.parametrize(
    ("binding", "version", "digit"), [("HTTP+JSON", "1.0", 2), ("JSONRPC", "0.3", 3), ("HTTP+JSON", "0.3", 4)]
)
def test_the_protocol_checks_agree_with_the_official_sdk_on_the_other_wires(binding, version, digit, tmp_path):
    with SdkAgent(binding, version) as agent:
        (tmp_path / "keys.json").write_text(f'{{"keys": [{agent.public_jwk}]}}')
        (tmp_path / "target.toml").write_text(f'url = "{agent.url}"\ncard_keys = "keys.json"')
        chosen = ["CRD-01", *(f"PRO-{digit}{number}" for number in (1, 2, 3))]
        ran = conformance("run", "--target", tmp_path / "target.toml", "--json", "--only", ",".join(chosen))
    assert (ran.code, ran.having("pass")) == (0, chosen), ran.err


def test_a_url_alone_runs_what_needs_no_credentials(gateway):
    ran = conformance("run", gateway.url, "--json")
    anonymous = [check.id for check in all_checks() if not check.needs and check.id != "NET-01"]
    assert (ran.code, ran.having("pass"), ran.checks["TOK-01"]["outcome"]) == (0, anonymous, "not_run"), ran.err


def test_a_client_with_no_right_to_memory_is_told_what_to_permit(gateway, tmp_path):
    (tmp_path / "secret").write_text(gateway.add_client(name="no-memory").secret)
    (tmp_path / "target.toml").write_text(f"""
        url = "{gateway.url}"
        memory_url = "{gateway.url}/agents/store/"
        clients.second = {{ id = "no-memory", secret_file = "secret" }}
    """)
    ran = conformance("run", "--target", tmp_path / "target.toml", "--json", "--only", "MEM")
    assert (ran.code, ran.having("not_run")) == (1, MEMORY_CHECKS), ran.err
    assert "permit the client `second` memory.remember" in ran.checks["MEM-01"]["reason"]


def test_a_dead_target_passes_nothing():
    ran = conformance("run", f"http://127.0.0.1:{free_port()}", "--json", "--profile", "strict")
    assert (ran.code, len(ran.having("not_run")), ran.causes) == (1, len(all_checks()), {"unreachable": None})
    assert "Connection refused" in ran.checks["TOK-01"]["reason"]


@pytest.mark.parametrize("status", [401, 403])
def test_a_target_that_refuses_everything_passes_nothing(status, tmp_path):
    bearer = {"securitySchemes": {"b": {}}, "securityRequirements": [{"schemes": {"b": {}}}]}
    with answering(status, None, **bearer) as url:
        assert conformance("run", url, "--json").having("pass") == []
        file = target_file(tmp_path, url, f'memory_url = "{url}"')
        ran = conformance("run", "--target", file, "--json", TOKEN="a-good-token")
    assert (ran.code, ran.having("pass"), ran.having("error")) == (1, [], [])
    assert set(MEMORY_CHECKS) <= set(ran.having("absent"))
    assert ran.causes == {"message": None}
    assert f"from the client `first` must succeed, and got HTTP {status}" in ran.checks["TOK-02"]["reason"]


def test_it_goes_nowhere_that_the_target_points_to(webhook, tmp_path):
    with answering(200, lambda _: {}, card_url=webhook.url) as url:
        ran = conformance("run", "--target", target_file(tmp_path, url), "--json", TOKEN="a-good-token")
    assert (webhook.posts, ran.having("pass"), ran.code, ran.causes) == ([], [], 1, {"card": None})
    assert "only URLs at another origin" in ran.checks["TOK-01"]["reason"]


def test_what_a_target_says_stays_text_and_secrets_stay_out_of_every_report(tmp_path):
    secret, page, junit = "s3cret-of-the-team", tmp_path / "report.html", tmp_path / "junit.xml"

    def echo(request):
        return {"error": {"code": 1, "message": f"{MARKUP} {request.headers.get('authorization')}"}}

    with answering(400, echo) as url:
        options = ("--only", "TOK-02", "--html", page, "--junit", junit, "--json")
        ran = conformance("run", "--target", target_file(tmp_path, url), *options, TOKEN=secret)
        plain = conformance("run", url, "--only", "DSC-02", PYTHONIOENCODING="ascii")
    assert "[bold] \\xe9" in " ".join(plain.out.split())
    for report in (ran.out, ran.err, page.read_text(), junit.read_text()):
        assert ("[redacted]" in report, secret in report, "\x1b" in report, "\u202e" in report) == (True, *[False] * 3)
    assert "<script>document.title=1</script>]]>\\x1b" in ElementTree.parse(junit).find(".//failure").get("message")
    with chromium() as tab:
        requested = []
        tab.on("request", lambda request: requested.append(request.url))
        tab.goto(page.as_uri())
        assert (tab.title(), tab.locator("img, script").count(), len(requested)) == ("A2A conformance report", 0, 1)
        assert "<script>document.title=1</script>" in tab.locator(".finding").first.inner_text()
        tab.locator("a.chip:visible", has_text="TOK-02").first.click()
        assert "RFC 9068" in tab.locator("#TOK-02").inner_text()


def test_accepted_failures_stay_failures_and_do_not_fail_the_run(bare, tmp_path):
    accepted, junit = tmp_path / "accepted.txt", tmp_path / "junit.xml"
    accepted.write_bytes("# known\r\ncrd-01  signing is planned\r\nPRO-11\r\n".encode("utf-16"))
    ran = conformance("run", bare, "--json", "--accept", accepted, "--only", "CRD-01,PRO-11", "--junit", junit)
    assert (ran.code, ran.having("fail"), ran.checks["CRD-01"]["accepted"]) == (0, ["CRD-01"], "signing is planned")
    assert "no longer failing\n  PRO-11" in ran.err
    assert ElementTree.parse(junit).find("testsuite").get("failures") == "0"
    assert conformance("run", bare, "--accept", accepted, "--only", "CRD-01,DSC-02").code == 1


def test_the_accepted_failures_of_an_open_target_are_no_cause(bare, tmp_path):
    (tmp_path / "accepted.txt").write_text("NET-03 it is a public agent")
    ran = conformance("run", bare, "--json", "--accept", tmp_path / "accepted.txt", "--only", "NET-03")
    assert (ran.code, ran.having("fail"), ran.causes) == (0, ["NET-03"], {})


def test_plain_pytest_runs_it_too(bare, tmp_path):
    options = ["conformance/", "--url", bare, "--only=CRD-01,CRD-02,CRD-14", f"--report-json={tmp_path / 'out.json'}"]
    done = subprocess.run([sys.executable, "-m", "pytest", *options], cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, "1 failed, 1 passed, 1 skipped" in done.stdout) == (1, True), done.stdout + done.stderr
    outcomes = [check["outcome"] for check in json.loads((tmp_path / "out.json").read_text())["checks"]]
    assert outcomes == ["fail", "pass", "absent"]
