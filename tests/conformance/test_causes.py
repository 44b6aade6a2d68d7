"""A fault that many checks share is reported once, with its fix, and the checks that it stops are not run."""

import itertools
import socket
from contextlib import ExitStack

import httpx
import pytest
from starlette.datastructures import Headers
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse

from a2a_gateway.demo.agents import serving
from a2a_gateway.demo.process import free_port
from conformance import diagnosis
from tests.harness.agents import SdkAgent, plain_card
from tests.harness.conformance import checked
from tests.harness.sdk_mcp_server import sdk_mcp_server

KEY = "first-key-0123456789"
CLIENT = '\nclients.first.api_key_file = "key"\n'
CHOSEN = "NET-03 TOK-01 TOK-02 PRO-11 PRO-12"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(diagnosis, "RECOVERY_SECONDS", 0)
    (tmp_path / "key").write_text(KEY)
    (tmp_path / "wrong").write_text("wrong-0123456789")
    return tmp_path


def behind(answer=lambda _: None):
    """Return an SDK agent that wants the key. `answer` may give a response to a call in the agent's place."""

    def wrap(app):
        async def guard(scope, receive, send):
            has_key = Headers(scope=scope).get("authorization") == f"Bearer {KEY}"
            card = app if scope["path"].startswith("/.well-known/") else JSONResponse(plain_card(agent.url))
            guarded = answer(scope) or (app if has_key else JSONResponse({}, 401))
            await (card if scope["path"].endswith(".json") else guarded)(scope, receive, send)

        return guard

    agent = SdkAgent(wrap=wrap)
    return agent


def sole_cause(report):
    """Return the report's one cause, which must be why each check that did not pass was not run."""
    (cause,) = report.causes
    assert {(each.outcome, each.cause) for each in report.results if each.outcome != "pass"} == {("not_run", cause.id)}
    return cause


def test_a_working_target_has_no_cause(folder):
    with behind() as agent:
        report = checked(folder, f'url = "{agent.url}"{CLIENT}', CHOSEN)
    assert (report.having("pass"), report.causes) == (CHOSEN.split(), [])


@pytest.mark.parametrize(
    ("answer", "more", "cause_id", "problem", "fix"),
    [
        (JSONResponse({}, 404), "", "card", "there is no Agent Card", "--card FILE"),
        (JSONResponse({}, 401), "", "card", "needs a credential", "api_key_env"),
        (JSONResponse({}, 403), CLIENT, "card", "even to the client `first`", "`header`"),
        (HTMLResponse("<p>Welcome"), "", "card", "is not an Agent Card", "--card FILE"),
        (JSONResponse(plain_card("https://inner.invalid/")), "", "card", "https://inner.invalid/", "`origins`"),
        (JSONResponse({}, 429, {"Retry-After": "0"}), "", "rate-limit", "rate limit", "Raise"),
        (JSONResponse({}, 502), "", "card", "HTTP 502", "are running"),
        (RedirectResponse("https://sso.invalid/?s=1"), "", "unreachable", "to https://sso.invalid/", "no redirect"),
    ],
)
def test_a_card_that_cannot_be_read_is_one_cause(folder, answer, more, cause_id, problem, fix):
    with serving(lambda _: answer) as url:
        report = checked(folder, f'url = "{url}"{more}', CHOSEN)
    cause = sole_cause(report)
    assert (cause.id, problem in cause.problem, fix in cause.fix, report.having("pass")) == (cause_id, True, True, [])
    assert cause.step.request.startswith("GET /.well-known/agent-card.json")


def test_https_to_a_plain_port_says_so(folder):
    with serving(lambda _: JSONResponse({})) as url:
        cause = sole_cause(checked(folder, f'url = "{url.replace("http", "https")}"', CHOSEN))
    assert (cause.id, cause.fix) == ("unreachable", "The port speaks no TLS, so begin the URL with http.")


