"""How `call` prints an answer that comes in pieces, or only in the history."""

import pytest

from tests.harness.agents import frame, task
from tests.harness.gateway import message


@pytest.fixture
def printed(gateway, alice, monkeypatch):
    monkeypatch.setenv("A2A_GATEWAY_CLIENT_SECRET", alice.secret)

    def call(*arguments):
        outcome = gateway.cli("call", *arguments, "--client", "alice")
        assert outcome.code == 0, outcome.err
        return outcome.out

    return call


def artifact(name, *parts):
    return {"artifactId": name, "parts": [{"text": part} if isinstance(part, str) else part for part in parts]}


def said(text):
    return message(text, role="ROLE_AGENT")


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"artifacts": [artifact("a", "One wid", "get."), artifact("b", "Two.")]}, "One widget.\nTwo.\n"),
        ({"artifacts": [artifact("a", "Before", {"data": {}}, "After")]}, "Before\n{}\nAfter\n"),
        ({"artifacts": [artifact("a", "Answer")], "history": [said("Thinking")]}, "Answer\n"),
        ({"history": [said("Thinking"), said("Answer")]}, "Answer\n"),
        ({"history": [said("An earlier answer"), message("The question")]}, ""),
        ({"history": [said("Half")], "status": {"state": "TASK_STATE_FAILED", "message": said("No")}}, "No\n"),
    ],
)
def test_a_tasks_answer_is_printed_whole_and_once(printed, scripted, fields, expected):
    scripted.script = lambda call: {"task": task() | fields}
    assert printed("scripted", "hi") == expected


def test_streamed_chunks_share_a_line(printed, scripted):
    async def script(call):
        made = task("TASK_STATE_WORKING")
        ids = {"taskId": made["id"], "contextId": made["contextId"]}
        yield frame(call, {"task": made})
        for text, append in [("One ", False), ("two.", True), ("Replaced.", False)]:
            yield frame(call, {"artifactUpdate": ids | {"artifact": artifact("a", text), "append": append}})
        yield frame(call, {"statusUpdate": ids | {"status": {"state": "TASK_STATE_COMPLETED"}}})

    scripted.script = script
    assert printed("scripted", "hi", "--stream") == "One two.\nReplaced.\n"
