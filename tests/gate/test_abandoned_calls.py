"""A caller that gives up on calls to a hung agent loses no task, and shuts out neither itself nor others."""

import asyncio
import contextlib
import json
import threading

import pytest

from tests.abuse.capped import Capped, head
from tests.harness.agents import ScriptedAgent, frame, task
from tests.harness.gateway import envelope, message, reason_of, result_of, wait_until
from tests.harness.tools import call_tool, refusal_of

OPEN_CALLS, POOL, LARGE = 3, 5, "a word " * 20_000
SENDS = ["SendMessage", "SendStreamingMessage"]


@contextlib.contextmanager
def serving(home, open_files=None, **limits):
    with Capped(home, open_files, limits=limits) as own, ScriptedAgent() as healthy:
        own.add_agent(healthy, name="healthy")
        yield own.start()
        assert "Traceback" not in own.log


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    limits = {"open_calls": OPEN_CALLS, "open_streams": OPEN_CALLS, "abandoned_sends": POOL}
    limits |= {"held_bytes_each": 2_000_000, "message_bytes": 1_000_000}
    with serving(tmp_path_factory.mktemp("abandoned"), **limits) as own:
        yield own


class Hung:
    """An agent that answers "now" at once, and all else only once it has recovered."""

    def __init__(self, gateway, agent):
        self.gateway, self.agent, self.name = gateway, agent, gateway.add_agent(agent)
        self.recovered, self.tasks, agent.script = threading.Event(), {}, self._answer

    async def _answer(self, call):
        is_a_send = call["method"] in SENDS
        while not (self.recovered.is_set() or (is_a_send and call["params"]["message"]["parts"][0]["text"] == "now")):  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        if not is_a_send:
            return self.tasks[call["params"]["id"]]
        made = task("TASK_STATE_WORKING")
        self.tasks[made["id"]] = made
        is_now = call["params"]["message"]["parts"][0]["text"] == "now"
        return {"task": made} if is_now else self._stream(call, made)

    async def _stream(self, call, made):
        yield frame(call, {"task": made})
        await asyncio.sleep(60)

    def begin(self, caller, method, params=None):
        body, before = json.dumps(envelope(method, params or {"message": message()})).encode(), len(self.agent.calls)
        connection = self.gateway.connect(head(f"/agents/{self.name}", caller.headers | {"Content-Length": len(body)}))
        connection.sendall(body)
        wait_until(lambda: len(self.agent.calls) > before)
        return connection

    def give_up(self, caller, method, count, params=None):
        for _ in range(count):
            leave(self.gateway, self.begin(caller, method, params))

    def results(self):
        return [
            each["result"]
            for each in self.gateway.audit()
            if self.name in each.get("resource", "") and "result" in each
        ]


def leave(gateway, connection):
    """Once a later request is answered, the gateway has seen it close."""
    connection.close()
    assert gateway.http.get("/healthz").is_success


@contextlib.contextmanager
def hanging(gateway, agent):
    hung = Hung(gateway, agent)
    try:
        yield hung
    finally:
        hung.recovered.set()


@pytest.fixture
def hung(gateway, own_agent):
    with hanging(gateway, own_agent) as made:
        yield made


@pytest.fixture
def caller(gateway):
    return gateway.add_user().with_token()


def limit_of(response):
    assert reason_of(response) == "RATE_LIMITED"
    return response.json()["error"]["data"][0]["metadata"]["limit"]


@pytest.mark.parametrize("method", SENDS)
def test_a_full_pool_refuses_only_that_callers_sends_to_that_agent_and_each_task_gets_its_owner(
    gateway, caller, hung, method
):
    hung.give_up(caller, method, POOL - 1)
    assert result_of(caller.send(hung.name, "now"))
    hung.give_up(caller, method, 1)
    assert limit_of(caller.send(hung.name, "now")) == "abandoned_sends"
    assert result_of(caller.send("healthy"))
    assert "result" in caller.stream("healthy")[0]
    other = gateway.add_user()
    others_task = result_of(other.send(hung.name, "now"))["task"]["id"]

    hung.recovered.set()
    wait_until(lambda: len(hung.results()) == POOL + 2)
    listed = {each["id"] for each in result_of(caller.rpc(hung.name, "ListTasks", {}))["tasks"]}
    assert (listed, len(listed)) == (hung.tasks.keys() - {others_task}, POOL + 1)
    assert result_of(caller.send(hung.name, "now"))
    wait_until(lambda: not hung.agent.open_streams)


