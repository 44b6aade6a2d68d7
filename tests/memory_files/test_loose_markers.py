"""Headings and bullets that are not quite Markdown."""

from pathlib import Path

import pytest

from a2a_gateway.memory_files.outline import lines_of
from a2a_gateway.memory_files.plain_markdown import MarkdownFile, read_plain_markdown


def read(text):
    found = read_plain_markdown(MarkdownFile(Path("MEMORY.md"), "MEMORY.md", 16_384), lines_of(text)).found
    return [(each.entry.topic, each.entry.text, each.entry.confidential) for each in found]


@pytest.mark.parametrize(
    "heading",
    ["## Private", "##Private", "##\u3000Private", "\uff03\uff03Private", "\ufeff## Private", " ##Private ##"],
)
@pytest.mark.parametrize("gap", ["\n", "\n\n"])
def test_a_heading_needs_no_space(heading, gap):
    assert read(gap.join(["## Team", "- Mira leads.", heading, "- Salary is 90k."])) == [
        ("Team", "Mira leads.", False),
        ("Private", "Salary is 90k.", True),
    ]


@pytest.mark.parametrize("bullet", ["• ", "•", "•\t", "  ◦ ", "\uf0b7\t", "– ", "· ", "-"])
def test_other_bullets_are_bullets(bullet):
    text = "## Team\n" + "".join(f"{bullet}{each}\n" for each in ("One.", "Two.", "Three."))
    assert read(text) == [("Team", each, False) for each in ("One.", "Two.", "Three.")]


@pytest.mark.parametrize(
    "text",
    [
        "```\n##Private\n• one\n#Two\nprivate\n```",
        "#12 is fixed.\n#todo tell Mira",
        "It works\n— as far as we know.",
        "\\#Private is a channel.",
        "The repository is private.",
    ],
)
def test_what_only_looks_like_one_stays_text(text):
    assert read(text) == [("General", text, False)]


@pytest.mark.parametrize(
    "line",
    ["#Private", "#private", "#Budget", "**Private**", "PRIVATE", "<h2>Private</h2>", "  ## Private", "- Private:"],
)
def test_a_line_that_may_or_may_not_be_a_heading_is_refused_with_its_number(line):
    with pytest.raises(ValueError, match=r"line 3 (may be a heading or a tag|seems to mark what follows)"):
        read(f"## Team\n- Mira leads.\n{line}\n\nSalary is 90k.")


@pytest.mark.parametrize("lines", ["<br>\n## Private matters", "Notes.\n- ##Private", "Notes.\n> ##Private matters"])
def test_a_heading_that_markdown_takes_for_text_is_refused_if_it_says_private(lines):
    with pytest.raises(ValueError, match="line 3 seems to mark what follows"):
        read(f"## Team\n{lines}\n- Salary is 90k.")
    assert read(f"## Team\n{lines.replace('Private', 'Other')}\n- Salary is 90k.")


def test_a_label_before_a_list_and_a_word_in_one_are_not_refused():
    assert read("**Private**\n- Salary is 90k.\n\n## Kinds\n- private") == [
        ("Private", "Salary is 90k.", True),
        ("Kinds", "private", False),
    ]
