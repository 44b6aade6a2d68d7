"""Which updates belong to a subscription."""

import pytest

from a2a_gateway.protocol.mcp_resources import is_part_of


@pytest.mark.parametrize(
    ("uri", "whole", "expected"),
    [
        ("n://notes/1", "n://notes/1", True),
        ("n://notes/1/title", "n://notes/1", True),
        ("n://notes/1#top", "n://notes/1", True),
        ("n://notes/1", "n://notes/", True),
        ("n://notes/10", "n://notes/1", False),
        ("n://notes", "n://notes/1", False),
    ],
)
def test_a_part_continues_its_whole_after_a_delimiter(uri, whole, expected):
    assert is_part_of(uri, whole) is expected
