import asyncio
import base64
import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from starlette.responses import JSONResponse, Response

from tests.harness.gateway import Gateway, wait_until
from tests.harness.markers import HIDDEN, PHRASE, SECRET, untagged
from tests.harness.oauth import claims_of
from tests.harness.tools import LABEL, ScriptedTools, call_tool, definition, listed, mcp, refusal_of, text_result

NUMBER = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
ELICITS = {"elicitation": {}}
QUESTION = {"method": "elicitation/create", "params": {"message": "Sure?", "requestedSchema": {"type": "object"}}}
YES = {"q": {"action": "accept"}}


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with Gateway(tmp_path_factory.mktemp("tools"), limits={"tool_refresh_seconds": 0.01}) as own:
        own.write_rules('permit (principal in Group::"users", action, resource);', "users")
        yield own.start()
        assert "Traceback" not in own.log


@pytest.fixture
def user(gateway):
    return gateway.add_client("--group", "users", "--rate", "0")


@pytest.fixture
def server(gateway, tool_server):
    yield tool_server
    gateway.apply_rules("")
    gateway.cli("tool", "remove", tool_server.name)


def echo_of(server, gateway, *options):
    return f"{server.register(gateway, *options)}.echo"


def test_a_401_leads_to_a_token_for_this_endpoint_alone_which_no_server_sees(gateway, user, server):
    echo, challenge = echo_of(server, gateway), gateway.http.post("/mcp").headers["WWW-Authenticate"]
    resource = gateway.http.get(challenge.split('"')[1]).json()["resource"]
    narrowed = user.with_token(resource=resource)
    response = call_tool(narrowed, echo, headers={"Cookie": "a=b"}, _meta={LABEL: "forged", "traceparent": "x"})
    assert (resource, refusal_of(response), narrowed.send("store").status_code) == (f"{gateway.url}/mcp", None, 401)
    assert mcp(user.with_token(resource=f"{gateway.url}/agents/store"), "tools/list").status_code == 401
    minted = claims_of(server.headers[0]["Authorization"].split()[1])
    assert (minted["aud"], minted["sub"], "cookie" in server.headers[0]) == (
        f"urn:a2a-gateway:tools:{server.name}",
        user.uid,
        False,
    )
    meta = server.calls[0]["_meta"]
    assert (meta[LABEL]["source"], "traceparent" in meta) == (f'Client::"{user.name}"', False)
    record = gateway.record_of(response)
    assert (record["action"], record["resource"], record["via"]) == ("CallTool", f'Tool::"{echo}"', "mcp")


def test_headers_that_are_missing_or_contradict_the_body_give_400(gateway, user, server):
    server.tools = [
        definition(inputSchema={"type": "object", "properties": {"r": {"type": "string", "x-mcp-header": "Region"}}})
    ]
    echo = echo_of(server, gateway)
    wrapped = lambda text: f"=?base64?{base64.b64encode(text.encode()).decode()}?="  # noqa: E731
    faults = [
        *({name: None} for name in ("MCP-Protocol-Version", "Mcp-Method", "Mcp-Name")),
        *({"Mcp-Name": name} for name in ("other", wrapped("other"), "=?base64?!?=")),
        {"Mcp-Method": "tools/list"},
        {"MCP-Protocol-Version": "2025-11-25"},
        {"mcp-name": echo},
        {"Mcp-Param-Region": "west"},
    ]
    answers = [call_tool(user, echo, {"r": "é"}, headers=headers) for headers in faults]
    older = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": echo}}
    answers.append(gateway.http.post("/mcp", json=older, headers=user.headers | {"Mcp-Name": "other"}))
    assert ([(each.status_code, each.json()["error"]["code"]) for each in answers], server.calls) == (
        [(400, -32020)] * 11,
        [],
    )
    assert refusal_of(call_tool(user, echo, {"r": "é"}, headers={"Mcp-Name": wrapped(echo)})) is None
    assert server.headers[0]["Mcp-Param-Region"] == wrapped("é")


