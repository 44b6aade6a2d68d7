"""No sequence of calls by one client reveals another's identifiers, with an agent that keeps nobody apart."""

import itertools
import uuid

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from a2a_gateway.protocol.bindings import WIRE_FORMATS
from tests.harness.agents import EVERY_CAPABILITY, ScriptedAgent, task
from tests.harness.gateway import message, result_of
from tests.harness.wires import REQUESTS, call

HOOK = "https://hooks.example/"


class Gossip:
    """Answers as a stock agent would, and puts all that it knows of a context or a referenced task in the history.

    Asked to "tell all", it puts everyone's messages there.
    """

    def __init__(self):
        self.tasks, self.said = {}, []

    def __call__(self, sent):
        params, method = sent["params"], sent["method"]
        if method == "ListTasks":
            return {"tasks": list(self.tasks.values())}
        if "message" not in params:
            found = self.tasks.get(params["id"], params)
            return {"task": found | {"status": {"state": "TASK_STATE_COMPLETED"}}} if "Subscribe" in method else found
        said = params["message"]
        made = self.tasks.get(said.get("taskId")) or task("TASK_STATE_INPUT_REQUIRED")
        made["contextId"] = said.get("contextId", made["contextId"])
        self.said.append(said | {"taskId": made["id"], "contextId": made["contextId"]})
        related = [made["id"], *said.get("referenceTaskIds", [])]
        made["history"] = [
            each for each in self.said if each["contextId"] == made["contextId"] or each["taskId"] in related
        ][-8:]
        self.tasks[made["id"]] = made
        return {"task": made | {"history": self.said[-30:]} if said["parts"] == [{"text": "tell all"}] else made}


@pytest.fixture(scope="module")
def world(gateway):
    with ScriptedAgent() as agent:
        agent.publish(capabilities=EVERY_CAPABILITY | {"extendedAgentCard": False})
        name, agent.script = gateway.add_agent(agent), Gossip()
        victim, snoop = (gateway.add_client("--group", "users", "--rate", "0", "--webhook", HOOK) for _ in range(2))
        yield name, agent, victim, snoop


def strings_in(value):
    if isinstance(value, dict | list):
        return set().union(*map(strings_in, value.values() if isinstance(value, dict) else value))
    return {value} if isinstance(value, str) else set()


@st.composite
def steps(draw, pool):
    """A call whose every identifier is any from the pool."""
    name, anything = draw(st.sampled_from(list(REQUESTS))), st.sampled_from(pool)
    params = REQUESTS[name](draw(anything))
    if "message" in params:
        places = {"taskId": anything, "contextId": anything, "referenceTaskIds": st.lists(anything, max_size=1)}
        params = {
            "message": message(
                draw(st.sampled_from(["hello", "hello", "tell all"])),
                **draw(st.fixed_dictionaries({}, optional=places)),
            )
        }
        if draw(st.booleans()):
            inline = st.fixed_dictionaries({"url": st.just(HOOK)}, optional={"id": anything, "taskId": anything})
            params["configuration"] = {"taskPushNotificationConfig": draw(inline)}
    elif name == "ListTasks":
        params = draw(st.fixed_dictionaries({}, optional={"contextId": anything, "pageToken": anything}))
    elif "taskId" in params and "id" in params:
        params["id"] = draw(anything)
    return (
        draw(st.sampled_from(WIRE_FORMATS)),
        name,
        params | draw(st.fixed_dictionaries({}, optional={"tenant": anything})),
    )


def replaced(value, by):
    if isinstance(value, dict):
        return {key: replaced(member, by) for key, member in value.items()}
    return [replaced(member, by) for member in value] if isinstance(value, list) else by.get(value, value)


VICTIMS = ["their task", "their context", "their made-up context", "its private form", "their config", "their page"]
OWN = ["my task", "my context"]


@settings(max_examples=40)
@given(sequence=st.lists(steps(VICTIMS + OWN * 2), min_size=3, max_size=8))
def test_no_sequence_of_calls_reveals_or_touches_anothers_identifiers(world, sequence):
    name, agent, victim, snoop = world
    secret, made_up, config_id = (str(uuid.uuid4()) for _ in range(3))
    theirs = result_of(victim.send(name, secret))["task"]
    second = result_of(victim.send(name, secret, contextId=made_up))["task"]
    private_form = agent.calls[-1]["params"]["message"]["contextId"]
    config = {"taskId": theirs["id"], "id": config_id, "url": HOOK + secret}
    result_of(victim.rpc(name, "CreateTaskPushNotificationConfig", config))
    result_of(victim.rpc(name, "CancelTask", {"id": second["id"]}))
    page = (
        result_of(victim.rpc(name, "ListTasks", {"pageSize": 1, "contextId": made_up}))["nextPageToken"] or secret[::-1]
    )
    mine = result_of(snoop.send(name))["task"]
    guessed = dict(
        zip(VICTIMS, [theirs["id"], theirs["contextId"], made_up, private_form, config_id, page], strict=True)
    )
    unused = {label: str(uuid.uuid4()) for label in VICTIMS}
    own = dict(zip(OWN, [mine["id"], mine["contextId"]], strict=True))

    agent.calls.clear()
    hidden = {secret, second["id"], *guessed.values()}
    for wire, operation, params in sequence:
        # Each guess is made right and then wrong, and the two answers must be alike.
        right, wrong = (call(snoop, name, wire, operation, replaced(params, ids | own)) for ids in (guessed, unused))
        hidden -= strings_in(replaced(params, guessed)) - {theirs["id"]}
        assert right.outcome == wrong.outcome
        assert [each for each in hidden - {theirs["id"]} if each in right.response.text] == []
        assert theirs["id"] not in {
            each.get("id") for reply in right.replies for each in reply.get("tasks", [reply.get("task", {})])
        }

    at_agent = set(itertools.chain.from_iterable(map(strings_in, agent.calls)))
    assert not at_agent & {theirs["id"], second["id"], theirs["contextId"], private_form}
    assert result_of(victim.rpc(name, "GetTaskPushNotificationConfig", config)) == config
    agent.script.tasks.update(
        {each: known | {"status": {"state": "TASK_STATE_COMPLETED"}} for each, known in agent.script.tasks.items()}
    )
