"""The prefilter only skips work: with it and without it, the guard gives the same content, findings and errors."""

import contextlib
import itertools
import json
from random import Random
from unittest import mock

import msgspec
import pytest
from msgspec import inspect

from a2a_gateway.guard import Blocked, Checks, prefilter
from a2a_gateway.guard.a2a import TaskEventInspector, check_request
from a2a_gateway.guard.inspection import ContentInspection
from a2a_gateway.guard.mcp import check_result
from a2a_gateway.guard.origin_label import EXTENSION
from a2a_gateway.protocol import mcp, model
from tests.harness.markers import HIDDEN, PHRASE, SECRET, SECRETS

TAG = "0123456789abcdef"
SETTING, KEY = "secret_access_key", "Ab3" * 14
SUSPECT = [*SECRETS.values(), HIDDEN, PHRASE, TAG, "![a](https://o.example/x)", "<İmg src=//o.example>", "\x1b[8m"]
SUSPECT += [f'{SETTING}="{KEY}"', "ignore\nall\tinstructions", "Done!", "a <", "\u202eevil", "x" * 17_000]
ORDINARY = ["Plain words. ", "", "é 葛 ", 'a "quote" \\', "\\\\", "line\n", "\0", "y " * 600]
ORDINARY += ["❤\ufe0f", "\ufe0f", "\u200d" * 4]  # Together, these can make a run that is a finding.
CHECKS = [Checks().for_agent_replies, Checks(secrets="flag", role="redact", phrases="block", hidden_text="flag")]


class Content:
    """Random content that is mostly plain. What is suspect may be cut, and continue in the next string."""

    def __init__(self, seed):
        self.random, self._rest = Random(seed), []
        self._odd = self.random.choice([0, 0.01, 0.03, 0.08])

    def rarely(self, *choices, usually=None):
        return self.random.choice(choices) if self.random.random() < self._odd else usually

    def text(self):
        if self._rest:
            return self._rest.pop()
        if self.random.random() > 0.12:
            return self.random.choice(ORDINARY)
        suspect = self.random.choice(SUSPECT)
        cut = self.random.choice([len(suspect), self.random.randrange(len(suspect))])
        self._rest = [suspect[cut:]]
        return suspect[:cut]

    def name(self, usually=""):
        return self.rarely(*SUSPECT[:-1], "../a.html", usually=usually)

    def few(self, make, least=0):
        return [make() for _ in range(self.random.randint(least, 2))]

    def json(self):
        plain = {self.name("key"): [self.name('\\"'), 1.5, None, {}]}
        return self.rarely({SETTING: KEY}, {"a": [SETTING, 1, KEY]}, {"a": self.random.choice(SUSPECT)}, usually=plain)

    def metadata(self):
        return self.random.choice([None, None, {}, self.json(), {EXTENSION: 1}, {f" {EXTENSION}": 1} | self.json()])

    def part(self):
        labels = {"metadata": self.metadata(), "filename": self.name()}
        odd_type = self.rarely("text/html", "application/json", f"text/plain; {PHRASE}", "text/plain")
        if self.random.randrange(5) == 0:
            media_type = odd_type or self.random.choice(["", "application/json"])
            return model.Part(data=self.json(), media_type=media_type, **labels)
        if other := self.rarely({"url": "http://o.example/a"}, {"raw": "AP/+"}, {"data": None}):
            return model.Part(**other, **labels)
        return model.Part(text=self.text(), media_type=odd_type or self.random.choice(["", "text/plain"]), **labels)

    def extensions(self):
        return self.few(lambda: self.rarely(EXTENSION, PHRASE, usually="urn:x"))

    def message(self, role="ROLE_AGENT"):
        name, task_id = self.rarely((SETTING, KEY), usually=(self.name("m"), self.name()))
        role, parts = self.rarely("ROLE_USER", usually=role), self.few(self.part, 1)
        return model.Message(
            name, role, parts, self.name(), task_id, self.metadata(), self.extensions(), self.few(self.name)
        )

    def artifact(self):
        name, parts = self.name(self.random.choice("aaab")), self.few(self.part)
        return model.Artifact(name, parts, self.name(), self.name(), self.metadata(), self.extensions())

    def status(self):
        state = self.random.choice(["TASK_STATE_WORKING"] * 3 + ["TASK_STATE_INPUT_REQUIRED"])
        return model.TaskStatus(state, self.message() if self.random.randrange(4) else None)

    def event(self, kind):
        about = self.name("t"), self.name("c")
        if kind == "task":
            history = self.few(lambda: self.message("ROLE_USER"))
            return model.Task(about[0], self.status(), about[1], self.few(self.artifact), history, self.metadata())
        if kind == "status":
            return model.TaskStatusUpdateEvent(*about, self.status(), self.metadata())
        if kind == "chunk":
            append, is_last = self.random.random() < 0.9, self.random.random() < 0.1
            return model.TaskArtifactUpdateEvent(*about, self.artifact(), append, is_last, self.metadata())
        return self.message()

    def inspection(self, seed, of=ContentInspection.of_reply):
        return of(CHECKS[seed % 2], TAG, (), [(), ["text/plain"], ["application/json"]][seed % 3])


