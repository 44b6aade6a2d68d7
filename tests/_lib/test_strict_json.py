import pytest

from a2a_gateway._lib.strict_json import JsonError, JsonOverLimit, loads


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b'{"a": {"b": 1, "\\u0062": 2}}', "appears twice"),
        (b"[NaN]", "not JSON"),
        (b"[1e999]", "out of range"),
        (b'{"\\ud800": 1}', "surrogate"),
        (b'"\xff"', "not UTF-8"),
        (b"9" * 5000, "too many digits"),
        (b'{\n"a": }', "line 2"),
        (b"{} {}", "Extra data"),
    ],
    ids=range(8),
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
