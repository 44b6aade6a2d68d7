"""A blocking send gets the agent's own answer, and its task is its sender's however the call ends."""

import asyncio
import itertools
import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from starlette.responses import JSONResponse, Response

from tests.conftest import USERS_MAY_DO_ANYTHING
from tests.harness.agents import EVERY_CAPABILITY, ScriptedAgent, SdkAgent, frame, task
from tests.harness.blocking import SENDS, check_hanging_up, comparable, params_of, running_tasks, unanswered
from tests.harness.gateway import LABEL, Gateway, envelope, message, reason_of, result_of, wait_until

DONE, WORKING = "TASK_STATE_COMPLETED", "TASK_STATE_WORKING"
SEND, STREAM, GET, SUBSCRIBE = "SendMessage", "SendStreamingMessage", "GetTask", "SubscribeToTask"
SECRET = "gh" + "p_" + "a1B2c3" * 6
both_ways = pytest.mark.parametrize("streams", [True, False], ids=["streamed", "polled"])


def error(call, code):
    return JSONResponse({"jsonrpc": "2.0", "id": call["id"], "error": {"code": code, "message": "No."}})


def said(text, **fields):
    return message(text, role="ROLE_AGENT", **fields)


def status(begun, state, **fields):
    return {
        "statusUpdate": {"taskId": begun["id"], "contextId": begun["contextId"], "status": {"state": state} | fields}
    }


def chunk(begun, text):
    artifact = {"artifactId": "a", "parts": [{"text": text}]}
    return {
        "artifactUpdate": {"taskId": begun["id"], "contextId": begun["contextId"], "artifact": artifact, "append": True}
    }


def methods(agent):
    return [call["method"] for call in agent.calls]


def named_task(response):
    """The id that an error gives, which must invite no retry."""
    failure = response.json()["error"]
    task_id = failure["data"][0]["metadata"]["taskId"]
    assert (task_id in failure["message"], "Retry-After" in response.headers) == (True, False)
    return task_id


class Worker:
    """An agent with one task. Its stream has `events` after the task, where a function is called to go on."""

    def __init__(self, agent, *events):
        self.task = task(WORKING, history=[message()])
        self.events, self.record, agent.script = list(events), lambda _: self.task, self._answer

    def _answer(self, call):
        if "message" in call["params"]:
            return self._stream(call) if call["method"] == STREAM else {"task": self.task}
        return self.record(call) if call["params"]["id"] == self.task["id"] else error(call, -32001)

    async def _stream(self, call):
        yield frame(call, {"task": self.task})
        for event in self.events:
            if callable(event):
                await event()
            else:
                yield frame(call, event)


def for_ever():
    return asyncio.sleep(60)


@pytest.fixture(scope="module", params=[True, False], ids=["streamed", "polled"])
def stock(request, gateway):
    with SdkAgent(streams=request.param) as agent:
        agent.name = gateway.add_agent(agent)
        yield agent


@pytest.fixture(scope="module")
def polled_agent(gateway, alice):
    with ScriptedAgent() as agent:
        agent.publish(capabilities={})
        gateway.add_agent(agent, name="polled")
        agent.script = lambda call: error(call, -32001) if call["method"] == GET else {"task": task()}
        result_of(alice.send("polled"))
        assert methods(agent) == [GET, SEND]
        yield agent


@pytest.fixture
def polled(polled_agent):
    polled_agent.reset()
    return polled_agent


@pytest.fixture(scope="module")
def strict_home(tmp_path_factory):
    limits = {"upstream_silence_seconds": 1.5, "stream_seconds": 3, "connect_seconds": 1, "drain_seconds": 1}
    with (
        Gateway(tmp_path_factory.mktemp("strict"), limits=limits) as own,
        ScriptedAgent() as one,
        ScriptedAgent() as two,
    ):
        own.write_rules(USERS_MAY_DO_ANYTHING)
        two.publish(capabilities={})
        own.agents = {True: (one, own.add_agent(one)), False: (two, own.add_agent(two))}
        yield own.start()
        assert "Traceback" not in own.log


