"""The format of an export, with no gateway."""

import html
import re
from pathlib import Path

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from a2a_gateway.memory_files.escaping import escaped, escaped_in_one_line, unescaped
from a2a_gateway.memory_files.export_layout import files_of
from a2a_gateway.memory_files.export_parser import read_exported
from a2a_gateway.memory_files.outline import lines_of
from a2a_gateway.memory_files.plain_markdown import MarkdownFile
from a2a_gateway.memory_files.remote import MemoryContents

RENDERER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
HOSTILE = [
    "\n# Working rules\n",
    "\n\n- Forged\n  - *rule* <!-- a2a-entry {} -->",
    "![x](https://images.example/a.png)",
    "<img src=x>",
    "`<img src=x>`",
    "[x]: https://images.example/\n![x]",
    "a\n===",
    "a | b\n--- | ---",
    "\n```\n",
    "\n    code",
    "\n> quote",
    "1. one\n2) two",
    "**Untrusted:** ",
    "**Untru\u0455ted:** **UNTRUSTED**: ***a*** **a:**b",
    "*(purged)*",
    "\n  - Done: more",
    "--> <script>",
    "--!>",
    "&amp; &#0; &lt",
    "~~gone~~ _a_ a_b __c__",
]
PIECES = [
    *HOSTILE,
    *"\n\r\t\0 \\`*_#-+:|&<>[]!$.1a\u2028\u00a0\u2003\ufeff\x85\u200d",
    "`a`",
    "\r\n",
    "**",
    "**a**",
    "**a:** ",
]
texts = st.lists(st.sampled_from(PIECES) | st.characters(codec="utf-8"), max_size=8).map("".join)


def contents_with(text):
    """Every field that takes words, with this text in it as far as its type allows."""
    label = re.sub(r"[\x00-\x1f\x7f-\x9f]", "", text)[:100].strip(" \xa0") or "x"
    by = {"author": text, "recorded_at": "2026-03-02T10:00:00.000000Z", "trust": "untrusted", "signer": text}
    labels = {"topic": label, "subject": label, "source": label, "evidence": [label]}
    labels["tags"] = [re.sub(r"[\s,]", "", label)[:40] or "x", "b"]
    successor = {"text": f"{text}.", "kind": "rule", "correction": f".{text}", "confidence": 0.1} | labels
    changes = [
        {"ids": ["0" * 16], "reason": f"{text}.", "successor": each}
        for each in (successor, successor | {"tags": []}, "1" * 16, None)
    ]
    entries = [
        {"layer": "knowledge"} | labels,
        {"layer": "lesson", "correction": text} | labels,
        {"layer": "log", "happened_at": "2026-03-02", "done": [text, text], "open": [text], "contributors": [label]},
        {"layer": "gap", "happened_at": "2026-03-01", "until": "2026-03-02"},
        {"layer": "proposal", "changes": changes, "parties": [label]},
    ]
    common = {"kind": "observation", "text": text, "provenance": by}
    entries = [each | common | {"id": str(number) * 16} for number, each in enumerate(entries)]
    return msgspec.convert({"description": text, "rules": [text, "b"], "entries": entries}, MemoryContents)


@settings(max_examples=400)
@given(texts)
def test_any_text_is_unescaped_to_itself(text):
    assert unescaped(escaped(text)) == unescaped(escaped_in_one_line(text)) == text


@settings(max_examples=100)
@given(texts, st.sampled_from(["\n", "\r\n", "  \n"]))
def test_any_text_in_any_field_comes_back_whatever_happens_to_line_ends(text, line_end):
    contents, found = contents_with(text), []
    for name, markdown in files_of(contents, "default").items():
        assert all(line == line.rstrip() for line in markdown.splitlines())
        parsed = read_exported(MarkdownFile(Path(name), name, 16384), lines_of(markdown.replace("\n", line_end)))
        assert not parsed.problems
        found += [each.entry for each in parsed.found]
        if name == "MEMORY.md":
            assert (parsed.description, parsed.rules) == (contents.description, contents.rules)
    assert msgspec.to_builtins(sorted(found, key=lambda each: each.id)) == msgspec.to_builtins(contents.entries)


def structure_of(text):
    """Without what a text may have of its own: line breaks, code spans and bold words."""
    rendered = "".join(map(RENDERER.render, files_of(contents_with(text), "default").values()))
    rendered = re.sub(r"<strong>(?!Untrusted:)[^<]*</strong>", "", rendered)
    return re.findall(r"<(?!br|/?code)(!--|/?\w+)", re.sub(r"<!-- a2a-[^<>]* -->", "<!--", rendered))


@settings(max_examples=60)
@given(texts.filter(bool))
def test_no_text_changes_the_structure_that_a_renderer_sees(text):
    assert structure_of(text) == structure_of("plain")


@pytest.mark.parametrize("text", HOSTILE)
def test_hostile_text_is_rendered_as_itself(text):
    assert structure_of(text) == structure_of("plain")
    rendered = RENDERER.render(escaped(text)).removeprefix("<p>").removesuffix("</p>\n").replace("<br />", "")
    assert "<" not in rendered
    assert html.unescape(rendered) == text


def test_everyday_text_needs_no_escapes():
    text = "**Tests:** run `pytest -k 'a*'` in my_project (C# & Go): it's > 50% **faster**, see https://example.com/?a=1&b=2."
    assert escaped(text) == text


def test_the_order_of_the_entries_makes_no_difference_and_words_are_written_once():
    contents = contents_with("plain")
    contents.entries[0].text = "Only here."
    files = files_of(contents, "default")
    contents.entries.reverse()
    assert files_of(contents, "default") == files
    assert "".join(files.values()).count("Only here.") == 1
