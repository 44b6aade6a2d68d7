"""Front matter is untrusted YAML. What is not understood is kept as text."""

from pathlib import Path

import pytest

from a2a_gateway.memory_files.front_matter import front_matter_of
from a2a_gateway.memory_files.outline import lines_of
from a2a_gateway.memory_files.plain_markdown import MarkdownFile, read_plain_markdown
from tests.fuzz.running import hang_guard


def parsed(block):
    return front_matter_of(lines_of(f"---\n{block}\n---\nText."))


def read(block):
    return read_plain_markdown(MarkdownFile(Path("a.md"), "a.md", 16_384), lines_of(f"---\n{block}\n---\nText."))


@pytest.mark.parametrize(
    ("block", "values"),
    [
        ("Name: no\ndate: 2026-03-02\ntitle: 1.10", {"name": "no", "date": "2026-03-02", "title": "1.10"}),
        ("name: 'It''s: #1'\ntitle: \"A \\\"b\\\"\"", {"name": "It's: #1", "title": 'A "b"'}),
        ('name: "Caf\\xE9 \\u673a\\\n  \\ notes"', {"name": "Café 机 notes"}),
        ("description: |-\n  One\n\n  two\nname: a\n  b", {"description": "One two", "name": "a b"}),
        ("tags:\n- a\n- b\nname:", {"tags": "a b", "name": ""}),
        ("tags: [a,\n  b\n]\nmetadata:\n  type: user", {"tags": "[a, b ]", "type": "user"}),
    ],
)
def test_values_are_read_as_text(block, values):
    matter = parsed(block)
    assert (matter.values, matter.rest, matter.invalid_line) == (values, [], 0)


@pytest.mark.parametrize(
    "kept",
    [
        "# A comment",
        "name: Second",
        "description: fixes #12",
        "description: !urgent fix",
        "description: &this too",
        'description: "C:\\temp \\ud800"',
        'description: "C:\\new"',
        'description: "Caf\\xE9" # why',
        'description: !urgent "Caf\\xE9"',
        "tags: #a #b",
        "tags:\n- a # why\n- b",
        "author:\n  name: Mira\n  roles: [a, {b: c}]",
        "? [a]\n: b",
    ],
)
def test_what_yaml_would_drop_or_change_is_kept_as_written(kept):
    matter = parsed(f"name: First\n{kept}\ntype: user")
    assert (matter.values, matter.rest) == ({"name": "First", "type": "user"}, kept.split("\n"))


@pytest.mark.parametrize("line", ["description: a: b", 'description: "\\UFFFFFFFF"', "description: \x1b", "a: *b"])
def test_a_block_that_is_not_yaml_is_kept_as_text_and_reported(line):
    result = read(f"{line}\nname: Database")
    assert [each.entry.text for each in result.found] == [f"{line}\nname: Database", "Text."]
    [report] = result.left_out
    assert (report.line, "not valid YAML" in report.message) == (2, True)
    assert read('description: "a: b"\nname: Database').left_out == []


@pytest.mark.parametrize(
    "block", ["name: {} notes", "name: notes #{}", "name: {}\ndescription: a: b", "title: >\n  {}\na: b: c"]
)
def test_a_private_name_counts_even_if_it_was_kept_as_text(block):
    assert {each.entry.confidential for each in read(block.format("Private")).found} == {True}
    assert {each.entry.confidential for each in read(block.format("Team")).found} == {False}


@pytest.mark.parametrize(
    "block",
    [
        "a0: &a0 [x]\n" + "\n".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]" for n in range(60)) + "\ntags: *a60",
        "tags: " + "[" * 100_000,
        "tags:\n" + "- " * 100_000 + "a",
        "\n".join(" " * depth + "metadata:" for depth in range(1000)),
    ],
    ids=["aliases", "brackets", "dashes", "indents"],
)
def test_aliases_and_deep_nesting_are_not_followed(block):
    with hang_guard():
        matter = parsed(block)
    assert (matter.values, matter.rest, bool(matter.invalid_line)) == ({}, block.split("\n"), True)
