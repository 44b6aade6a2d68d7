"""The PRO checks cover the A2A operations, on each binding and version."""

import json
import re

from conformance.check_definition import Level
from conformance.client.agent import state_in, task_in
from conformance.client.http import TIMEOUT_SECONDS
from conformance.client.response import Response
from conformance.decorators import on_each_wire
from conformance.markers import unique
from conformance.protocol import bindings
from conformance.protocol.bindings import GRPC_MESSAGE, WireFormat, rpc_request
from conformance.protocol.json_values import Json, list_at, text_at, value_at
from conformance.protocol.schemas import schema_error
from conformance.scenarios.push import require_allowed
from conformance.suite_run import SuiteRun

_ENDS = ("COMPLETED", "FAILED", "CANCELED", "REJECTED", "INPUT_REQUIRED", "AUTH_REQUIRED")
_A2A_CODES = range(-32099, -32000)
# Each error maps to its JSON-RPC code, its HTTP statuses and its gRPC codes. Where the spec's revisions or the
# official SDKs differ, each of their values is accepted.
_ERRORS = {
    "TaskNotFound": (-32001, (404,), ("NOT_FOUND",)),
    "TaskNotCancelable": (-32002, (400, 409), ("FAILED_PRECONDITION",)),
    "VersionNotSupported": (-32009, (400,), ("FAILED_PRECONDITION", "UNIMPLEMENTED")),
    "ParseError": (-32700, (400,), ("INVALID_ARGUMENT", "INTERNAL")),
    "MethodNotFound": (-32601, (404, 405), ("UNIMPLEMENTED",)),
    "InvalidParams": (-32602, (400, 422), ("INVALID_ARGUMENT",)),
}


def expect_valid(run: SuiteRun, wire: WireFormat, response: Response, name: str) -> Json:
    """Expect each result in the response to be a valid message of this name, and return the first."""
    problems = [problem for result in response.results if (problem := schema_error(wire, name, result))]
    run.expect(not problems, f"the result is a {name}", found="; ".join(problems[:1]))
    if wire.is_rpc:
        is_enveloped = all(value_at(each, "jsonrpc") == "2.0" and each.get("id") == 1 for each in response.payloads)
        run.expect(is_enveloped, "it has the request's id, in JSON-RPC 2.0")
    return response.result


def expect_error(run: SuiteRun, wire: WireFormat, response: Response, what: str, name: str) -> None:
    code, statuses, grpc_codes = _ERRORS[name]
    # Outside JSON-RPC, the spec fixes the codes of A2A's own errors, and gives only examples for the others.
    level: Level = "must" if wire.is_rpc or code in _A2A_CODES else "advice"
    if wire.is_grpc:
        is_right = response.grpc_status in grpc_codes
        with run.graded(level):
            run.expect(is_right, f"{what} gives {name} ({grpc_codes[0]})", response, response.summary)
        if is_right and code in _A2A_CODES:
            reason = re.sub("(?<=[a-z])(?=[A-Z])", "_", name).upper()
            reasons = [value_at(each, "reason") for each in list_at(response.error, "details")]
            run.expect(reason in reasons, f"its ErrorInfo has the reason {reason}", response, reasons)
        return
    is_right = value_at(response.error, "code") == code if wire.is_rpc else response.status in statuses
    with run.graded(level):
        run.expect(
            is_right, f"{what} gives {name} ({code if wire.is_rpc else statuses[0]})", response, response.summary
        )


def expect_grpc_errors(run: SuiteRun, wire: WireFormat) -> None:
    """Expect gRPC's errors for the requests that protobuf can get wrong."""
    agent, token = run.agent, run.token()
    run.accepted(agent.send(token), "a good message")
    cut, unknown = (agent.request("SendMessage", agent.message(), token) for _ in range(2))
    cut.extensions[GRPC_MESSAGE] = cut.extensions[GRPC_MESSAGE][:-2]
    unknown.url = unknown.url.join("ConformanceUnknown")
    expect_error(run, wire, run.http.send(cut), "a body that is cut short", "ParseError")
    expect_error(run, wire, run.http.send(unknown), "an unknown method", "MethodNotFound")
    expect_error(run, wire, agent.call("SendMessage", {}, token), "a request with no message", "InvalidParams")
    expect_error(run, wire, agent.send(token, {"A2A-Version": "9.9"}), "A2A-Version 9.9", "VersionNotSupported")


