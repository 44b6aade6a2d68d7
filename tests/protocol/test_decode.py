from random import Random
from unittest import mock

import msgspec

from a2a_gateway.protocol import decode, model
from a2a_gateway.protocol.operations import OPERATIONS
from tests.fuzz.mutation import mutated
from tests.fuzz.samples import NAMES, sample_of

TYPES = [each for operation in OPERATIONS.values() for each in (operation.request_type, operation.reply_type)]


def outcome(value, struct_type):
    try:
        return repr(decode.decode(value, struct_type))
    except (decode.MalformedMessage, UnicodeEncodeError) as error:
        return type(error), str(error)


def test_skipping_the_normaliser_changes_no_result():
    random = Random(1)
    samples = [(msgspec.to_builtins(sample_of(random, each)), each) for each in TYPES * 60]
    cases = [(mutated(random, value, NAMES), each) for value, each in samples]
    outcomes = [outcome(*case) for case in cases]
    with mock.patch.object(decode, "_normal_form", return_value=decode._OtherSpelling):
        assert [outcome(*case) for case in cases] == outcomes
    assert 0.1 < sum(isinstance(each, str) for each in outcomes) / len(cases) < 0.9


def test_a_message_in_the_usual_spelling_is_not_walked_even_with_unknown_fields():
    message = {"messageId": "m", "role": "ROLE_USER", "kind": "message", "parts": [{"data": {"task_id": None}}]}
    with mock.patch.object(decode, "_normaliser") as normaliser:
        assert decode.decode(message, model.Message).parts[0].data == {"task_id": None}
    normaliser.assert_not_called()
