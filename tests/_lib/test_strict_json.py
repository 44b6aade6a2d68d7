import random

import pytest

from a2a_gateway._lib.strict_json import JsonError, JsonOverLimit, loads


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b'{"a": {"b": 1, "\\u0062": 2}}', "appears twice"),
        (b'{"a": 1, "a": "\\u003a"}', "appears twice"),
        (b"[NaN]", "not JSON"),
        (b"[1e999]", "out of range"),
        (b'{"\\ud800": 1}', "surrogate"),
        (b'"\xff"', "not UTF-8"),
        (b"9" * 5000, "too many digits"),
        (b'{\n"a": }', "line 2"),
        (b"{} {}", "Extra data"),
    ],
    ids=range(9),
)
def test_what_parsers_disagree_on_is_refused(content, complaint):
    with pytest.raises(JsonError, match=complaint):
        loads(content)


def test_honest_look_alikes_pass():
    assert loads(b'["\\ud83e\\uddfe", "\\\\ud800", 123456789012345678901234567890]') == [
        "\U0001f9fe",
        "\\ud800",
        123456789012345678901234567890,
    ]


def test_depth_is_counted_exactly_and_not_inside_strings():
    assert loads("[" * 4 + '"[[[[[["' + "]" * 4, 4) == [[[["[[[[[["]]]]
    with pytest.raises(JsonOverLimit, match="deeper"):
        loads("[" * 4 + "{}" + "]" * 4, 4)


def test_values_are_counted_but_not_the_commas_in_text():
    assert loads('{"a": "' + ',[{\\"' * 100 + '", "b": "c"}', max_values=2)["b"] == "c"
    with pytest.raises(JsonOverLimit, match="more than 2 values"):
        loads("[1, 2, 3]", max_values=2)


STRINGS = [
    '"a"',
    '"\\u0061"',
    '":"',
    '"\\u003a"',
    '"\\u003A"',
    '"\\u005b{"',
    '"\\\\"',
    '"\\""',
    '"é"',
    '"\\ud83e\\uddfe"',
]
OTHERS = ["null", "true", "-0", "-0.0", "1E2", "5e-324", "1e999", "NaN", "01", '"\\udc00"', '"\\ud800a"', '"\t"', "1,"]


def json_text(chance, depth=0):
    match chance.randrange(6 if depth < 4 else 3):
        case 0:
            return chance.choice(STRINGS + OTHERS)
        case 1 | 2:
            whole = chance.choice([2**63, 2**64, -(2**63), 0]) + chance.randrange(-2, 10 ** chance.randrange(22))
            return f"{whole}{chance.choice(['', '', f'.{chance.randrange(10**19)}', f'e{chance.randint(-340, 280)}'])}"
        case 3:
            return f"[{', '.join(json_text(chance, depth + 1) for _ in range(chance.randrange(3)))}]"
    members = (f"{chance.choice(STRINGS)} :{json_text(chance, depth + 1)}" for _ in range(chance.randrange(4)))
    return f"{{{','.join(members)}}}"


def test_bytes_which_msgspec_reads_first_give_what_text_gives():
    def outcome(content, *limits):
        try:
            return repr(loads(content, *limits))
        except JsonError as error:
            return type(error), str(error)

    chance, outcomes = random.Random(1), []
    for _ in range(4000):
        text, limits = json_text(chance), (chance.choice([1, 2, 3, 64]), chance.choice([None, 0, 4, 1000]))
        outcomes.append(outcome(text, *limits))
        assert outcome(text.encode(), *limits) == outcomes[-1], text
    assert 1000 < sum(isinstance(each, str) for each in outcomes) < 3000
