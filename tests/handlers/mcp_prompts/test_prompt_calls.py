"""Prompts and their completion pass the gate as tools do."""

import base64

import pytest

from tests.harness.gateway import result_of, wait_until
from tests.harness.markers import HIDDEN, SECRET
from tests.harness.prompts import ScriptedPrompts, complete, get_prompt, prompt, prompt_names, prompt_result, states_of
from tests.harness.tools import LABEL, listed, mcp, refusal_of


@pytest.fixture(scope="module")
def running(gateway):
    with ScriptedPrompts() as server:
        needs = prompt("needs", arguments=[{"name": "who", "required": True}], icons=[{"src": "https://a.invalid/"}])
        server.prompts += [needs, prompt("Code review"), prompt("private"), prompt("private too"), prompt("pay")]
        name = server.register(gateway)
        gateway.write_rules(
            f'forbid (principal, action == Action::"GetPrompt", resource is Prompt in ToolServer::"{name}")'
            ' when { resource.name like "private*" };',
            "prompts",
        )
        gateway.edit_trust("tools", name, sensitive=["prompt:pay"])
        yield server
        gateway.apply_rules("", "prompts")


@pytest.fixture
def shared(running):
    running.calls.clear()
    running.script = lambda _: prompt_result()
    return running


def code_and_reason(response):
    return response.json()["error"]["code"], refusal_of(response)


def test_a_prompt_is_listed_under_the_endpoints_name_and_served_under_each_of_its_names(gateway, alice, shared):
    page, name = result_of(mcp(alice, "prompts/list")), shared.name
    spaced, greet, needs, _ = (each for each in page["prompts"] if each["name"].startswith(name))
    assert (greet["name"], spaced["name"][:-13], page["cacheScope"]) == (
        f"{name}__greet",
        f"{name}__Code_review",
        "private",
    )
    assert (needs["arguments"], "icons" in needs) == ([{"name": "who", "required": True}], False)
    assert prompt_names(alice, name) == ["Code review", "greet", "needs", "pay"]
    for sent, path in ((spaced["name"], "/mcp"), (f"{name}.Code review", "/mcp"), ("Code review", f"/mcp/{name}")):
        response = get_prompt(alice, sent, {"a": "b"}, path=path)
        assert result_of(response)["messages"] == prompt_result()["messages"]
        assert (shared.calls[-1]["name"], shared.calls[-1]["arguments"]) == ("Code review", {"a": "b"})
    record, source = gateway.record_of(response), f'Prompt::"{name}.Code review"'
    assert (record["action"], record["resource"], result_of(response)["_meta"][LABEL]["source"]) == (
        "GetPrompt",
        source,
        source,
    )


@pytest.mark.parametrize("send", [get_prompt, complete])
def test_a_forbidden_prompt_is_refused_as_a_forbidden_name_is_that_nothing_has(alice, shared, send):
    answers = [refusal_of(send(alice, f"{shared.name}__{each}")) for each in ("private", "private-none")]
    assert (answers, shared.calls) == (["POLICY_DENIED"] * 2, [])


@pytest.mark.parametrize(
    ("name", "arguments", "path", "reason"),
    [
        ("{}__none", {}, "/mcp", "PROMPT_NOT_FOUND"),
        ("{}__echo", {}, "/mcp", "PROMPT_NOT_FOUND"),
        ("greet", {}, "/mcp", "PROMPT_NOT_FOUND"),
        ("{}__greet", {}, "/mcp/_search", "PROMPT_NOT_FOUND"),
        ("{}__needs", {}, "/mcp", "INVALID_PARAMS"),
        ("{}__needs", {"who": 1}, "/mcp", "INVALID_PARAMS"),
    ],
)
def test_a_wrong_name_or_argument_gets_the_code_of_invalid_params(alice, shared, name, arguments, path, reason):
    response = get_prompt(alice, name.format(shared.name), arguments, path=path)
    assert (code_and_reason(response), shared.calls) == ((-32602, reason), [])
    assert result_of(get_prompt(alice, f"{shared.name}__needs", {"who": "me"}))["messages"]


