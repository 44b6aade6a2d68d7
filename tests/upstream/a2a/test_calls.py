import asyncio
import gzip
import json
import threading
import time
from urllib.parse import urlsplit

import jwt
import pytest
from starlette.responses import JSONResponse, RedirectResponse, Response

from tests.harness.agents import ScriptedAgent, frame, task, working_for_ever
from tests.harness.gateway import message, reason_of, result_of, unlabelled, wait_until


def error(call, code, text):
    return JSONResponse({"jsonrpc": "2.0", "id": call["id"], "error": {"code": code, "message": text, "data": text}})


def test_the_agent_gets_a_token_of_its_own_and_nothing_else_of_the_callers(gateway, alice, scripted):
    extras = {"Cookie": "a=b", "X-User": "admin", "X-Forwarded-For": "a", "A2A-Extensions": "urn:undeclared"}
    sent = message(unknown="dropped")
    response = alice.rpc("scripted", "SendMessage", {"message": sent, "tenant": "other"}, extras)
    del sent["unknown"]
    assert unlabelled(scripted.calls[0]["params"]) == {"message": sent}
    [headers] = scripted.headers
    assert not {name.lower() for name in extras} & set(headers)
    assert headers["A2A-Version"] == "1.0"

    minted = headers["Authorization"].removeprefix("Bearer ")
    key = jwt.PyJWKSet.from_dict(gateway.http.get("/.well-known/jwks.json").json())[
        jwt.get_unverified_header(minted)["kid"]
    ]
    claims = jwt.decode(minted, key, ["ES256"], audience="urn:a2a-gateway:agent:scripted", issuer=gateway.url)
    assert (claims["client_id"], claims["sub"], claims["jti"]) == ("alice", alice.uid, response.headers["Decision-Id"])
    assert claims["exp"] - claims["iat"] == 120
    assert alice.post("scripted", {"Authorization": f"Bearer {minted}"}).status_code == 401


def test_an_agents_cookie_passes_to_nobody(alice, bob, scripted):
    def with_cookie(call):
        return JSONResponse(
            {"jsonrpc": "2.0", "id": call["id"], "result": {"task": task()}}, headers={"Set-Cookie": "s=1"}
        )

    scripted.script = with_cookie
    assert "set-cookie" not in alice.send("scripted").headers
    bob.send("scripted")
    assert "cookie" not in scripted.headers[1]


def test_parts_and_metadata_cross_unchanged_both_ways(alice, scripted):
    data = {"big": 2**70 + 1, "whole": 3, "real": 3.0, "task_id": None, "text": "\u2028\0\U0001f9fe"}
    parts = [
        {"text": ""},
        {"data": data},
        {"data": None},
        {"raw": "_-8", "filename": "a"},
        {"url": "https://a.example"},
    ]
    scripted.script = lambda call: {"message": call["params"]["message"] | {"role": "ROLE_AGENT"}}
    reply = result_of(alice.send("scripted", parts=parts, metadata=data))["message"]
    assert json.dumps([reply["parts"], unlabelled(reply["metadata"])]) == json.dumps([parts, data])


def test_the_signed_tenant_and_declared_extensions_are_sent(gateway, alice, own_agent):
    interface = {"url": own_agent.url + "rpc", "protocolBinding": "JSONRPC", "protocolVersion": "1.0", "tenant": "t1"}
    own_agent.publish(supportedInterfaces=[interface], capabilities={"extensions": [{"uri": "urn:known"}]})
    name = gateway.add_agent(own_agent)
    alice.rpc(name, "SendMessage", {"message": message(), "tenant": "t2"}, {"A2A-Extensions": "urn:other, urn:known"})
    assert (own_agent.calls[0]["path"], own_agent.calls[0]["params"]["tenant"]) == ("/rpc", "t1")
    assert own_agent.headers[0]["A2A-Extensions"] == "urn:known"
    assert reason_of(alice.stream(name)[0]) == "UNSUPPORTED_OPERATION"


