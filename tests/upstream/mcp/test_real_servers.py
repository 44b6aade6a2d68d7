"""What an admin and a caller see of servers that do not behave as the newest SDK's."""

import asyncio
import sys
import tomllib

import pytest
from starlette.responses import Response

from a2a_gateway.demo.agents import serving
from tests.harness.gateway import wait_until
from tests.harness.markers import HIDDEN, SECRET
from tests.harness.oauth import unique
from tests.harness.tools import LABEL, call_tool, definition, refusal_of, text_result
from tests.upstream.mcp import notifying_server
from tests.upstream.mcp.older_server import OlderServer, answer

LINK = {"mode": "url", "elicitationId": "e1", "url": "https://crm.example/connect", "message": f"Connect.{HIDDEN}"}


@pytest.fixture
def server():
    with OlderServer().reset().running() as server:
        yield server


@pytest.fixture
def add(gateway):
    def add(*arguments):
        names.append(unique("real"))
        added = gateway.cli("tool", "add", names[-1], *arguments)
        trust = tomllib.loads((gateway.home / "policy/trust.toml").read_text())
        return names[-1], added.out + added.err, trust.get("tools", {}).get(names[-1])

    names = []
    yield add
    for name in names:
        gateway.cli("tool", "remove", name)


@pytest.fixture
def sse_url():
    with serving(lambda _: notifying_server.build().sse_app()) as url:
        yield url


def test_add_finds_http_sse(sse_url, add, alice):
    name, _, entry = add(f"{sse_url}sse")
    result = call_tool(alice, f"{name}.change").json()["result"]
    assert (entry["transport"], result["content"][0]["text"]) == ("sse", "changed")
    assert "HTTP 404; is that its MCP endpoint?" in add(f"{sse_url}elsewhere")[1]


def test_add_finds_the_last_slash_and_that_a_server_takes_no_token(add, alice, server):
    server.before = lambda request: Response(status_code=401) if "authorization" in request.headers else None
    server.tools = [definition(inputSchema={"type": "object", "properties": {"a": {"type": "str"}}})]
    name, said, entry = add(server.url.removesuffix("/"))
    assert (entry["url"], entry["send_token"], 'not checked: the arguments "a"' in said) == (server.url, False, True)
    assert call_tool(alice, f"{name}.echo", {"a": 1}).json()["result"]["content"][0]["text"] == "done"


def test_a_server_gets_two_headers_and_without_them_add_names_the_options(add, alice, server, tmp_path):
    def check(request):
        is_known = (request.headers.get("api-key"), request.headers.get("app-key")) == ("first", "second")
        return None if is_known else Response(status_code=401)

    server.before, options = check, []
    for header, value in (("Api-Key", "first"), ("App-Key", "second")):
        (tmp_path / value).touch(0o600)
        (tmp_path / value).write_text(value)
        options += ["--header", header, "--secret-file", tmp_path / value]
    _, said, entry = add(server.url)
    assert (entry, "HTTP 401" in said, "--header" in said) == (None, True, True)
    assert refusal_of(call_tool(alice, f"{add(server.url, *options)[0]}.echo")) is None


def test_a_failure_says_whether_the_tool_may_have_run_and_the_servers_text_is_guarded(add, alice, server):
    def failure(reply):
        server.on["tools/call"] = lambda call, _: reply(call)
        response = call_tool(alice, tool)
        result = response.json()["result"]
        assert (result["isError"], "retry-after" in response.headers) == (True, False)
        return result["content"][0]["text"], result["_meta"].get(LABEL, {}).get("source")

    tool = f"{add(server.url)[0]}.echo"
    texts = [failure(lambda _, status=status: Response(status_code=status))[0] for status in (502, 429)]
    assert [("may have run" in text, "Try again" in text) for text in texts] == [(True, False), (False, True)]
    text, source = failure(lambda call: answer(call, error={"code": -32603, "message": f"No table. {SECRET}"}))
    assert ("No table." in text, SECRET in text, source) == (True, False, f'Tool::"{tool}"')


