"""Calls over gRPC pass the same gate as those over HTTP."""

import asyncio
import hmac
import json
import threading

import pytest
from a2a.client import ClientConfig
from a2a.helpers import get_stream_response_text, new_text_message
from a2a.types import GetTaskRequest, Role, SendMessageRequest
from a2a.utils.errors import TaskNotFoundError
from starlette.responses import JSONResponse

from a2a_gateway.cards import load_public_keys, verify_card
from a2a_gateway.client import connect
from a2a_gateway.config.keyring import DIGEST_KEY, load_digest_key
from a2a_gateway.jose.keys import keys_for
from tests.conftest import USERS_MAY_DO_ANYTHING
from tests.harness.agents import ScriptedAgent, SdkAgent, frame, task, working_for_ever
from tests.harness.gateway import LABEL, Gateway, message, result_of, wait_until
from tests.harness.grpc_calls import (
    RawGrpcCall,
    answer_to,
    begin,
    call,
    metadata_of,
    open_channel,
    path_of,
    send,
    with_grpc,
)
from tests.harness.oauth import ProofKey
from tests.harness.wires import REQUESTS

EXTENSION = "https://extensions.example/one"


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    limits = {"anonymous_records_per_minute": 10_000}
    with Gateway(tmp_path_factory.mktemp("grpc"), limits=limits, log={"format": "json"}) as own:
        own.write_rules(USERS_MAY_DO_ANYTHING, "users")
        yield with_grpc(own).start()
        own.stop()
        assert {json.loads(line)["level"] for line in own.log.splitlines()} <= {"info", "warning"}


@pytest.fixture(scope="module")
def channel(gateway):
    with open_channel(gateway) as opened:
        yield opened


@pytest.fixture(scope="module")
def alice(gateway):
    return gateway.add_client("--group", "users", "--rate", "0", "--webhook", "https://hooks.example/", name="alice")


@pytest.fixture(scope="module")
def echo(gateway):
    with SdkAgent() as agent:
        yield gateway.add_agent(agent, name="echo")


@pytest.fixture(scope="module")
def scripted_agent(gateway):
    with ScriptedAgent() as agent:
        agent.publish(capabilities={"streaming": True, "extensions": [{"uri": EXTENSION}]})
        gateway.add_agent(agent, name="scripted")
        yield agent


def skill(name, **skill_input):
    return {"parts": [{"data": {"skill": name, "input": skill_input}}]}


def result_for(gateway, decision_id):
    return wait_until(
        lambda: next((each.get("result") for each in gateway.audit(20) if each["id"] == decision_id), None)
    )


def test_the_signed_card_lists_grpc_last_with_the_agent_as_its_tenant(gateway, echo):
    keys = keys_for("card", load_public_keys(gateway.http.get("/.well-known/jwks.json").content))
    address = f"127.0.0.1:{gateway.grpc_port}"
    for name in (echo, "store"):
        card = verify_card(gateway.http.get(f"/agents/{name}/.well-known/agent-card.json").content, keys).card
        interface = {"url": address, "protocolBinding": "GRPC", "protocolVersion": "1.0", "tenant": name}
        assert card["supportedInterfaces"][-1] == interface
        assert "GRPC" not in json.dumps([card["preferredTransport"], card["additionalInterfaces"]])
    assert gateway.cli("status", "--json").json["grpc_address"] == address


def test_every_operation_is_served_and_recorded(gateway, channel, alice, echo):
    def served(name):
        answer = call(channel, alice.headers, echo, name, REQUESTS[name](task_id))
        assert answer.outcome == ("OK", None), answer.text
        assert answer.replies
        return answer.headers["Decision-Id"]

    task_id = send(channel, alice.headers, echo, "ask").reply["task"]["id"]
    watching = begin(channel, alice.headers, echo, "SubscribeToTask", {"id": task_id})
    assert next(watching).task.id == task_id
    decisions = {name: served(name) for name in REQUESTS if name not in ("SubscribeToTask", "CancelTask")}
    decisions["CancelTask"], decisions["SubscribeToTask"] = (
        served("CancelTask"),
        answer_to(watching).headers["Decision-Id"],
    )
    records = {record["id"]: record for record in gateway.audit()}
    for name, decision_id in decisions.items():
        facts = {
            "action": name,
            "resource": 'Agent::"echo"',
            "principal_uid": alice.uid,
            "address": "127.0.0.1",
            "via": "grpc",
        }
        assert facts.items() <= records[decision_id].items()
        assert records[decision_id]["result"]["outcome"] == "ok"


