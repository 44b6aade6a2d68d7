from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness.agents import task, working_for_ever
from tests.harness.gateway import envelope, message, reason_of, result_of, unlabelled

HOOK = "https://hooks.example/"
WAYS_TO_NAME_A_TASK = {
    "get": lambda task_id: ("GetTask", {"id": task_id}),
    "cancel": lambda task_id: ("CancelTask", {"id": task_id}),
    "subscribe": lambda task_id: ("SubscribeToTask", {"id": task_id}),
    "make a config": lambda task_id: ("CreateTaskPushNotificationConfig", {"taskId": task_id, "url": HOOK}),
    "get a config": lambda task_id: ("GetTaskPushNotificationConfig", {"taskId": task_id, "id": "c"}),
    "list configs": lambda task_id: ("ListTaskPushNotificationConfigs", {"taskId": task_id}),
    "delete a config": lambda task_id: ("DeleteTaskPushNotificationConfig", {"taskId": task_id, "id": "c"}),
    "in a message's config": lambda task_id: (
        "SendMessage",
        {"message": message(), "configuration": {"taskPushNotificationConfig": {"taskId": task_id, "url": HOOK}}},
    ),
    "continue": lambda task_id: ("SendMessage", {"message": message(taskId=task_id)}),
    "continue, snake case": lambda task_id: ("SendMessage", {"message": message(task_id=task_id)}),
    "stream": lambda task_id: ("SendStreamingMessage", {"message": message(taskId=task_id)}),
    "refer": lambda task_id: ("SendMessage", {"message": message(referenceTaskIds=[task_id])}),
}


def without_decision_id(response):
    return response.status_code, response.text.replace(response.headers["Decision-Id"], "")


@pytest.mark.parametrize("way", WAYS_TO_NAME_A_TASK)
def test_anothers_task_looks_exactly_like_a_missing_one(gateway, alice, bob, echo, way):
    task_id, naming = result_of(alice.send(echo, "ask"))["task"]["id"], WAYS_TO_NAME_A_TASK[way]
    foreign, missing = bob.rpc(echo, *naming(task_id)), bob.rpc(echo, *naming("no-such-task"))
    assert (foreign.json()["error"]["code"], reason_of(foreign)) == (-32001, "TASK_NOT_FOUND")
    assert without_decision_id(foreign) == without_decision_id(missing)
    assert gateway.record_of(foreign)["cause"] == "another's task"
    method, params = naming(task_id)
    with gateway.http.stream("POST", f"/agents/{echo}/", headers=alice.headers, json=envelope(method, params)) as own:
        assert gateway.record_of(own).get("reason") != "TASK_NOT_FOUND"
        assert "config" in way or '"result"' in next(own.iter_lines())


def test_a_task_id_from_one_agent_opens_nothing_at_another(alice, echo, scripted):
    task_id = result_of(alice.send(echo))["task"]["id"]
    assert reason_of(alice.rpc("scripted", "GetTask", {"id": task_id})) == "TASK_NOT_FOUND"
    assert scripted.calls == []


def test_a_context_is_shared_with_nobody_whatever_id_they_send(alice, bob, scripted):
    def context_seen_by_agent(caller, context_id):
        reply = result_of(caller.send("scripted", contextId=context_id))["task"]
        assert reply["contextId"] == reply["history"][0]["contextId"] == context_id
        return scripted.calls[-1]["params"]["message"]["contextId"]

    given_to_alice = result_of(alice.send("scripted"))["task"]["contextId"]
    scripted.script = lambda call: {
        "task": task(contextId=(sent := call["params"]["message"])["contextId"], history=[sent])
    }
    assert context_seen_by_agent(alice, given_to_alice) == given_to_alice
    assert context_seen_by_agent(bob, given_to_alice) != given_to_alice

    made_up = context_seen_by_agent(alice, "chat-1")
    assert context_seen_by_agent(alice, "chat-1") == made_up
    assert made_up not in (context_seen_by_agent(bob, "chat-1"), context_seen_by_agent(bob, made_up))


def test_a_made_up_context_comes_back_as_sent_from_a_real_agent(alice, echo):
    first = result_of(alice.send(echo, "ask", contextId="mine"))["task"]
    assert result_of(alice.rpc(echo, "GetTask", {"id": first["id"]}))["contextId"] == first["contextId"] == "mine"
    events = alice.stream(echo, "this one", taskId=first["id"], contextId="mine")
    assert {next(iter(event["result"].values()))["contextId"] for event in events} == {"mine"}
    assert result_of(alice.send(echo, "chat", contextId="mine"))["message"]["contextId"] == "mine"


@pytest.mark.parametrize(
    "leak",
    [
        lambda theirs: theirs,
        lambda theirs: task(contextId=theirs["contextId"]),
        lambda theirs: task(history=[message(taskId=theirs["id"])]),
        lambda theirs: task(history=[message(referenceTaskIds=[theirs["id"]])]),
    ],
)
def test_an_agent_cannot_hand_one_callers_task_to_another(alice, bob, scripted, leak):
    theirs = result_of(alice.send("scripted"))["task"]
    scripted.script = lambda _: {"task": leak(theirs)}
    response = bob.send("scripted")
    assert reason_of(response) == "INVALID_AGENT_RESPONSE"
    assert theirs["id"] not in response.text
    assert "result" in alice.send("scripted").json()


def test_of_callers_racing_for_one_task_id_only_one_gets_it(alice, bob, scripted):
    contested = task()
    scripted.script = lambda _: {"task": contested}
    with ThreadPoolExecutor(8) as pool:
        outcomes = list(
            pool.map(lambda caller: (caller.name, "result" in caller.send("scripted").json()), [alice, bob] * 4)
        )
    assert len({name for name, served in outcomes if served}) == 1


def test_ownership_survives_a_crash_in_mid_stream_and_is_not_inherited_by_a_namesake(stopped, own_agent):
    caller, agent = stopped.add_client("--group", "users", name="bot"), stopped.add_agent(own_agent)
    own_agent.script = working_for_ever
    stopped.start()
    with caller.streaming(agent) as (_, events):
        begun = next(events)["result"]["task"]
        stopped.kill()
    own_agent.script = lambda _: begun
    stopped.start()
    assert unlabelled(result_of(caller.rpc(agent, "GetTask", {"id": begun["id"]}))) == unlabelled(begun)

    stopped.cli("client", "remove", "bot")
    namesake = stopped.add_client("--group", "users", name="bot")
    assert reason_of(caller.rpc(agent, "GetTask", {"id": begun["id"]})) == "INVALID_TOKEN"
    assert reason_of(namesake.rpc(agent, "GetTask", {"id": begun["id"]})) == "TASK_NOT_FOUND"