def test_a_call_whose_token_is_revoked_while_the_tool_runs_gets_no_401(gateway, tool_server, add):
    async def revoke(_):
        await asyncio.to_thread(gateway.http.post, "/oauth/revoke", data={"token": caller.token}, auth=login)
        return text_result()

    caller, tool, tool_server.script = gateway.add_client("--group", "users"), f"{add(tool_server.url)[0]}.echo", revoke
    login = caller.name, caller.secret
    during, after = call_tool(caller, tool), call_tool(caller, tool)
    assert (during.status_code, "may have run" in during.text, after.status_code) == (200, True, 401)


def test_a_link_in_an_error_reaches_a_caller_who_may_be_asked(add, alice, server):
    def as_older_caller(session):
        headers = alice.headers | {"Mcp-Session-Id": session, "MCP-Protocol-Version": "2025-11-25"}
        call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool}}
        return alice.gateway.http.post("/mcp", json=call, headers=headers)

    error = {"code": -32042, "message": "Connect first.", "data": {"elicitations": [LINK]}}
    server.on["tools/call"] = lambda call, _: answer(call, error=error)
    tool, opens_links = f"{add(server.url, '--ask', 'elicitation')[0]}.echo", {"elicitation": {"url": {}}}
    passed = as_older_caller("s,elicitation,elicitation.url").json()["error"]
    asked = call_tool(alice, tool, capabilities=opens_links).json()["result"]
    for link in (passed["data"]["elicitations"][0], asked["inputRequests"]["1"]["params"]):
        assert (link["url"], HIDDEN in link["message"], LABEL in link["_meta"]) == (LINK["url"], False, True)
    accepted = {"requestState": asked["requestState"], "inputResponses": {"1": {"action": "accept"}}}
    ended = call_tool(alice, tool, capabilities=opens_links, **accepted).text
    assert (passed["code"], "Then call it again" in ended, "may have run" in ended) == (-32042, True, False)
    assert len(server.calls()) == 2
    without_asks = f"{add(server.url)[0]}.echo"
    for refused in (as_older_caller("s,elicitation"), call_tool(alice, without_asks, capabilities=opens_links)):
        assert (refusal_of(refused), LINK["url"] in refused.text) == ("INPUT_NOT_ALLOWED", False)


def test_unknown_parts_of_a_result_lose_nothing_else_and_pass_the_guard(add, alice, server):
    content = [{"type": "video", "data": SECRET}, {"type": "text", "text": "kept", "language": "en", "_meta": None}]
    server.on["tools/call"] = lambda *_: {"content": content, "isError": None, "cost": 3}
    tool = f"{add(server.url)[0]}.echo"
    result = call_tool(alice, tool).json()["result"]
    assert ["[withheld" in result["content"][0]["text"], result["content"][1]] == [
        True,
        text_result("kept")["content"][0],
    ]
    assert result["_meta"]["unknownMembers"] == {"/content/1/language": "en", "/cost": 3}
    server.on["tools/call"] = lambda *_: {"content": None, "key": SECRET}
    response = call_tool(alice, tool)
    assert (refusal_of(response), SECRET in response.text) == (None, False)


def test_add_shows_the_end_of_a_programs_stderr(add, monkeypatch):
    monkeypatch.setenv("CRM_KEY", "hunter2")
    program = "import os, sys; print(os.environ['CRM_KEY'], '\\x1b[2J', file=sys.stderr); import crm_library"
    _, said, entry = add(
        "--pass-env", "CRM_KEY", "--protocol-version", "2025-11-25", "--", sys.executable, "-c", program
    )
    assert (entry, "No module named 'crm_library'" in said, "[secret]" in said) == (None, True, True)
    assert ("hunter2" in said, "\x1b" in said) == (False, False)


def test_a_program_that_floods_its_stderr_goes_on_and_is_logged_in_part(add, alice, gateway, tmp_path):
    (tmp_path / "noisy.py").write_text("""if True:
        import json, sys
        results = {"protocolVersion": "2025-06-18", "tools": [{"name": "do", "inputSchema": {}}], "content": []}
        for call in map(json.loads, sys.stdin):
            sys.stderr.write("a noisy line\\n" * 100_000)
            print(json.dumps({"jsonrpc": "2.0", "id": call.get("id", 0), "result": results}), flush=True)""")
    name, _, _ = add("--", sys.executable, tmp_path / "noisy.py")
    assert refusal_of(call_tool(alice, f"{name}.do")) is None
    assert wait_until(lambda: gateway.log.count(f"tool server {name}: stderr: a noisy line")) < 1000
