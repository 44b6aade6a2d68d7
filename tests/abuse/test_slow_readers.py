import asyncio
import contextlib
import http.client
import json
import ssl
import time

import pytest

from tests.abuse.capped import Capped, answer_on
from tests.abuse.usage import MIB
from tests.harness.agents import ScriptedAgent, frame, task
from tests.harness.gateway import reason_of, wait_until

SIZE = 8 * MIB  # More than the kernel's buffers take.


async def as_one_event(call, reply):
    yield frame(call, reply)


def large_reply(call):
    reply = {"task": task(metadata={"padding": "x" * SIZE})}
    return reply if call["method"] == "SendMessage" else as_one_event(call, reply)


@pytest.fixture(scope="module", params=["plain", "tls"])
def running(request, tmp_path_factory):
    limits = {
        "unread_bytes": 5 * SIZE // 2,
        "held_bytes_each": SIZE + MIB,
        "message_bytes": SIZE + MIB,
        "open_connections": 20,
    }
    with Capped(tmp_path_factory.mktemp("readers"), limits=limits) as gateway, ScriptedAgent() as agent:
        agent.script = large_reply
        gateway.user, gateway.other, gateway.agent = gateway.add_user(), gateway.add_user(), gateway.add_agent(agent)
        if request.param == "tls":
            gateway.serve_tls()
        yield gateway.start()
        assert "Traceback" not in gateway.log


@pytest.fixture
def gateway(running):
    with running.sockets:
        yield running


def stalled(gateway, caller, method="SendMessage"):
    connection = gateway.begin(caller, gateway.agent, method=method)
    assert connection.recv(1)
    return connection


def is_whole(connection, size=SIZE):
    received = 0
    with contextlib.suppress(ConnectionError, ssl.SSLError):
        while received < size and (piece := connection.recv(min(MIB, size - received))):
            received += len(piece)
    return received >= size


@pytest.mark.parametrize("method", ["SendMessage", "SendStreamingMessage"])
def test_over_the_limit_the_caller_with_most_unread_loses_its_oldest(gateway, method):
    first = stalled(gateway, gateway.other, method)
    greedy = [stalled(gateway, gateway.user, method) for _ in range(3)]
    assert [is_whole(each) for each in (greedy[0], first, greedy[-1])] == [False, True, True]
    assert f"an answer was cut off; its caller's uid: {gateway.user.uid}" in gateway.log


def test_an_answer_counts_whole_however_much_of_it_has_been_read(gateway):
    readers = []
    for _ in range(3):
        readers.append(stalled(gateway, gateway.user))
        assert is_whole(readers[-1], 2 * MIB)
    assert [is_whole(each, SIZE - 3 * MIB) for each in readers] == [False, True, True]


def test_unread_answers_do_not_keep_their_agents_share(gateway):
    for caller in (gateway.user, gateway.other):
        stalled(gateway, caller)
    assert is_whole(stalled(gateway, gateway.add_user()))


def test_a_lock_in_the_middle_of_a_large_event_follows_it_with_the_reason(gateway, own_agent):
    async def then_idle(call):
        yield frame(call, {"task": task("TASK_STATE_WORKING", metadata={"padding": "x" * SIZE})})
        await asyncio.sleep(60)

    own_agent.script, caller = then_idle, gateway.add_user()
    stream = gateway.begin_stream(caller, gateway.add_agent(own_agent))
    wait_until(lambda: own_agent.calls)
    with contextlib.closing(http.client.HTTPResponse(stream)) as response:
        response.begin()
        assert gateway.cli("lock", "add", f"client:{caller.name}", "--reason", "test").code == 0
        wait_until(lambda: gateway.cli("audit", "tail", "--reason", "LOCKED", "--json").json)
        event, refusal = (json.loads(each[6:]) for each in response.read().split(b"\n\n") if each[:6] == b"data: ")
    assert (len(event["result"]["task"]["metadata"]["padding"]), reason_of(refusal)) == (SIZE, "LOCKED")


def test_a_last_answer_is_not_held_beyond_stream_seconds(tmp_path, own_agent):
    own_agent.script = large_reply
    with Capped(tmp_path, limits={"stream_seconds": 4}) as gateway:
        caller, gateway.agent = gateway.add_user(), gateway.add_agent(own_agent)
        reader = stalled(gateway.start(), caller)
        assert reader.recv(11) == b"TTP/1.1 200"
        time.sleep(4.5)
        assert not is_whole(reader)
        assert "ERROR" not in gateway.log


def test_strangers_do_not_cut_off_an_answer_that_is_being_read(gateway):
    reader = stalled(gateway, gateway.user)
    for _ in range(25):
        gateway.connect(bare=True)
    assert answer_on(gateway.begin(gateway.other, "store")).status == 200
    assert is_whole(reader)