@on_each_wire(
    1,
    "a message gets a well-formed task or message",
    clauses={"1.0": "A2A §3.1.1", "0.3": "A2A 0.3 §7.1"},
    needs="C",
    mend="Answer in the schema of the version that was asked for, or take the interface out of the card.",
)
def test_send(run: SuiteRun, wire: WireFormat) -> None:
    run.agent.require_declared(wire)
    expect_valid(run, wire, run.accepted(run.agent.send(run.token(), wire=wire), "a message"), "SendMessageResponse")


@on_each_wire(
    2,
    "a task can be read, and a missing one gives TaskNotFound",
    clauses={"1.0": "A2A §3.1.3, §3.2.4, §5.4", "0.3": "A2A 0.3 §7.3, §8.2"},
    needs="C",
    mend="Return the stored task, honour `historyLength`, and map errors as the spec's table does.",
)
def test_get(run: SuiteRun, wire: WireFormat) -> None:
    agent = run.agent
    agent.require_declared(wire)
    task, token = {"id": run.new_task(agent, run.token(), wire)["id"]}, run.token()
    found = expect_valid(run, wire, run.accepted(agent.call("GetTask", task, token, wire=wire), "reading it"), "Task")
    run.expect(found.get("id") == task["id"], "it is that task")
    if not wire.is_legacy:
        response = run.accepted(agent.call("GetTask", task | {"historyLength": 0}, token, wire=wire), "historyLength 0")
        with run.graded("should"):
            run.expect(not response.result.get("history"), "the history is then left out")
    missing = agent.call("GetTask", {"id": unique("task")}, token, wire=wire)
    expect_error(run, wire, missing, "a missing task", "TaskNotFound")


@on_each_wire(
    3,
    "a stream has well-formed events from the task to its end",
    clauses={"1.0": "A2A §3.1.2", "0.3": "A2A 0.3 §7.2"},
    needs="C",
    mend="Send events: first the task or one message, and last a state that ends or pauses the task.",
)
def test_stream(run: SuiteRun, wire: WireFormat) -> None:
    agent = run.agent
    agent.require_declared(wire)
    agent.require("streaming")
    response = run.accepted(agent.call("SendStreamingMessage", agent.message(), run.token(), wire=wire), "a stream")
    run.expect(response.is_stream, "it is text/event-stream", found=response.headers.get("content-type"))
    first = expect_valid(run, wire, response, "StreamResponse")
    is_message = "message" in first or first.get("kind") == "message"
    run.expect(is_message or task_in(first) or wire.is_legacy, "it starts with the task or a message")
    last = state_in(response.results[-1])
    run.expect(is_message or last in _ENDS, "it ends with a state that ends or pauses the task", found=last)


@on_each_wire(
    4,
    "a working task can be cancelled, and one that has ended cannot",
    clauses={"1.0": "A2A §3.1.5, §5.4", "0.3": "A2A 0.3 §7.4, §8.2"},
    needs="CM",
    mend="Pass the cancellation on, and the agent's TaskNotCancelable back.",
)
def test_cancel(run: SuiteRun, wire: WireFormat) -> None:
    run.agent.require_declared(wire)
    agent, token = run.mock(), run.token()
    task = {"id": run.new_task(agent, token, wire)["id"]}
    response = run.accepted(agent.call("CancelTask", task, token, wire=wire), "cancelling it")
    found = expect_valid(run, wire, response, "Task")
    run.expect(state_in(found) == "CANCELED", "it is then cancelled", found=state_in(found))
    ended = {"id": task_in(run.accepted(agent.send(token, wire=wire), "a task that completes").result).get("id")}
    expect_error(run, wire, agent.call("CancelTask", ended, token, wire=wire), "cancelling that", "TaskNotCancelable")


@on_each_wire(
    5,
    "a subscription delivers events as they come",
    clauses={"1.0": "A2A §3.1.6", "0.3": "A2A 0.3 §7.9"},
    needs="CM",
    mend="Start with the task, and pass each event on at once, without buffering.",
)
def test_subscribe(run: SuiteRun, wire: WireFormat) -> None:
    run.agent.require_declared(wire)
    agent, token = run.mock(), run.token()
    agent.require("streaming")
    task_id = run.new_task(agent, token, wire)["id"]
    with run.http.open(agent.request("SubscribeToTask", {"id": task_id}, token, wire=wire), 10) as stream:
        response = stream.read(10, lambda so_far: len(so_far.payloads) > 1)
        # A target that buffers sends nothing, or sends all events with the error that ends the stream.
        is_live = response.ok and len(response.payloads) > 1 and not stream.has_ended
        run.expect(is_live, "events come while the task is working")
        run.accepted(response, "subscribing")
        agent.mock.released.set()
        first = expect_valid(run, wire, stream.read(TIMEOUT_SECONDS), "StreamResponse")
    run.expect(task_in(first).get("id") == task_id or wire.is_legacy, "it starts with the task")
    run.expect(stream.has_ended and state_in(response.results[-1]) == "COMPLETED", "it ends with the task")


