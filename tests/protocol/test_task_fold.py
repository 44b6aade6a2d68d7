"""The fold of a stream's events, against the Python SDK's task manager and for the shapes that frameworks send."""

import asyncio

import msgspec
import pytest
from a2a.server.context import ServerCallContext
from a2a.server.tasks import InMemoryTaskStore, TaskManager
from a2a.types import StreamResponse
from google.protobuf.json_format import MessageToDict, ParseDict
from hypothesis import given
from hypothesis import strategies as st

from a2a_gateway._lib.strict_json import JsonOverLimit, count_values, loads
from a2a_gateway.protocol import model
from a2a_gateway.protocol.decode import decode
from a2a_gateway.protocol.task_fold import TaskFold, completed_from

DONE, WORKING, ABOUT = "TASK_STATE_COMPLETED", "TASK_STATE_WORKING", {"taskId": "t", "contextId": "c"}


def said(text):
    return {"messageId": "m", "role": "ROLE_AGENT", "parts": [{"text": text}]}


def artifact(text, name="a", **fields):
    return {"artifactId": name, "parts": [{"text": text}]} | fields


def whole(state=WORKING, **fields):
    return {"id": "t", "contextId": "c", "status": {"state": state}} | fields


def status(state=WORKING, text=None, metadata=None):
    return {"statusUpdate": ABOUT | {"status": {"state": state, "message": text and said(text)}, "metadata": metadata}}


def chunk(text, name="a", append=True, **fields):
    return {"artifactUpdate": ABOUT | {"artifact": artifact(text, name, **fields), "append": append}}


ASKED = said("Why?") | {"role": "ROLE_USER"}
BEGUN = {"task": whole(history=[said("first")], artifacts=[artifact("a"), artifact("b", "b")])}


def folded(events, max_bytes=10_000, max_values=10_000):
    fold = TaskFold(max_bytes, max_values)
    for event in events:
        fold.add(decode(event, model.StreamResponse).payload)
    return fold


async def folded_by_sdk(events):
    manager = TaskManager(InMemoryTaskStore(), ServerCallContext(), None, None, None)
    for event in events:
        [name] = event
        parsed = ParseDict(event, StreamResponse())
        await manager.process(getattr(parsed, parsed.DESCRIPTOR.fields_by_camelcase_name[name].name))
    return MessageToDict(await manager.get_task())


words = st.text("xy", min_size=1)
notes = st.none() | st.dictionaries(words, words, min_size=1, max_size=2)
updates = st.builds(status, text=st.none() | words, metadata=notes) | st.one_of(
    st.builds(chunk, words, st.sampled_from("ab"), metadata=notes),
    st.builds(chunk, words, st.sampled_from("abc"), st.just(False), metadata=notes),
)


@given(st.lists(updates, max_size=8))
def test_the_fold_is_the_sdks(events):
    expected = asyncio.run(folded_by_sdk([BEGUN, *events]))
    for each in expected["artifacts"]:
        each["metadata"] = each.get("metadata") or None
    assert folded([BEGUN, *events]).answer == decode(expected, model.Task)


@pytest.mark.parametrize(
    ("events", "answer", "is_exact"),
    [
        ([{"message": said("a")}], said("a"), True),
        ([{"message": said("a")}] * 2, said("a") | {"parts": [{"text": "a"}] * 2}, True),
        ([BEGUN, {"message": said("a")}], said("a"), True),
        ([BEGUN, status(DONE)], BEGUN["task"] | whole(DONE), True),
        ([chunk("a"), status(DONE)], whole(DONE, artifacts=[artifact("a")]), False),
        ([status(), {"message": said("a")}, status(DONE)], whole(DONE, history=[said("a")]), False),
        (
            [status(), {"message": said("a")}, status(DONE), {"task": whole(DONE, history=[said("all")])}],
            whole(DONE, history=[said("all")]),
            True,
        ),
        ([status(DONE), {"message": said("late")}], whole(DONE, history=[said("late")]), False),
        ([status(DONE), status(text="late")], whole(DONE, history=[said("late")]), False),
        (
            [status(), {"message": said("a")}, {"task": whole(DONE, history=[ASKED])}],
            whole(DONE, history=[said("a")]),
            False,
        ),
        (
            [{"message": said("a")}, {"message": said("a") | ABOUT}],
            said("a") | ABOUT | {"parts": [{"text": "a"}] * 2},
            True,
        ),
        ([BEGUN, {"task": whole(DONE)}], BEGUN["task"] | whole(DONE), False),
    ],
)
def test_each_shape_of_stream_gives_its_whole_answer(events, answer, is_exact):
    fold = folded(events)
    assert (msgspec.to_builtins(fold.answer), fold.is_exact) == (answer, is_exact)