@pytest.mark.parametrize("path", [*map(path_of, REQUESTS), "/grpc.health.v1.Health/Check"])
def test_no_method_is_outside_the_gate(gateway, channel, path):
    answer = answer_to(channel.unary_stream(path)(b"", timeout=30))
    assert answer.outcome == ("UNAUTHENTICATED", "UNAUTHENTICATED")
    assert answer.trailers["Www-Authenticate"].startswith("Bearer resource_metadata=")
    assert answer.headers["Decision-Id"] == answer.details[0]["metadata"]["decisionId"]
    assert gateway.record_of(answer)["reason"] == "UNAUTHENTICATED"


def test_a_call_is_refused_before_its_message_is_read(gateway):
    with RawGrpcCall(gateway, {"Authorization": "Bearer x"}, path_of("SendMessage")) as raw:
        assert raw.wait_for_end()
    assert [each["reason"] for each in gateway.audit(5) if each.get("via") == "grpc"][-1] == "INVALID_TOKEN"


@pytest.mark.parametrize(
    ("path", "content", "outcome"),
    [
        ("/a2a.v1.A2AService/SendMessage", [b""], ("UNIMPLEMENTED", "METHOD_NOT_FOUND")),
        (path_of("GetTask"), [b"\xff"], ("INVALID_ARGUMENT", "PARSE_ERROR")),
        (path_of("GetTask"), [], ("INVALID_ARGUMENT", "INVALID_REQUEST")),
    ],
)
def test_a_malformed_call_is_refused_and_recorded(gateway, channel, alice, path, content, outcome):
    answer = answer_to(channel.stream_stream(path)(iter(content), metadata=metadata_of(alice.headers), timeout=30))
    assert answer.outcome == outcome
    assert (gateway.record_of(answer)["reason"], gateway.record_of(answer)["principal_uid"]) == (outcome[1], alice.uid)


@pytest.mark.parametrize("change", [{"path": "/\xff"}, {"a2a-extensions": "\xff"}, {"x-bin": "!"}])
def test_bytes_that_are_not_text_harm_nothing(gateway, channel, alice, scripted, change):
    with RawGrpcCall(gateway, alice.headers | change, change.get("path", path_of("GetTask"))) as raw:
        raw.upload(1, b"\xff")
        raw.wait_for_end()
    assert send(channel, alice.headers, "scripted").code == "OK"


@pytest.mark.parametrize(
    ("tenant", "version", "outcome"),
    [
        ("scripted", "1.0", ("OK", None)),
        ("scripted", "", ("OK", None)),
        ("scripted", "0.3", ("FAILED_PRECONDITION", "VERSION_NOT_SUPPORTED")),
        ("", "1.0", ("INVALID_ARGUMENT", "INVALID_PARAMS")),
        ("../scripted", "1.0", ("NOT_FOUND", "AGENT_NOT_FOUND")),
        ("imaginary", "1.0", ("NOT_FOUND", "AGENT_NOT_FOUND")),
    ],
)
def test_a_call_needs_an_agents_name_and_the_current_version(channel, alice, scripted, tenant, version, outcome):
    assert send(channel, alice.headers | {"A2A-Version": version}, tenant).outcome == outcome
    assert ["tenant" in each["params"] for each in scripted.calls] == [False] * (outcome[0] == "OK")