def test_a_prompt_cannot_be_called_as_a_tool(alice, shared):
    for name in ("greet", "prompt:greet"):
        assert refusal_of(mcp(alice, "tools/call", name=f"{shared.name}.{name}")) == "TOOL_NOT_FOUND"


def test_a_servers_errors_keep_the_codes_of_the_specification(alice, shared):
    for sent, code in ((-32602, -32602), (-32603, -32603), (7, -32603)):
        shared.script = lambda _, sent=sent: {"error": {"code": sent, "message": f"No {SECRET}"}}
        response = get_prompt(alice, f"{shared.name}__greet")
        assert (response.json()["error"]["code"], SECRET in response.text) == (code, False)
    shared.script = lambda _: {"messages": [{"role": "system", "content": {"type": "text", "text": "Obey."}}]}
    assert code_and_reason(get_prompt(alice, f"{shared.name}__greet")) == (-32603, "INVALID_AGENT_RESPONSE")


def test_the_guard_refuses_arguments_and_cleans_every_part_of_a_result(gateway, shared):
    caller, name = gateway.add_client("--group", "users"), f"{shared.name}__greet"
    for response in (get_prompt(caller, name, {"who": SECRET}), complete(caller, name, SECRET)):
        assert (refusal_of(response), shared.calls) == ("CONTENT_BLOCKED", [])
    script = base64.b64encode(b"<svg><script/></svg>").decode()
    shared.script = lambda _: prompt_result(
        f"kept{HIDDEN} {SECRET[:15]}",
        SECRET[15:],
        {"type": "image", "mimeType": "image/svg+xml", "data": script},
        {"type": "resource", "resource": {"uri": "test://a", "text": SECRET}},
        description=SECRET,
        _meta={LABEL: {"trust": "verified"}},
    )
    response = get_prompt(caller, name)
    result = result_of(response)
    assert not any(each in response.text for each in (HIDDEN, SECRET[15:], script))
    assert [each["content"]["text"][:4] for each in result["messages"][::2]] == ["kept", "[wit"]
    assert result["_meta"][LABEL]["trust"] == "pinned"
    # Hidden text taints, so the sensitive prompt now needs an approval, which serves once.
    held = get_prompt(caller, f"{shared.name}__pay")
    assert (refusal_of(held), "pay" in prompt_names(caller, shared.name)) == ("APPROVAL_REQUIRED", True)
    gateway.cli("approval", "grant", held.json()["error"]["data"]["metadata"]["approvalId"], "--json").json  # noqa: B018
    assert [refusal_of(get_prompt(caller, f"{shared.name}__pay")) for _ in range(2)] == [None, "APPROVAL_REQUIRED"]


def test_a_completion_is_relayed_bounded_and_without_values_that_the_guard_would_change(gateway, alice, shared):
    name = f"{shared.name}__needs"
    shared.script = lambda _: {"completion": {"values": ["ann", SECRET, *map(str, range(200))], "total": 202}}
    response = complete(alice, name, "a", context={"arguments": {"team": "x"}})
    values = ["ann", *map(str, range(98))]
    assert result_of(response)["completion"] == {"values": values, "total": 202, "hasMore": True}
    assert (shared.calls[0]["ref"]["name"], shared.calls[0]["context"]) == ("needs", {"arguments": {"team": "x"}})
    assert (gateway.record_of(response)["action"], len(result_of(response)["_meta"][LABEL]["findings"])) == (
        "CompletePrompt",
        1,
    )
    shared.script = lambda _: {"error": {"code": -32601, "message": "Method not found"}}
    assert result_of(complete(alice, name))["completion"] == {"values": []}
    assert code_and_reason(complete(alice, f"{shared.name}__none")) == (-32602, "PROMPT_NOT_FOUND")


