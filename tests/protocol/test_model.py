import json
import typing

import msgspec
import pytest
from a2a import types
from google.protobuf.json_format import MessageToDict, ParseDict

from a2a_gateway.protocol import model
from a2a_gateway.protocol.decode import MalformedMessage, decode
from tests.harness.gateway import message

MODELS = [kind for kind in vars(model).values() if isinstance(kind, type) and model.Model in kind.__mro__[1:]]
MODELS.remove(model.FinalStreamResponse)


@pytest.mark.parametrize("struct", MODELS, ids=lambda struct: struct.__name__)
def test_each_struct_has_the_fields_of_the_sdks_descriptor(struct):
    ours = {(field.name, field.encode_name) for field in msgspec.structs.fields(struct)}
    assert ours == {(field.name, field.json_name) for field in getattr(types, struct.__name__).DESCRIPTOR.fields}


@pytest.mark.parametrize("name", ["Role", "TaskState"])
def test_each_enum_has_the_sdks_names_and_numbers(name):
    theirs = {label: number for label, number in getattr(types, name).items() if label != "ROLE_UNSPECIFIED"}
    assert set(typing.get_args(getattr(model, name))) == set(theirs)
    assert [decode(number, getattr(model, name)) for number in theirs.values()] == list(theirs)


def test_a_message_reads_as_the_sdk_reads_it():
    parts = [{"text": ""}, {"raw": "aGk=", "media_type": "a/b"}, {"data": None}, {"data": {"task_id": [1.5]}}]
    sent = {"message_id": "m", "role": 1, "task_id": "t", "contextId": None, "parts": parts, "future": 1}
    ours = json.loads(msgspec.json.encode(decode(sent, model.Message)))
    assert ours == MessageToDict(ParseDict(sent, types.Message(), ignore_unknown_fields=True))


@pytest.mark.parametrize("length", [3, 3.0, "3"])
def test_an_integer_may_come_in_any_protojson_spelling(length):
    assert decode({"id": "t", "historyLength": length}, model.GetTaskRequest).history_length == 3


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"taskId": "a", "task_id": "b"}, "same field"),
        ({"task_id": "b", "taskId": None}, "same field"),
        ({"role": "user"}, r"\$.role"),
        ({"role": True}, r"\$.role"),
        ({"parts": []}, r"\$.parts"),
        ({"parts": [{}]}, "exactly one"),
        ({"parts": [{"text": "a", "data": None}]}, "exactly one"),
        ({"parts": [{"raw": "not base64!"}]}, "base64"),
        ({"messageId": ""}, r"\$.messageId"),
        ({"contextId": "x" * 513}, r"\$.contextId"),
        ({"referenceTaskIds": [1]}, r"\$.referenceTaskIds"),
    ],
)
def test_a_malformed_message_is_refused_with_the_place(fields, complaint):
    with pytest.raises(MalformedMessage, match=complaint):
        decode(message(**fields), model.Message)
