"""The limits on messages, memory, time and connections hold over gRPC."""

import asyncio
import contextlib
import socket

import grpc
import pytest

from tests.conftest import USERS_MAY_DO_ANYTHING
from tests.harness.agents import ScriptedAgent, frame, task, working_for_ever
from tests.harness.gateway import Gateway, message, wait_until
from tests.harness.grpc_calls import (
    RawGrpcCall,
    answer_to,
    begin,
    call,
    metadata_of,
    open_channel,
    path_of,
    request_for,
    send,
    with_grpc,
)

LIMITS = {
    "message_bytes": 1_000_000,
    "held_bytes_each": 1_000_000,
    "unread_bytes": 1_200_000,
    "json_values": 1000,
    "header_fields": 20,
    "open_streams": 2,
    "open_connections": 12,
    "request_seconds": 3,
}


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with Gateway(tmp_path_factory.mktemp("grpc"), limits=LIMITS) as own:
        own.write_rules(USERS_MAY_DO_ANYTHING, "users")
        yield with_grpc(own).start()
        assert "Traceback" not in own.log


@pytest.fixture(scope="module")
def scripted_agent(gateway):
    with ScriptedAgent() as agent:
        gateway.add_agent(agent, name="scripted")
        yield agent


@pytest.fixture
def channel(gateway):
    with open_channel(gateway) as opened:
        yield opened


@pytest.fixture
def caller(gateway):
    return gateway.add_client("--group", "users", "--rate", "0")


def words(size):
    return "word " * (size // 5)


def refusals_of(gateway, caller):
    return [each["cause"] for each in gateway.audit() if each.get("principal_uid") == caller.uid and "cause" in each]


def unread_call(gateway, caller, name="SendMessage"):
    raw, content = (
        RawGrpcCall(gateway, caller.headers, path_of(name)),
        request_for(name, "scripted", {"message": message()}).SerializeToString(),
    )
    raw.upload(len(content), content)
    return raw


def with_text(size):
    return task("TASK_STATE_WORKING", artifacts=[{"artifactId": "a", "parts": [{"text": words(size)}]}])


def test_a_large_message_passes_both_ways_and_one_over_a_limit_is_refused(channel, caller, scripted):
    scripted.script = lambda call: {"task": with_text(990_000) | {"status": {"state": "TASK_STATE_COMPLETED"}}}
    reply = send(channel, caller.headers, "scripted", words(990_000)).reply
    assert reply["task"]["artifacts"][0]["parts"] == scripted.calls[0]["params"]["message"]["parts"]
    for limit, answer in {
        "message_bytes": send(channel, caller.headers, "scripted", words(1_000_005)),
        "json_values": send(channel, caller.headers, "scripted", parts=[{"data": [0] * 1001}]),
        "header_fields": send(channel, caller.headers | {f"x{number}": "" for number in range(20)}, "scripted"),
    }.items():
        assert (answer.outcome, answer.details[0]["metadata"]["limit"]) == (("RESOURCE_EXHAUSTED", "TOO_LARGE"), limit)
    assert send(channel, caller.headers | {"x": "x" * 70_000}, "scripted").code == "RESOURCE_EXHAUSTED"
    assert len(scripted.calls) == 1


def test_a_compressed_message_is_refused_without_being_inflated(channel, caller, scripted):
    content = request_for("SendMessage", "scripted", {"message": message(words(9999))}).SerializeToString()
    method, metadata = channel.unary_unary(path_of("SendMessage")), metadata_of(caller.headers)
    assert method(content, metadata=metadata, timeout=30)
    with pytest.raises(grpc.RpcError) as refused:
        method(content, metadata=metadata, compression=grpc.Compression.Gzip, timeout=30)
    assert (refused.value.code().name, len(scripted.calls)) == ("UNIMPLEMENTED", 1)


def test_a_huge_message_is_refused_long_before_its_end(gateway, caller):
    with RawGrpcCall(gateway, caller.headers, path_of("SendMessage")) as raw:
        raw.upload(2**30, bytes(1_300_000))
        assert raw.wait_for_end()
    assert refusals_of(gateway, caller) == ["over message_bytes"]


def test_unfinished_uploads_count_in_the_callers_budget_until_they_time_out(gateway, channel, caller, scripted):
    other = gateway.add_client("--group", "users").headers
    with RawGrpcCall(gateway, caller.headers, path_of("SendMessage")) as stalled:
        stalled.upload(900_000, bytes(800_000))
        wait_until(lambda: send(channel, caller.headers, "scripted", words(500_000)).outcome[1] == "RATE_LIMITED")
        assert send(channel, other, "scripted", words(500_000)).code == "OK"
        assert stalled.wait_for_end()
    assert refusals_of(gateway, caller) == ["over held_bytes_each", "over request_seconds"]
    assert send(channel, caller.headers, "scripted", words(500_000)).code == "OK"


def test_a_stream_that_is_not_read_is_cut_off(gateway, caller, scripted):
    async def large(call):
        yield frame(call, {"task": with_text(200_000)})
        await asyncio.sleep(60)

    scripted.script = large
    with unread_call(gateway, caller, "SendStreamingMessage") as raw:
        assert not raw.wait_for_end()
    assert "read nothing for request_seconds" in gateway.log
    wait_until(lambda: scripted.open_streams == 0)


def test_unread_replies_count_in_unread_bytes(gateway, caller, scripted):
    scripted.script = lambda call: {"task": with_text(700_000) | {"status": {"state": "TASK_STATE_COMPLETED"}}}
    assert "unread_bytes" not in gateway.log
    other = gateway.add_client("--group", "users")
    with unread_call(gateway, caller), unread_call(gateway, other):
        wait_until(lambda: "over the limit unread_bytes, an answer was cut off" in gateway.log)


def test_streams_in_both_bindings_share_one_limit(channel, caller, scripted):
    def start():
        return begin(channel, caller.headers, "scripted", "SendStreamingMessage", {"message": message()})

    scripted.script = working_for_ever
    with caller.streaming("scripted"):
        next(first := start())
        assert answer_to(start()).details[0]["metadata"]["limit"] == "open_streams"
        first.cancel()
    wait_until(lambda: scripted.open_streams == 0)


def test_idle_connections_make_way_and_end_no_call(gateway, channel, caller, scripted):
    scripted.script = working_for_ever
    stream = begin(channel, caller.headers, "scripted", "SendStreamingMessage", {"message": message()})
    next(stream)
    with contextlib.ExitStack() as stack, open_channel(gateway) as later:
        idle = [stack.enter_context(socket.create_connection(("127.0.0.1", gateway.grpc_port), 20)) for _ in range(20)]
        assert call(later, caller.headers, "scripted", "GetTask", {"id": "none"}).outcome[1] == "TASK_NOT_FOUND"
        assert "open_connections (12)" in gateway.log
        for connection in (idle[0], idle[-1]):  # One was evicted, and the other has passed request_seconds.
            with contextlib.suppress(ConnectionResetError):
                while connection.recv(1000):
                    pass
    assert stream.is_active()
    stream.cancel()
