import pytest

from a2a_gateway._lib.diffs import json_diff


@pytest.mark.parametrize("size", [10, 5000])
def test_a_diff_of_any_size_has_each_line_that_differs(size):
    before = list(range(size))
    one_change = [each[0] + each[1:].strip() for each in json_diff(before, [*before[:5], -1, *before[6:]], ("a", "b"))]
    assert [line for line in one_change[2:] if line[0] in "+-"] == ["-5,", "+-1,"]
    many = json_diff(before, [-number if number % 2 else number for number in before], ("a", "b"))
    assert {f"+  -{number}," for number in range(1, size - 1, 2)} <= set(many)