INSIDE = "http://10.1.2.3:9000/internal"
BAD_REPLIES = {
    "HTML": (lambda call: Response(f"<h1>{INSIDE}</h1>"), "INVALID_AGENT_RESPONSE"),
    "no envelope": (lambda call: JSONResponse({"task": task()}), "INVALID_AGENT_RESPONSE"),
    "other id": (
        lambda call: JSONResponse({"jsonrpc": "2.0", "id": 0, "result": {"task": task()}}),
        "INVALID_AGENT_RESPONSE",
    ),
    "empty result": (lambda call: {}, "INVALID_AGENT_RESPONSE"),
    "bad status": (lambda call: {"task": task(status=INSIDE)}, "INVALID_AGENT_RESPONSE"),
    "bad history": (lambda call: {"task": task(history={INSIDE: INSIDE})}, "INVALID_AGENT_RESPONSE"),
    "as the user": (lambda call: {"message": message()}, "INVALID_AGENT_RESPONSE"),
    "too deep": (
        lambda call: {"task": task(metadata={"a": json.loads("[" * 70 + "]" * 70)})},
        "INVALID_AGENT_RESPONSE",
    ),
    "too large": (lambda call: {"task": task(metadata={"a": "x" * 2_000_001})}, "INVALID_AGENT_RESPONSE"),
    "too large unpacked": (
        lambda call: Response(gzip.compress(b" " * 9_000_000), headers={"Content-Encoding": "gzip"}),
        "INVALID_AGENT_RESPONSE",
    ),
    "redirect": (lambda call: RedirectResponse("/elsewhere"), "INVALID_AGENT_RESPONSE"),
    "bad gateway": (lambda call: Response(INSIDE, 502), "UPSTREAM_UNAVAILABLE"),
    "unauthorized": (lambda call: Response(INSIDE, 401), "UPSTREAM_UNAVAILABLE"),
    "crash": (lambda call: error(call, -32603, f"cannot reach {INSIDE}"), "UPSTREAM_ERROR"),
    "imitating the gateway": (lambda call: error(call, -32000, "POLICY_DENIED"), "UPSTREAM_ERROR"),
    "complaint": (lambda call: error(call, -32602, f"see {INSIDE} or 127.0.0.1:80"), "INVALID_PARAMS"),
}


@pytest.mark.parametrize("name", BAD_REPLIES)
def test_a_bad_reply_becomes_a_clear_error_without_an_address(gateway, alice, scripted, name):
    scripted.script, reason = BAD_REPLIES[name]
    response = alice.send("scripted")
    assert reason_of(response) == reason
    assert response.status_code == (503 if reason == "UPSTREAM_UNAVAILABLE" else 200)
    assert "10.1.2.3" not in response.text
    assert "127.0.0.1" not in response.text
    assert gateway.record_of(response)["result"]["reason"] == reason
    assert "10.1.2.3" not in json.dumps(gateway.record_of(response))
    assert len(scripted.calls) == 1


def test_a_reply_about_another_task_is_refused(alice, scripted):
    mine = result_of(alice.send("scripted"))["task"]
    scripted.script = lambda _: task()
    assert reason_of(alice.rpc("scripted", "GetTask", {"id": mine["id"]})) == "INVALID_AGENT_RESPONSE"


def test_an_agents_own_refusal_reaches_the_caller(alice, echo):
    done = result_of(alice.send(echo))["task"]
    assert reason_of(alice.rpc(echo, "CancelTask", {"id": done["id"]})) == "TASK_NOT_CANCELABLE"


def test_an_agent_that_is_down_gives_503_and_only_the_audit_log_has_its_address(gateway, alice):
    with ScriptedAgent() as agent:
        name = gateway.add_agent(agent)
    response, port = alice.send(name), f":{urlsplit(agent.url).port}"
    assert (response.status_code, reason_of(response)) == (503, "UPSTREAM_UNAVAILABLE")
    assert port not in response.text
    assert port in gateway.record_of(response)["result"]["cause"]


