"""Agents as MCP tools, with the official MCP client and the official A2A SDK's agent wherever they can show it."""

import asyncio
import base64
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from mcp import Client
from mcp.client.oauth import ClientCredentialsAuth
from starlette.responses import Response

from tests.harness.agents import SdkAgent, frame, task
from tests.harness.gateway import message, result_of, wait_until
from tests.harness.oauth import unique
from tests.harness.tools import LABEL, call_tool, listed, mcp, refusal_of

PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR").decode()
PDF = base64.b64encode(b"%PDF-1.7\n\xff").decode()


def ask(caller, agent, path="/mcp", **arguments):
    return call_tool(caller, f"ask_{agent}", arguments, path=path)


def answer_of(response):
    assert refusal_of(response) is None, response.text
    return result_of(response)["structuredContent"]


def tool_of(caller, agent):
    return {tool["name"]: tool for tool in result_of(mcp(caller, "tools/list"))["tools"]}.get(f"ask_{agent}")


def with_sdk(caller, mode, use):
    async def run():
        auth = ClientCredentialsAuth(
            url, issuer=caller.gateway.url, client_id=caller.name, client_secret=caller.secret, scopes=[]
        )
        async with Client(url, auth=auth, mode=mode) as client:
            await use(client)

    url = f"{caller.gateway.url}/mcp"
    asyncio.run(run())


@pytest.fixture(scope="module")
def polled(gateway):
    with SdkAgent(version="0.3", streams=False) as agent:
        yield gateway.add_agent(agent)


@pytest.fixture(scope="module")
def reader(gateway):
    """A caller for replies that taint, which would change what the shared callers may do in later files."""
    return gateway.add_client("--group", "users", "--rate", "0")


@pytest.fixture(scope="module")
def sender(gateway, echo):
    """A caller who may only send, and only to one agent."""
    rule = 'permit (principal in Group::"senders", action == Action::"%s", resource == Agent::"%s");\n'
    gateway.apply_rules(rule % ("SendMessage", echo) + rule % ("GetAgentCard", "store"), "senders")
    return gateway.add_client("--group", "senders")


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_an_editor_holds_a_conversation_from_the_text_alone(alice, echo, mode):
    async def use(client):
        async def turn(**arguments):
            result = await client.call_tool("ask_echo", arguments)
            head, *said = (block.text for block in result.content)
            assert result.structured_content == json.loads(head) | {"answer": [{"text": each} for each in said]}
            assert result.meta[LABEL]["source"] == 'Agent::"echo"'
            return json.loads(head), said, result.is_error

        [tool] = [each for each in (await client.list_tools()).tools if each.name == "ask_echo"]
        assert "Does as the test says." in tool.description
        first, said, _ = await turn(message="ask")
        assert (first["state"], said, "task_id" in first["next"]) == ("input-required", ["Which?"], True)
        second, said, failed = await turn(message="red", task_id=first["task_id"], context_id=first["context_id"])
        assert (second["state"], second["task_id"], said, failed) == (
            "completed",
            first["task_id"],
            ["echo: red"],
            False,
        )
        third, _, _ = await turn(message="more", context_id=first["context_id"])
        assert (third["context_id"], third["task_id"] != first["task_id"]) == (first["context_id"], True)
        assert (await turn(message="chat"))[1:] == (["hi"], False)

    with_sdk(alice, mode, use)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_data_and_files_pass_both_ways(alice, echo, mode):
    files = [
        {"filename": "a.png", "media_type": "image/png", "base64": PNG},
        {"filename": "b.pdf", "media_type": "application/pdf", "base64": PDF},
        {"filename": "c.txt", "media_type": "text/plain", "base64": base64.b64encode("café".encode()).decode()},
        {"filename": "d.csv", "url": "https://example.com/d.csv"},
    ]

    async def use(client):
        result = await client.call_tool("ask_echo", {"message": "mirror", "data": {"a": "b"}, "files": files})
        blocks, items = result.content, result.structured_content["answer"]
        by_name = {item.get("filename"): blocks[item["content_block"]] for item in items if "content_block" in item}
        assert ([block.text for block in blocks[1:3]], items[1]) == (["mirror", '{"a":"b"}'], {"data": {"a": "b"}})
        assert (by_name["a.png"].data, by_name["b.pdf"].resource.blob) == (PNG, PDF)
        assert (by_name["c.txt"].resource.text, {"text": "café"} in items) == ("café", True)
        assert (blocks[-1].uri, items[-1]) == (files[3]["url"], files[3])

    with_sdk(alice, mode, use)


