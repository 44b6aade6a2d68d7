"""Every operation, from each binding and version to each, with official SDKs at both ends."""

import uuid

import pytest
from a2a.types import AgentCard
from a2a.utils.errors import TaskNotCancelableError, TaskNotFoundError
from google.protobuf.json_format import ParseDict

from tests.harness.gateway import envelope, message, unlabelled, wait_until
from tests.harness.peers import CALLER_WIRES, SdkCaller


@pytest.fixture(params=CALLER_WIRES, ids=lambda wire: "from " + " ".join(wire))
def client(request, dave, stock_agent):
    return SdkCaller(dave, stock_agent, *request.param)


def text_of(task):
    return task["artifacts"][0]["parts"][0]["text"]


def state_of(event):
    return (event.get("task") or event.get("statusUpdate") or event).get("status", {}).get("state")


def test_send_message(client):
    done = client.send("hello", contextId="made-up")
    assert (state_of(done), text_of(done), done["contextId"]) == ("TASK_STATE_COMPLETED", "echo: hello", "made-up")
    assert client.send("chat")["parts"][0]["text"] == "hi"

    asking = client.send("ask")
    assert asking["status"]["message"]["parts"][0]["text"] == "Which?"
    answered = client.send("this", taskId=asking["id"], contextId=asking["contextId"])
    assert (answered["id"], text_of(answered)) == (asking["id"], "echo: this")


def test_a_message_without_a_configuration_waits_for_its_task(dave, stock_agent):
    assert state_of(dave.send(stock_agent).json()["result"]) == "TASK_STATE_COMPLETED"


def test_parts_and_metadata_come_back_as_they_were_sent(client):
    data = {"n": 1.5, "snake_case": [True, "é\U0001f9fe"], "kind": {"role": "user"}}
    parts = [
        {"text": "mirror"},
        {"data": data},
        {"raw": "AP/+", "mediaType": "image/png"},
        {"raw": "dGVzdA==", "mediaType": "text/plain"},
        {"url": "https://files.example/a?b=c", "mediaType": "text/csv"},
    ]
    [artifact] = client.send("", parts=parts, metadata=data)["artifacts"]
    assert [{key: part[key] for key in part if part[key] != {}} for part in artifact["parts"]] == parts
    assert unlabelled(artifact["metadata"]) == data


def test_send_streaming_message(client):
    events = client.call("send_message", message=message(), streaming=True)
    assert [next(iter(event)) for event in events] == ["task", "statusUpdate", "artifactUpdate", "statusUpdate"]
    assert state_of(events[-1]) == "TASK_STATE_COMPLETED"
    asking = client.call("send_message", message=message("ask"), streaming=True)
    assert state_of(asking[-1]) == "TASK_STATE_INPUT_REQUIRED"


def test_get_task_and_cancel_task(client, bob):
    asking = client.send("ask")
    answered = client.send("ask", taskId=asking["id"], contextId=asking["contextId"])
    whole = client.call("get_task", id=asking["id"])
    assert (state_of(whole), len(whole["history"]) > 1) == (state_of(answered), True)
    assert client.call("get_task", id=asking["id"], historyLength=1)["history"] == whole["history"][-1:]
    assert "history" not in client.call("get_task", id=asking["id"], historyLength=0)

    stranger = SdkCaller(bob, client.agent, client.binding, client.version)
    for method in ("get_task", "cancel_task"):
        with pytest.raises(TaskNotFoundError):
            stranger.call(method, id=asking["id"])
    assert state_of(client.call("cancel_task", id=asking["id"])) == "TASK_STATE_CANCELED"
    with pytest.raises(TaskNotCancelableError):
        client.call("cancel_task", id=client.send("hello")["id"])


def test_list_tasks(client, bob):
    def listed(**params):
        if client.version == "1.0":
            return client.call("list_tasks", **params)
        # No SDK's 0.3 client has this operation.
        if client.binding == "JSONRPC":
            return client.caller.post(client.agent, {"A2A-Version": ""}, json=envelope("tasks/list", params)).json()[
                "result"
            ]
        return client.caller.rest(client.agent, "GET", "/v1/tasks", {"A2A-Version": ""}, params=params).json()

    context = str(uuid.uuid4())
    made = [client.send(text, contextId=context)["id"] for text in ("one", "ask", "three")]
    bob.send(client.agent, contextId=context)
    first = listed(contextId=context, pageSize=2)
    second = listed(contextId=context, pageSize=2, pageToken=first["nextPageToken"])
    assert [task["id"] for task in first["tasks"] + second["tasks"]] == made[::-1]
    assert (first["totalSize"], second.get("nextPageToken", "")) == (3, "")


def test_subscribe_to_task(client):
    def release_once_live(events):
        if len(events) == 3:
            client.caller.send(client.agent, "go", contextId=begun["contextId"])

    begun = client.send("wait", {"returnImmediately": True})
    events = client.call("subscribe", id=begun["id"], streaming=True, on_event=release_once_live)
    assert client.version == "0.3" or events[0]["task"]["id"] == begun["id"]
    assert ("artifactUpdate" in events[-2], state_of(events[-1])) == (True, "TASK_STATE_COMPLETED")


def final_post(receiver, path):
    def is_final(post):
        return state_of(post.body) in ("TASK_STATE_COMPLETED", "completed")

    return wait_until(lambda: next(filter(is_final, receiver.at(path)), None))


def test_the_four_push_config_operations(client, receiver):
    asking, path = client.send("ask"), uuid.uuid4().hex
    named = {"taskId": asking["id"], "id": "mine"}
    config = named | {"url": receiver.url + path, "token": "t", "authentication": {"scheme": "Bearer"}}
    secret = {"authentication": {"scheme": "Bearer", "credentials": "s3cret"}}
    assert client.call("create_task_push_notification_config", **config | secret) == config
    assert client.call("get_task_push_notification_config", **named) == config
    assert client.call("list_task_push_notification_configs", taskId=asking["id"]) == {"configs": [config]}

    client.send("this", taskId=asking["id"], contextId=asking["contextId"])
    post = final_post(receiver, path)
    assert (post.headers["Authorization"], post.headers["X-A2A-Notification-Token"]) == ("Bearer s3cret", "t")
    if client.version == "0.3":
        assert (post.body["kind"], text_of(post.body)) == ("task", "echo: this")

    client.call("delete_task_push_notification_config", **named)
    with pytest.raises(TaskNotFoundError):
        client.call("get_task_push_notification_config", **named)


def test_a_push_config_inside_a_message(client, receiver):
    path = uuid.uuid4().hex
    done = client.send("hello", {"taskPushNotificationConfig": {"url": receiver.url + path}}, contextId=path)
    body = final_post(receiver, path).body
    event = body.get("task") or body.get("statusUpdate") or body
    assert (event.get("id") or event["taskId"], event["contextId"]) == (done["id"], path)


def test_get_extended_agent_card(client):
    card = client.call("get_extended_agent_card")
    assert [skill["id"] for skill in card["skills"]] == ["s", "private"]
    assert {each["url"] for each in card["supportedInterfaces"] if each["protocolBinding"] != "GRPC"} == {
        f"{client.caller.gateway.url}/agents/{client.agent}/"
    }
    if client.version == "1.0":
        client.verifier(ParseDict(card, AgentCard()))
