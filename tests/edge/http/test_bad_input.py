import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.harness.gateway import envelope, message, reason_of

GOOD = envelope("SendMessage", {"message": message()})


def dumps(value):
    return json.dumps(value).encode()


def sending(**fields):
    return dumps(envelope("SendMessage", {"message": message(**fields)}))


BAD_BODIES = {
    "empty": (b"", 200, -32700),
    "cut short": (dumps(GOOD)[:-3], 200, -32700),
    "not UTF-8": (b'{"a": "\xff"}', 200, -32700),
    "NaN": (sending(metadata={"n": float("nan")}), 200, -32700),
    "half a surrogate": (sending(text="\ud800"), 200, -32700),
    "two methods": (b'{"method": "GetTask", ' + dumps(GOOD)[1:], 200, -32700),
    "nested repeated key": (dumps(GOOD).replace(b'"text"', b'"text": "a", "text"'), 200, -32700),
    "batch": (dumps([GOOD]), 200, -32600),
    "scalar": (b"42", 200, -32600),
    "notification": (dumps({name: GOOD[name] for name in ("jsonrpc", "method", "params")}), 200, -32600),
    "object id": (dumps(GOOD | {"id": {}}), 200, -32600),
    "JSON-RPC 1": (dumps(GOOD | {"jsonrpc": "1.0"}), 200, -32600),
    "method not text": (dumps(GOOD | {"method": []}), 200, -32600),
    "unknown method": (dumps(GOOD | {"method": "sendMessage"}), 200, -32601),
    "operation not offered": (dumps(GOOD | {"method": "GetExtendedAgentCard"}), 200, -32004),
    "params by position": (dumps(GOOD | {"params": [1]}), 200, -32602),
    "no params": (dumps(GOOD | {"params": None}), 200, -32602),
    "both spellings": (sending(taskId="a", task_id="b"), 200, -32602),
    "as the agent": (sending(role="ROLE_AGENT"), 200, -32602),
    "no parts": (sending(parts=[]), 200, -32602),
    "webhook": (
        dumps(
            envelope("SendMessage", GOOD["params"] | {"configuration": {"task_push_notification_config": {"url": "u"}}})
        ),
        200,
        -32003,
    ),
    "too deep": (sending(metadata={"a": json.loads("[" * 70 + "]" * 70)}), 413, -32000),
    "far too deep": (b"[" * 500_000, 413, -32000),
    "too large": (sending(text="x" * 2_000_001), 413, -32000),
    "too many values": (sending(metadata={"a": [0] * 50_001}), 413, -32000),
    "too many ids": (sending(referenceTaskIds=list(map(str, range(300)))), 413, -32000),
}


@pytest.mark.parametrize("name", BAD_BODIES)
def test_a_bad_body_gets_its_protocol_error_a_record_and_no_further(gateway, alice, scripted, name):
    body, status, code = BAD_BODIES[name]
    response = alice.post("scripted", content=body)
    assert (response.status_code, response.json()["error"]["code"]) == (status, code)
    record = gateway.record_of(response)
    assert (record["outcome"], record["principal_uid"], record["reason"]) == ("deny", alice.uid, reason_of(response))
    assert scripted.calls == []
    assert "result" in alice.post("scripted", content=dumps(GOOD)).json()


def test_an_error_is_addressed_to_its_request(alice):
    assert alice.post("store", json=GOOD | {"id": "abc", "method": "Nope"}).json()["id"] == "abc"


def test_size_is_counted_without_a_length_and_after_decompression(alice, scripted):
    large, packed = sending(text="x" * 2_000_001), {"Content-Encoding": "gzip"}
    for response in (
        alice.post("scripted", content=iter([large[:1000], large[1000:]])),
        alice.post("scripted", packed, content=gzip.compress(large)),
    ):
        assert response.status_code == 413
        assert "message_bytes" in response.json()["error"]["message"]
    assert reason_of(alice.post("scripted", packed, content=dumps(GOOD))) == "PARSE_ERROR"
    assert alice.post("scripted", {"Content-Encoding": "br"}, content=b"").status_code == 415
    assert scripted.calls == []
    assert "result" in alice.post("scripted", packed, content=gzip.compress(dumps(GOOD))).json()


def test_the_version_must_be_asked_for(gateway, alice, scripted):
    def post(**options):
        return gateway.http.post("/agents/scripted", json=GOOD, **options)

    bearer = {"Authorization": alice.headers["Authorization"]}
    assert reason_of(post(headers=bearer)) == "VERSION_NOT_SUPPORTED"
    assert reason_of(post(headers=bearer | {"A2A-Version": "2.0"})) == "VERSION_NOT_SUPPORTED"
    assert "result" in post(headers=bearer, params={"A2A-Version": "1.0.1"}).json()


@pytest.mark.parametrize(
    "garble",
    [
        lambda token: "",
        lambda token: " nonsense",
        lambda token: " a.b.c",
        lambda token: " ..",
        lambda token: " W10.W10.W10",
        lambda token: f" {token[:-4]}",
        lambda token: f" {token}.{token}",
        lambda token: " " + token.replace(".", ".A", 1),
        lambda token: f" {token}\xe9",
        lambda token: " " + "A" * 30_000,
    ],
)
def test_a_garbled_token_gets_a_401(alice, scripted, garble):
    response = alice.post("scripted", {"Authorization": f"Bearer{garble(alice.token)}".encode("latin-1")}, json=GOOD)
    assert (response.status_code, reason_of(response)) == (401, "INVALID_TOKEN")
    assert 'error="invalid_token"' in response.headers["WWW-Authenticate"]
    assert scripted.calls == []


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["text", "raw", "data", "skill", "input", "id"]), inner, max_size=2)
    ),
    max_leaves=4,
)


@given(
    st.sampled_from(["scripted", "store"]), st.sampled_from([*message(), "taskId", "context_id", "metadata"]), values
)
def test_no_value_in_any_field_fails_the_gateway(alice, scripted_agent, agent, field, value):
    scripted_agent.reset()
    answer = alice.post(agent, content=sending(**{field: value})).json()
    assert "result" in answer or reason_of(answer) in ("INVALID_PARAMS", "TASK_NOT_FOUND", "SKILL_NOT_FOUND")


@pytest.mark.parametrize(
    "path", ["/agents/%0Ascripted", "/agents/scripted///", "//agents/scripted", "/a%0Ab", "/agents/x"]
)
def test_other_spellings_of_a_path_reach_nothing(gateway, alice, scripted, path):
    response = gateway.http.post(gateway.url + path, headers=alice.headers, json=GOOD)
    assert response.status_code == 404
    assert gateway.record_of(response)["principal_uid"] == alice.uid
    assert scripted.calls == []


def test_a_large_admin_body_is_held_to_json_values_before_policy_is_asked(gateway, alice):
    many, few = (
        gateway.http.post(
            "/admin/v1/policy/diff", headers=alice.headers, json={"files": dict.fromkeys(range(count), "")}
        )
        for count in (60_000, 20_000)
    )
    assert ("more than 50000 values" in many.text, reason_of(few)) == (True, "INSUFFICIENT_SCOPE")