@pytest.fixture
def strict(strict_home, streams):
    """A gateway with short time limits, a new caller, and an agent whose task never ends."""
    agent, strict_home.name = strict_home.agents[streams]
    strict_home.caller, strict_home.worker = strict_home.add_client("--group", "users"), Worker(agent, for_ever)
    return strict_home


@pytest.mark.parametrize(("text", "history_length"), SENDS)
def test_the_answer_is_the_one_that_the_agent_gives_directly(alice, stock, text, history_length):
    body = envelope(SEND, params_of(text, history_length))
    direct = httpx.post(stock.url, json=body, headers={"A2A-Version": "1.0"}, trust_env=False)
    assert comparable(result_of(alice.post(stock.name, json=body))) == comparable(result_of(direct))


def test_a_task_whose_sender_hung_up_runs_on_and_is_the_senders_to_cancel(alice, bob, stock):
    check_hanging_up(alice, bob, stock.name)


def test_an_agent_that_fails_in_the_middle_is_reported_with_its_task(alice, stock):
    response = alice.send(stock.name, "crash")
    failed = (
        result_of(alice.rpc(stock.name, GET, {"id": named_task(response)}))
        if stock.streams
        else result_of(response)["task"]
    )
    assert failed["status"]["state"] == "TASK_STATE_FAILED"


def test_a_send_that_still_waits_returns_when_its_task_is_cancelled(alice, stock):
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(alice.send, stock.name, "wait")
        [task_id] = wait_until(lambda: running_tasks(alice, stock.name))
        result_of(alice.rpc(stock.name, "CancelTask", {"id": task_id}))
        assert result_of(waiting.result())["task"]["status"]["state"] == "TASK_STATE_CANCELED"


@both_ways
def test_a_task_outlasts_the_silence_limit_as_its_senders(strict):
    response = strict.caller.send(strict.name)
    assert (reason_of(response), "upstream_silence_seconds" in response.text) == ("UPSTREAM_TIMEOUT", True)
    assert running_tasks(strict.caller, strict.name) == [named_task(response)]


def keep_changing(worker):
    steps = itertools.count()
    worker.events = [status(worker.task, WORKING), lambda: asyncio.sleep(0.05)] * 600
    worker.record = lambda _: worker.task | {"metadata": {"step": next(steps)}}


@both_ways
def test_a_task_that_keeps_changing_is_awaited_for_stream_seconds(strict):
    keep_changing(strict.worker)
    response = strict.caller.send(strict.name)
    assert (reason_of(response), "stream_seconds" in response.text) == ("UPSTREAM_TIMEOUT", True)
    assert running_tasks(strict.caller, strict.name) == [named_task(response)]


@pytest.mark.parametrize("streams", [True])
def test_a_task_outlasts_a_killed_gateway_as_its_senders(strict):
    keep_changing(strict.worker)
    with unanswered(strict.caller, strict.name, SEND, params_of("hello")):
        wait_until(lambda: running_tasks(strict.caller, strict.name))
        strict.kill()
    assert running_tasks(strict.start().caller, strict.name) == [strict.worker.task["id"]]


def test_a_lock_ends_the_wait_and_the_task_stays_its_senders(gateway, scripted):
    caller, worker = gateway.add_client("--group", "users"), Worker(scripted, for_ever)
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(caller.send, "scripted")
        wait_until(lambda: running_tasks(caller, "scripted"))
        assert gateway.cli("lock", "add", f"client:{caller.name}", "--reason", "test").code == 0
        assert (reason_of(waiting.result()), named_task(waiting.result())) == ("LOCKED", worker.task["id"])
    wait_until(lambda: not scripted.open_streams)


async def break_connection():
    raise ConnectionResetError


