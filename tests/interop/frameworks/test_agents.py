"""Each framework's agent behind the gateway, called by the official SDK."""

import re
import uuid

import httpx
import pytest
from a2a.utils.errors import InternalError, InvalidAgentResponseError

from a2a_gateway.demo.process import free_port
from tests.harness.gateway import Gateway, envelope, message, wait_until
from tests.harness.peers import CALLER_WIRES, WIRES, SdkCaller
from tests.interop.frameworks.recipes import HERE, PAGE, TITLES, caller_of
from tests.interop.frameworks.script import ARGUMENTS, FAIL, LOOK_UP, answer, price_of
from tests.test_manual import ROOT

COMPLETED = "TASK_STATE_COMPLETED"
# Whether the model's words arrive one by one. The others send the answer when it is complete.
STREAMS_WORDS = {"langgraph", "pydantic_ai", "strands", "agno", "microsoft"}
FORGETS = {"crewai"}


@pytest.fixture(params=TITLES)
def project(request, project_of):
    return project_of(request.param)


@pytest.fixture(scope="module")
def grpc_caller(tmp_path_factory):
    """A client of a second gateway, since gRPC is off by default."""
    with Gateway(tmp_path_factory.mktemp("grpc"), server={"grpc_port": free_port()}) as gateway:
        yield gateway.start().add_client("--group", "sales")
        assert "Traceback" not in gateway.log


@pytest.fixture(params=CALLER_WIRES, ids=" ".join)
def client(request, project, sales_bot, grpc_caller):
    caller = grpc_caller if "GRPC" in request.param else sales_bot
    project.add_to(caller.gateway)
    return SdkCaller(caller, project.name, *request.param)


def text_of(*holders):
    return "".join(part["text"] for holder in holders for part in holder["parts"]).strip()


def answer_in(task):
    """The text of the artifacts. Agno makes none, and LangGraph keeps none, so their answer is in the history."""
    return text_of(*task.get("artifacts") or task["history"][-1:])


def answer_in_stream(events):
    artifacts = {}
    for event in events:
        for artifact in event.get("task", {}).get("artifacts", []):
            artifacts[artifact["artifactId"]] = [artifact]
        if update := event.get("artifactUpdate"):
            key = update["artifact"]["artifactId"]
            artifacts[key] = [*(artifacts[key] if update.get("append") else []), update["artifact"]]
    return text_of(*(chunk for artifact in artifacts.values() for chunk in artifact))


def call_directly(project, method, params):
    """One JSON-RPC call without the gateway, in the version that the gateway speaks to this agent."""
    version = project.added["speaks"].split()[1]
    if version == "0.3":
        method = {"SendMessage": "message/send", "GetTask": "tasks/get"}[method]
    url = f"{project.url}/v1/message:send" if project.framework == "agno" else project.url
    reply = httpx.post(url, json=envelope(method, params), headers={"A2A-Version": version}, trust_env=False).json()
    return reply["result"].get("task", reply["result"])


def send_directly(project, text, **fields):
    if project.added["speaks"].endswith("0.3"):
        fields |= {"role": "user", "parts": [{"kind": "text", "text": text}]}
    task = call_directly(project, "SendMessage", {"message": message(text, **fields)})

    def finished():
        """Pydantic AI answers a blocking send before it has begun."""
        latest = call_directly(project, "GetTask", {"id": task["id"]})
        return latest["status"]["state"] == COMPLETED and latest

    return wait_until(finished) if project.framework == "pydantic_ai" else task


def test_a_blocking_send_gives_the_answer_that_the_agent_gives_directly(project, client):
    task, direct = client.send("How much?"), send_directly(project, "How much?")
    assert task["status"]["state"] == COMPLETED
    assert answer_in(task) == answer_in(direct) == answer(["How much?"])


def test_a_stream_carries_the_whole_answer_and_ends_completed(project, client):
    events = client.call("send_message", streaming=True, message=message("How much?"))
    [last] = events[-1].values()
    assert last["status"]["state"] == COMPLETED
    assert answer_in_stream(events) == answer(["How much?"])
    assert (len(events) > len(answer(["How much?"]).split())) == (project.framework in STREAMS_WORDS)


def test_an_answer_that_needs_a_tool_arrives_whole(project, client):
    streamed = client.call("send_message", streaming=True, message=message(LOOK_UP))
    assert answer_in(client.send(LOOK_UP)) == answer_in_stream(streamed) == answer([LOOK_UP], [price_of(**ARGUMENTS)])


