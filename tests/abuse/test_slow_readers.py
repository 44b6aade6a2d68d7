import contextlib
import ssl

import pytest

from tests.abuse.capped import Capped, answer_on
from tests.abuse.usage import MIB
from tests.harness.agents import ScriptedAgent, frame, task

SIZE = 8 * MIB  # More than the kernel's buffers take.


async def as_one_event(call, reply):
    yield frame(call, reply)


def large_reply(call):
    reply = {"task": task(metadata={"padding": "x" * SIZE})}
    return reply if call["method"] == "SendMessage" else as_one_event(call, reply)


@pytest.fixture(scope="module", params=["plain", "tls"])
def running(request, tmp_path_factory):
    limits = {"unread_bytes": 3 * SIZE // 2, "open_connections": 20}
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


def is_whole(connection):
    received = 0
    with contextlib.suppress(ConnectionError, ssl.SSLError):
        while received < SIZE and (piece := connection.recv(MIB)):
            received += len(piece)
    return received >= SIZE


@pytest.mark.parametrize("method", ["SendMessage", "SendStreamingMessage"])
def test_over_the_limit_the_caller_with_most_unread_loses_its_oldest(gateway, method):
    first = stalled(gateway, gateway.other, method)
    greedy = [stalled(gateway, gateway.user, method) for _ in range(3)]
    assert [is_whole(each) for each in (greedy[0], first, greedy[-1])] == [False, True, True]


def test_strangers_do_not_cut_off_an_answer_that_is_being_read(gateway):
    reader = stalled(gateway, gateway.user)
    for _ in range(25):
        gateway.connect(bare=True)
    assert answer_on(gateway.begin(gateway.other, "store")).status == 200
    assert is_whole(reader)