def test_silence_and_age_are_limited_and_an_idle_stream_is_kept_alive(stopped, own_agent):
    async def chatty(call):
        yield frame(call, {"task": task("TASK_STATE_WORKING")})
        for _ in range(600):
            yield ": ping\n\n"
            await asyncio.sleep(0.05)

    stopped.configure(limits={"upstream_silence_seconds": 1, "stream_seconds": 2, "keep_alive_seconds": 0.2})
    caller, agent = stopped.add_client("--group", "users"), stopped.add_agent(own_agent)
    stopped.start()
    own_agent.script = lambda _: asyncio.sleep(3, {})
    response = caller.send(agent)
    assert (response.status_code, reason_of(response)) == (503, "UPSTREAM_TIMEOUT")
    assert "upstream_silence_seconds" in response.text

    own_agent.script = chatty
    text = caller.rpc(agent, "SendStreamingMessage", {"message": message()}).text
    assert ": keep-alive" in text
    assert "stream_seconds" in text


def test_each_event_is_relayed_before_the_next_exists(alice, scripted):
    seen, begun = threading.Event(), task("TASK_STATE_WORKING")
    ending = {"taskId": begun["id"], "contextId": begun["contextId"], "status": {"state": "TASK_STATE_COMPLETED"}}

    async def in_two_steps(call):
        yield frame(call, {"task": begun}, "\r\n\r\n")
        if await asyncio.to_thread(seen.wait, 10):
            yield frame(call, {"statusUpdate": ending})

    scripted.script = in_two_steps
    with alice.streaming("scripted") as (_, events):
        assert unlabelled(next(events)) == {"jsonrpc": "2.0", "id": 7, "result": {"task": begun}}
        seen.set()
        assert [unlabelled(event["result"]) for event in events] == [{"statusUpdate": ending}]


@pytest.mark.parametrize(
    ("sequel", "reason"),
    [
        (lambda call: frame(call, {"task": task()}), "INVALID_AGENT_RESPONSE"),
        (lambda call: "data: nonsense\n\n", "INVALID_AGENT_RESPONSE"),
        (lambda call: "data: " + "x" * 2_000_100, "INVALID_AGENT_RESPONSE"),
        (lambda call: 'data: {"cut', "UPSTREAM_UNAVAILABLE"),
        (lambda call: 1 / 0, "UPSTREAM_UNAVAILABLE"),
        (lambda call: ": and a clean end, with the task still working\n\n", "UPSTREAM_UNAVAILABLE"),
    ],
)
def test_a_stream_that_goes_wrong_ends_with_an_error(alice, scripted, sequel, reason):
    async def going_wrong(call):
        yield frame(call, {"task": task("TASK_STATE_WORKING")})
        await asyncio.sleep(0.1)
        yield sequel(call)

    scripted.script = going_wrong
    first, last = alice.stream("scripted")
    assert ("result" in first, reason_of(last)) == (True, reason)


def test_a_caller_that_leaves_frees_the_agent_and_is_recorded(gateway, alice, scripted):
    scripted.script = working_for_ever
    with alice.streaming("scripted") as (response, events):
        next(events)
        assert scripted.open_streams == 1
    wait_until(lambda: scripted.open_streams == 0)
    assert gateway.record_of(response)["result"]["reason"] == "INTERRUPTED"


def test_a_reader_that_stops_holds_up_the_agent_and_then_misses_nothing(alice, scripted):
    begun, sent = task("TASK_STATE_WORKING"), []
    about = {"taskId": begun["id"], "contextId": begun["contextId"]}

    async def gushing(call):
        yield frame(call, {"task": begun})
        for number in range(400):
            sent.append(number)
            yield frame(
                call,
                {
                    "artifactUpdate": about
                    | {"artifact": {"artifactId": str(number), "parts": [{"text": "x" * 250_000}]}}
                },
            )
        yield frame(call, {"statusUpdate": about | {"status": {"state": "TASK_STATE_COMPLETED"}}})

    def has_stalled():
        before = len(sent)
        time.sleep(0.5)
        return len(sent) == before

    scripted.script = gushing
    with alice.streaming("scripted") as (_, events):
        next(events)
        wait_until(has_stalled)
        assert len(sent) < 200  # Mostly what the kernel holds on two connections.
        chunks = [event["result"].get("artifactUpdate", {}).get("artifact", {}).get("artifactId") for event in events]
    assert chunks == [*map(str, range(400)), None]


def speaking(gateway, agent, binding, version):
    agent.publish(supportedInterfaces=[{"url": agent.url, "protocolBinding": binding, "protocolVersion": version}])
    return gateway.add_agent(agent)


