"""The form of each MCP refusal, and the routine traffic that is none."""

import json

import pytest
from starlette.responses import Response

from a2a_gateway.edge.http.mcp_errors import as_rpc_error
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.protocol.mcp import McpClientFeatures
from tests.harness.tools import MODERN, ScriptedTools, call_tool, mcp, refusal_of

OLDER = "2025-11-25"


@pytest.fixture(scope="module")
def server(gateway):
    with ScriptedTools() as tools:
        tools.echo = f"{tools.register(gateway)}__echo"
        yield tools
        gateway.cli("tool", "remove", tools.name)


def older(caller, method, **params):
    body = {"method": method, "params": params, "jsonrpc": "2.0", "id": 7}
    return caller.gateway.http.post("/mcp", json=body, headers=caller.headers | {"MCP-Protocol-Version": OLDER})


def form_of(response):
    body = response.json()
    assert body["id"] == 7
    return response.status_code, body["error"]["code"] if "error" in body else body["result"].get("isError")


@pytest.mark.parametrize("send", [mcp, older])
def test_a_failed_tool_call_is_a_result_that_names_its_reason(gateway, alice, server, send):
    def call(caller, arguments=None):
        return send(caller, "tools/call", name=server.echo, arguments=arguments or {})

    server.script = lambda _: Response(status_code=502)
    limited = gateway.add_client("--rate", "1")
    flood = [call(limited) for _ in range(8)]
    answers = {
        "UPSTREAM_UNAVAILABLE": call(alice),
        "POLICY_DENIED": flood[0],
        "RATE_LIMITED": next(each for each in flood if "Retry-After" in each.headers),
        "TOO_LARGE": call(alice, {"deep": json.loads("[" * 200 + "]" * 200)}),
    }
    for reason, response in answers.items():
        assert (form_of(response), refusal_of(response)) == ((200, True), reason)
        assert response.json()["result"]["content"][0]["text"].startswith(reason)
    assert "Try again in" in answers["RATE_LIMITED"].text


@pytest.mark.parametrize(("send", "statuses"), [(mcp, [400, 400, 404, 403]), (older, [200, 200, 200, 403])])
def test_a_protocol_error_has_the_specs_code_and_only_a_missing_scope_ends_a_session(alice, server, send, statuses):
    answers = [
        send(alice, "tools/call", name=f"{server.name}__absent"),
        send(alice, "tools/call", name=server.echo, arguments=[]),
        send(alice, "tasks/list"),
        send(alice.with_token(scope="read"), "tools/call", name=server.echo),
    ]
    assert list(map(form_of, answers)) == list(zip(statuses, [-32602, -32602, -32601, -31000], strict=True))
    assert 'error="insufficient_scope"' in answers[-1].headers["WWW-Authenticate"]


def test_a_modern_request_without_its_meta_has_invalid_params(gateway, alice):
    headers = alice.headers | {"MCP-Protocol-Version": MODERN, "Mcp-Method": "tools/list"}
    response = gateway.http.post("/mcp", json={"jsonrpc": "2.0", "id": 7, "method": "tools/list"}, headers=headers)
    assert form_of(response) == (400, -32602)


def test_a_capability_that_a_server_requires_is_an_error_only_if_the_caller_did_not_declare_it(alice, server):
    required = {"requiredCapabilities": {"sampling": {}}}
    server.script = lambda _: {"error": {"code": -32021, "message": "needs sampling", "data": required}}
    undeclared, declared = (call_tool(alice, server.echo, capabilities=each) for each in ({}, {"sampling": {}}))
    assert (form_of(undeclared), form_of(declared)) == ((400, -32021), (200, True))
    assert undeclared.json()["error"]["data"].items() >= required.items()


@pytest.mark.parametrize("reason", Reason)
def test_no_reason_has_a_code_that_mcp_reserves_and_does_not_define(reason):
    refusal = Refusal(reason, "", metadata={"supported": MODERN, "requested": OLDER, "uri": "a:b"})
    _, error = as_rpc_error(refusal, McpClientFeatures(MODERN, frozenset()), "", has_id=True)
    assert not -32099 <= error["code"] <= -32000 or error["code"] in (-32020, -32021, -32022)


def test_what_clients_try_as_a_matter_of_course_is_not_recorded_as_refused(gateway, alice):
    newer = {"io.modelcontextprotocol/protocolVersion": "2099-01-01"}
    notification = {"jsonrpc": "2.0", "method": "notifications/unheard_of"}
    routine = [
        gateway.http.get("/mcp", headers=alice.headers),
        gateway.http.delete("/mcp", headers=alice.headers),
        mcp(alice, "tasks/list"),
        older(alice, "server/discover"),
        mcp(alice, "server/discover", {"MCP-Protocol-Version": "2099-01-01"}, _meta=newer),
        gateway.http.post("/mcp", json=notification, headers=alice.headers),
    ]
    assert [each.status_code for each in routine] == [405, 405, 404, 200, 400, 202]
    other = gateway.http.put("/mcp", headers=alice.headers)
    records = gateway.audit(100)
    outcomes = [
        {it["outcome"] for it in records if it["id"] == each.headers["Decision-Id"]} for each in (*routine, other)
    ]
    assert [each - {"ok"} for each in outcomes] == [{"allow"}] * 6 + [{"deny"}]


def test_the_overview_counts_a_bad_token_and_not_the_request_that_finds_the_login(gateway):
    def refusals():
        activity = gateway.http.get("/admin/v1/audit/activity", headers=admin).json()
        return sum(slot["refused"] for slot in activity["slots"])

    admin = {"Authorization": "Bearer " + gateway.cli("token").out.strip()}
    before = refusals()
    for headers in ({}, {}, {"Authorization": "Bearer garbled"}):
        assert gateway.record_of(gateway.http.post("/mcp", headers=headers))["outcome"] == "deny"
    assert refusals() == before + 1