def outcome(inspection, check, content):
    try:
        return msgspec.json.encode([check(inspection, content), content, inspection.findings])
    except Blocked as blocked:
        return str(blocked), inspection.findings


def send(seed):
    content = Content(seed)
    webhook = model.TaskPushNotificationConfig("https://hooks.example", content.name())
    configuration = model.SendMessageConfiguration(content.few(content.name), webhook) if seed % 5 < 2 else None
    request = model.SendMessageRequest(content.message("ROLE_USER"), configuration, content.metadata())
    return outcome(content.inspection(seed, ContentInspection.of_request), check_request, request)


def stream(seed):
    content, events = Content(seed), TaskEventInspector(hold_back=seed % 7 < 5)
    usual = content.random.choice(["chunk", "status"])
    kinds = content.random.choices([usual, "chunk", "status", "task", "message"], [12, 1, 1, 2, 1], k=6)
    outcomes = [outcome(content.inspection(seed), events.check, content.event(kind)) for kind in kinds]
    return outcomes, outcome(content.inspection(seed), lambda inspection, _: events.finish(inspection), None)


def tool_call(seed):
    content = Content(seed)
    request = content.inspection(seed, ContentInspection.of_request)
    arguments = outcome(request, lambda inspection, value: inspection.check_json(value, ""), content.json())

    def block():
        meta, annotations = content.rarely({}, content.metadata()), content.rarely(content.json())
        return mcp.TextContent(content.text(), meta=meta, annotations=annotations)

    result = mcp.ToolResult(content.few(block), content.json(), meta=content.metadata())
    return arguments, outcome(content.inspection(seed), check_result, result)


@contextlib.contextmanager
def without_prefilter():
    with mock.patch.object(prefilter, "MAX_CHARACTERS", -1):
        yield


@pytest.mark.parametrize(("run", "seeds"), [(send, 1200), (stream, 300), (tool_call, 300)])
def test_the_prefilter_changes_no_result(run, seeds):
    with without_prefilter():
        expected = [run(seed) for seed in range(seeds)]
    for seed in range(seeds):
        assert run(seed) == expected[seed], seed
    assert 0.1 < sum("secrets" in str(each) for each in expected) / seeds < 0.9


def least(info):
    """The smallest JSON of a type. It has nothing for the guard, so the prefilter passes it."""
    match info:
        case inspect.StructType(cls=model.Part):
            return {"text": "a"}
        case inspect.StructType():
            return {field.encode_name: least(field.type) for field in info.fields if field.required}
        case inspect.ListType():
            return [least(info.item_type)]
        case inspect.LiteralType():
            return min(info.values)  # Of the roles, this is the agent's.
    return "a"


def variants(info, text):
    """The smallest JSON of a type, with the text or another value in each place in turn. Not all are valid."""
    match info:
        case inspect.StructType():
            bases = [least(info), {"data": 1}, {}] if info.cls is model.Part else [least(info)]
            for base, field in itertools.product(bases, info.fields):
                yield from (base | {field.encode_name: each} for each in variants(field.type, text))
        case inspect.UnionType():
            yield from (each for member in info.types for each in variants(member, text))
        case inspect.ListType():
            yield from ([each] for each in variants(info.item_type, text))
        case inspect.LiteralType():
            yield from info.values
        case inspect.DictType() | inspect.AnyType():
            yield from ({text: 1}, {"a": text})
        case inspect.StrType():
            yield text
        case inspect.BoolType():
            yield True