@pytest.mark.parametrize("streams", [True, False])
@pytest.mark.parametrize("is_follow_up", [False, True])
def test_a_slow_task_is_returned_unfinished_and_goes_on(alice, echo, polled, streams, is_follow_up):
    agent = echo if streams else polled
    ids = {"task_id": answer_of(ask(alice, agent, message="ask"))["task_id"]} if is_follow_up else {}
    slow = answer_of(ask(alice, agent, message="wait", wait_seconds=0, **ids))
    assert (slow["state"], '"get"' in slow["next"]) == ("working", True)
    assert answer_of(ask(alice, agent, action="get", task_id=slow["task_id"], wait_seconds=0.01))["state"] == "working"
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(ask, alice, agent, action="get", task_id=slow["task_id"])
        ask(alice, agent, message="go", context_id=slow["context_id"])
    done = answer_of(waiting.result())
    assert (done["state"], done["answer"]) == ("completed", [{"text": "echo: wait"}])


def test_each_action_is_its_own_a2a_action_on_the_callers_own_task(gateway, alice, bob, echo):
    sent = ask(alice, echo, message="wait", wait_seconds=0)
    own = {"task_id": answer_of(sent)["task_id"], "wait_seconds": 0}
    for arguments in ({"action": "get"}, {"action": "cancel"}, {"message": "mine now"}):
        assert refusal_of(ask(bob, echo, **arguments, **own)) == "TASK_NOT_FOUND"
    assert own["task_id"] not in ask(bob, echo, action="list").text
    responses = [sent, *(ask(alice, echo, action=action, **own) for action in ("get", "cancel"))]
    responses.append(ask(alice, echo, action="list", context_id=answer_of(sent)["context_id"]))
    records = {record["id"]: record for record in gateway.audit(20)}
    assert [
        (records[each.headers["Decision-Id"]]["action"], records[each.headers["Decision-Id"]]["resource"])
        for each in responses
    ] == [(action, 'Agent::"echo"') for action in ("SendMessage", "GetTask", "CancelTask", "ListTasks")]
    assert [(each["task_id"], each["state"]) for each in answer_of(responses[3])["tasks"]] == [
        (own["task_id"], "canceled")
    ]
    assert ("isError" in result_of(responses[2]), result_of(ask(alice, echo, action="get", **own))["isError"]) == (
        False,
        True,
    )


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_a_call_that_is_cancelled_before_the_agent_names_its_task_leaves_no_orphan(gateway, alice, scripted, mode):
    started, released = task("TASK_STATE_WORKING"), threading.Event()

    async def late(call):
        await asyncio.to_thread(released.wait, 20)
        yield frame(call, {"task": started})
        await asyncio.Event().wait()

    async def use(client):
        calling = asyncio.create_task(client.call_tool("ask_scripted", {"message": "hello"}))
        await asyncio.to_thread(wait_until, lambda: scripted.calls)
        calling.cancel()
        await asyncio.wait([calling])
        await client.list_tools()
        released.set()
        await asyncio.to_thread(wait_until, lambda: not scripted.open_streams)

    scripted.script = lambda call: late(call) if call["method"] == "SendStreamingMessage" else started
    with_sdk(alice, mode, use)
    found = answer_of(ask(alice, "scripted", action="list", context_id=started["contextId"]))["tasks"]
    assert [(each["task_id"], each["state"]) for each in found] == [(started["id"], "working")]
    started["status"] = {"state": "TASK_STATE_CANCELED"}
    assert answer_of(ask(alice, "scripted", action="cancel", task_id=started["id"]))["state"] == "canceled"


def test_a_caller_sees_and_calls_only_what_it_may(alice, sender, echo, scripted):
    assert [name for name in listed(sender) if name.startswith("ask_")] == ["ask_echo"]
    assert tool_of(sender, echo)["inputSchema"]["properties"]["action"]["enum"] == ["send"]
    refused = [ask(sender, agent, message="hello") for agent in ("scripted", "nobody")]
    assert ([refusal_of(each) for each in refused], scripted.calls) == (["POLICY_DENIED"] * 2, [])
    assert [refusal_of(call_tool(sender, name, {"message": "hi"})) for name in ("scripted", echo)] == [
        "TOOL_NOT_FOUND",
        None,
    ]
    done = answer_of(ask(sender, echo, message="hello"))
    assert refusal_of(ask(sender, echo, action="get", task_id=done["task_id"])) == "POLICY_DENIED"
    for path in ("/mcp/store", "/mcp/echo", "/mcp/ask_echo"):
        assert refusal_of(ask(alice, echo, path, message="hello")) in ("TOOL_NOT_FOUND", "POLICY_DENIED")
        assert "Ask the agent" not in mcp(alice, "tools/list", path=path).text


