"""Files that repeat themselves. Each is sized so that work which grew with its square would meet the hang guard."""

import pytest

from a2a_gateway.memory_files.export_layout import HEADER
from a2a_gateway.memory_files.import_files import ImportFileReader
from a2a_gateway.memory_files.outline import lines_of
from tests.fuzz.running import hang_guard


def read(folder):
    sources = ImportFileReader("default", 16384)
    with hang_guard():
        return sources.read([folder])


def test_a_run_of_carriage_returns_is_one_line_end_only_before_a_line_feed():
    with hang_guard():
        assert lines_of("a" + "\r" * 500_000 + "b\r\r\nc") == ["a", *[""] * 499_999, "b", "c"]


def test_blank_lines_in_a_logs_code_are_passed_over_once(write):
    logs = read(write({"2026-03-02.md": "```\n" + "\n" * 60_000 + "code\n- [ ] call\n```"})).found
    assert "- [ ] call" in logs[-1].entry.open[-1]


def test_quotes_with_no_blank_line_between_them_are_each_read_once(write):
    assert len(read(write({"a.md": "".join(f"> # a{number}\nb{number}\n" for number in range(3000))})).found) == 6000


@pytest.mark.parametrize("text", ["> a\n" * 200 + "> b", "> a" + "\nb" * 50], ids=["marked", "unmarked"])
def test_a_long_quote_is_one_item(write, text):
    assert [each.entry.text for each in read(write({"a.md": text})).found] == [text]


@pytest.mark.parametrize(
    "form", ["# Title\n## {}\n- One\n", "---\nname: {}\n---\n- One\n", "| {} |\n|-|\n| One |\n"], ids=range(3)
)
def test_a_heading_that_each_item_would_repeat_has_a_longest_length(write, form):
    assert "One" in read(write({"a.md": form.format("x" * 2000)})).found[-1].entry.text
    [problem] = read(write({"a.md": form.format("x" * 2001)})).problems
    assert "has over 2,000 characters" in problem.message


def test_a_first_line_that_nests_without_end_is_damaged(write):
    [problem] = read(write({"a.md": HEADER + '{"a":' + "[" * 100_000})).problems
    assert "is damaged" in problem.message
