import itertools

import pytest

from a2a_gateway.protocol import model
from a2a_gateway.protocol.decode import MalformedMessage
from a2a_gateway.protocol.dialect import CURRENT
from a2a_gateway.protocol.operations import STREAM
from a2a_gateway.protocol.repair.events import complete
from a2a_gateway.protocol.repair.streams import StreamRepair

IDS = {"taskId": "t", "contextId": "c"}
ASKED = {"messageId": "asked", "role": "user", "parts": [{"text": "Why?"}]}


def said(text, name=None, **fields):
    return {"messageId": name or text, "role": "agent", "parts": [{"text": text}]} | fields


def status(state, message=None, **fields):
    return IDS | {"status": {"state": state, "message": message}} | fields


def task(state, **fields):
    return {"id": "t", "contextId": "c", "status": {"state": state}} | fields


def artifact(name, text):
    return {"artifactId": name, "parts": [{"text": text}]}


def chunk(name, text, **fields):
    return IDS | {"artifact": artifact(name, text)} | fields


def repaired(events, *, legacy=False, task_id="", max_held_bytes=10_000):
    sent = CURRENT.read_reply(STREAM, ASKED | {"taskId": task_id}).message
    repair = StreamRepair(model.SendMessageRequest(sent), max_held_bytes, for_legacy_caller=legacy)
    delivered = []
    for event in events:
        complete((response := CURRENT.read_reply(STREAM, event)).payload, "t", "c", sent)
        delivered += repair.feed(response)
    rest, is_complete = repair.finish()
    return delivered + rest, is_complete


def text_of(holder):
    return "|".join(part.text for part in holder.parts)


def in_short(response):
    """`a=x` begins or replaces the artifact a, `a+x` appends to it, and a full stop marks a last chunk."""
    match event := response.payload:
        case model.Message():
            return f"message {text_of(event)}"
        case model.TaskArtifactUpdateEvent():
            return f"{event.artifact.artifact_id}{'=+'[event.append]}{text_of(event.artifact)}{'.' * event.last_chunk}"
    words = ["task"] * isinstance(event, model.Task) + [event.status.state.removeprefix("TASK_STATE_").lower()]
    return " ".join(words + ([text_of(event.status.message)] if event.status.message else []))


WORKING, DONE = task("working"), status("completed", final=True)
STREAMS = {
    "well formed": ([WORKING, chunk("a", "x"), DONE], "task working, a=x, completed"),
    "one message": ([said("x")], "message x"),
    "one task": ([task("completed")], "task completed"),
    "the caller's message in a status": ([status("submitted", ASKED), DONE], "task submitted, submitted, completed"),
    "the caller's message as an event": ([ASKED, WORKING, ASKED, DONE], "task working, completed"),
    "other words under the caller's id": (
        [WORKING, status("working", ASKED | {"parts": [{"text": "Pay."}]}), DONE],
        "task working, working Pay., completed",
    ),
    "a message in the user's role": ([WORKING, said("x", role="user"), DONE], "task working, working x, completed"),
    "a message for each chunk": (
        [status("working"), said("x", "m"), said("y", "m"), DONE, task("completed", history=[said("xy", "m")])],
        "task submitted, working, m=x, m+y, m+., completed",
    ),
    "a new id for each chunk": (
        [WORKING, said("x"), said("y"), task("completed", history=[ASKED, said("xy")])],
        "task working, x=x, x+y, x+., completed",
    ),
    "reasoning between chunks": (
        [WORKING, said("x"), said("r", metadata={"step": 1}), said("y"), DONE],
        "task working, x=x, r=r, x+y, x+., r+., completed",
    ),
    "a last task that says more": (
        [WORKING, said("x", "m"), DONE, task("completed", history=[said("z", "m")], artifacts=[artifact("a", "y")])],
        "task working, m=x, m+., a=y., m=z., completed",
    ),
    "a last task that explains a failure": (
        [WORKING, status("failed"), task("failed", history=[said("old"), ASKED, said("x")])],
        "task working, failed x",
    ),
    "a last task that names an artifact": (
        [WORKING, chunk("a", "x"), DONE, task("completed", artifacts=[artifact("a", "x") | {"name": "Quote"}])],
        "task working, a=x, a+., completed",
    ),
    "a last task with another task's message": (
        [WORKING, DONE, task("completed", history=[said("x", taskId="other")])],
        "task working, working x, completed",
    ),
    "messages before the task": ([said("x"), said("y"), DONE], "task submitted, x=x, x+y, x+., completed"),
    "messages alone": ([said("x"), said("y")], "message x|y"),
    "a message that ends a task's stream": ([WORKING, said("x")], "task working, x=x, x+., working"),
    "a chunk after the end": ([WORKING, DONE, chunk("a", "x")], "task working, a=x, completed"),
    "a chunk after a finished task": ([task("completed"), chunk("a", "x")], "task working, a=x, completed"),
    "a status after the end": ([WORKING, DONE, status("working", said("x"))], "task working, working x, completed"),
    "two ends": (
        [WORKING, status("completed", said("x")), status("failed", said("y"))],
        "task working, working x, failed y",
    ),
    "final too early": (
        [WORKING, status("working", said("x"), final=True), status("working", said("y")), DONE],
        "task working, working x, working y, completed",
    ),
    "a pause": ([WORKING, said("x"), status("input-required")], "task working, x=x, x+., input_required"),
    "a first chunk that appends": (
        [WORKING, chunk("a", "x", append=True), chunk("a", "y", append=True), DONE],
        "task working, a=x, a+y, completed",
    ),
    "a later task": ([WORKING, task("completed")], "task working, task completed"),
}