def test_a_token_works_only_at_its_audience(gateway, alice, echo):
    for_mcp, for_agent = (alice.with_token(resource=f"{gateway.url}{path}") for path in ("/mcp", "/agents/echo"))
    assert (answer_of(ask(for_mcp, echo, message="hello"))["state"], for_mcp.send(echo).status_code) == (
        "completed",
        401,
    )
    assert (ask(for_agent, echo, message="hello").status_code, for_agent.send(echo).status_code) == (401, 200)
    assert refusal_of(ask(alice.with_token(scope="read"), echo, message="hello")) == "INSUFFICIENT_SCOPE"


def test_a_delegated_token_reaches_no_tool(firm):
    delegated = firm.through_planner(firm.sales)
    responses = [ask(delegated, agent, message="hello") for agent in ("pricing", "web")]
    responses += [call_tool(delegated, "crm__lookup"), call_tool(delegated, "lookup", path="/mcp/crm")]
    responses.append(call_tool(delegated, "call", {"name": "crm__lookup"}, path="/mcp/_search"))
    assert {(each.status_code, refusal_of(each)) for each in responses} == {(401, "INVALID_TOKEN")}
    assert (delegated.send("pricing").status_code, refusal_of(call_tool(firm.sales, "crm__lookup"))) == (200, None)


@pytest.mark.parametrize("has_begun", [False, True])
def test_a_send_may_be_repeated_only_if_the_agent_never_got_it(gateway, alice, own_agent, has_begun):
    name = gateway.add_agent(own_agent)
    if has_begun:
        own_agent.script = lambda call: Response(status_code=502)
    else:
        answer_of(ask(alice, name, message="hello"))
        own_agent.stop()
    failed = ask(alice, name, message="hello")
    text = result_of(failed)["content"][0]["text"]
    assert refusal_of(failed) == "UPSTREAM_UNAVAILABLE"
    assert ("may have run" in text, "Try again" in text) == (has_begun, not has_begun)


@pytest.mark.parametrize(("state", "is_error"), [("FAILED", True), ("REJECTED", True), ("AUTH_REQUIRED", False)])
def test_the_whole_answer_is_guarded_and_a_failure_is_an_error(reader, scripted, state, is_error):
    def said(text):
        return message(text, role="ROLE_AGENT")

    status = {"state": f"TASK_STATE_{state}", "message": said("last")}
    artifact = {"artifactId": "a", "name": "Report", "parts": [{"text": "a\u202eb", "metadata": {"page": 1}}]}
    history = [said("earlier turn"), message("mine"), said("this turn"), status["message"]]
    answer = task(status=status, artifacts=[artifact], history=history, metadata={"cost": 2})
    scripted.script = lambda call: {"task": answer} if call["method"] != "GetTask" else answer
    result = result_of(ask(reader, "scripted", message="hello"))
    over_a2a = result_of(reader.rpc("scripted", "GetTask", {"id": answer["id"]}))["artifacts"][0]["parts"][0]["text"]
    assert result["structuredContent"]["answer"] == [
        {"text": "this turn"},
        {"artifact": "Report"},
        {"text": over_a2a},
        {"metadata": {"page": 1}},
        {"text": "last"},
        {"metadata": {"cost": 2}},
    ]
    assert (result.get("isError", False), len(result["content"]), "\u202e" in over_a2a) == (is_error, 7, False)
    assert result["_meta"][LABEL]["findings"]


def test_taints_approvals_and_locks_are_those_of_a2a(gateway, echo):
    caller = gateway.add_client("--group", "users")
    with SdkAgent() as agent:
        name = gateway.add_agent(agent, "--untrusted", "--sensitive")
        assert result_of(ask(caller, name, message="hello"))["_meta"][LABEL]["trust"] == "untrusted"
        held = result_of(ask(caller, name, message="pay"))["_meta"]["a2a-gateway/refusal"]
        assert gateway.cli("approval", "grant", held["metadata"]["approvalId"]).code == 0
        outcomes = [refusal_of(ask(caller, name, message=text)) for text in ("other", "pay", "pay")]
        assert outcomes == ["APPROVAL_REQUIRED", None, "APPROVAL_REQUIRED"]
        assert gateway.cli("lock", "add", f"agent:{name}", "--reason", "a test").code == 0
        other = gateway.add_client("--group", "users")
        assert (tool_of(other, name), refusal_of(ask(other, name, message="hello"))) == (None, "LOCKED")


