import msgspec
import pytest

from a2a_gateway.config.limits import Limits
from a2a_gateway.memory_files import batches
from a2a_gateway.skills.memory.importer import EntryToImport
from tests.harness.memory import SECRET, declare

DAY = "memory/2026-03-02.md"


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(batches, "_PREFERRED_ENTRIES", 1)


def test_after_an_edit_only_what_is_new_is_added(memory, write):
    folder = write({"MEMORY.md": "## Ops\n1. Port 80.\n", DAY: "## Run\n- [x] Built it\n- Slow\n"})
    tried = memory.cli("import", folder, "--dry-run").out
    assert "Would add 2 entries (knowledge 1, log 1)" in tried
    assert [line.split()[-2:] for line in tried.splitlines()[1:3]] == [["knowledge", "1"], ["log", "1"]]
    assert memory.entries() == {}
    assert memory.cli("import", folder, "--json").json["added"] == 2

    write({"MEMORY.md": "## Ops\n1. Use TLS.\n2. Port 80.\n## Private\n- Pay."})
    write({DAY: "\n## Run\n- [x] Built it\n- Slow\n- Slower\n- [x] Shipped it\n"})
    report = memory.cli("import", folder, "--json").json
    assert (report["added"], report["differing"], [each["line"] for each in report["confidential"]]) == (3, [], [5])
    logs = [(each["text"], each["done"]) for each in memory.entries().values() if "done" in each]
    assert logs == [("Run\nSlow", ["Built it"]), ("Run\nSlower", ["Shipped it"])]
    assert memory.cli("import", folder, "--json").json["added"] == 0


def test_untrusted_files_give_untrusted_entries_by_the_same_author(memory, write):
    memory.cli("import", write({"a.md": "Ours."}))
    memory.cli("import", write({"b.md": "Theirs."}), "--untrusted")
    ours, theirs = (each["provenance"] for each in memory.entries().values())
    assert (ours["trust"], theirs["trust"]) == ("authenticated", "untrusted")
    assert (ours["author"], ours["author_uid"]) == (theirs["author"], theirs["author_uid"])


def test_a_secret_in_the_last_batch_stops_the_first(memory, write, small_batches):
    folder = write({"MEMORY.md": "- One\n- Two\n", DAY: f"## Run\n- Fine\n- Used {SECRET}\n"})
    outcome = memory.cli("import", folder, "--json")
    assert (outcome.code, memory.entries()) == (1, {})
    assert f"{folder / DAY}:3: It was blocked: the check secrets" in outcome.err
    assert SECRET not in outcome.out + outcome.err
    write({DAY: "## Run\n- Fine\n"})
    assert "Imported 3 of 3 batches" in memory.cli("import", folder).err


def test_hidden_text_stops_an_import_and_colour_codes_are_kept_as_written(memory, write):
    refused = memory.cli("import", write({"a.md": "Plain.\n\nHi\U000e0041\U000e0042."}))
    assert ("a.md:3: It was blocked: the check hidden_text" in refused.err, memory.entries()) == (True, {})
    memory.cli("import", write({"a.md": "It is \x1b[32mgreen\x1b[0m."}))
    assert memory.texts() == ["It is \x1b[32mgreen\x1b[0m."]


def test_over_the_budget_nothing_is_added_and_the_remedy_works(gateway, memory, write, small_batches):
    declare(gateway, f"default/{memory.name}", knowledge_bytes=200)
    folder = write({"MEMORY.md": "- One\n- Two\n- Three\n"})
    outcome = memory.cli("import", folder)
    assert (outcome.code, memory.entries()) == (1, {})
    assert f'[memories."default/{memory.name}"]\n  knowledge_bytes = 32768' in outcome.err
    gateway.edit_trust("memories", f"default/{memory.name}", knowledge_bytes=32768)
    assert memory.cli("import", folder, "--json").json["added"] == 3


def test_a_history_comes_through_in_batches_though_it_is_larger_than_the_budget(
    gateway, memory, other, tmp_path, small_batches
):
    memory.confirm(id=memory.replace(memory.replace(memory.observe("One."), "Two."), "Three."))
    memory.cli("export", tmp_path)
    declare(gateway, f"default/{other.name}", knowledge_bytes=100)
    assert "Imported 4 of 4 batches" in other.cli("import", tmp_path).err
    assert other.entries() == memory.entries()


def test_batches_stay_under_the_limits_and_divide_only_a_commit_that_fits_none():
    def commit(day, size):
        by = {"author": "a", "recorded_at": f"2026-03-0{day}T00:00:00Z", "trust": "verified"}
        members = {"layer": "lesson", "kind": "observation", "text": "x" * 800, "provenance": by}
        return [msgspec.convert(members | {"id": f"{day}{n:015}"}, EntryToImport) for n in range(size)]

    made = batches.in_batches([*commit(3, 12), *commit(1, 5), *commit(2, 6)], Limits(message_bytes=10_000))
    assert ["".join(each.id[0] for each in batch) for batch in made] == ["11111", "222222333", "333333333"]


@pytest.mark.parametrize(
    ("files", "path", "message"),
    [
        ({"a.txt": "x"}, ".", "there is no Markdown file in"),
        ({"a.txt": "x"}, "a.txt", "is not Markdown"),
        ({"a.md": "x"}, "b.md", "b.md: No such file"),
        ({"a.md": "x", "b.md": b"\ncaf\xe9"}, ".", "b.md: line 2 is not UTF-8"),
        ({"2099-01-01.md": "x"}, ".", "2099-01-01.md:1: 2099-01-01 is in the future"),
    ],
)
def test_what_cannot_be_imported_is_named(memory, write, files, path, message):
    outcome = memory.cli("import", write(files) / path)
    assert outcome.code == 1
    assert message in outcome.err
