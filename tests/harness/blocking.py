"""What must hold for a blocking send to any SDK's echoing agent."""

import contextlib
import json
import re
import socket

from tests.harness.gateway import LABEL, envelope, message, reason_of, result_of, wait_until

_VARYING = re.compile(r"[0-9a-f]{8}-[0-9a-f-]{27}|\d{4}-\d\d-\d\dT[\d:.+Z]+")
SENDS = [("hello", None), ("chat", None), ("ask", None), ("chunks", None), *(("story", n) for n in (None, 0, 2))]


def comparable(result):
    """Without the label, and with one word for every id and time."""

    def unlabelled(members):
        members.pop(LABEL, None)
        return {name: member for name, member in members.items() if member != {}}

    return json.loads(_VARYING.sub("varies", json.dumps(result)), object_hook=unlabelled)


def params_of(text, history_length=None):
    return {"message": message(text), "configuration": {"historyLength": history_length}}


@contextlib.contextmanager
def unanswered(caller, agent, method, params):
    """The connection is closed at the end of the block, and its answer is never read."""
    body = json.dumps(envelope(method, params))
    headers = caller.headers | {"Host": "127.0.0.1", "Content-Type": "application/json", "Content-Length": len(body)}
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    with socket.create_connection(("127.0.0.1", caller.gateway.port)) as connection:
        connection.sendall(f"POST /agents/{agent}/ HTTP/1.1\r\n{head}\r\n{body}".encode())
        yield


def running_tasks(caller, agent):
    listed = result_of(caller.rpc(agent, "ListTasks", {"status": "TASK_STATE_WORKING"}))
    return [each["id"] for each in listed["tasks"]]


def check_hanging_up(sender, stranger, agent):
    with unanswered(sender, agent, "SendMessage", params_of("wait")):
        [task_id] = wait_until(lambda: running_tasks(sender, agent))

    def result():
        [newest] = sender.gateway.cli("audit", "tail", "-n", 1, "--action", "SendMessage", "--json").json
        return newest.get("result")

    assert wait_until(result)["cause"] == "the caller left"
    assert running_tasks(stranger, agent) == []
    assert reason_of(stranger.rpc(agent, "CancelTask", {"id": task_id})) == "TASK_NOT_FOUND"
    assert running_tasks(sender, agent) == [task_id]
    assert result_of(sender.rpc(agent, "CancelTask", {"id": task_id}))["status"]["state"] == "TASK_STATE_CANCELED"