def test_sends_that_are_still_awaited_count_as_open_calls_and_may_join_a_full_pool(gateway, caller, hung):
    hung.give_up(caller, "SendMessage", POOL - 1)
    awaited = [hung.begin(caller, "SendMessage") for _ in range(OPEN_CALLS)]
    assert limit_of(caller.send("healthy")) == "open_calls"
    for connection in awaited:
        leave(gateway, connection)
    assert result_of(caller.send("healthy"))
    hung.recovered.set()
    wait_until(lambda: [each["cause"] for each in hung.results()] == ["the caller left"] * (POOL - 1 + OPEN_CALLS))
    assert result_of(caller.rpc(hung.name, "ListTasks", {}))["totalSize"] == POOL - 1 + OPEN_CALLS


@pytest.mark.parametrize("method", ["GetTask", "SubscribeToTask", "CancelTask"])
def test_other_abandoned_calls_leave_the_open_calls_too(caller, hung, method):
    made = result_of(caller.send(hung.name, "now"))["task"]
    hung.give_up(caller, method, POOL + OPEN_CALLS, {"id": made["id"]})
    assert result_of(caller.send("healthy"))
    ended = OPEN_CALLS if method == "CancelTask" else POOL + OPEN_CALLS  # A cancellation goes on while there is room.
    wait_until(lambda: [each.get("reason") for each in hung.results()] == [None] + ["INTERRUPTED"] * ended)


def test_abandoned_tool_calls_leave_the_open_calls(gateway, caller, tool_server):
    name, recovered = tool_server.register(gateway), threading.Event()
    answer, tool_server.script = (
        tool_server.script,
        lambda _: asyncio.to_thread(lambda: recovered.wait(20) and answer(_)),
    )
    for number in range(OPEN_CALLS + 1):
        connection = gateway.begin_tool_call(caller, f"{name}.echo")
        wait_until(lambda: len(tool_server.calls) > number)  # noqa: B023
        leave(gateway, connection)
    assert result_of(caller.send("healthy"))
    recovered.set()
    assert refusal_of(call_tool(caller, f"{name}.echo")) is None


def test_large_abandoned_sends_leave_room_for_large_sends_to_other_agents(gateway, caller, hung):
    awaited = [hung.begin(caller, "SendMessage", {"message": message(LARGE * 4)}) for _ in range(OPEN_CALLS)]
    for connection in awaited:
        leave(gateway, connection)
    assert limit_of(caller.send(hung.name, "now")) == "abandoned_sends"
    wait_until(lambda: [each["cause"] for each in hung.results()] == ["no room among abandoned calls"] * 2)
    assert result_of(caller.send("healthy", LARGE * 6))


def test_sends_that_wait_at_the_task_cap_leave_the_open_calls_when_abandoned(gateway, caller, hung):
    gateway.edit_trust("clients", caller.name, unfinished_tasks=1)
    hung.give_up(caller, "SendMessage", 1)
    for number in range(OPEN_CALLS):
        connection = gateway.begin(caller, hung.name)
        wait_until(lambda: sum(each.get("action") == "SendMessage" for each in mine(caller)) == number + 2)  # noqa: B023
        leave(gateway, connection)
    assert result_of(caller.send("healthy"))


def mine(caller):
    return caller.gateway.cli("audit", "tail", "--principal", caller.name, "--json").json


def test_the_pools_leave_descriptors_to_others_and_the_caller_with_most_loses_a_call(tmp_path, own_agent):
    with serving(tmp_path, (256, 256)) as own, hanging(own, own_agent) as hung:  # 192 are for sockets.
        modest, greedy = own.add_user(), own.add_user()
        hung.give_up(modest, "SendMessage", 2)
        hung.give_up(greedy, "SendMessage", 60)
        awaited = [hung.begin(greedy, "SendMessage") for _ in range(48)]
        assert "open_calls (48)" in greedy.send("healthy").text
        assert result_of(modest.send("healthy"))
        hung.recovered.set()
        wait_until(lambda: len(hung.results()) == 2 + 60)
        for connection in awaited:
            leave(own, connection)
        wait_until(lambda: len(hung.results()) == 2 + 60 + 48)
        totals = [result_of(each.rpc(hung.name, "ListTasks", {}))["totalSize"] for each in (modest, greedy)]
        assert totals == [2, 46 + 48]
