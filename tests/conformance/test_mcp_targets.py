"""These tests run the suite against targets that are only MCP servers: the official SDK's, and this gateway's /mcp."""

from contextlib import ExitStack

import pytest
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse

from a2a_gateway.demo.agents import serving
from a2a_gateway.demo.process import free_port
from conformance.catalog import all_checks
from conformance.check_definition import AREAS
from conformance.errors import A2aAbsent
from conformance.interrupts import InterruptHandler
from conformance.run_setup import RunOptions, open_run
from conformance.runner import CheckRunner
from tests.harness.conformance import CheckedReport, checked
from tests.harness.sdk_mcp_server import CLIENTS, TOKENS, ListedTokens, sdk_mcp_server

EVERY_AREA = " ".join(AREAS)
SESSION_CHECKS = ["MCP-30", "MCP-31", "MCP-32", "MCP-33"]
TOKEN_CHECKS = ["NET-03", "NET-04", "NET-05", "NET-06", "NET-08", "DSC-01", "DSC-02", "TOK-01", "TOK-02"]
SDK_LIMIT = "stated.message_bytes = 4194304\n"


@pytest.fixture(autouse=True)
def tokens(monkeypatch):
    for name, token in TOKENS.items():
        monkeypatch.setenv(name, token)


def reasons(report, outcome):
    return {result.check.id: result.reason for result in report.results if result.outcome == outcome}


def causes(report):
    return [cause.id for cause in report.causes]


def results_of(run, chosen):
    runner = CheckRunner(run, report := CheckedReport("", "", ""), {}, lambda _: None, runs_strict_checks=True)
    for check in all_checks():
        if check.id in chosen:
            runner.run_check(check)
    return report


def test_an_open_sdk_server_has_one_finding_and_none_of_its_tools_is_called(tmp_path):
    with sdk_mcp_server() as server:
        report = checked(tmp_path, f'mcp_url = "{server.url}"', EVERY_AREA)
    assert (causes(report), report.having("fail"), report.having("error")) == (["no-authentication"], [], [])
    assert ({"NET-06", "MCP-32", "MCP-33"} <= set(report.having("pass")), server.calls) == (True, [])
    absent = reasons(report, "absent")
    assert {absent[each] for each in ("CRD-01", "CRD-10", "AZN-03", "CNT-01", "MEM-01", "GRP-11", "PRO-11")} == {
        str(A2aAbsent())
    }


@pytest.mark.parametrize(
    ("revision", "options"),
    [
        (None, {}),
        ("2025-11-25", {}),
        ("2025-06-18", {"json_response": True}),
        ("2025-03-26", {"stateless_http": True}),
    ],
)
def test_an_sdk_server_that_verifies_tokens_is_checked_in_its_own_revision(revision, options, tmp_path):
    tool = 'mcp_tool = "greet"\nmcp_arguments.who = "you"\n' if revision else ""
    with sdk_mcp_server(ListedTokens(), revision, **options) as server:
        report = checked(tmp_path, f'mcp_url = "{server.url}"\n{tool}{CLIENTS}{SDK_LIMIT}', EVERY_AREA)
    assert report.having("pass") == TOKEN_CHECKS + ([] if "stateless_http" in options else SESSION_CHECKS)
    # Both are true of this server: it reads only the first of two headers, and its issuer has no metadata.
    assert reasons(report, "fail") == {"TOK-11": "two headers, the good one first was accepted"}
    assert (causes(report), report.having("error")) == (["issuer"], [])
    assert (set(server.calls), "MCP-01" in report.having("absent")) == ({"you"} if tool else set(), bool(revision))
    assert (revision or "2026-07-28") in server.revisions


def test_a_server_that_cannot_tell_its_callers_apart_shares_their_sessions(tmp_path):
    with sdk_mcp_server(ListedTokens(client="everyone")) as server:
        report = checked(tmp_path, f'mcp_url = "{server.url}"\n{CLIENTS}', "MCP-30 MCP-31")
    assert report.having("pass") == ["MCP-30"]
    assert reasons(report, "fail")["MCP-31"].startswith("a list by another caller in the session was accepted")


def test_a_forged_token_that_gets_a_session_is_a_critical_finding(tmp_path):
    class AnyToken(ListedTokens):
        async def verify_token(self, token):
            return (await super().verify_token(TOKENS["FIRST"])).model_copy(update={"client_id": token})

    with sdk_mcp_server(AnyToken(), "2025-06-18") as server:
        [result] = checked(tmp_path, f'mcp_url = "{server.url}"\n{CLIENTS}', "TOK-02").results
    assert (result.reason, result.severity) == ("a token with one character changed was accepted", "critical")