def test_a_silent_target_is_waited_for_once(folder, monkeypatch):
    monkeypatch.setattr("conformance.client.http.HttpClient.open.__wrapped__.__defaults__", (0.05,))
    with socket.create_server(("127.0.0.1", 0)) as silent:
        report = checked(folder, f'url = "http://127.0.0.1:{silent.getsockname()[1]}/"', CHOSEN)
    assert ("firewall" in sole_cause(report).fix, sum(each.requests for each in report.results)) == (True, 1)


def test_a_wrong_key_is_one_cause(folder):
    with behind() as agent:
        report = checked(folder, f'url = "{agent.url}"\nclients.first.api_key_file = "wrong"', CHOSEN)
    cause = sole_cause(report)
    assert (cause.id, "[clients.first]" in cause.fix, report.having("pass")) == ("message", True, [])


def test_another_clients_wrong_key_stops_only_the_checks_that_use_it(folder):
    with behind() as agent:
        text = f'url = "{agent.url}"{CLIENT}clients.second.api_key_file = "wrong"'
        report = checked(folder, text, "AZN-03 AZN-04 PRO-11")
    assert (sole_cause(report).id, report.having("pass")) == ("login:second", ["PRO-11"])


def test_a_failed_login_is_one_cause_and_is_not_repeated(gateway, folder):
    (folder / "right").write_text(gateway.add_client(name="logs-in").secret)
    text = f'url = "{gateway.url}"\nclients.first = {{ id = "logs-in", secret_file = "%s" }}'
    report = checked(folder, text % "wrong", "DSC-03 CLI-01 CLI-02 CLI-07")
    cause = sole_cause(report)
    assert (cause.id, "invalid_client" in cause.problem, report.having("pass")) == ("login:first", True, ["DSC-03"])
    assert [each.requests for each in report.results[2:]] == [0, 0]
    assert checked(folder, text % "right", "CLI-07").having("pass") == ["CLI-07"]


def test_a_target_that_stops_in_the_middle_keeps_what_it_has_passed(folder):
    with ExitStack() as stack:
        text = f'url = "{stack.enter_context(behind()).url}"{CLIENT}'
        report = checked(folder, text, CHOSEN, after_each=lambda _: stack.close())
    cause = sole_cause(report)
    assert (cause.id, "before TOK-01 ended" in cause.problem, report.having("pass")) == ("stopped", True, ["NET-03"])


def test_a_target_that_answers_500_after_it_has_worked_has_stopped(folder):
    ended, crashed = [], JSONResponse({}, 500)
    with behind(lambda _: crashed if ended else None) as agent:
        text = f'url = "{agent.url}"{CLIENT}'
        assert sole_cause(checked(folder, text, CHOSEN, after_each=ended.append)).id == "stopped"
        assert sole_cause(checked(folder, text, CHOSEN)).id == "message"


def test_an_open_mcp_server_that_a_delete_crashes_has_two_causes_and_no_other_finding(folder):
    methods = set()

    def crashing(app):
        async def serve(scope, receive, send):
            await (JSONResponse({}, 500) if "DELETE" in methods else app)(scope, receive, send)
            methods.add(scope.get("method"))

        return serve

    # The server of the MCP SDK 1.9.4 does this.
    with sdk_mcp_server(revision="2025-06-18", wrap=crashing) as server:
        report = checked(folder, f'mcp_url = "{server.url}"', "TOK-01 MCP-30 MCP-32")
    assert ([each.id for each in report.causes], report.having("fail")) == (["no-authentication", "stopped"], [])


@pytest.mark.parametrize("client", ["", CLIENT])
def test_a_200_that_is_not_the_agents_answer_lets_nobody_in(folder, client):
    with behind(lambda _: JSONResponse({})) as agent:
        report = checked(folder, f'url = "{agent.url}"{client}', "NET-03 NET-05 TOK-01")
    assert {each.severity for each in report.results if each.outcome == "fail"} <= {"low"}
    assert (report.having("pass"), report.is_success) == ([], False)