@on_each_wire(
    6,
    "a push config can be created, read, listed and deleted",
    clauses={"1.0": "A2A §3.1.7 to §3.1.10", "0.3": "A2A 0.3 §7.5 to §7.8"},
    needs="CM",
    mend="Give back the caller's own URL and id, and forget a config that is deleted.",
)
def test_push_configs(run: SuiteRun, wire: WireFormat) -> None:
    agent = run.agent
    agent.require_declared(wire)
    agent.require("pushNotifications")
    url, token = run.webhook(), run.token()
    task = {"taskId": run.new_task(agent, token, wire)["id"]}
    config = task | {"id": unique("config")}
    for operation, params in {bindings.CREATE_CONFIG: config | {"url": url}, bindings.GET_CONFIG: config}.items():
        response = agent.call(operation, params, token, wire=wire)
        if operation == bindings.CREATE_CONFIG:
            require_allowed(run, response)
        run.accepted(response, operation)
        found = expect_valid(run, wire, response, "TaskPushNotificationConfig")
        if not wire.is_legacy:  # A server may choose the config's id.
            config["id"] = text_at(found, "id") or config["id"]
        run.expect(url in response.text, "it has the caller's URL")
    response = run.accepted(agent.call(bindings.LIST_CONFIGS, task, token, wire=wire), "listing")
    run.expect(url in response.text, "it is listed")
    run.accepted(agent.call(bindings.DELETE_CONFIG, config, token, wire=wire), "deleting it")
    response = run.accepted(agent.call(bindings.LIST_CONFIGS, task, token, wire=wire), "listing again")
    run.expect(url not in response.text, "it is then gone")


@on_each_wire(
    7,
    "a request that cannot be served gets the error that the spec names",
    clauses={"1.0": "A2A §3.3.2, §3.6.2, §5.4", "0.3": "A2A 0.3 §8.1"},
    needs="C",
    mend="Map errors as the spec's table does, and refuse a version that is not supported.",
)
def test_errors(run: SuiteRun, wire: WireFormat) -> None:
    agent = run.agent
    agent.require_declared(wire)
    if wire.is_grpc:
        expect_grpc_errors(run, wire)
        return
    token = run.token()
    good = agent.request("SendMessage", agent.message(), token, wire=wire)

    def send(content: bytes, url: str = str(good.url), version: str = wire.version) -> Response:
        return agent.send_changed(token, {"A2A-Version": version}, url=url, content=content)

    run.accepted(send(good.content), "a good message")
    expect_error(run, wire, send(good.content[:-2]), "a body that is cut short", "ParseError")
    if wire.is_rpc:
        unknown = send(json.dumps(rpc_request("conformance/unknown", {})).encode())
        empty = send(json.dumps(json.loads(good.content) | {"params": {"message": 1}}).encode())
    else:
        unknown, empty = send(good.content, f"{good.url}/unknown"), send(b'{"message": 1}')
    expect_error(run, wire, unknown, "an unknown method", "MethodNotFound")
    expect_error(run, wire, empty, "a message that is a number", "InvalidParams")
    if not wire.is_legacy:
        expect_error(run, wire, send(good.content, version="9.9"), "A2A-Version 9.9", "VersionNotSupported")


@on_each_wire(
    8,
    "tasks can be listed, a page at a time",
    clauses={"1.0": "A2A §3.1.4"},
    needs="C",
    mend="List the newest tasks first, honour `pageSize`, and give a token for the next page.",
)
def test_list(run: SuiteRun, wire: WireFormat) -> None:
    agent = run.agent
    agent.require_declared(wire)
    token = run.token()
    context = {"contextId": run.new_task(agent, token, wire).get("contextId")}
    run.new_task(agent, token, wire, **context)
    seen: list[str] = []
    more: Json = {}
    for page in ("the first page", "the second page"):
        response = run.accepted(agent.call("ListTasks", context | {"pageSize": 1} | more, token, wire=wire), page)
        found = expect_valid(run, wire, response, "ListTasksResponse")
        seen += [text_at(task, "id") for task in list_at(found, "tasks")]
        more = {"pageToken": text_at(found, "nextPageToken")}
    run.expect(len(seen) == len(set(seen)) == 2, "two pages of one have the context's two tasks", found=seen)