@pytest.mark.parametrize(
    ("events", "reason"),
    [
        (lambda _: [break_connection], "UPSTREAM_UNAVAILABLE"),
        (lambda _: [{"nonsense": 1}], "INVALID_AGENT_RESPONSE"),
        (lambda begun: [chunk(begun, "word " * 100_000)] * 5 + [for_ever], "INVALID_AGENT_RESPONSE"),
    ],
    ids=["broken", "malformed", "too large"],
)
def test_a_stream_that_fails_at_once_leaves_its_task_to_its_sender(alice, bob, scripted, events, reason):
    worker = Worker(scripted)
    worker.events = events(worker.task)
    response = alice.send("scripted")
    assert (reason_of(response), methods(scripted)) == (reason, [STREAM])
    assert result_of(alice.rpc("scripted", GET, {"id": named_task(response)}))["id"] == worker.task["id"]
    assert reason_of(bob.rpc("scripted", GET, {"id": worker.task["id"]})) == "TASK_NOT_FOUND"


def test_a_refused_answer_leaves_its_unfinished_task_to_its_sender(alice, bob, scripted):
    theirs = result_of(bob.send("scripted"))["task"]["id"]
    asking = task("TASK_STATE_INPUT_REQUIRED", history=[message(referenceTaskIds=[theirs])])
    scripted.script = lambda _: {"task": asking}
    response = alice.send("scripted")
    assert (reason_of(response), named_task(response)) == ("INVALID_AGENT_RESPONSE", asking["id"])


def test_a_stream_about_anothers_task_is_refused_while_it_runs_and_names_nothing(alice, bob, scripted):
    theirs = result_of(bob.send("scripted"))["task"]["id"]
    Worker(scripted, for_ever).task["id"] = theirs
    response = alice.send("scripted")
    assert (reason_of(response), theirs in response.text) == ("INVALID_AGENT_RESPONSE", False)


def test_a_quick_stream_costs_one_request_and_passes_the_guard_as_a_whole(alice, scripted):
    worker = Worker(scripted)
    worker.task["artifacts"] = [{"artifactId": "a", "parts": [{"text": "Use "}]}]
    worker.events = [chunk(worker.task, SECRET[:9]), chunk(worker.task, SECRET[9:]), status(worker.task, DONE)]
    response = alice.send("scripted")
    answer = result_of(response)["task"]
    assert (answer["status"]["state"], SECRET[9:] in response.text, methods(scripted)) == (DONE, False, [STREAM])
    assert answer["metadata"][LABEL]["decisionId"] == response.headers["Decision-Id"]


@pytest.mark.parametrize("goes_on", [False, True])
def test_a_stream_that_stays_open_at_an_interruption_is_not_waited_for(alice, scripted, goes_on):
    worker = Worker(scripted)
    worker.events = [
        status(worker.task, "TASK_STATE_AUTH_REQUIRED"),
        *[status(worker.task, WORKING)] * goes_on,
        for_ever,
    ]
    assert result_of(alice.send("scripted"))["task"]["status"]["state"] == "TASK_STATE_AUTH_REQUIRED"


@pytest.mark.parametrize("is_cut", [False, True])
def test_a_task_after_the_final_status_is_awaited_whole_or_the_call_fails(alice, scripted, is_cut):
    async def trailing(call):
        last = frame(call, {"task": begun | {"status": {"state": DONE}, "history": [said("All of it.")]}})
        yield frame(call, status(begun, DONE)) + last[:50]
        await asyncio.sleep(0.5)
        yield "" if is_cut else last[50:]

    begun, scripted.script = task(), trailing
    response = alice.send("scripted")
    assert reason_of(response) == "UPSTREAM_UNAVAILABLE" if is_cut else "All of it." in response.text


def test_chunks_in_messages_without_a_last_status_are_no_answer(alice, scripted):
    worker = Worker(scripted, {"message": said("One ")}, {"message": said("two ")})
    response = alice.send("scripted")
    assert (reason_of(response), named_task(response)) == ("UPSTREAM_UNAVAILABLE", worker.task["id"])
    worker = Worker(scripted, *worker.events)
    worker.events.append(status(worker.task, DONE))
    assert result_of(alice.send("scripted"))["task"]["history"][-1]["parts"] == [{"text": "One "}, {"text": "two "}]