def test_policy_scope_rate_and_ownership_apply(gateway, channel, alice, echo):
    task_id = result_of(alice.send(echo, "ask"))["task"]["id"]
    stranger, hasty = gateway.add_client(), gateway.add_client("--group", "users", "--rate", "0.01")
    reader = alice.with_token(scope="read")
    assert call(channel, reader.headers, echo, "GetTask", {"id": task_id}).reply["id"] == task_id
    assert send(channel, reader.headers, echo).outcome == ("PERMISSION_DENIED", "INSUFFICIENT_SCOPE")
    assert send(channel, stranger.headers, echo).outcome == ("PERMISSION_DENIED", "POLICY_DENIED")
    assert call(channel, hasty.headers, echo, "GetTask", {"id": task_id}).outcome == ("NOT_FOUND", "TASK_NOT_FOUND")
    limited = send(channel, hasty.headers, echo)
    assert (limited.outcome, int(limited.trailers["Retry-After"]) > 1) == (("RESOURCE_EXHAUSTED", "RATE_LIMITED"), True)
    assert hasty.send(echo).status_code == 429


def test_a_token_for_one_resource_reaches_no_other(gateway, channel, alice, echo, scripted):
    narrow, for_tools = (alice.with_token(resource=f"{gateway.url}/{path}") for path in ("agents/echo", "mcp"))
    assert send(channel, narrow.headers, echo).code == "OK"
    for caller, agent in ((narrow, "scripted"), (narrow, "store"), (for_tools, "scripted")):
        answer = send(channel, caller.headers, agent)
        assert answer.outcome == ("UNAUTHENTICATED", "INVALID_TOKEN")
        assert gateway.record_of(answer)["cause"] == "wrong audience"
    assert scripted.calls == []


def test_a_dpop_token_needs_a_fresh_proof_for_the_method(gateway, channel, alice, scripted):
    def proven(name="SendMessage", **claims):
        url = f"http://127.0.0.1:{gateway.grpc_port}{path_of(name)}"
        return {"Authorization": f"DPoP {token}", "DPoP": key.proof("POST", "", token, htu=url, **claims)}

    key = ProofKey(gateway)
    token = key.token_for(alice)
    asked = send(channel, proven(nonce="old"), "scripted")
    assert asked.outcome == ("UNAUTHENTICATED", "NONCE_REQUIRED")
    headers = proven(nonce=asked.trailers["Dpop-Nonce"])
    assert gateway.record_of(send(channel, headers, "scripted"))["proof"] == "dpop"
    for wrong in (headers, proven("GetTask"), {"Authorization": f"DPoP {token}"}):
        assert send(channel, wrong, "scripted").outcome == ("UNAUTHENTICATED", "INVALID_PROOF")
    assert send(channel, {"Authorization": f"Bearer {token}"}, "scripted").outcome[1] == "INVALID_TOKEN"
    assert len(scripted.calls) == 1


def test_the_guard_labels_extensions_and_trace_apply(gateway, channel, alice, scripted):
    trace_id = "1" * 32
    headers = alice.headers | {"A2A-Extensions": f"{EXTENSION},other", "traceparent": f"00-{trace_id}-{'2' * 16}-01"}
    scripted.script = lambda call: JSONResponse(
        {"jsonrpc": "2.0", "id": call["id"], "result": {"task": task()}}, headers={"A2A-Extensions": EXTENSION}
    )
    answer = send(channel, headers, "scripted", metadata={LABEL: {"principal": "admin"}})
    assert LABEL in answer.reply["task"]["metadata"]
    assert "admin" not in json.dumps(scripted.calls[-1]["params"]["message"]["metadata"])
    assert answer.headers["A2A-Extensions"] == scripted.headers[-1]["A2A-Extensions"] == EXTENSION
    assert gateway.record_of(answer)["trace_id"] == trace_id
    scripted.reset()
    blocked = send(channel, alice.headers, "scripted", f"my token is {alice.token}")
    assert (blocked.outcome, len(scripted.calls)) == (("INVALID_ARGUMENT", "CONTENT_BLOCKED"), 0)


