"""Events that arrive together are relayed together, and the caller gets what it would get of them one by one."""

import asyncio
import json
import random
import threading

import pytest

from tests.harness.agents import frame, task
from tests.harness.gateway import reason_of, result_of
from tests.harness.markers import SECRET

WORKING, DONE = "TASK_STATE_WORKING", "TASK_STATE_COMPLETED"


def about(made):
    return {"taskId": made["id"], "contextId": made["contextId"]}


def chunk(made, text, append=True):
    return {
        "artifactUpdate": about(made) | {"artifact": {"artifactId": "a", "parts": [{"text": text}]}, "append": append}
    }


def status(made, state, **fields):
    said = {"message": {"messageId": "m", "role": "ROLE_AGENT", "parts": [{"text": "Hm."}]} | fields} if fields else {}
    return {"statusUpdate": about(made) | {"status": {"state": state} | said}}


def at_once(*events):
    async def script(call):
        yield "".join(frame(call, event) for event in events)

    return script


def texts_in(events):
    updates = [event["result"]["artifactUpdate"] for event in events if "artifactUpdate" in event.get("result", {})]
    return [part["text"] for update in updates for part in update["artifact"]["parts"]]


def test_a_burst_is_delivered_whole_in_order_and_inspected_across_its_chunks(alice, scripted):
    made, words = task(WORKING), [f"word {number} " for number in range(300)]
    secret = [chunk(made, SECRET[:12]), chunk(made, f"{SECRET[12:]} ")]
    scripted.script = at_once({"task": made}, *(chunk(made, word) for word in words), *secret, status(made, DONE))
    events = alice.stream("scripted")
    assert texts_in(events)[:300] == words
    assert "".join(texts_in(events)[300:]).startswith("[redacted")
    assert SECRET[:12] not in json.dumps(events)
    assert events[-1]["result"]["statusUpdate"]["status"]["state"] == DONE


@pytest.mark.parametrize("behind", ["", "data: {}\n\n", ": comment\n\n", 'data: {"jsonrpc": '])
def test_no_event_waits_for_a_quiet_agent(alice, scripted, behind):
    made, is_read = task(WORKING), threading.Event()

    async def script(call):
        yield frame(call, {"task": made}) + frame(call, chunk(made, "One. ")) + behind
        await asyncio.to_thread(is_read.wait, 60)

    scripted.script = script
    with alice.streaming("scripted") as (_, events):
        first = [next(events), next(events)]
        was_open = scripted.open_streams
        is_read.set()
    assert (texts_in(first), was_open > 0) == (["One. "], True)


@pytest.mark.parametrize(("role", "is_refused"), [("ROLE_AGENT", False), ("ROLE_USER", True)])
@pytest.mark.parametrize("state", [WORKING, "TASK_STATE_INPUT_REQUIRED"])
def test_the_events_before_a_refused_one_are_delivered_and_none_after_it(alice, scripted, state, role, is_refused):
    made = task(WORKING)
    middle = status(made, state, role=role)
    scripted.script = at_once({"task": made}, chunk(made, "One. "), middle, chunk(made, "Two. "), status(made, DONE))
    events = alice.stream("scripted")
    assert texts_in(events) == (["One. "] if is_refused else ["One. ", "Two. "])
    assert ("the user's role" in events[-1].get("error", {}).get("message", "")) == is_refused
    scripted.script = lambda _: made
    assert result_of(alice.rpc("scripted", "GetTask", {"id": made["id"]}))["id"] == made["id"]


def test_each_event_of_a_burst_may_name_an_unowned_task_but_not_another_callers(alice, bob, scripted):
    bobs, made = task(), task(WORKING)
    scripted.script = at_once({"task": bobs})
    bob.stream("scripted")
    unowned = status(made, WORKING, referenceTaskIds=["nobodys"])
    foreign = status(made, WORKING, referenceTaskIds=[bobs["id"]])
    scripted.script = at_once({"task": made}, unowned, unowned, foreign, status(made, DONE))
    *events, last = alice.stream("scripted")
    assert (len(events), "it is about another task" in last["error"]["message"]) == (3, True)
    assert reason_of(bob.rpc("scripted", "GetTask", {"id": made["id"]})) == "TASK_NOT_FOUND"


def test_each_event_of_a_burst_has_the_context_id_that_the_caller_chose(alice, scripted):
    async def script(call):
        made = task(WORKING, contextId=call["params"]["message"]["contextId"])
        events = {"task": made}, chunk(made, "One. "), status(made, WORKING, **about(made)), status(made, DONE)
        yield "".join(frame(call, event) for event in events)

    scripted.script = script
    events = [next(iter(event["result"].values())) for event in alice.stream("scripted", contextId="mine")]
    assert [each["contextId"] for each in (*events, events[2]["status"]["message"])] == ["mine"] * 5


TEXTS = [
    "a word ",
    "Grüße ",
    "Hello!",
    "[x](https://a.example/",
    "p.png) ",
    "\u200b",
    "",
    '"\\\n',
    SECRET[:12],
    SECRET[12:] + " ",
]
FORMS = {
    "prose": ({}, {}),
    "metadata": ({"metadata": {"n": 1}}, {"mediaType": "text/markdown"}),
    "a finding in metadata": ({"metadata": {"key": SECRET}}, {}),
    "a file": ({}, {"filename": "notes.txt", "mediaType": "text/plain"}),
}


@pytest.mark.parametrize("form", FORMS)
def test_chunks_that_repeat_one_another_reach_the_caller_as_chunks_that_do_not(alice, scripted, form):
    of_artifact, of_part = FORMS[form]
    chooser = random.Random(27)
    texts = [*chooser.choices(TEXTS, [20, 10, *[1] * 8], k=200), "Key: ", *TEXTS[-2:], *TEXTS[:2]]

    def relayed(padding):
        async def script(call):
            made = task(WORKING, contextId=call["params"]["message"]["contextId"])
            events = [chunk(made, text) for text in texts]
            for event in events:
                event["artifactUpdate"]["artifact"] |= of_artifact
                event["artifactUpdate"]["artifact"]["parts"][0] |= of_part
            # A last task is restated as what it adds to the chunks, which shows that the repair has seen them all.
            whole = {"artifactId": "a", "parts": [{"text": "".join(texts)} | of_part]} | of_artifact
            ending = [status(made, DONE), {"task": made | {"status": {"state": DONE}, "artifacts": [whole]}}]
            events = [{"task": made}, *events, *ending]
            yield "".join(frame(call, event, padding * (at % 2) + "\n\n") for at, event in enumerate(events))

        scripted.script = script
        first, *events = alice.stream("scripted", contextId="mine")
        return json.loads(json.dumps(events).replace(first["result"]["task"]["id"], "the task"))

    repeated = relayed(padding="")
    assert repeated == relayed(padding=" ")
    assert (len(repeated) > len(texts), "error" in repeated[-1], SECRET in json.dumps(repeated)) == (True, False, False)