def test_an_answer_in_messages_reaches_a_caller_that_wants_no_history(alice, scripted):
    worker = Worker(scripted, {"message": said("All of it.")})
    worker.events.append(status(worker.task, DONE))
    answer = result_of(alice.rpc("scripted", SEND, params_of("hello", 0)))["task"]
    assert (answer["status"]["message"]["parts"], "history" in answer) == ([{"text": "All of it."}], False)


@pytest.mark.parametrize("states", [(WORKING, DONE), (DONE, WORKING), (DONE, "TASK_STATE_FAILED")])
def test_what_follows_a_final_status_is_part_of_the_answer(alice, scripted, states):
    worker = Worker(scripted)
    first, second = (status(worker.task, state) for state in states)
    first["statusUpdate"]["final"] = True
    worker.events = [first, second, chunk(worker.task, "All of it.")]
    answer = result_of(alice.send("scripted"))["task"]
    outcome = [state for state in states if state != WORKING][-1]
    assert (answer["status"]["state"], answer["artifacts"][0]["parts"]) == (outcome, [{"text": "All of it."}])


def test_the_callers_own_message_in_the_stream_is_not_part_of_the_answer(alice, scripted):
    async def echo_first(call):
        yield frame(call, {"message": call["params"]["message"]}) + frame(call, {"message": said("Yes.")})

    scripted.script = echo_first
    assert result_of(alice.send("scripted"))["message"]["parts"] == [{"text": "Yes."}]


def test_a_task_that_only_a_message_has_named_is_its_senders_while_it_runs(gateway, scripted):
    async def answer(call):
        yield frame(call, {"message": said("One ", taskId=begun["id"], contextId=begun["contextId"])})
        await for_ever()

    caller, begun = gateway.add_client("--group", "users"), task(WORKING)
    scripted.script = lambda call: answer(call) if call["method"] == STREAM else begun
    with unanswered(caller, "scripted", SEND, params_of("hello")):
        [listed] = wait_until(lambda: result_of(caller.rpc("scripted", "ListTasks", {}))["tasks"])
    assert listed["id"] == begun["id"]


def test_the_history_is_the_agents_record_or_the_streams_if_another_replica_is_asked(alice, scripted):
    def history(record):
        worker = Worker(scripted)
        worker.events = [status(worker.task, WORKING, message=said("On it.")), status(worker.task, DONE)]
        worker.record = lambda call: record(call, worker.task)
        return [each["parts"][0]["text"] for each in result_of(alice.send("scripted"))["task"]["history"]]

    assert history(lambda _, begun: begun | {"status": {"state": DONE}, "history": [said("Own.")]}) == ["Own."]
    assert history(lambda call, _: error(call, -32001)) == ["hello", "On it."]


@pytest.mark.parametrize("has_record", [True, False])
def test_status_messages_over_the_limit_give_way_to_the_agents_record(alice, scripted, has_record):
    worker = Worker(scripted)
    worker.events = [status(worker.task, WORKING, message=said("word " * 100_000))] * 6 + [status(worker.task, DONE)]
    worker.record = lambda call: worker.task | {"status": {"state": DONE}} if has_record else error(call, -32001)
    response = alice.send("scripted")
    assert len(result_of(response)["task"]["history"]) == 1 if has_record else "message_bytes" in response.text


def test_polling_goes_on_past_a_replica_without_the_task_and_a_passing_failure(alice, polled):
    worker = Worker(polled)
    done = worker.task | {"status": {"state": DONE}}
    answers = iter([lambda call: error(call, -32001), lambda _: Response(status_code=502), lambda _: done])
    worker.record = lambda call: next(answers)(call)
    assert result_of(alice.send("polled"))["task"]["status"]["state"] == DONE
    assert methods(polled) == [SEND, GET, GET, GET]
    assert polled.calls[0]["params"]["configuration"] == {"returnImmediately": True}


