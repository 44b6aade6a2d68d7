import json
import re
from pathlib import Path

import msgspec

from a2a_gateway.memory_files.export_layout import files_of
from a2a_gateway.memory_files.export_parser import header_of, read_exported
from a2a_gateway.memory_files.outline import lines_of
from a2a_gateway.memory_files.plain_markdown import MarkdownFile, read_plain_markdown
from a2a_gateway.skills.memory.importer import EntryToImport
from tests.fuzz.mutation import ODD_TEXTS, mangled_text, mutated
from tests.fuzz.running import ACCEPTED, REFUSED, fuzzed
from tests.memory_files.test_export_format import PIECES, contents_with
from tests.memory_files.test_plain_markdown import DAY, INDEX, TOPIC

EXPORT = list(files_of(contents_with("Some *words*,\nin two lines"), "default").items())
NAMES = ["MEMORY.md", "memory/2026-03-02.md", "2026-03-02-trip.md", "lessons.md", "private notes.md", " _.md"]
INSERTS = [
    *PIECES,
    *(text for text in ODD_TEXTS if text != "\ud800"),
    *("\n---\n", "\n===\n", "\n# ", "\n## ", "\n- ", "\n1. ", "\n  ", "\n| a |\n|-|\n", "[ ] ", "2026-03-02", "[x] "),
    *(
        "tags: ",
        "date: ",
        "title: ",
        "1 May 2026",
        "2026年3月2日",
        "\x0b",
        "\x0c",
        "\x1c",
        "\u3000",
        "Change 9, Tags: ",
    ),
    "\n" + ">" * 250,
]
COMMENT = re.compile(r"(?<= )\{.*\}(?= -->)")
ENTRY_BYTES = 600


def edited(random, text):
    if random.randrange(2):
        text = "\n".join(mangled_text(random, text.split("\n"), [[each] for each in INSERTS]))
    return mangled_text(random, text, INSERTS)


def read(name, text):
    """As `Sources` does. A ValueError is how a file is refused, but only one with the import's own words."""
    lines, page = lines_of(text), MarkdownFile(Path(name), name, ENTRY_BYTES)
    try:
        reading = read_exported(page, lines) if header_of(lines) else read_plain_markdown(page, lines)
    except ValueError as error:
        if not re.search("nested too deeply|shorten it|first line|upgrade a2a-gateway", str(error)):
            raise
        return REFUSED
    for found in reading.found:
        assert 1 <= found.line <= len(lines)
        sent = msgspec.json.encode(found.entry)
        assert msgspec.json.decode(sent, type=EntryToImport) == found.entry
    return REFUSED if reading.problems or not reading.found else ACCEPTED


@fuzzed(150)
def test_an_edited_export(random):
    name, text = random.choice(EXPORT)
    if random.randrange(2):
        return read(name, edited(random, text))
    comment = random.choice(COMMENT.findall(text))
    names = [*EntryToImport.__struct_encode_fields__, "stub", "project"]
    return read(name, text.replace(comment, json.dumps(mutated(random, json.loads(comment), names))))


@fuzzed(200)
def test_freehand(random):
    return read(random.choice(NAMES), edited(random, edited(random, random.choice([INDEX, DAY, TOPIC]))))
