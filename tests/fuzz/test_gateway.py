"""The parsers with all that is behind them. No sample names a webhook, so the gateway calls only these mocks."""

import json
import uuid
from urllib.parse import quote

import pytest
from starlette.responses import Response

from a2a_gateway.config.limits import Limits
from a2a_gateway.protocol import mcp
from a2a_gateway.protocol.bindings import WIRE_FORMATS
from a2a_gateway.protocol.decode import decode
from a2a_gateway.protocol.operations import CANCEL, GET_TASK, LIST_TASKS, SEND, STREAM
from tests.fuzz.mutation import mutated, mutated_json
from tests.fuzz.running import ACCEPTED, REFUSED, fuzzed
from tests.fuzz.samples import ARTIFACT, MESSAGE, NAMES, STATUS, TASK, TOOL_RESULT, sample_of, tool_call
from tests.fuzz.test_a2a import mutated_call
from tests.harness.agents import ScriptedAgent, task
from tests.harness.gateway import result_of
from tests.harness.tools import ScriptedTools

ERROR = {"code": -32602, "message": "No.", "data": [{"@type": "type.googleapis.com/google.rpc.BadRequest"}]}
ASKING = {
    "resultType": "input_required",
    "requestState": "state",
    "inputRequests": {"a": {"method": "elicitation/create", "params": {"mode": "form", "message": "Which?"}}},
}


@pytest.fixture(scope="module")
def caller(gateway):
    return gateway.add_client("--group", "users", "--rate", "0")


@pytest.fixture(scope="module")
def agent(gateway):
    with ScriptedAgent() as own:
        own.name = gateway.add_agent(own)
        yield own


@pytest.fixture(scope="module")
def tools(gateway):
    with ScriptedTools() as own:
        own.register(gateway)
        yield own


def outcome_of(response):
    if response.status_code == 500:  # A2A has this status for an agent's fault too.
        assert "INVALID_AGENT_RESPONSE" in response.text or "UPSTREAM_ERROR" in response.text
    assert "INTERNAL_ERROR" not in response.text
    return REFUSED if '"decisionId"' in response.text and '"reason"' in response.text else ACCEPTED


def some_call(random, operation, caller, agent):
    """A valid one, about a task of the caller's own if it needs one."""
    agent.reset()
    if operation in (GET_TASK, CANCEL):
        own = task(contextId="c")
        agent.script = lambda call: {"task": own} if "message" in call["params"] else own
        request = operation.request_type(result_of(caller.send(agent.name))["task"]["id"])
    elif operation is LIST_TASKS:
        request = sample_of(random, operation.request_type)
    else:
        request = decode({"message": MESSAGE | {"messageId": uuid.uuid4().hex}}, operation.request_type)
    wire = random.choice(WIRE_FORMATS)
    return wire, wire.codec(Limits()).write_request(operation, request, "7"), request


def replies_to(operation, request):
    about = {"taskId": getattr(request, "id", uuid.uuid4().hex), "contextId": "c"}
    status = STATUS | {"message": STATUS["message"] | {"role": "ROLE_AGENT"}}
    whole = TASK | {"id": about["taskId"], "status": status}
    if not operation.streams:
        return [{"task": whole} if operation is SEND else whole]
    return [
        {"task": whole | {"status": {"state": "TASK_STATE_WORKING"}, "artifacts": []}},
        {"artifactUpdate": about | {"artifact": ARTIFACT, "append": True}},
        {"statusUpdate": about | {"status": status}},
    ]


def send(caller, agent, wire, call):
    path, headers = quote(call.path, safe="/:%"), {"A2A-Version": wire.version}
    path = path if path.startswith("/") else f"/{path}"
    return caller.rest(agent.name, call.method, path, headers, params=list(call.query), content=call.body)


@fuzzed(60)
def test_requests_to_an_agent(random, caller, agent):
    wire, call, _ = some_call(random, random.choice([SEND, SEND, STREAM, GET_TASK, CANCEL, LIST_TASKS]), caller, agent)
    return outcome_of(send(caller, agent, wire, mutated_call(random, call)))


@fuzzed(60)
def test_replies_of_an_agent(random, caller, agent):
    operation = random.choice([SEND, STREAM, GET_TASK])
    wire, call, request = some_call(random, operation, caller, agent)
    bodies = [{"jsonrpc": "2.0", "id": "call-id", "result": each} for each in replies_to(operation, request)]
    if not random.randrange(8):
        bodies[0] = {"jsonrpc": "2.0", "id": "call-id", "error": ERROR}
    changed = random.randrange(len(bodies))
    bodies = [mutated_json(random, b, NAMES) if n == changed else json.dumps(b).encode() for n, b in enumerate(bodies)]
    content = b"".join(b"data: " + body + b"\n\n" for body in bodies) if operation.streams else bodies[0]
    media_type = "text/event-stream" if operation.streams else "application/json"
    agent.script = lambda asked: Response(content.replace(b"call-id", asked["id"].encode()), media_type=media_type)
    return outcome_of(send(caller, agent, wire, call))


@fuzzed(60)
def test_calls_and_results_of_a_tool(random, caller, tools):
    name, answer = f"{tools.name}.echo", {"result": TOOL_RESULT, "error": None}
    call = tool_call(name, {"text": "hello", "list": [1, {"a": None}]})
    if random.randrange(2):
        body = mutated_json(random, call, ["inputResponses", "requestState", "traceparent", "cursor"])
    else:
        member, sample = random.choice([("result", TOOL_RESULT), ("result", ASKING), ("error", ERROR)])
        body, answer = json.dumps(call), {"error": None, member: mutated(random, sample, ["resultType", "_meta"])}
    tools.script = lambda _: json.loads(json.dumps(answer).replace("\\ud800", ""))  # The mock cannot send that.
    headers = {mcp.VERSION_HEADER: mcp.MODERN, mcp.METHOD_HEADER: "tools/call", mcp.NAME_HEADER: name}
    return outcome_of(caller.gateway.http.post("/mcp", content=body, headers=caller.headers | headers))