def test_a_message_that_is_answered_with_the_card_was_not_accepted(folder):
    with behind(lambda scope: JSONResponse(plain_card()) if scope["query_string"] else None) as agent:
        assert checked(folder, f'url = "{agent.url}"{CLIENT}', "NET-05").having("pass") == ["NET-05"]


def test_a_target_that_hangs_in_the_middle_is_not_waited_for_at_each_request(folder, monkeypatch):
    sent = []

    def time_out(_, request):
        sent.append(request)
        raise httpx.ReadTimeout("timed out")

    with behind() as agent:
        hang = lambda _: monkeypatch.setattr(httpx.HTTPTransport, "handle_request", time_out)  # noqa: E731
        report = checked(folder, f'url = "{agent.url}"{CLIENT}', CHOSEN, after_each=hang)
    assert (sole_cause(report).id, len(sent)) == ("stopped", 4)


def test_a_rate_limit_in_the_middle_is_one_cause_and_the_run_goes_on(folder):
    ended, limited = [], JSONResponse({}, 429, {"Retry-After": "0"})
    with behind(lambda _: limited if len(ended) in (1, 2) else None) as agent:
        report = checked(folder, f'url = "{agent.url}"{CLIENT}', CHOSEN, after_each=ended.append)
    assert (sole_cause(report).id, report.having("not_run")) == ("rate-limit", ["TOK-01", "TOK-02"])


def test_a_valid_request_that_fails_only_in_one_check_is_that_checks_failure(folder):
    is_local = lambda scope: "x-real-ip" in Headers(scope=scope) and "authorization" in Headers(scope=scope)  # noqa: E731
    with behind(lambda scope: JSONResponse({}, 500) if is_local(scope) else None) as agent:
        report = checked(folder, f'url = "{agent.url}"{CLIENT}', CHOSEN)
    assert (report.having("fail"), report.having("not_run"), report.causes) == (["NET-03"], [], [])


def test_what_got_through_stays_a_failure_beside_a_cause(folder):
    leak = JSONResponse({"jsonrpc": "2.0", "id": 1, "result": {"message": {"parts": [{"text": "hi"}]}}})
    answers = itertools.chain([leak], itertools.repeat(None))
    with behind(lambda scope: next(answers) if scope["method"] == "POST" else None) as agent:
        report = checked(folder, f'url = "{agent.url}"\nclients.first.api_key_file = "wrong"', "NET-03 PRO-11")
    assert (report.having("fail"), [each.id for each in report.causes]) == (["NET-03"], ["message"])
    assert report.results[0].reason == "a message without a token was accepted"


def test_mocks_that_the_target_does_not_reach_are_one_cause(folder):
    with behind() as agent:
        mocks = f'ports = {[free_port() for _ in range(3)]}, keys = "keys", route = "{agent.url}{{name}}/"'
        text = f'url = "{agent.url}"{CLIENT}mocks = {{ {mocks}, agents = ["echo"] }}'
        report = checked(folder, text, "DLG-01 DLG-02 PRO-11")
    cause = sole_cause(report)
    assert (cause.id, "the suite's `echo`" in cause.problem, report.having("pass")) == ("mocks", True, ["PRO-11"])


def test_a_target_that_ignores_its_clients_keys_is_one_critical_finding(folder):
    with SdkAgent() as agent:
        report = checked(folder, f'url = "{agent.url}"{CLIENT}', CHOSEN)
    cause = sole_cause(report)
    assert (cause.id, cause.severity, report.having("pass")) == ("no-authentication", "critical", ["PRO-11", "PRO-12"])
    assert ("authorization" in cause.step.request, cause.step.response.startswith("HTTP 200")) == (False, True)


def test_a_wrong_mcp_url_beside_a_working_agent_is_one_cause(folder):
    with behind() as agent:
        text = f'url = "{agent.url}"\nmcp_url = "{agent.url}nowhere"{CLIENT}'
        report = checked(folder, text, "NET-06 PRO-11")
    assert (sole_cause(report).id, report.having("pass")) == ("message:mcp", ["PRO-11"])