def status_body(reason, *more):
    info = {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": reason}
    return {"error": {"message": f"At {INSIDE}", "details": [info, *more]}}


VIOLATION = {
    "@type": "type.googleapis.com/google.rpc.BadRequest",
    "fieldViolations": [{"field": "f", "description": INSIDE}],
}
REST_ERRORS = [
    (400, status_body("CONTENT_TYPE_NOT_SUPPORTED"), "CONTENT_TYPE_NOT_SUPPORTED"),
    (400, status_body("INVALID_PARAMS", VIOLATION), "INVALID_PARAMS"),
    (400, status_body("POLICY_DENIED"), "UPSTREAM_ERROR"),
    (500, status_body("INTERNAL_ERROR"), "UPSTREAM_ERROR"),
    (400, {"code": -32005, "message": INSIDE}, "CONTENT_TYPE_NOT_SUPPORTED"),
    (404, {"message": INSIDE}, "INVALID_AGENT_RESPONSE"),
    (409, {"message": INSIDE}, "TASK_NOT_CANCELABLE"),
    (403, status_body("INVALID_PARAMS"), "UPSTREAM_UNAVAILABLE"),
    (503, {"message": INSIDE}, "UPSTREAM_UNAVAILABLE"),
    (200, [INSIDE], "INVALID_AGENT_RESPONSE"),
]


def test_an_http_json_agents_errors_are_understood_in_each_sdks_form(gateway, alice, own_agent):
    name = speaking(gateway, own_agent, "HTTP+JSON", "0.3")
    for status, body, reason in REST_ERRORS:
        own_agent.script = lambda _, body=body, status=status: JSONResponse(body, status)
        response = alice.send(name)
        assert (reason_of(response), "10.1.2.3" in response.text) == (reason, False)
        assert ("fieldViolations" in response.text) == ("fieldViolations" in str(body) and status == 400)


@pytest.mark.parametrize(("binding", "version"), [("HTTP+JSON", "1.0"), ("JSONRPC", "0.3")])
def test_an_error_in_mid_stream_reaches_an_http_json_caller_as_an_error_event(
    gateway, alice, own_agent, binding, version
):
    async def failing(call):
        if binding == "JSONRPC":
            yield frame(call, task("working", kind="task"))
            yield f"data: {json.dumps({'jsonrpc': '2.0', 'id': call['id'], 'error': {'code': -32005}})}\n\n"
        else:
            yield f"data: {json.dumps({'task': task('TASK_STATE_WORKING')})}\n\n"
            yield f"event: error\ndata: {json.dumps(status_body('CONTENT_TYPE_NOT_SUPPORTED'))}\n\n"

    name, own_agent.script = speaking(gateway, own_agent, binding, version), failing
    first, last, _ = alice.rest(name, "POST", "/message:stream", json={"message": message()}).text.split("\n\n")
    assert first.startswith('data: {"task":')
    assert reason_of(json.loads(last.removeprefix("event: error\ndata: "))) == "CONTENT_TYPE_NOT_SUPPORTED"


def test_a_0_3_agent_may_end_its_stream_in_any_state_by_saying_so(gateway, alice, own_agent):
    async def ending_early(call):
        yield frame(
            call,
            {"kind": "status-update", "taskId": "t", "contextId": "c", "status": {"state": "unknown"}, "final": True},
        )
        await asyncio.sleep(60)

    name, own_agent.script = speaking(gateway, own_agent, "JSONRPC", "0.3"), ending_early
    _, event = alice.stream(name)
    assert event["result"]["statusUpdate"]["status"] == {"state": "TASK_STATE_UNSPECIFIED"}


def test_a_0_3_agent_may_leave_out_the_time_zone_and_a_chunks_parts(gateway, alice, own_agent):
    made, artifacts = task(kind="task"), [{"artifactId": "a", "parts": []}]
    own_agent.script = lambda _: (
        made | {"status": {"state": "completed", "timestamp": "2026-01-02T03:04:05.6"}, "artifacts": artifacts}
    )
    reply = result_of(alice.send(speaking(gateway, own_agent, "JSONRPC", "0.3")))["task"]
    assert (reply["status"]["timestamp"], reply["artifacts"]) == ("2026-01-02T03:04:05.6Z", artifacts)
