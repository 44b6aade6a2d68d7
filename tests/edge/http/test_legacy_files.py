"""A file's bytes in 0.3 over HTTP+JSON, which the Python SDK encodes twice and the proto once."""

import base64
import hashlib

import pytest
from starlette.responses import JSONResponse

from tests.harness.agents import SdkAgent
from tests.harness.gateway import message, reason_of, result_of

CHECKSUM, PICTURE = hashlib.sha256(b"").hexdigest().encode(), b"\x89PNG\x00\xff"


def encoded(content, times=1):
    return encoded(base64.b64encode(content), times - 1) if times else content.decode()


@pytest.fixture
def exchange(gateway, own_agent):
    """What the agent got, and the part that came back, when a caller sends a file and is sent one."""
    name = gateway.add_agent(own_agent)

    def send(caller, sent, replied, user_agent="python-httpx/0.29"):
        own_agent.reset()
        own_agent.script = lambda _: {"message": message(role="ROLE_AGENT", parts=[{"raw": encoded(replied)}])}
        body = {"message": {"messageId": "m", "role": "ROLE_USER", "content": [{"file": {"fileWithBytes": sent}}]}}
        response = caller.rest(
            name, "POST", "/v1/message:send", {"A2A-Version": "0.3", "User-Agent": user_agent}, json=body
        )
        if not response.is_success:
            return own_agent.calls, response.json()["message"]
        [part], [arrived] = response.json()["message"]["content"], own_agent.calls[0]["params"]["message"]["parts"]
        return base64.b64decode(arrived["raw"]), part.get("text") or part["file"]["fileWithBytes"]

    return send


@pytest.mark.parametrize("content", [PICTURE, b"Plain words.\n", b"YWJ=", b""])
def test_a_file_that_can_be_read_in_one_way_arrives_whole_from_httpx(alice, exchange, content):
    assert exchange(alice, encoded(content), PICTURE) == (content, encoded(PICTURE))


def test_an_ambiguous_file_is_refused_or_withheld_and_never_changed(alice, exchange):
    arrived, refusal = exchange(alice, encoded(CHECKSUM), PICTURE)
    assert (arrived, "legacy_rest" in refusal) == ([], True)
    _, notice = exchange(alice, encoded(PICTURE), CHECKSUM)
    assert (notice.startswith("[withheld file"), "legacy_rest" in notice) == (True, True)
    assert exchange(alice, encoded(CHECKSUM), CHECKSUM, "node") == (CHECKSUM, encoded(CHECKSUM))


@pytest.mark.parametrize("user_agent", ["python-httpx/0.29", "node"])
@pytest.mark.parametrize(("form", "times"), [("proto", 1), ("python-sdk", 2)])
def test_a_clients_entry_settles_it(gateway, exchange, form, times, user_agent):
    caller = gateway.add_client("--group", "users")
    gateway.edit_trust("clients", caller.name, legacy_rest=form)
    assert exchange(caller, encoded(CHECKSUM, times), CHECKSUM, user_agent) == (CHECKSUM, encoded(CHECKSUM, times))


def test_what_an_agents_0_3_cannot_carry_is_refused_and_not_dropped(gateway, alice, echo):
    with SdkAgent("HTTP+JSON", "0.3") as agent:
        for name, reasons in ((gateway.add_agent(agent), {"UNSUPPORTED_OPERATION"}), (echo, set())):
            asking = result_of(alice.send(name, "ask"))["task"]["id"]
            answers = [
                alice.send(name, referenceTaskIds=[asking]),
                alice.send(name, parts=[{"text": "a = 1", "filename": "a.py"}]),
                alice.rpc(name, "CancelTask", {"id": asking, "metadata": {"why": "late"}}),
            ]
            refused = [reason_of(each) for each in answers if "error" in each.json()]
            assert (set(refused), len(refused)) == (reasons, 3 * len(reasons))


def test_no_file_passes_to_or_from_an_agent_whose_entry_does_not_say_how_it_writes_one(gateway, alice, own_agent):
    interface = {"url": own_agent.url, "protocolBinding": "HTTP+JSON", "protocolVersion": "0.3"}
    own_agent.publish(supportedInterfaces=[interface])
    reply = {"messageId": "m", "role": "ROLE_AGENT", "content": [{"file": {"fileWithBytes": encoded(CHECKSUM)}}]}
    name, own_agent.script = gateway.add_agent(own_agent), lambda _: JSONResponse({"message": reply})
    parts = [{"raw": encoded(CHECKSUM)}]
    refused = [alice.send(name, parts=parts), alice.send(name)]
    assert list(map(reason_of, refused)) == ["UNSUPPORTED_OPERATION", "INVALID_AGENT_RESPONSE"]
    assert (all("legacy_rest" in each.text for each in refused), len(own_agent.calls)) == (True, 1)
    gateway.edit_trust("agents", name, legacy_rest="proto")
    assert result_of(alice.send(name, parts=parts))["message"]["parts"] == parts
    assert own_agent.calls[-1]["message"]["content"] == reply["content"]
