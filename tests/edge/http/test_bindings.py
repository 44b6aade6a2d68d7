"""What the bindings and versions must have in common, on the wire."""

import json

import pytest
from starlette.responses import JSONResponse

from a2a_gateway.protocol.bindings import WIRE_FORMATS
from a2a_gateway.protocol.operations import OPERATIONS
from tests.harness.agents import task
from tests.harness.gateway import envelope, message, reason_of, result_of, unlabelled
from tests.harness.wires import REQUESTS, call

LEGACY = {"A2A-Version": ""}
every_wire = pytest.mark.parametrize("wire", WIRE_FORMATS, ids=str)


def legacy_message(**fields):
    return message(role="user", parts=[{"kind": "text", "text": "hello"}], kind="message") | fields


@every_wire
def test_every_operation_reaches_the_same_decision_on_every_wire(gateway, scripted, wire):
    nobody, reader = gateway.add_client(), gateway.add_client("--group", "users", "--scope", "read")
    for name, request in REQUESTS.items():
        assert call(nobody, "scripted", wire, name, request("t")).outcome == (403, "POLICY_DENIED")
        assert call(nobody, "scripted", wire, name, request("t"), {"Authorization": ""}).outcome == (
            401,
            "UNAUTHENTICATED",
        )
        is_write = name.startswith(("Send", "Cancel", "Create", "Delete"))
        assert (call(reader, "scripted", wire, name, request("t")).outcome == (403, "INSUFFICIENT_SCOPE")) == is_write
    assert (set(REQUESTS), scripted.calls) == (set(OPERATIONS), [])


@every_wire
def test_what_an_agent_does_not_declare_gets_the_specs_error(gateway, alice, own_agent, wire):
    own_agent.publish(capabilities={})
    name = gateway.add_agent(own_agent)
    refused = {each: call(alice, name, wire, each, request("t")).reason for each, request in REQUESTS.items()}
    assert refused == {
        **dict.fromkeys(("SendMessage", "ListTasks"), None),
        **dict.fromkeys(("GetTask", "CancelTask"), "TASK_NOT_FOUND"),
        **dict.fromkeys(("SendStreamingMessage", "SubscribeToTask", "GetExtendedAgentCard"), "UNSUPPORTED_OPERATION"),
        **{each: "PUSH_NOTIFICATION_NOT_SUPPORTED" for each in REQUESTS if "Push" in each},
    }


@every_wire
def test_the_store_speaks_every_operation(alice, wire, place):
    put = {"skill": "records.put", "input": place | {"value": 2**80}}
    for name, version in (("SendMessage", 1), ("SendStreamingMessage", 2)):
        [reply] = call(alice, "store", wire, name, {"message": message(parts=[{"data": put}])}).replies
        assert reply["message"]["parts"][0]["data"] == {"version": version}
    assert alice.skill("records.get", **place)["value"] == 2**80
    others = {name: call(alice, "store", wire, name, REQUESTS[name]("t")) for name in REQUESTS if "Send" not in name}
    assert others.pop("ListTasks").replies == [{"tasks": [], "nextPageToken": "", "pageSize": 50, "totalSize": 0}]
    assert others.pop("GetExtendedAgentCard").replies[0]["content"]["name"] == "Store"
    for name, answer in others.items():
        assert answer.reason == ("PUSH_NOTIFICATION_NOT_SUPPORTED" if "Push" in name else "TASK_NOT_FOUND")


