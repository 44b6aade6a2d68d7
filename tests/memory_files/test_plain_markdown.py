"""Reading files that no export wrote, with no gateway."""

import re

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from a2a_gateway.memory_files.import_files import ImportFileReader
from a2a_gateway.memory_files.outline import lines_of
from a2a_gateway.memory_files.plain_markdown import MarkdownFile, read_plain_markdown
from a2a_gateway.skills.memory.importer import EntryToImport

INDEX = """\
Read this first.

# MEMORY.md - Long-term memory

## Deploys
- Releases go out on Tuesdays.
  - Never on a holiday.
- **2026-02-03**: Moved to blue-green.
- The contract ends on 2026-01-31.
- 01/02/2026: Changed the registry.

Roll back like this:

```sh
# not a heading
deploy --undo
```

<!-- ask Mira -->

### March 4, 2026
1. Froze the schema.

## Hosts
| Name | Role |
|---|---|
| oak | build | spare |

## Lessons learned: billing
- Round once, at the end.

## The office has moved
"""
DAY = """\
# 2026-03-02 Monday

Quiet morning.

## Invoice export
### ✅ Done
- Wrote the exporter
### Decisions
- CSV, not Excel
### Next steps
- Add retries
- [x] Ask finance

## Open source release
- [ ] Pick a licence
- Wrote the README
- TODO: tag it

**Blockers:**
- Legal is away

## Ideas
- Rewrite it
- [x] Sketch it

## Lessons
- Test with empty invoices.
"""
TOPIC = """\
---
name: Database tests
description: >
  Tests use a real
  database
metadata:
  type: feedback
  originSessionId: 1234
owner: mira
---
Do not mock the database.

**Why:** A mock hid a broken migration.
"""


def read(folder, entry_bytes=16384):
    sources = ImportFileReader("default", entry_bytes)
    sources.read([folder])
    assert not sources.parsed.problems
    return [each.entry for each in sources.parsed.found]


def test_headings_become_topics_and_only_a_date_that_is_given_is_kept(write):
    entries = read(write({"MEMORY.md": INDEX}))
    assert [(each.topic, each.text, each.happened_at) for each in entries] == [
        ("General", "Read this first.", None),
        ("Deploys", "Releases go out on Tuesdays.\n- Never on a holiday.", None),
        ("Deploys", "**2026-02-03**: Moved to blue-green.", "2026-02-03"),
        ("Deploys", "The contract ends on 2026-01-31.", None),
        ("Deploys", "01/02/2026: Changed the registry.", None),
        ("Deploys", "Roll back like this:\n\n```sh\n# not a heading\ndeploy --undo\n```", None),
        ("Deploys", "<!-- ask Mira -->", None),
        ("Deploys", "1. Froze the schema.", "2026-03-04"),
        ("Hosts", "Name: oak; Role: build; spare", None),
        ("Lessons learned: billing", "Round once, at the end.", None),
        ("General", "The office has moved", None),
    ]
    assert entries[1].source == "MEMORY.md:6"
    assert [each.tags for each in entries if each.layer == "lesson"] == [["billing", "round", "end"]]


def test_a_daily_file_becomes_logs(write):
    lesson, *logs = read(write({"memory/2026-03-02.md": DAY}))
    assert (lesson.layer, lesson.text, lesson.happened_at) == ("lesson", "Test with empty invoices.", "2026-03-02")
    assert [(each.text, each.done, each.decided, each.open) for each in logs] == [
        ("Notes\nQuiet morning.", [], [], []),
        ("Invoice export", ["Wrote the exporter", "Ask finance"], ["CSV, not Excel"], ["Add retries"]),
        ("Open source release\nWrote the README", [], [], ["Pick a licence", "TODO: tag it", "Legal is away"]),
        ("Ideas\nRewrite it", ["Sketch it"], [], []),
    ]


def test_a_lesson_is_tagged_with_its_own_plain_words(write):
    [lesson] = read(write({"lessons.md": "- Don't deploy on Fridays; always run `make lint` as ada@example.com, pw4x"}))
    assert lesson.tags == ["deploy", "fridays", "run", "lint"]


@pytest.mark.parametrize(
    ("heading", "topic", "day"),
    [
        ("Retired (no longer true as of 2026-02-01)", "Retired (no longer true as of 2026-02-01)", None),
        ("Valid until 2026-02-01", "Valid until 2026-02-01", None),
        ("Moved (2026-02-01)", "Moved", "2026-02-01"),
        ("2026-02-01: Moved", "Moved", "2026-02-01"),
        ("Sunday, February 1, 2026", "General", "2026-02-01"),
    ],
)
def test_only_a_headings_own_date_dates_its_items(write, heading, topic, day):
    plain, dated = read(write({"MEMORY.md": f"## {heading}\n- One thing\n- 2026-02-01: another\n"}))
    assert (plain.topic, plain.happened_at, dated.topic) == (topic, day, topic)


@pytest.mark.parametrize("days", ["# Journal\n## 2026-03-06\n", "# March 6, 2026 (Friday)\n"])
def test_in_a_journal_a_heading_that_is_only_a_date_is_a_day(write, days):
    plan, log = read(write({"journal.md": f"{days}- Met Bob\n- TODO: call\n", "a.md": "## 2099-01-01\n- Launch"}))
    assert (plan.layer, plan.happened_at) == ("knowledge", None)
    assert (log.layer, log.happened_at, log.text, log.open) == ("log", "2026-03-06", "Notes\nMet Bob", ["TODO: call"])