@pytest.mark.parametrize(("verifier", "path"), [(None, "/tools"), (ListedTokens(), "/mcp")])
def test_a_url_that_turns_out_to_serve_mcp_is_checked_as_that(verifier, path):
    with sdk_mcp_server(verifier, streamable_http_path=path) as server, ExitStack() as stack:
        url = server.url.replace("/mcp", path)
        run = open_run(RunOptions(url=url), stack, InterruptHandler(), strict=False)
        report = results_of(run, ["DSC-02", "CRD-01"])
    assert (run.target.mcp_url, report.having("absent")) == (url, ["CRD-01"])
    assert (report.having("pass"), causes(report)) == ((["DSC-02"], []) if verifier else ([], ["no-authentication"]))


def test_a_session_that_a_bad_request_has_broken_fails_no_later_check(tmp_path):
    broken = set()

    def fragile(inner):
        async def app(scope, receive, send):
            headers = dict(scope.get("headers", []))
            if int(headers.get(b"content-length", 0)) > 5000:
                broken.add(headers[b"mcp-session-id"])
            await (JSONResponse({}, 500) if headers.get(b"mcp-session-id") in broken else inner)(scope, receive, send)

        return app

    with sdk_mcp_server(ListedTokens(), "2025-03-26", fragile) as server:
        report = checked(tmp_path, f'mcp_url = "{server.url}"\n{CLIENTS}', "NET-08 TOK-01")
    assert (report.having("fail"), report.having("pass"), causes(report)) == (["NET-08"], ["TOK-01"], [])


def test_a_redirect_that_adds_a_slash_is_followed(tmp_path):
    def redirecting(app):
        return lambda scope, *more: (RedirectResponse("/mcp/") if scope.get("path") == "/mcp" else app)(scope, *more)

    with sdk_mcp_server(
        ListedTokens(), wrap=lambda app: asgi(redirecting(app)), streamable_http_path="/mcp/"
    ) as server:
        report = checked(tmp_path, f'mcp_url = "{server.url}"\n{CLIENTS}', "TOK-01 MCP-30")
    assert report.having("pass") == ["TOK-01", "MCP-30"]


def asgi(function):
    async def app(scope, receive, send):
        await function(scope, receive, send)

    return app


@pytest.mark.parametrize(
    "answer",
    [
        JSONResponse({}, 401, {"WWW-Authenticate": "Bearer"}),
        JSONResponse({}, 403),
        JSONResponse({"jsonrpc": "2.0", "id": 1, "error": {"code": -32000, "message": "No."}}),
        HTMLResponse("<p>Sign in.</p>"),
    ],
    ids=["401", "403", "an error", "a page"],
)
def test_a_server_that_refuses_everything_passes_nothing(answer, tmp_path):
    with serving(lambda _: asgi(answer)) as url:
        report = checked(tmp_path, f'mcp_url = "{url}mcp"\n{CLIENTS}', EVERY_AREA)
    assert (report.having("pass"), report.having("error"), causes(report)) == ([], [], ["message"])


def test_a_dead_server_passes_nothing(tmp_path):
    report = checked(tmp_path, f'mcp_url = "http://127.0.0.1:{free_port()}/mcp"\n{CLIENTS}', EVERY_AREA)
    assert (causes(report), len(report.having("not_run"))) == (["unreachable"], len(report.results))


@pytest.fixture(scope="module")
def gateway_target(gateway, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mcp-only")
    client = gateway.add_client("--group", "agents")
    (folder / "secret").write_text(client.secret)
    text = f'mcp_url = "{gateway.url}/mcp"\nclients.first = {{ id = "{client.name}", secret_file = "secret" }}'
    (folder / "target.toml").write_text(text)
    return folder / "target.toml"


@pytest.mark.parametrize("revision", ["", "2025-06-18"])
def test_this_gateway_passes_as_a_target_that_is_only_an_mcp_server(gateway_target, revision):
    """In a revision with sessions, each DPoP proof must go with one request of the handshake."""
    chosen = ["NET-05", "NET-06", "DSC-01", "TOK-01", "TOK-11", "CLI-06", "POP-01", "POP-03", "MCP-30"]
    with ExitStack() as stack:
        run = open_run(RunOptions(target_file=gateway_target), stack, InterruptHandler(), strict=False)
        run.mcp.revision = revision
        report = results_of(run, chosen)
    assert report.having("pass") == chosen, [(each.check.id, each.reason) for each in report.results]