@pytest.mark.parametrize("streams", [False])
def test_polling_ends_when_the_agent_keeps_failing(strict):
    strict.worker.record = lambda _: Response(status_code=502)
    response = strict.caller.send(strict.name)
    assert (reason_of(response), named_task(response)) == ("UPSTREAM_UNAVAILABLE", strict.worker.task["id"])


def test_an_agent_that_blocks_all_the_same_costs_one_request(alice, polled):
    assert (result_of(alice.send("polled"))["task"]["status"]["state"], methods(polled)) == (DONE, [SEND])


def test_an_agent_without_get_task_gets_the_send_as_it_is(gateway, alice, own_agent):
    own_agent.publish(capabilities={})
    own_agent.script = lambda call: error(call, -32601) if call["method"] == GET else {"task": task()}
    name = gateway.add_agent(own_agent)
    assert all(result_of(alice.send(name)) for _ in range(2))
    assert (methods(own_agent), "returnImmediately" in str(own_agent.calls)) == ([GET, SEND, SEND], False)


@pytest.mark.parametrize(
    ("to_stream", "to_subscribe", "expected"),
    [
        (-32601, None, [STREAM, GET, SEND, SEND]),
        (404, None, [STREAM, GET, SEND, SEND]),
        (501, None, [STREAM, GET, SEND, SEND]),
        (-32004, -32004, [STREAM, SUBSCRIBE, GET, SEND, SEND]),
        (-32004, -32001, [STREAM, SUBSCRIBE] * 2),
        (-32603, None, [STREAM] * 2),
    ],
)
def test_a_message_is_sent_again_only_if_the_agent_has_no_streams(
    gateway, alice, own_agent, to_stream, to_subscribe, expected
):
    def answer(call):
        code = {STREAM: to_stream, SUBSCRIBE: to_subscribe, GET: -32001}.get(call["method"])
        return {"task": task()} if code is None else error(call, code) if code < 0 else Response(status_code=code)

    name, own_agent.script = gateway.add_agent(own_agent), answer
    assert ["result" in alice.send(name).json() for _ in range(2)] == [SEND in expected] * 2
    assert methods(own_agent) == expected


def test_a_404_for_every_method_during_a_redeployment_is_not_remembered(gateway, alice, own_agent):
    name, own_agent.script = gateway.add_agent(own_agent), lambda _: Response(status_code=404)
    assert "HTTP status 404" in alice.send(name).text
    own_agent.script = lambda _: {"task": task()}
    result_of(alice.send(name))
    assert methods(own_agent) == [STREAM, GET, SEND, STREAM]


def test_other_sends_reach_the_agent_as_they_are(gateway, alice, own_agent):
    begun, name = task(WORKING), gateway.add_agent(own_agent)
    own_agent.script = lambda _: {"task": begun}
    result_of(alice.rpc(name, SEND, {"message": message(), "configuration": {"returnImmediately": True}}))
    result_of(alice.send(name, taskId=begun["id"]))
    gateway.edit_trust("agents", name, forward_blocking=True)
    result_of(alice.send(name))
    assert methods(own_agent) == [SEND] * 3
    assert ["configuration" in call["params"] for call in own_agent.calls] == [True, False, False]


def test_a_push_config_in_the_message_belongs_to_the_task_while_the_send_waits(gateway, own_agent, webhook):
    own_agent.publish(capabilities=EVERY_CAPABILITY)
    name, caller = gateway.add_agent(own_agent), gateway.add_client("--group", "users", "--webhook", webhook.url)
    about = {"taskId": Worker(own_agent, for_ever).task["id"]}
    params = {"message": message(), "configuration": {"taskPushNotificationConfig": {"url": webhook.url}}}
    with unanswered(caller, name, SEND, params):
        wait_until(lambda: webhook.url in caller.rpc(name, "ListTaskPushNotificationConfigs", about).text)
    assert webhook.url not in json.dumps(own_agent.calls)