def test_the_store_gets_integers_and_never_returns_one_rounded(gateway, channel, alice, place):
    assert send(channel, alice.headers, "store", **skill("records.put", **place, value=[3, 1.5])).code == "OK"
    assert json.dumps(alice.skill("records.get", **place)["value"]) == "[3, 1.5]"
    found = send(channel, alice.headers, "store", **skill("records.get", **place))
    assert found.reply["message"]["parts"][0]["data"]["value"] == [3, 1.5]
    alice.skill("records.put", **place, value=2**53 + 1)
    refused = send(channel, alice.headers, "store", **skill("records.get", **place))
    assert (refused.outcome, refused.replies) == (("INTERNAL", "INVALID_AGENT_RESPONSE"), [])
    assert "$.message.parts[0].data has an integer" in refused.text
    result = result_for(gateway, refused.headers["Decision-Id"])
    assert (result["outcome"], result["reason"]) == ("failed", "INVALID_AGENT_RESPONSE")
    assert result["cause"].startswith("not for gRPC: $.message.parts[0].data")


@pytest.mark.parametrize("name", ["SendMessage", "SendStreamingMessage"])
def test_a_task_that_grpc_cannot_carry_is_named_and_can_be_read_over_http(gateway, channel, alice, scripted, name):
    made = task(artifacts=[{"artifactId": "a", "parts": [{"data": 2**53 + 1}]}])
    scripted.script = lambda call: made if call["method"] == "GetTask" else {"task": made}
    refused = call(channel, alice.headers, "scripted", name, {"message": message()})
    assert (refused.outcome[1], refused.details[0]["metadata"]["taskId"]) == ("INVALID_AGENT_RESPONSE", made["id"])
    assert result_for(gateway, refused.headers["Decision-Id"])["outcome"] == "failed"
    assert result_of(alice.rpc("scripted", "GetTask", {"id": made["id"]}))["artifacts"][0]["parts"] == [
        {"data": 2**53 + 1}
    ]


@pytest.mark.parametrize(("number", "sent", "digested"), [(1, 8, 8), (2**53 + 1, 4, 5)])
def test_a_bursts_digest_ends_with_the_last_event_that_the_gateway_tried_to_send(
    gateway, channel, alice, scripted, number, sent, digested
):
    made = task("TASK_STATE_WORKING")
    parts = [{"text": "One. "}, {"text": "Two. "}, {"text": "Three. "}, {"data": number}, *[{"text": "Later. "}] * 2]
    about = {"taskId": made["id"], "contextId": made["contextId"]}
    chunks = [about | {"artifact": {"artifactId": "a", "parts": [part]}, "append": True} for part in parts]
    ending = {"statusUpdate": about | {"status": {"state": "TASK_STATE_COMPLETED"}}}

    async def burst(call):
        events = {"task": made}, *({"artifactUpdate": chunk} for chunk in chunks), ending
        yield "".join(frame(call, event) for event in events)

    def has_digest_of(response, lines):
        key, decision_id = load_digest_key((gateway.home / DIGEST_KEY).read_bytes()), response.headers["Decision-Id"]
        digest = hmac.digest(key, "\n".join([decision_id, *lines]).encode(), "sha256")
        return result_for(gateway, decision_id)["reply_digest"] == f"hmac-sha256:{digest.hex()}"

    scripted.script, params = burst, {"message": message()}
    over_http = alice.rest("scripted", "POST", "/message:stream", json=params)
    events = [line.removeprefix("data: ") for line in over_http.text.splitlines() if line.startswith("data: ")]
    assert (len(events), has_digest_of(over_http, events)) == (8, True)
    answer = call(channel, alice.headers, "scripted", "SendStreamingMessage", params)
    assert (len(answer.replies), has_digest_of(answer, events[:digested])) == (sent, True)


def test_a_stream_that_breaks_off_does_not_end_cleanly(channel, alice, scripted):
    async def breaking_off(call):
        yield frame(call, {"task": task("TASK_STATE_WORKING")})

    scripted.script = breaking_off
    answer = call(channel, alice.headers, "scripted", "SendStreamingMessage", {"message": message()})
    assert (len(answer.replies), answer.outcome) == (1, ("UNAVAILABLE", "UPSTREAM_UNAVAILABLE"))