@every_wire
@pytest.mark.parametrize("agent_wire", WIRE_FORMATS, ids=str)
def test_integers_of_any_size_cross_every_pair_of_wires(gateway, alice, own_agent, wire, agent_wire):
    def mirror(sent):
        body = sent.get("params", sent)["message"]
        reply = body | {"role": "agent" if body["role"] == "user" else "ROLE_AGENT"}
        reply = reply if "kind" in reply else {"message": reply}
        return reply if "jsonrpc" in sent else JSONResponse(reply)

    interface = {"url": own_agent.url, "protocolBinding": agent_wire.binding, "protocolVersion": agent_wire.version}
    own_agent.publish(supportedInterfaces=[interface])
    own_agent.script, data = mirror, {"big": -(10**400) - 1, "whole": 3, "real": 3.0}
    sent = message(parts=[{"data": data, "metadata": data}, {"data": 2**64 + 1}], metadata=data)
    [reply] = call(alice, gateway.add_agent(own_agent), wire, "SendMessage", {"message": sent}).replies
    assert json.dumps(unlabelled(reply["message"]), sort_keys=True) == json.dumps(
        sent | {"role": "ROLE_AGENT"}, sort_keys=True
    )
    assert own_agent.headers[0]["A2A-Version"] == agent_wire.version


def test_no_version_means_0_3_and_the_version_may_be_in_the_query(gateway, alice, echo):
    login = {"Authorization": f"Bearer {alice.token}"}
    answer = gateway.http.post(
        f"/agents/{echo}", headers=login, json=envelope("message/send", {"message": legacy_message()})
    )
    assert (result_of(answer)["kind"], result_of(answer)["status"]["state"]) == ("task", "completed")
    path = f"/agents/{echo}/tasks/{result_of(answer)['id']}"
    assert (
        gateway.http.get(path, headers=login, params={"A2A-Version": "1.0.7"}).json()["id"] == result_of(answer)["id"]
    )
    for headers, params in (({}, {}), ({"A2A-Version": "0.3"}, {"A2A-Version": "1.0"}), ({"A2A-Version": "2.0"}, {})):
        refused = gateway.http.get(path, headers=login | headers, params=params)
        assert (refused.status_code, reason_of(refused)) == (400, "VERSION_NOT_SUPPORTED")


def test_an_http_json_error_is_a_google_rpc_status_with_the_field_at_fault(alice, echo):
    refused = alice.rest(echo, "GET", "/tasks", params={"pageSize": "101"})
    error = refused.json()["error"]
    assert (refused.headers["Content-Type"], error["code"], error["status"]) == (
        "application/a2a+json",
        400,
        "INVALID_ARGUMENT",
    )
    assert (error["details"][0]["domain"], error["details"][1]["fieldViolations"][0]["field"]) == (
        "a2a-protocol.org",
        "pageSize",
    )
    done = result_of(alice.send(echo))["task"]
    assert alice.rest(echo, "POST", f"/tasks/{done['id']}:cancel").json()["error"]["status"] == "FAILED_PRECONDITION"
    wrong_verb = alice.rest(echo, "GET", f"/tasks/{done['id']}:cancel")
    assert (wrong_verb.status_code, wrong_verb.headers["Allow"]) == (405, "POST")
    assert reason_of(alice.rest(echo, "GET", "/nothing/here/at/all")) == "NOT_FOUND"


SMUGGLING = {
    "body against path": lambda mine, other: ("POST", f"/tasks/{mine}:cancel", {}, {"json": {"id": other}}),
    "query against path": lambda mine, other: ("GET", f"/tasks/{mine}", {}, {"params": {"id": other}}),
    "query twice": lambda mine, other: ("GET", "/tasks", {}, {"params": [("contextId", mine), ("contextId", other)]}),
    "query in both spellings": lambda mine, other: (
        "GET",
        "/tasks",
        {},
        {"params": {"contextId": mine, "context_id": other}},
    ),
    "config against path": lambda mine, other: (
        "POST",
        f"/tasks/{mine}/pushNotificationConfigs",
        {},
        {"json": {"task_id": other, "url": "u"}},
    ),
    "0.3 name against path": lambda mine, other: (
        "POST",
        f"/v1/tasks/{mine}:cancel",
        LEGACY,
        {"json": {"name": f"tasks/{other}"}},
    ),
    "0.3 parent against path": lambda mine, other: (
        "POST",
        f"/v1/tasks/{mine}/pushNotificationConfigs",
        LEGACY,
        {"json": {"parent": f"tasks/{other}", "config": {"pushNotificationConfig": {"url": "u"}}}},
    ),
    "0.3 in both spellings": lambda mine, other: (
        "POST",
        "",
        LEGACY,
        {"json": envelope("message/send", {"message": legacy_message(taskId=mine, task_id=other)})},
    ),
    "0.3 beside 1.0": lambda mine, other: (
        "POST",
        "",
        LEGACY,
        {"json": envelope("tasks/pushNotificationConfig/list", {"id": mine, "taskId": other})},
    ),
}