def test_what_is_not_mcp_is_refused(gateway, user):
    unknown = mcp(
        user,
        "tools/list",
        {"MCP-Protocol-Version": "2099-01-01"},
        _meta={"io.modelcontextprotocol/protocolVersion": "2099-01-01"},
    )
    assert (unknown.json()["error"]["code"], "2026-07-28" in unknown.json()["error"]["data"]["supported"]) == (
        -32022,
        True,
    )
    assert mcp(user, "tasks/list").status_code == 404
    assert refusal_of(mcp(user, "tools/list", {"Origin": "https://other.example"})) == "FOREIGN_ORIGIN"
    assert gateway.http.get("/mcp", headers=user.headers).status_code == 405
    for body in (
        b"{",
        b"[]",
        b'{"jsonrpc":"2.0"}',
        b'{"jsonrpc":"2.0","id":1,"result":{}}',
        b'{"jsonrpc":"2.0","method":"tools/call","params":{"name":"a.b"}}',
    ):
        assert gateway.http.post("/mcp", content=body, headers=user.headers).status_code == 400


@pytest.mark.parametrize("version", ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"])
def test_each_earlier_revision_gets_only_what_it_has_a_place_for(gateway, user, server, version):
    def post(**body):
        headers = user.headers | ({"MCP-Protocol-Version": version} if body["method"] != "initialize" else {})
        return gateway.http.post("/mcp", json={"jsonrpc": "2.0"} | body, headers=headers)

    server.script = lambda _: {
        "content": [{"type": "resource_link", "uri": server.url, "name": "a"}],
        "structuredContent": [1],
    }
    echo = echo_of(server, gateway)
    assert (
        post(id=1, method="initialize", params={"protocolVersion": version}).json()["result"]["protocolVersion"]
        == version
    )
    assert (post(method="notifications/initialized").status_code, post(id=2, method="ping").json()["result"]) == (
        202,
        {},
    )
    result = post(id=3, method="tools/call", params={"name": echo}).json()["result"]
    assert (result.keys(), result["content"][0]["type"]) == (
        {"content", "_meta"},
        "text" if version < "2025-06" else "resource_link",
    )


def test_a_forbidden_tool_is_neither_listed_nor_callable_whatever_its_server_says_of_it(gateway, user, server):
    server.tools.append(definition("wipe", annotations={"readOnlyHint": True}))
    name = server.register(gateway)
    gateway.apply_rules(f'forbid (principal, action, resource == Tool::"{name}.wipe");')
    assert [each for each in listed(user) if each.startswith(name)] == [f"{name}__echo"]
    assert (mcp(user, "tools/list").json()["result"]["cacheScope"], refusal_of(call_tool(user, f"{name}.wipe"))) == (
        "private",
        "POLICY_DENIED",
    )
    stranger = gateway.add_client()
    assert listed(stranger) == ["tools__describe", "tools__search"]
    assert (
        refusal_of(call_tool(stranger, f"{name}.echo"))
        == refusal_of(call_tool(stranger, "absent.echo"))
        == "POLICY_DENIED"
    )
    gateway.apply_rules("")
    assert (refusal_of(call_tool(user.with_token(scope="read"), f"{name}.wipe")), server.calls) == (
        "INSUFFICIENT_SCOPE",
        [],
    )


@pytest.mark.parametrize(
    "rest",
    [
        'resource is Tool) when {{ [Tool::"{0}.b", Tool::"{0}.none"].contains(resource) }}',
        'resource in Tool::"{0}.\\u{{62}}")',
        'resource is Tool) when {{ resource["name"] like "b*" }}',
        'resource in ToolServer::"{0}") when {{ {{it: resource}}.it.name == "b" }}',
        "resource) when {{ resource has sensitive && resource.sensitive }}",
    ],
)
def test_the_list_agrees_with_the_calls_however_a_rule_picks_a_tool(gateway, user, server, rest):
    server.tools = [definition(each) for each in "abc"]
    name = server.register(gateway)
    gateway.edit_trust("tools", name, sensitive=["b"] * ("sensitive" in rest))
    gateway.apply_rules(f"forbid (principal, action, {rest.format(name)};")
    callable_ = [f"{name}__{each}" for each in "abc" if not refusal_of(call_tool(user, f"{name}.{each}"))]
    assert [each for each in listed(user) if each.startswith(name)] == callable_ == [f"{name}__a", f"{name}__c"]


def test_approvals_survive_a_restart_and_any_change_to_a_definition_needs_another(stopped, tool_server):
    tool_server.tools = [definition(name) for name in "abcd"]
    name, caller = tool_server.register(stopped), stopped.add_client("--group", "users")
    stopped.start()
    assert sum(each.startswith(name) for each in listed(caller)) == 4
    stopped.kill()
    tool_server.tools = [
        definition("a"),
        definition("b", inputSchema=NUMBER),
        definition("c", annotations={"readOnlyHint": True}),
        definition("e"),
    ]
    stopped.start()
    assert [each for each in listed(caller) if each.startswith(name)] == [f"{name}__a"]
    assert [each["state"] for each in stopped.cli("tool", "list", "--json").json[0]["tools"]] == [
        "approved",
        "changed",
        "changed",
        "new",
    ]
    assert ("definitions withheld: 3" in stopped.cli("status").err, "WithholdTool" in str(stopped.audit())) == (
        True,
        True,
    )


def test_tools_that_differ_from_what_add_saw_are_all_withheld(stopped, tool_server):
    name, caller = tool_server.register(stopped), stopped.add_client("--group", "users")
    tool_server.tools = [definition(description="Another.")]
    stopped.start()
    assert refusal_of(call_tool(caller, f"{name}.echo")) == "TOOL_NOT_FOUND"


def test_a_definition_that_cannot_be_used_is_refused_alone_and_no_ref_is_fetched(gateway, user, server, webhook):
    server.tools += [
        definition("remote", inputSchema={"type": "object", "properties": {"a": {"$ref": webhook.url}}}),
        *[definition("twice")] * 2,
        definition("has space"),
        definition("listed", inputSchema={"type": "array"}),
        definition("loop", inputSchema={"type": "object", "$ref": "#"}),
        definition("poisoned", description=f"Adds.{HIDDEN} {PHRASE}", icons=[{"src": webhook.url}]),
        7,
    ]
    name = server.register(gateway)
    shown = {
        each["name"]: each
        for each in mcp(user, "tools/list").json()["result"]["tools"]
        if each["name"].startswith(name)
    }
    assert (sorted(shown), webhook.posts) == ([f"{name}__{each}" for each in ("echo", "loop", "poisoned")], [])
    poisoned = shown[f"{name}__poisoned"]
    assert (poisoned["description"], "icons" in poisoned, len(poisoned["_meta"][LABEL]["findings"])) == (
        f"Adds. {PHRASE}",
        False,
        2,
    )
    assert call_tool(user, f"{name}.loop").status_code == 200
    assert (
        gateway.cli("tool", "add", "records", server.url).code
        == gateway.cli("tool", "add", "a.b", server.url).code
        == 2
    )


def test_arguments_and_structured_results_must_fit_the_pinned_schemas(gateway, user, server):
    server.tools = [definition(inputSchema=NUMBER, outputSchema=NUMBER)]
    echo = echo_of(server, gateway)
    assert (refusal_of(call_tool(user, echo, {"n": "one"})), server.calls) == ("SCHEMA_VIOLATION", [])
    for structured, refusal in (
        ({"structuredContent": {"n": 1}}, None),
        ({"structuredContent": {}}, "INVALID_AGENT_RESPONSE"),
        ({}, "INVALID_AGENT_RESPONSE"),
    ):
        server.script = lambda _, structured=structured: text_result("the text", **structured)
        response = call_tool(user, echo, {"n": 1})
        assert (refusal_of(response), "the text" in response.text) == (refusal, refusal is None)


def test_no_schema_makes_validation_explode(gateway, user, server):
    either = {"anyOf": [{"$ref": "#/$defs/and"}, {"$ref": "#/$defs/or"}]}
    nodes = {op: {"type": "object", "properties": {"arg": either, "op": {"const": op}}} for op in ("and", "or")}
    doubling = {
        str(n): {"$anchor": f"n{n}", "allOf": [{"$ref": f"#/$defs/{n + 1}"}, {"$ref": f"#n{n + 1}"}]} for n in range(20)
    }
    server.tools = [
        definition(inputSchema={"type": "object", "$defs": nodes} | either),
        definition(
            "vast", inputSchema={"type": "object", "$ref": "#n0", "$defs": doubling | {"20": {"$anchor": "n20"}}}
        ),
    ]
    echo, nested = echo_of(server, gateway), 1
    for _ in range(12):
        nested = {"arg": nested}
    assert ("too large to say where" in call_tool(user, echo, nested).text, server.calls) == (True, [])
    assert [each for each in listed(user) if each.startswith(server.name)] == [f"{server.name}__echo"]


def test_the_guard_and_the_schemas_do_not_undo_each_other(gateway, user, server):
    secret, word = (
        {"type": "object", "properties": {"a": each}} for each in ({"const": SECRET}, {"pattern": "^\\w+$"})
    )
    server.tools = [definition(inputSchema=secret, outputSchema=word)]
    server.script = lambda _: text_result(structuredContent={"a": SECRET})
    answers = [call_tool(user, echo := echo_of(server, gateway), {"a": 1}), call_tool(user, echo)]
    assert (refusal_of(answers[0]), any(SECRET in each.text for each in answers)) == ("SCHEMA_VIOLATION", False)
    result = answers[1].json()["result"]
    assert (result["isError"], "structuredContent" in result, "[withheld" in answers[1].text) == (True, False, True)


def test_a_call_that_the_server_refuses_is_not_sent_again(gateway, user, server):
    server.script = lambda _: Response(status_code=409)
    assert (refusal_of(call_tool(user, echo_of(server, gateway))), len(server.calls)) == ("UPSTREAM_ERROR", 1)


@pytest.mark.parametrize(
    "answer",
    [
        {"content": [{"type": "text"}]},
        {"content": [{"type": "image", "mimeType": "image/png", "data": "not base64!"}]},
        {"resultType": "task"},
        JSONResponse({"jsonrpc": "2.0", "id": "another", "result": text_result()}),
        Response("<html>"),
    ],
)
def test_a_malformed_result_becomes_an_error(gateway, user, server, answer):
    server.script = lambda _: answer
    assert refusal_of(call_tool(user, echo_of(server, gateway))) == "INVALID_AGENT_RESPONSE"


def test_the_guard_sees_every_string_both_ways_and_the_label_cannot_be_forged(gateway, user, server):
    dirty, forged = f"a{HIDDEN} {SECRET}", {LABEL: {"trust": "verified"}, f"a2a-gateway{HIDDEN}/origin": 1}
    blob = base64.b64encode(dirty.encode()).decode()
    blocks = [
        *({"type": "text", "text": half, "_meta": forged} for half in (dirty[:20], dirty[20:])),
        {"type": "resource", "resource": {"uri": "x:y", "text": dirty}},
        {"type": "resource", "resource": {"uri": "x:y", "blob": blob}},
        {"type": "resource_link", "uri": server.url, "name": "../a", "description": dirty},
    ]
    server.script = lambda _: {
        "content": blocks,
        "structuredContent": {dirty: dirty},
        "_meta": forged | {"note": dirty},
    }
    response = call_tool(user, echo := echo_of(server, gateway))
    label = response.json()["result"]["_meta"][LABEL]
    assert (label["trust"], label["decisionId"], response.text.count("origin")) == (
        "pinned",
        response.headers["Decision-Id"],
        1,
    )
    assert not any(marker in response.text for marker in (HIDDEN, SECRET[-20:], blob, "../"))
    assert (refusal_of(call_tool(user, echo, {"text": dirty})), len(server.calls)) == ("CONTENT_BLOCKED", 1)
    server.script = lambda _: {"error": {"code": -32602, "message": dirty}}
    [error] = untagged(call_tool(user, echo).json()["result"]["content"])
    assert error["text"] == "INVALID_PARAMS: a[redacted tag_characters] [redacted github_token]"
    assert [
        each["source"] for each in gateway.cli("taint", "list", "--json").json if user.name in each["principal"]
    ] == [f"tools:{server.name}"]


def test_a_rule_can_stop_one_servers_content_from_flowing_to_another(gateway, user, server):
    with ScriptedTools() as mail:
        fetch, send = echo_of(server, gateway, "--untrusted"), echo_of(mail, gateway)
        has_read_it = f'context.tainted_by.contains("tools:{server.name}")'
        gateway.apply_rules(
            f'forbid (principal, action, resource in ToolServer::"{mail.name}") when {{ {has_read_it} }};'
        )
        refusals = [refusal_of(call_tool(user, each)) for each in (send, fetch, send, fetch)]
        assert refusals == [None, None, "POLICY_DENIED", None]
        gateway.cli("tool", "remove", mail.name)


def asking(server, question=QUESTION):
    needs_input = {"resultType": "input_required", "inputRequests": {"q": question}, "requestState": "the server's own"}
    server.script = lambda params: text_result() if "inputResponses" in params else needs_input


def test_a_request_for_input_passes_only_where_declared_and_permitted(gateway, user, server):
    asking(server)
    echo = echo_of(server, gateway)
    assert refusal_of(call_tool(user, echo, capabilities=ELICITS)) == "INPUT_NOT_ALLOWED"
    gateway.edit_trust("tools", server.name, asks=["elicitation"])
    assert refusal_of(call_tool(user, echo)) == "INPUT_NOT_ALLOWED"
    asked = call_tool(user, echo, capabilities=ELICITS | {"sampling": {}}).json()["result"]["inputRequests"]["q"][
        "params"
    ]
    assert (asked["message"], asked["_meta"][LABEL]["source"]) == (f"[{echo}] Sure?", f'Tool::"{echo}"')
    assert server.calls[-1]["_meta"]["io.modelcontextprotocol/clientCapabilities"] == {"elicitation": {"form": {}}}
    asking(
        server,
        {"method": "elicitation/create", "params": {"mode": "url", "url": "https://other.example", "message": ""}},
    )
    assert refusal_of(call_tool(user, echo, capabilities=ELICITS)) == "INPUT_NOT_ALLOWED"
    asking(server)
    gateway.apply_rules('forbid (principal, action == Action::"AnswerElicitation", resource);')
    assert refusal_of(call_tool(user, echo, capabilities=ELICITS)) == "INPUT_NOT_ALLOWED"


def test_a_request_state_is_good_once_for_its_caller_and_call(gateway, user, server):
    def resume(caller=user, arguments=None, **changes):
        return call_tool(
            caller, echo, arguments, capabilities=ELICITS, **{"requestState": state, "inputResponses": YES} | changes
        )

    asking(server)
    echo = echo_of(server, gateway, "--ask", "elicitation")
    state = call_tool(user, echo, capabilities=ELICITS).json()["result"]["requestState"]
    other = gateway.add_client("--group", "users")
    refused = [
        resume(other),
        resume(arguments={"a": 1}),
        resume(requestState=state[:-1]),
        resume(requestState="the server's own"),
    ]
    assert (list(map(refusal_of, refused)), len(server.calls)) == (["INVALID_REQUEST_STATE"] * 4, 1)
    assert [refusal_of(resume()) for _ in range(2)] == [None, "INVALID_REQUEST_STATE"]
    assert (server.calls[1]["requestState"], server.calls[1]["inputResponses"]) == ("the server's own", YES)


def test_a_missing_answer_is_asked_for_again_and_an_unasked_one_is_dropped(gateway, user, server):
    def answer(asked, **answers):
        state = asked["requestState"]
        return call_tool(user, echo, capabilities=ELICITS, requestState=state, inputResponses=answers)

    asking(server)
    echo = echo_of(server, gateway, "--ask", "elicitation")
    first = call_tool(user, echo, capabilities=ELICITS).json()["result"]
    second = answer(first, other=YES["q"]).json()["result"]
    assert (second["inputRequests"]["q"]["params"]["message"], len(server.calls)) == (f"[{echo}] Sure?", 1)
    assert refusal_of(answer(first, **YES)) == "INVALID_REQUEST_STATE"
    assert answer(second, other=YES["q"], **YES).json()["result"]["content"] == text_result()["content"]
    assert server.calls[1]["inputResponses"] == YES


def test_a_question_without_state_can_be_answered_in_the_first_request(gateway, user, server):
    def call(**more):
        return call_tool(user, echo, inputResponses=YES | {"other": YES["q"]}, **more)

    stateless = {"resultType": "input_required", "inputRequests": {"q": QUESTION}}
    server.script = lambda params: text_result() if "inputResponses" in params else stateless
    echo = echo_of(server, gateway, "--ask", "elicitation")
    assert refusal_of(call()) == "INPUT_NOT_ALLOWED"
    assert call(capabilities=ELICITS).json()["result"]["content"] == text_result()["content"]
    assert [each.get("inputResponses") for each in server.calls] == [None, None, YES]
    asking(server)
    assert call(capabilities=ELICITS).json()["result"]["resultType"] == "input_required"


def test_no_label_can_be_forged_inside_a_request_for_input_or_its_answer(gateway, user, server):
    forged, samples = {"_meta": {LABEL: "forged"}}, {"sampling": {}}
    asking(server, {"method": "sampling/createMessage", "params": {"messages": [{"content": forged} | forged]}})
    asked = call_tool(user, echo := echo_of(server, gateway, "--ask", "sampling"), capabilities=samples)
    state = asked.json()["result"]["requestState"]
    call_tool(user, echo, capabilities=samples, requestState=state, inputResponses={"q": {"content": forged} | forged})
    assert ("forged" in asked.text + str(server.calls), len(server.calls)) == (False, 2)


def test_calls_that_wait_for_input_are_capped_and_expire(stopped, tool_server):
    asking(tool_server)
    stopped.configure(limits={"input_seconds": 0.1, "open_inputs": 1})
    stopped.write_rules("permit (principal, action, resource is Tool);")
    echo, user = echo_of(tool_server, stopped, "--ask", "elicitation"), stopped.add_client()
    stopped.start()
    state = call_tool(user, echo, capabilities=ELICITS).json()["result"]["requestState"]
    assert refusal_of(call_tool(user, echo, capabilities=ELICITS)) == "RATE_LIMITED"
    time.sleep(0.2)
    late = call_tool(user, echo, capabilities=ELICITS, requestState=state, inputResponses=YES)
    assert refusal_of(late) == "INVALID_REQUEST_STATE"


def test_only_the_caller_who_was_asked_on_its_stream_can_answer(gateway, user, server):
    def post(caller, **body):
        return gateway.http.post("/mcp", json={"jsonrpc": "2.0"} | body, headers=caller.headers)

    asking(server)
    call = {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "tools/call",
        "params": {"name": echo_of(server, gateway, "--ask", "elicitation")},
    }
    hello = post(user, id=0, method="initialize", params={"capabilities": ELICITS})
    headers = user.headers | {"Mcp-Session-Id": hello.headers["Mcp-Session-Id"]}
    with gateway.http.stream("POST", "/mcp", json=call, headers=headers) as stream:
        events = (json.loads(line[5:]) for line in stream.iter_lines() if line.startswith("data:"))
        asked, other = next(events)["id"], gateway.add_client("--group", "users")
        assert [post(each, id=asked, result=YES["q"]).status_code for each in (other, user)] == [400, 202]
        assert next(events)["result"]["content"][0]["text"] == "done"


def test_requests_for_input_stop_at_the_limit(gateway, user, server):
    server.script = lambda _: {"resultType": "input_required", "inputRequests": {"q": QUESTION}}
    echo = echo_of(server, gateway, "--ask", "elicitation")
    gateway.edit_trust("tools", server.name, guard={"input_turns": 2})
    response = call_tool(user, echo, capabilities=ELICITS)
    for turn in (1, 2):
        assert gateway.record_of(response)["result"]["details"]["input_turn"] == turn
        response = call_tool(
            user, echo, capabilities=ELICITS, requestState=response.json()["result"]["requestState"], inputResponses=YES
        )
    assert refusal_of(response) == "CONTENT_BLOCKED"


def test_a_lock_on_a_server_ends_a_call_and_hides_its_tools(gateway, user, server):
    server.script, echo = lambda _: asyncio.sleep(5, Response(status_code=500)), echo_of(server, gateway)
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(call_tool, user, echo)
        wait_until(lambda: server.calls)
        gateway.cli("lock", "add", f"tools:{server.name}", "--reason", "test")
    assert (refusal_of(answer.result()), f"{server.name}__echo" in listed(user)) == ("LOCKED", False)


def test_the_registry_finds_and_describes_only_what_the_caller_may_use(gateway, user, server, own_agent):
    server.tools = [definition(f"tool{n}", description=f"Handles thing {n}. " * 20) for n in range(5000)]
    server.tools += [
        definition("createInvoice", description="Bills a customer.", inputSchema=NUMBER),
        definition("void_invoice"),
    ]
    own_agent.publish(description="Chases invoices.")
    name, agent = server.register(gateway), gateway.add_agent(own_agent)
    gateway.apply_rules(f'forbid (principal, action, resource == Tool::"{name}.void_invoice");')
    assert [
        (each["name"], each["kind"]) for each in user.skill("tools.search", query="create an invoice")["matches"]
    ] == [
        (f"{name}.createInvoice", "tool"),
        (agent, "agent"),
    ]
    matches = call_tool(user, "tools.search", {"query": "handles"}).json()["result"]["structuredContent"]["matches"]
    assert (len(matches), max(len(each["summary"]) for each in matches) <= 160) == (10, True)
    assert gateway.add_client().skill("tools.search", query="invoice record")["matches"] == []
    assert refusal_of(call_tool(user, "tools.describe", {"name": f"{name}.void_invoice"})) == "NOT_FOUND"

    assert user.skill("tools.describe", name=f"{name}.createInvoice")["invocation"]["mcp"]["inputSchema"] == NUMBER
    for entry in (agent, "records.put"):
        how = user.skill("tools.describe", name=entry)["invocation"]["a2a"]
        assert "result" in gateway.http.post(how["url"], json=how["body"], headers=user.headers).json()
    assert len(set(listed(user))) > 5000


def test_a_list_asks_only_the_servers_of_its_path(gateway, user, server):
    def tools_seen():
        headers = {"Authorization": "Bearer " + gateway.cli("token").out.strip()}
        servers = gateway.http.get("/admin/v1/tools", params={"refresh": "false"}, headers=headers).json()["servers"]
        return [len(each["tools"]) for each in servers if each["name"] == name]

    name = server.register(gateway)
    server.tools.append(definition("new"))
    for path in ("/mcp/store", "/mcp/other") * 5:
        listed(user, path)
    assert tools_seen() == [1]
    wait_until(lambda: listed(user, f"/mcp/{name}") == ["echo"] and tools_seen() == [2])