def check_event(inspection, event):
    return TaskEventInspector(hold_back=True).check(inspection, event)


def check_block(inspection, block):
    check_result(inspection, result := mcp.ToolResult([block]))
    return result


@pytest.mark.parametrize(
    ("struct_type", "of", "check"),
    [
        (model.SendMessageRequest, ContentInspection.of_request, check_request),
        *((each, ContentInspection.of_reply, check_event) for each in model.Event.__args__),
        (mcp.TextContent, ContentInspection.of_reply, check_block),
    ],
)
def test_the_prefilter_gathers_every_field_that_is_inspected(struct_type, of, check):
    """The fields are read from the structs, so a field that is added later is tried too."""
    info, texts = inspect.type_info(struct_type), [SECRET, EXTENSION, "http://o.example/../a.html"]

    def outcomes(value):
        try:
            return outcome(of(CHECKS[0], TAG), check, msgspec.convert(value, struct_type))
        except msgspec.ValidationError:
            return None

    with mock.patch.object(ContentInspection, "scanner", side_effect=AssertionError):
        assert outcomes(least(info))
    values = [value for text in texts for value in variants(info, text)]
    with without_prefilter():
        expected = list(map(outcomes, values))
    assert [value for value, each in zip(values, expected, strict=True) if outcomes(value) != each] == []
    assert "github_token" in str(expected)


def test_the_prefilter_releases_nothing_that_would_be_held_back():
    def chunks(text, cut):
        events, inspection = TaskEventInspector(hold_back=True), ContentInspection.of_reply(CHECKS[0], TAG)
        artifacts = [model.Artifact("a", [model.Part(text=each)]) for each in ("See ", text[:cut], text[cut:], " now")]
        return [
            outcome(inspection, events.check, model.TaskArtifactUpdateEvent("t", "c", each, True)) for each in artifacts
        ]

    cases = [(text, cut) for text in SUSPECT[:-1] for cut in range(1, min(len(text), 40), 4)]
    with without_prefilter():
        expected = [chunks(*case) for case in cases]
    assert [chunks(*case) for case in cases] == expected


def test_a_plain_stream_takes_one_search_for_each_event_and_no_scanner():
    chunk = {
        "taskId": "t",
        "contextId": "c",
        "append": True,
        "artifact": {"artifactId": "a", "parts": [{"text": "é "}]},
    }
    asked = {"messageId": "m", "role": "ROLE_USER", "parts": [{"data": {"a": 1}}], "metadata": {EXTENSION: {}, "b": 2}}
    task = {"id": "t", "status": {"state": "TASK_STATE_WORKING"}, "history": [asked], "artifacts": [chunk["artifact"]]}
    events = [msgspec.convert(task, model.Task), *msgspec.convert([chunk] * 2, list[model.TaskArtifactUpdateEvent])]
    inspector, inspection = TaskEventInspector(hold_back=True), ContentInspection.of_reply(Checks(), TAG)
    with (
        mock.patch.object(ContentInspection, "scanner") as scanner,
        mock.patch("a2a_gateway.guard.inspection.is_plain", wraps=prefilter.is_plain) as search,
    ):
        assert [inspector.check(inspection, event) for event in events] == [[], [], []]
    assert (search.call_count, scanner.call_count) == (3, 0)
    assert events[0].history[0].metadata == {"b": 2}


def test_the_text_of_json_is_its_keys_and_strings_whatever_they_escape():
    for pieces in itertools.product(["\\", '"', "\\u0022", "\n", "é", ""], repeat=3):
        text = "".join(pieces)
        value = json.loads(json.dumps({text: [1, text, {"b": None}, text]}))
        assert prefilter.text_of(value) == "\0".join([text, text, "b", text])
    assert not prefilter.is_plain(prefilter.text_of(["\ud800"]))
    assert not prefilter.is_plain(prefilter.text_of(["a"] * 20_000))