@pytest.mark.parametrize("way", SMUGGLING)
def test_an_id_given_twice_is_refused(alice, bob, scripted, way):
    mine, other = (result_of(caller.send("scripted"))["task"]["id"] for caller in (alice, bob))
    method, path, headers, options = SMUGGLING[way](mine, other)
    assert reason_of(alice.rest("scripted", method, path, headers, **options)) == "INVALID_PARAMS"
    assert len(scripted.calls) == 2


@pytest.mark.parametrize(
    ("task_id", "segment"), [("a/b?c#d", "a%2Fb%3Fc%23d"), ("..", "%2E%2E"), ("é:cancel", "%C3%A9%3Acancel")]
)
def test_an_id_stays_one_segment_and_the_tenant_is_the_cards(gateway, alice, own_agent, task_id, segment):
    interface = {
        "url": own_agent.url + "a2a/",
        "protocolBinding": "HTTP+JSON",
        "protocolVersion": "1.0",
        "tenant": "t1",
    }
    own_agent.publish(supportedInterfaces=[interface])
    name, made = gateway.add_agent(own_agent), task(id=task_id)
    own_agent.script = lambda sent: JSONResponse({"task": made} if "message" in sent else made)
    alice.send(name)
    assert unlabelled(alice.rest(name, "GET", f"/t2/tasks/{segment}", params={"historyLength": 2}).json()) == made
    assert own_agent.calls[1] == {"path": f"/a2a/t1/tasks/{segment}", "query": "historyLength=2"}


def test_history_length_holds_whatever_the_agent_sends(alice, scripted):
    history = [message(str(number)) for number in range(3)]
    scripted.script = lambda _: {"task": task(history=history)}
    for length, kept in ((None, history), (0, None), (2, history[1:]), (9, history)):
        params = {"message": message(), "configuration": {"historyLength": length}}
        assert result_of(alice.rpc("scripted", "SendMessage", params))["task"].get("history") == kept


@pytest.mark.parametrize(("version", "header"), [("1.0", "A2A-Extensions"), ("0.3", "X-A2A-Extensions")])
def test_a_required_extension_is_demanded_and_an_activated_one_reported(gateway, alice, own_agent, version, header):
    def activating(sent):
        reply = {"jsonrpc": "2.0", "id": sent["id"], "result": {"task": task()}}
        return JSONResponse(reply, headers={"A2A-Extensions": "urn:needed, urn:unasked"})

    own_agent.publish(capabilities={"streaming": True, "extensions": [{"uri": "urn:needed", "required": True}]})
    name, own_agent.script = gateway.add_agent(own_agent), activating
    [wire] = [wire for wire in WIRE_FORMATS if (wire.binding, wire.version) == ("JSONRPC", version)]
    for operation in ("SendMessage", "SendStreamingMessage"):
        assert call(alice, name, wire, operation, {"message": message()}).reason == "EXTENSION_SUPPORT_REQUIRED"
        answer = call(alice, name, wire, operation, {"message": message()}, {header: "urn:needed"})
        assert answer.response.headers[header] == "urn:needed"
    assert [each["method"] for each in own_agent.calls] == ["GetTask", "SendMessage", "SendStreamingMessage"]
