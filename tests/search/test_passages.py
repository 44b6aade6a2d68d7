import pytest
from hypothesis import given
from hypothesis import strategies as st

from a2a_gateway.search.passages import MOST_CHARACTERS, MOST_LINES, passages_of

LINES = st.sampled_from(["", " ", "\r", "# Title", "## Part", "```", "word", "w " * 250, "x" * 1300]) | st.text()
DOCUMENTS = st.lists(st.tuples(LINES, st.sampled_from([1, 1, 1, 2, 45]))).map(
    lambda runs: "\n".join(line for line, times in runs for _ in range(times))
)


@given(DOCUMENTS)
def test_each_line_with_text_is_in_one_passage_of_bounded_size(text):
    lines = text.split("\n")
    covered = []
    for passage in passages_of(text):
        own = lines[passage.first_line - 1 : passage.last_line]
        assert own[0].strip()
        assert own[-1].strip()
        assert passage.text.endswith("\n".join(own))
        assert len(own) == 1 or (len(own) <= MOST_LINES and len("\n".join(own)) <= MOST_CHARACTERS)
        covered += range(passage.first_line, passage.last_line + 1)
    assert covered == sorted(set(covered))
    assert {number for number, line in enumerate(lines, 1) if line.strip()} <= set(covered)


@pytest.mark.parametrize(
    ("text", "spans"),
    [
        ("", []),
        (" \n\n", []),
        ("one\n\ntwo\n", [(1, 3)]),
        ("# A\none\n## B\n\ntwo", [(1, 2), (3, 5)]),
        ("# A\r\none\r\n\r\n# B\r\n", [(1, 2), (4, 4)]),
        ("one\u2028two\x0cthree\rfour", [(1, 1)]),
        ("```sh\n# a comment\n```\n# A", [(1, 3), (4, 4)]),
        ("short\n" + "x" * 5000 + "\nshort", [(1, 1), (2, 2), (3, 3)]),
        ("a\n" * 30 + "\n" + "b\n" * 30, [(1, 30), (32, 61)]),
        ("a\n" * 50, [(1, 40), (41, 50)]),
    ],
    ids=range(10),
)
def test_where_a_document_is_cut(text, spans):
    assert [(passage.first_line, passage.last_line) for passage in passages_of(text)] == spans


def test_a_later_passage_carries_its_heading():
    assert passages_of("# Backups\n" + "a\n" * 39 + "\nlast")[1].text == "# Backups\nlast"
