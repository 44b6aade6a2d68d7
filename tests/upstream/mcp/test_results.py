import random

from a2a_gateway.upstream.mcp.results import with_known_members


def test_a_result_is_read_alike_with_and_without_null_members():
    """Objects that have only known members and no null are copied whole, and the others member by member."""
    chooser, values = random.Random(27), ["", "text", 0, False, [], {}, {"a": None}]

    def some_of(*names):
        return {name: chooser.choice(values) for name in names if chooser.randrange(2)}

    for _ in range(500):
        blocks = [{"type": "text"} | some_of("text", "_meta", "language") for _ in range(chooser.randrange(3))]
        result = some_of("isError", "structuredContent", "_meta", "cost") | {"content": blocks}
        with_nulls = result | {"absent": None, "content": [each | {"absent": None} for each in blocks]}
        assert with_known_members(result) == with_known_members(with_nulls)
