import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from starlette.responses import JSONResponse

from a2a_gateway.config.limits import Limits
from a2a_gateway.state.unfinished_tasks import UnfinishedTasks
from tests.harness.agents import task
from tests.harness.gateway import Gateway, message, result_of
from tests.harness.streams import open_stream

CAP = 3


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with Gateway(tmp_path_factory.mktemp("cap"), limits={"unfinished_tasks": CAP}) as own:
        own.write_rules('permit (principal in Group::"users", action, resource is Agent);')
        yield own.start()
        assert "Traceback" not in own.log


class Worker:
    """An agent that keeps its tasks, and leaves each new one in `state`."""

    def __init__(self, gateway, agent, *options):
        self.tasks, self.state, self.ends_unseen = {}, "TASK_STATE_SUBMITTED", False
        self.agent, self.name, agent.script = agent, gateway.add_agent(agent, *options), self._answer

    def finish(self, task_id):
        self.tasks[task_id] |= {"status": {"state": "TASK_STATE_COMPLETED"}}

    async def _answer(self, call):
        await asyncio.sleep(0.01)
        if call["method"] == "GetTask":
            lost = {"jsonrpc": "2.0", "id": call["id"], "error": {"code": -32001, "message": "Task not found"}}
            return self.tasks.get(call["params"]["id"]) or JSONResponse(lost)
        if task_id := call["params"]["message"].get("taskId"):
            self.finish(task_id)
            return {"task": self.tasks[task_id]}
        made = task(self.state)
        self.tasks[made["id"]] = dict(made)
        if self.ends_unseen:
            self.finish(made["id"])
        return {"task": made}


@pytest.fixture
def worker(gateway, own_agent):
    return Worker(gateway, own_agent)


@pytest.fixture
def caller(gateway):
    return gateway.add_client("--group", "users").with_token()


def statuses(caller, worker, count):
    return [caller.send(worker.name).status_code for _ in range(count)]


def at_once(caller, worker, count):
    with ThreadPoolExecutor(count) as pool:
        return sorted(pool.map(lambda _: caller.send(worker.name).status_code, range(count)))


def test_there_is_a_cap_by_default_and_it_is_above_the_calls_that_one_client_may_have_open():
    assert Limits().unfinished_tasks > Limits().open_calls


@pytest.mark.parametrize("state", ["TASK_STATE_INPUT_REQUIRED", "TASK_STATE_SUBMITTED"])
def test_tasks_are_capped_until_one_is_answered_ends_unseen_or_is_lost(gateway, caller, worker, state):
    worker.state = state
    assert statuses(caller, worker, CAP) == [200] * CAP
    refused, (first, second, third) = caller.send(worker.name), worker.tasks
    assert (refused.status_code, f"unfinished_tasks ({CAP})" in refused.text) == (429, True)
    assert gateway.add_client("--group", "users").send(worker.name).status_code == 200

    assert result_of(caller.send(worker.name, taskId=first))
    assert statuses(caller, worker, 2) == [200, 429]
    worker.finish(second)
    assert statuses(caller, worker, 2) == [200, 429]
    del worker.tasks[third]
    assert statuses(caller, worker, 2) == [200, 429]


@pytest.mark.parametrize("own", [CAP - 1, CAP + 1])
def test_an_entry_overrides_the_limit(gateway, caller, worker, own):
    gateway.edit_trust("clients", caller.name, unfinished_tasks=own)
    assert statuses(caller, worker, own + 1) == [200] * own + [429]


def test_a_caller_who_never_polls_is_not_refused_for_tasks_that_have_ended(caller, worker):
    worker.ends_unseen = True
    assert statuses(caller, worker, 10) + at_once(caller, worker, 20) == [200] * 30
    assert sum(call["method"] == "GetTask" for call in worker.agent.calls) <= 30


def test_a_refused_send_asks_about_few_tasks_again_and_each_has_its_turn():
    count, asked, ended = UnfinishedTasks(3600), [], set()

    async def has_ended(task_id):
        asked.append(task_id)
        return task_id in ended

    async def send():
        asked.clear()
        return await count.reserve(100, has_ended, 60), len(asked)

    async def sends():
        for number in range(100):
            count.add(str(number))
        assert [await send(), await send()] == [(False, 100), (False, 32)]
        ended.add("70")
        assert [await send(), await send()] == [(False, 32), (True, 8)]

    asyncio.run(sends())


def test_sends_at_once_do_not_pass_the_cap(caller, worker):
    assert (at_once(caller, worker, 20), len(worker.tasks)) == ([200] * CAP + [429] * (20 - CAP), CAP)


def test_sends_at_once_that_leave_no_task_all_pass(caller, worker):
    worker.agent.script = lambda _: asyncio.sleep(0.01, {"message": message(role="ROLE_AGENT")})
    assert at_once(caller, worker, 20) == [200] * 20


def test_a_stream_counts_once(caller, worker):
    with open_stream(caller, worker.agent, worker.name) as stream:
        assert statuses(caller, worker, CAP - 1) == [200] * (CAP - 1)
        assert not any(call["method"] == "GetTask" for call in worker.agent.calls)
        assert stream.finish() is None


def test_a_task_that_the_agent_fails_to_give_still_counts(caller, worker):
    assert statuses(caller, worker, CAP) == [200] * CAP
    worker.agent.script = lambda _: JSONResponse({}, 500)
    assert f"unfinished_tasks ({CAP})" in caller.send(worker.name).text


def test_what_the_gateway_is_told_of_a_task_taints_nobody(gateway, caller, own_agent):
    worker = Worker(gateway, own_agent, "--untrusted")
    assert statuses(caller, worker, CAP) == [200] * CAP
    assert gateway.cli("taint", "clear", caller.name).code == 0
    assert (statuses(caller, worker, 1), caller.name in gateway.cli("taint", "list").out) == ([429], False)