def test_a_long_refusal_reaches_the_caller(channel, alice, scripted):
    violations = [{"field": f"field{number}", "description": "é " * 400} for number in range(20)]
    details = [{"@type": "type.googleapis.com/google.rpc.BadRequest", "fieldViolations": violations}]
    error = {"code": -32602, "message": "語 " * 490, "data": details}
    scripted.script = lambda call: JSONResponse({"jsonrpc": "2.0", "id": call["id"], "error": error})
    answer = send(channel, alice.headers, "scripted")
    assert (answer.outcome, answer.details[0]["metadata"]["cutShort"]) == (
        ("INVALID_ARGUMENT", "INVALID_PARAMS"),
        "true",
    )


def test_a_cancelled_stream_ends_at_the_agent_too(gateway, channel, alice, scripted):
    scripted.script = working_for_ever
    stream = begin(channel, alice.headers, "scripted", "SendStreamingMessage", {"message": message()})
    assert next(stream).HasField("task")
    stream.cancel()
    assert result_for(gateway, dict(stream.initial_metadata())["decision-id"])["cause"] == "the caller left"
    wait_until(lambda: scripted.open_streams == 0)


def test_a_send_goes_on_after_its_deadline_and_its_task_is_the_callers(gateway, channel, alice, scripted):
    made, has_left = task("TASK_STATE_INPUT_REQUIRED"), threading.Event()

    async def late(call):
        await asyncio.to_thread(has_left.wait, 20)
        return {"task": made} if call["method"] == "SendMessage" else made

    scripted.script = late
    params = {"message": message(), "configuration": {"returnImmediately": True}}
    assert answer_to(begin(channel, alice.headers, "scripted", "SendMessage", params, 0.5)).code == "DEADLINE_EXCEEDED"
    has_left.set()
    assert result_for(gateway, wait_until(lambda: scripted.calls)[0]["id"])["outcome"] == "ok"
    assert call(channel, alice.headers, "scripted", "GetTask", {"id": made["id"]}).reply["id"] == made["id"]


def test_a_lock_ends_an_open_stream(gateway, channel, scripted):
    scripted.script, caller = working_for_ever, gateway.add_client("--group", "users")
    stream = begin(channel, caller.headers, "scripted", "SendStreamingMessage", {"message": message()})
    next(stream)
    assert gateway.cli("lock", "add", f"client:{caller.name}", "--reason", "test").code == 0
    assert answer_to(stream).outcome == ("PERMISSION_DENIED", "LOCKED")


# These come last, as they end every token.
@pytest.mark.parametrize("streaming", [True, False])
def test_connect_calls_over_grpc_with_dpop_and_replaces_a_revoked_token(gateway, echo, streaming):
    async def say(sdk):
        request = SendMessageRequest(message=new_text_message("hello", role=Role.ROLE_USER))
        return "".join([get_stream_response_text(event) async for event in sdk.send_message(request)])

    async def run():
        config = ClientConfig(supported_protocol_bindings=["GRPC"], streaming=streaming)
        async with connect(gateway.url, echo, client_id=client.name, secret=client.secret, config=config) as sdk:
            assert await say(sdk) == "echo: hello"
            assert (
                gateway.cli("key", "rotate", "token").code == gateway.cli("key", "retire", "token", "--now").code == 0
            )
            assert await say(sdk) == "echo: hello"
            with pytest.raises(TaskNotFoundError):
                await sdk.get_task(GetTaskRequest(id="none"))

    def calls():
        return [
            each for each in gateway.audit(30) if each.get("principal_uid") == client.uid and each.get("via") == "grpc"
        ]

    client = gateway.add_client("--group", "users")
    asyncio.run(run())
    assert {each["proof"] for each in calls()} == {"dpop"}
    assert len({each["tokens"][-1] for each in calls()}) == 2