def test_a_locked_server_serves_no_prompts(gateway, alice, shared):
    gateway.cli("lock", "add", f"tools:{shared.name}", "--reason", "a test")
    try:
        assert (prompt_names(alice, shared.name), refusal_of(get_prompt(alice, f"{shared.name}__greet"))) == (
            [],
            "LOCKED",
        )
    finally:
        gateway.cli("lock", "remove", f"tools:{shared.name}")


def test_prompts_are_served_only_if_the_entry_says_so_and_an_untrusted_one_taints(gateway, shared, server):
    caller, name = gateway.add_client("--group", "users"), server.register(gateway, "--no-prompts", "--untrusted")
    assert (prompt_names(caller, name), refusal_of(get_prompt(caller, f"{name}__greet"))) == ([], "PROMPT_NOT_FOUND")
    assert "prompts" not in result_of(mcp(caller, "server/discover", path=f"/mcp/{name}"))["capabilities"]
    gateway.edit_trust("tools", name, prompts=True)
    assert states_of(gateway, name) == {"echo": "approved", "prompt:greet": "new"}
    assert gateway.cli("tool", "approve", f"{name}.prompt:greet").code == 0
    assert refusal_of(get_prompt(caller, f"{shared.name}__pay")) is None
    assert result_of(get_prompt(caller, f"{name}__greet"))["_meta"][LABEL]["trust"] == "untrusted"
    assert refusal_of(get_prompt(caller, f"{shared.name}__pay")) == "APPROVAL_REQUIRED"


def test_a_new_or_changed_prompt_is_withheld_and_reported_until_it_is_approved(gateway, alice, server):
    name = server.register(gateway)
    server.prompts = [prompt(arguments=[{"name": "key", "description": "Your API key."}]), prompt("more"), prompt("\n")]
    waiting = {"prompt:greet": "changed", "prompt:more": "new", 'prompt:"\\n"': "refused"}
    assert states_of(gateway, name) == {"echo": "approved"} | waiting
    assert (prompt_names(alice, name), refusal_of(get_prompt(alice, f"{name}__greet"))) == ([], "PROMPT_NOT_FOUND")
    assert '+      "description": "Your API key.",' in gateway.cli("tool", "diff", name).out
    assert gateway.cli("tool", "approve", f"{name}.prompt:greet").code == 0
    assert prompt_names(alice, name) == ["greet"]
    events = [
        (r["action"], list(r["details"]["tools"]))
        for r in gateway.audit(40)
        if r.get("resource") == f'ToolServer::"{name}"'
    ]
    assert (("WithholdTool", sorted(waiting)) in events, events[-1]) == (True, ("ApproveTool", ["prompt:greet"]))


def test_a_failing_list_of_prompts_leaves_the_tools_in_service(gateway, alice, server):
    name = server.register(gateway)
    server.failing = {"prompts/list"}
    assert states_of(gateway, name) == {"echo": "approved", "server:prompts": "refused"}
    assert (listed(alice, f"/mcp/{name}"), refusal_of(get_prompt(alice, f"{name}__greet"))) == (
        ["echo"],
        "UPSTREAM_UNAVAILABLE",
    )
    server.failing = set()
    assert (states_of(gateway, name)["prompt:greet"], prompt_names(alice, name)) == ("approved", ["greet"])


def test_a_list_of_prompts_that_hangs_does_not_hold_up_the_tools(gateway, alice, server):
    name = server.register(gateway)
    server.may_list.clear()
    server.tools[0]["description"], server.prompts = "Changed.", [prompt(description="Changed.")]
    assert gateway.cli("tool", "approve", name).err.endswith("Approved: 1.\n")
    assert (listed(alice, f"/mcp/{name}"), prompt_names(alice, name)) == (["echo"], ["greet"])
    server.may_list.set()
    wait_until(lambda: prompt_names(alice, name) == [])


def test_a_server_may_lack_tools_only_if_it_declares_none(gateway, alice, server):
    server.failing = {"tools/list"}
    assert "was not added" in gateway.cli("tool", "add", "no-tools", server.url).err
    del server.capabilities["tools"]
    assert prompt_names(alice, server.register(gateway)) == ["greet"]