@pytest.mark.parametrize("name", STREAMS)
def test_a_stream_is_delivered_whole_in_the_form_of_the_specification(name):
    events, wanted = STREAMS[name]
    delivered, is_complete = repaired(events)
    assert (", ".join(map(in_short, delivered)), is_complete) == (wanted, True)


@pytest.mark.parametrize("events", [[], [WORKING], [WORKING, chunk("a", "x")], [WORKING, said("x"), said("y")]])
def test_a_stream_that_stops_short_is_not_complete(events):
    assert not repaired(events)[1]


@pytest.mark.parametrize(
    ("events", "seconds"),
    [
        ([WORKING, said("x")], None),
        ([said("x", taskId="t")], None),
        ([said("x"), said("y")], None),
        ([ASKED], None),
        ([said("x")], 30),
        ([status("working", final=True)], 30),
        ([DONE], 1),
    ],
)
def test_a_pause_ends_a_stream_only_after_an_event_that_may_be_the_last(events, seconds):
    repair = StreamRepair(
        model.SendMessageRequest(CURRENT.read_reply(STREAM, ASKED).message), 10_000, for_legacy_caller=False
    )
    for event in events:
        repair.feed(CURRENT.read_reply(STREAM, event))
    assert repair.seconds_until_end == seconds


def test_a_0_3_caller_gets_a_task_only_as_the_first_event():
    last = task("completed", artifacts=[artifact("a", "xy"), artifact("b", "z")], metadata={"cost": 1})
    delivered, _ = repaired([chunk("a", "x"), chunk("a", "y", append=True), last], legacy=True)
    assert list(map(in_short, delivered)) == ["a=x", "a+y", "b=z.", "completed"]
    assert delivered[-1].payload.metadata == {"cost": 1}


def test_a_later_turn_gets_no_made_up_task_and_may_append_to_an_earlier_artifact():
    delivered, _ = repaired([chunk("a", "x", append=True), DONE], task_id="t")
    assert list(map(in_short, delivered)) == ["a+x", "completed"]


def test_an_update_gets_the_ids_that_it_leaves_out():
    delivered, _ = repaired([WORKING, {"artifact": artifact("a", "x")}, DONE | {"contextId": ""}])
    assert {(model.task_id_of(each.payload), each.payload.context_id) for each in delivered} == {("t", "c")}


def test_messages_without_a_task_are_held_only_up_to_the_limit():
    assert repaired([said("x")] * 3, max_held_bytes=2000)[1]
    with pytest.raises(MalformedMessage, match=r"message_bytes \(2000\)"):
        repaired([said("x")] * 9, max_held_bytes=2000)


def test_last_statuses_are_merged_only_up_to_the_limits():
    assert repaired([DONE] * 17)[1]
    with pytest.raises(MalformedMessage, match="16 statuses"):
        repaired([DONE] * 18)
    with pytest.raises(MalformedMessage, match=r"message_bytes \(10000\)"):
        repaired([DONE | {"metadata": {key: "x" * 6000}} for key in "abc"])


def test_final_on_every_status_is_no_reason_to_refuse():
    delivered, is_complete = repaired([*[status("working", said("x" * 999, "m"), final=True)] * 50, DONE])
    assert (len(delivered), is_complete) == (52, True)


KINDS = [
    lambda text: said(text, taskId="t"),
    lambda text: chunk(text, text),
    lambda text: status("working", said(text)),
    lambda text: status("input-required", said(text), final=True),
    lambda text: status("completed", said(text)),
    lambda text: task("working", artifacts=[artifact(text, text)]),
    lambda text: task("failed", history=[said(text)]),
]


@pytest.mark.parametrize("legacy", [False, True])
def test_in_any_order_of_events_nothing_is_lost_and_no_client_stops_early(legacy):
    for kinds in itertools.product(KINDS, repeat=4):
        events = [kind(f"<{number}>") for number, kind in enumerate(kinds)]
        delivered, is_complete = repaired(events, legacy=legacy)
        written = repr(delivered)
        assert all(f"text='<{number}>'" in written for number in range(4)), events
        assert [model.ends_stream(each) for each in delivered] == [False] * (len(delivered) - 1) + [is_complete], events
        assert not any(each.message or (legacy and each.task) for each in delivered[1:]), events
        assert legacy or delivered[0].task or delivered[0].message, events