@pytest.mark.parametrize(
    "event", [status(text="x"), chunk("x", "new"), chunk("x", metadata={"a": 1}), chunk("x", description="Other")]
)
def test_an_event_that_servers_apply_differently_makes_the_fold_inexact(event):
    assert folded([BEGUN, chunk("x"), status(metadata={"a": 1})]).is_exact
    assert not folded([BEGUN, event]).is_exact


@pytest.mark.parametrize(
    ("limit", "name"), [({"max_bytes": 1000}, "message_bytes"), ({"max_values": 100}, "json_values")]
)
def test_only_what_the_answer_keeps_counts_against_the_limits(limit, name):
    for replacing in (chunk("x", append=False), status(metadata={"a": "x"}), BEGUN):
        assert not folded([BEGUN, *[replacing] * 200], **limit).overflow
    for adding in (chunk("x"), {"message": said("x")}):
        with pytest.raises(JsonOverLimit, match=name):
            folded([BEGUN, *[adding] * 200], **limit)
    chatty = folded([BEGUN, *[status(text="x")] * 200], **limit)
    assert (chatty.overflow.limit_name, chatty.answer.history, len(chatty.answer.artifacts)) == (name, [], 2)


def test_values_are_counted_as_the_parser_counts_them():
    content = msgspec.json.encode({'a,"[': ["\\", '\\"{,', {"b": [1, 2]}]})
    assert loads(content, max_values=count_values(content))
    with pytest.raises(JsonOverLimit):
        loads(content, max_values=count_values(content) - 1)


STREAMED = whole(DONE, artifacts=[artifact("a")], history=[said("s")])


@pytest.mark.parametrize(
    ("record", "streamed", "expected"),
    [
        (whole(DONE, history=[said("r")]), STREAMED, STREAMED | {"history": [said("r")]}),
        (whole(DONE, artifacts=[artifact("r")]), STREAMED, STREAMED | {"artifacts": [artifact("r")]}),
        (whole(status={"state": DONE, "message": said("Done.")}), STREAMED, STREAMED),
        (whole(history=[said("behind")]), STREAMED, STREAMED),
        (STREAMED, whole(), STREAMED),
        (whole(DONE, artifacts=[artifact("")]), STREAMED, STREAMED),
        (whole(DONE, history=[ASKED]), STREAMED, STREAMED | {"history": [ASKED]}),
        (whole(DONE, history=[ASKED]), whole(DONE, history=[said("s")]), whole(DONE, history=[ASKED, said("s")])),
    ],
)
def test_the_agents_record_takes_nothing_from_the_streams_answer(record, streamed, expected):
    assert msgspec.to_builtins(completed_from(decode(record, model.Task), decode(streamed, model.Task))) == expected


@given(
    st.lists(updates | st.just(BEGUN) | st.builds(lambda text: {"message": said(text)}, words), min_size=1, max_size=8)
)
def test_a_fold_that_is_not_counting_yet_is_within_its_limits_and_has_the_same_answer(events):
    uncounted, counted = folded(events, 10**6, 10**6), TaskFold(10**6, 10**6)
    counted._begin_counting()
    for event in events:
        counted.add(decode(event, model.StreamResponse).payload)
    assert uncounted._sizes is None
    assert (uncounted.answer, uncounted.is_exact) == (counted.answer, counted.is_exact)
    assert max(counted.size, counted._values) <= 2 * uncounted.size