@pytest.mark.parametrize("name", ["MEMORY.md", "2026-03-02.md"])
def test_a_heading_can_make_its_items_confidential(write, name):
    text = "## Pay - do not share\n### Dana\n- Zebra\n## Not confidential\n- Open\n\n**Private:**\n- Zebra too\n"
    entries = read(write({name: text, "b.md": "# Confidential\nZebra", "private.md": "# Plans\nZebra"}))
    assert [each.confidential for each in entries] == ["Zebra" in each.text for each in entries]
    assert sum(each.confidential for each in entries) == len(entries) - 1 == 4


def test_a_deep_list_hides_nothing_after_it_and_one_too_deep_is_reported(write):
    def nested(depth):
        return write({"a.md": "".join(f"{'  ' * level}- x\n" for level in range(depth)) + "\n## After\n- Last\n"})

    assert read(nested(99))[-1].text == "Last"
    sources = ImportFileReader("default", 16384)
    sources.read([nested(100)])
    assert "line 100 is nested too deeply" in str(*sources.parsed.problems)


@pytest.mark.parametrize(
    ("name", "layer", "about"),
    [
        ("memory/daily/2026-03-02.MD", "log", "Notes"),
        ("Memory/2026-03-02-vendor-call.md", "log", "vendor call"),
        ("2026/03/02.md", "log", "Notes"),
        ("memory/20260302.markdown", "log", "Notes"),
        ("2026-3-2.md", "log", "Notes"),
        ("March 2, 2026.md", "log", "Notes"),
        ("standup-2026-03-02.md", "log", "standup"),
        ("prices-until-2026-03-02.md", "knowledge", "prices until 2026 03 02"),
        ("launch-2099-03-02.md", "knowledge", "launch 2099 03 02"),
        ("memory/2026-13-02.md", "knowledge", "2026 13 02"),
        ("memory.md", "knowledge", "General"),
        ("projects/atlas_api.md", "knowledge", "atlas api"),
        ("LESSONS.md", "lesson", "LESSONS"),
    ],
)
def test_a_file_is_known_by_its_name(write, name, layer, about):
    [entry] = read(write({name: "- One thing\n"}))
    assert (entry.layer, entry.topic or entry.text.removesuffix("\nOne thing")) == (layer, about)
    assert entry.happened_at == ("2026-03-02" if layer == "log" else None)


def test_front_matter_names_and_tags_a_topic_file(write):
    entries = read(write({"feedback_db.md": TOPIC}))
    assert {(each.layer, each.topic, each.tags[0]) for each in entries} == {("lesson", "Database tests", "feedback")}
    assert [each.text for each in entries] == [
        "Tests use a real database\nowner: mira",
        "Do not mock the database.\n\n**Why:** A mock hid a broken migration.",
    ]


@pytest.mark.parametrize(("encoding", "line_end"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "  \r")])
def test_how_a_file_was_saved_makes_no_difference(write, encoding, line_end):
    files = {"MEMORY.md": INDEX, "2026-03-02.md": DAY, "db.md": TOPIC}
    plain = read(write(files))
    assert read(write({name: text.replace("\n", line_end).encode(encoding) for name, text in files.items()})) == plain


def test_no_break_spaces_and_decomposed_accents_make_no_new_entry(write):
    [plain] = read(write({"MEMORY.md": "## Menu\n- Caf\xe9 au lait\n"}))
    [pasted] = read(write({"MEMORY.md": "##\xa0Menu\n-\xa0Cafe\u0301\xa0au lait\n"}))
    assert (pasted.id, pasted.topic) == (plain.id, "Menu")


def test_decomposed_accents_give_a_lesson_the_same_tags(write):
    [lesson] = read(write({"lessons.md": "## Cafe\u0301\n- Order cre\u0300me.\n"}))
    assert lesson.tags == ["caf\xe9", "order", "cr\xe8me"]


def test_links_git_and_other_files_are_not_read(write, tmp_path):
    (tmp_path / "outside.md").write_text("Outside.")
    folder = write({"a.md": "Inside.", ".git/b.md": "Git.", "c.txt": "Text.", "._a.md": b"\0\5"})
    (folder / "link.md").symlink_to(tmp_path / "outside.md")
    (folder / "up").symlink_to(tmp_path)
    assert [each.text for each in read(folder)] == ["Inside."]


@pytest.mark.parametrize("name", ["MEMORY.md", "2026-03-02.md"])
def test_what_is_too_long_is_split_between_words(write, name):
    words = [f'wörd"{number}' for number in range(2000)]
    entries = read(write({name: f"## {' '.join(words[:90])}\n{' '.join(words)}\n"}), entry_bytes=2000)
    assert max(len(msgspec.json.encode(each)) for each in entries) <= 2000
    assert set(words) <= {word for each in entries for word in each.prose.split()}


STARTS = [
    "",
    "",
    "# ",
    "## ",
    "### ",
    "- ",
    "  - ",
    "1. ",
    "- [ ] ",
    "> ",
    "    ",
    "| ",
    "<!-- ",
    "``` ",
    "[a]: ",
    "k: ",
]
WHOLE = ["", "", "---", "===", "```", "|---|", "-->", "-", "#", "## Done", "## 2026-01-05", "**Why:** so", "Label:"]


@given(
    st.lists(st.sampled_from(STARTS).map(lambda start: start + "{}") | st.sampled_from(WHOLE), max_size=14), st.data()
)
def test_no_word_is_dropped(tmp_path_factory, lines, data):
    text = "\n".join(line.format(f"word{number}x") for number, line in enumerate(lines))
    name = data.draw(st.sampled_from(["MEMORY.md", "topic.md", "2026-03-02.md"]))
    found = read_plain_markdown(MarkdownFile(tmp_path_factory.getbasetemp() / name, name, 16384), lines_of(text)).found
    kept = msgspec.json.encode([each.entry for each in found])
    assert [word for word in re.findall(r"word\d+x", text) if word.encode() not in kept] == []
    msgspec.json.decode(kept, type=list[EntryToImport])