def test_a_streamed_task_can_be_fetched_if_the_agent_allows_it(project, sales_bot):
    client = SdkCaller(sales_bot, project.name, *WIRES[0])
    task_id = client.call("send_message", streaming=True, message=message())[0]["task"]["id"]
    if project.framework == "agno":
        body = envelope("tasks/get", {"id": task_id})
        assert httpx.post(f"{project.url}/v1/message:stream", json=body, trust_env=False).status_code == 400
        with pytest.raises(InvalidAgentResponseError, match="HTTP status 400"):
            client.call("get_task", id=task_id)
    else:
        task = client.call("get_task", id=task_id)
        assert (task["status"]["state"], answer_in(task)) == (COMPLETED, answer(["hello"]))


def test_the_call_command_prints_the_answer(project, sales_bot, monkeypatch):
    monkeypatch.setenv("A2A_GATEWAY_CLIENT_SECRET", sales_bot.secret)
    outcome = project.gateway.cli("call", project.name, "How much?", "--client", sales_bot.name)
    assert (outcome.code, outcome.out.strip()) == (0, answer(["How much?"])), outcome.err


@pytest.mark.parametrize("context", ["the agent's", "the caller's"])
def test_a_second_turn_continues_the_conversation(project, client, context):
    first = client.send("One", **({"contextId": f"chat-{uuid.uuid4().hex}"} if context == "the caller's" else {}))
    second = client.call("send_message", streaming=True, message=message("Two", contextId=first["contextId"]))
    third = client.send("Three", contextId=first["contextId"])
    remembered = slice(-1 if project.framework in FORGETS else 0, None)
    assert answer_in_stream(second) == answer(["One", "Two"][remembered])
    assert (third["contextId"], answer_in(third)) == (first["contextId"], answer(["One", "Two", "Three"][remembered]))


def test_an_agent_forgets_the_first_turn_only_if_it_does_so_without_the_gateway(project):
    second = send_directly(project, "Two", contextId=send_directly(project, "One")["contextId"])
    assert answer_in(second) == answer(["Two"] if project.framework in FORGETS else ["One", "Two"])


def test_another_caller_does_not_join_the_conversation(project, sales_bot):
    mine = SdkCaller(sales_bot, project.name, *WIRES[0]).send("Mine")
    other = SdkCaller(project.gateway.add_client("--group", "sales"), project.name, *WIRES[0])
    assert answer_in(other.send("Theirs", contextId=mine["contextId"])) == answer(["Theirs"])


@pytest.mark.parametrize("streaming", [False, True], ids=["blocking", "streaming"])
def test_a_failure_in_the_middle_of_an_answer_arrives_as_the_agent_reports_it(project, sales_bot, streaming):
    def send():
        client = SdkCaller(sales_bot, project.name, *WIRES[0])
        return client.call("send_message", streaming=streaming, message=message(FAIL))

    if project.framework == "crewai":  # It answers with an error, and makes no task.
        with pytest.raises(InternalError, match="The agent failed with error -32603"):
            send()
    elif project.framework == "agno":  # Its stream does not tell of the failure, so the gateway cannot know.
        question = message(role="user", parts=[{"kind": "text", "text": FAIL}])
        body = envelope("message/stream", {"message": question})
        direct = httpx.post(f"{project.url}/v1/message:stream", json=body, trust_env=False).text
        assert re.findall(r'"state": "(\w+)"', direct) == ["working", "completed", "completed"]
        [last] = send()[-1].values()
        assert last["status"]["state"] == COMPLETED
    else:
        [last] = send()[-1].values()
        assert last["status"]["state"] == "TASK_STATE_FAILED"


def test_the_manuals_table_says_what_these_tests_show(project):
    name = project.framework
    [row] = [line for line in (ROOT / PAGE).read_text().splitlines() if line.startswith(f"| [{TITLES[name]}]")]
    _, releases, speaks, _, stream, second_turn, caller = row.strip("| ").split(" | ")
    assert set(releases.replace("`", "").split(", ")) <= set((HERE / name / "requirements.txt").read_text().split())
    assert speaks == project.added["speaks"]
    assert stream == ("word by word" if name in STREAMS_WORDS else "in one piece")
    assert (second_turn == "yes", caller == "yes") == (name not in FORGETS, bool(caller_of(name)))