def test_a_turn_counts_even_if_its_call_stops_waiting(gateway, alice, own_agent):
    name, asking = gateway.add_agent(own_agent), task("TASK_STATE_INPUT_REQUIRED")
    gateway.edit_trust("agents", name, guard={"input_turns": 1})
    own_agent.script = lambda call: {"task": asking}
    answer_of(ask(alice, name, message="begin"))
    working = asking | {"status": {"state": "TASK_STATE_WORKING"}}
    own_agent.script = lambda call: working if call["method"] == "GetTask" else asyncio.sleep(20)
    assert answer_of(ask(alice, name, message="one", task_id=asking["id"], wait_seconds=0))["state"] == "working"
    own_agent.script = lambda call: asking
    answer_of(ask(alice, name, action="get", task_id=asking["id"]))
    assert refusal_of(ask(alice, name, message="two", task_id=asking["id"])) == "CONTENT_BLOCKED"


def test_an_awkward_agent_gets_a_name_and_a_description_that_fit(gateway, alice, own_agent):
    uri = "https://example.com/ext/v1"
    extensions = [{"uri": uri, "required": True, "description": "Names the region."}]
    own_agent.publish(description="long " * 1000, capabilities={"extensions": extensions})
    own_agent.script = lambda call: {"message": message("done", role="ROLE_AGENT")}
    name = gateway.add_agent(own_agent, name=unique("a__b").ljust(64, "x"))
    [tool] = [each for each in result_of(mcp(alice, "tools/list"))["tools"] if name in each["description"]]
    assert (bool(re.fullmatch(r"ask_[\w-]{1,60}", tool["name"])), "__" in tool["name"]) == (True, False)
    assert (len(tool["description"]), tool["description"][-1]) == (1024, "…")
    assert (tool["inputSchema"]["required"], uri in json.dumps(tool["inputSchema"])) == (["extensions"], True)
    assert refusal_of(call_tool(alice, tool["name"], {"message": "hello"})) == "EXTENSION_SUPPORT_REQUIRED"
    answer_of(call_tool(alice, tool["name"], {"message": "hello", "extensions": [uri], "metadata": {uri: "eu"}}))
    assert (own_agent.headers[-1]["A2A-Extensions"], own_agent.calls[-1]["params"]["message"]["metadata"][uri]) == (
        uri,
        "eu",
    )


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({}, "`message`"),
        ({"task_id": "t"}, '"get"'),
        ({"text": "hello"}, "unknown field `text`"),
        ({"action": "get"}, "needs a `task_id`"),
        ({"action": "cancel", "task_id": "t", "message": "stop"}, "takes no `message`"),
        ({"files": [{"filename": "a"}]}, "exactly one"),
        ({"files": [{"base64": "not base64!"}]}, "`base64`"),
        ({"message": "hello", "extensions": ["a\r\nb"]}, "an extension's URI"),
    ],
)
def test_bad_arguments_are_named(alice, scripted, arguments, named):
    refused = ask(alice, "scripted", **arguments)
    assert (refusal_of(refused), scripted.calls) == ("INVALID_PARAMS", [])
    assert named in result_of(refused)["content"][0]["text"]


def test_empty_arguments_count_as_absent(alice, echo):
    empty = {"data": {}, "files": [], "task_id": "", "context_id": None, "page_token": "", "action": "send"}
    assert answer_of(ask(alice, echo, message="hello", **empty))["answer"] == [{"text": "echo: hello"}]


def test_a_send_keeps_waiting_for_a_caller_who_could_not_get_the_answer_later(gateway, echo):
    rule = 'forbid (principal in Group::"no-get", action == Action::"GetTask", resource);'
    gateway.apply_rules(rule, "no-get")
    caller, context = gateway.add_client("--group", "users", "--group", "no-get", "--rate", "0"), unique("context")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(ask, caller, echo, message="wait", context_id=context, wait_seconds=0)
        wait_until(lambda: answer_of(ask(caller, echo, action="list"))["tasks"])
        ask(caller, echo, message="go", context_id=context)
    assert answer_of(waiting.result())["state"] == "completed"


def test_a_send_whose_token_is_revoked_names_its_task_and_invites_no_second_send(gateway, alice, echo):
    caller, context = alice.with_token(), unique("context")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(ask, caller, echo, message="wait", context_id=context)
        [started] = wait_until(lambda: answer_of(ask(alice, echo, action="list", context_id=context))["tasks"])
        gateway.http.post("/oauth/revoke", data={"token": caller.token}, auth=(alice.name, alice.secret))
    ended, text = waiting.result(), result_of(waiting.result())["content"][0]["text"]
    assert (ended.status_code, refusal_of(ended)) == (200, "INVALID_TOKEN")
    assert (started["task_id"] in text, "may have run" in text) == (True, True)
    assert ask(caller, echo, message="hello").status_code == 401
    assert answer_of(ask(alice, echo, action="cancel", task_id=started["task_id"]))["state"] == "canceled"
