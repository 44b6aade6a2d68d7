import json
import os
from pathlib import Path

import pytest

from a2a_gateway.cli.corpus import progress
from tests.harness.memory import SECRET, Memory, unique, write


@pytest.fixture
def memory(alice):
    return Memory(alice, unique("memory"))


@pytest.fixture
def corpus(gateway, memory):
    return lambda *arguments: gateway.cli("corpus", *arguments, "--memory", memory.name)


@pytest.fixture
def docs(tmp_path):
    return tmp_path / "docs"


def paths_in(corpus):
    return [each["path"] for each in corpus("list", "--json").json]


def test_a_folder_is_added_found_by_search_and_brought_up_to_date(corpus, memory, docs, monkeypatch):
    write(docs, {"ops/dé ploy.md": "Deploy on Tuesdays.\r\n".encode("utf-16"), "a.md": "One.\n", "empty.md": ""})
    assert corpus("add", docs).out == "3 added, 0 updated, 0 unchanged, 0 refused, 0 skipped.\n"
    [found] = memory.search(query="Tuesdays")["results"]
    assert (found["text"].strip(), "docs/ops/dé ploy.md" in str(found)) == ("Deploy on Tuesdays.", True)
    write(docs, {"a.md": "Two\rlines.\r"})
    monkeypatch.chdir(docs)
    assert corpus("add", ".").out == "updated: docs/a.md\n0 added, 1 updated, 2 unchanged, 0 refused, 0 skipped.\n"
    corpus("add", "a.md", "--untrusted", "--confidential")
    assert corpus("list").out.splitlines()[1].split()[::6] == ["a.md", "confidential"]
    assert corpus("list", "--json").json[0].items() >= {"trust": "untrusted", "lines": 2}.items()


def test_labels_stay_until_they_are_dropped_on_purpose(corpus, docs):
    def labels_after(*options):
        said = corpus("add", docs, *options).err
        [listed] = corpus("list", "--json").json
        return listed["trust"] == "untrusted", listed["confidential"], said.count("--relabel drops it")

    write(docs, {"a.md": "One."})
    corpus("add", docs, "--untrusted", "--confidential")
    write(docs, {"a.md": "Two."})
    assert labels_after() == (True, True, 2)
    corpus("remove", "docs")
    assert labels_after() == (True, True, 2)
    assert labels_after("--relabel", "--confidential") == (False, True, 0)


def test_an_exports_confidential_folder_is_labelled_and_stays_in_its_project(gateway, corpus, memory, docs):
    memory.observe("Zebra.", confidential=True)
    gateway.cli("memory", "export", docs, "--memory", memory.name)
    write(docs, {"confidential/people/ops/a.md": "Zebra."})
    (docs.parent / "link").symlink_to(docs / "confidential/people/ops")
    corpus("add", docs, docs.parent / "link", "--relabel")
    assert [each["path"] for each in corpus("list", "--json").json if not each["confidential"]] == ["docs/MEMORY.md"]
    added = corpus("add", docs, "--project", unique("project")).out
    assert (added[:7], "confidential in another project: 2" in added) == ("1 added", True)


def test_what_is_no_document_is_skipped_and_counted(corpus, docs):
    write(docs, {"a.md": "A.", "logo.png": b"\x89PNG\0", ".env": "x", ".git/a": "x", "big.txt": "x" * (2**20 + 1)})
    write(docs, {"node_modules/a/b.md": "x", "env/pyvenv.cfg": "x", "vendor/terms.md": "Not a dependency."})
    (docs / "loop").symlink_to(docs)
    os.mkfifo(docs / "pipe")
    added = corpus("add", docs)
    why = "binary: 1, dependency folder: 2, hidden: 2, over document_bytes: 1, special file: 1, symbolic link: 1"
    assert (added.code, added.out) == (0, f"2 added, 0 updated, 0 unchanged, 0 refused, 8 skipped ({why}).\n")
    assert "docs/big.txt" in added.err


def test_each_refusal_names_its_file_and_holds_up_no_other(corpus, docs):
    write(docs, {"a.md": "A.", "key.md": f"One\nTwo {SECRET}\n", "old.md": b"One\ncaf\xe9\n", f"{SECRET}.md": "x"})
    write(docs, {os.fsdecode(b"caf\xe9.md"): "x", "two\nlines.md": "x"})
    added = corpus("add", docs, "--json")
    assert (added.code, json.loads(added.out)["refused"], paths_in(corpus)) == (1, 5, ["docs/a.md"])
    for said in (
        "docs/key.md: secrets/github_token blocked at line 2",
        "docs/old.md: line 2 is not UTF-8",
        "docs/caf\\xe9.md: its name is not UTF-8",
        "docs/two\\nlines.md: its path",
    ):
        assert f"refused: {said}" in added.err
    assert SECRET not in added.err + added.out


def test_a_document_is_kept_as_written_or_refused_with_its_line(corpus, memory, docs):
    coloured = "The log is \x1b[32m green \x1b[0m."
    write(docs, {"log.md": coloured, "trap.md": "One.\nTwo\U000e0041\U000e0042."})
    assert "refused: docs/trap.md: hidden_text/tag_characters blocked at line 2" in corpus("add", docs).err
    assert (paths_in(corpus), memory.found("green")) == (["docs/log.md"], [coloured])


def test_pruning_removes_only_what_is_known_to_be_gone(corpus, docs, monkeypatch):
    write(docs.parent, {"docs/a.md": "A.", "docs/gone.md": "B.", "docs/shut/c.md": "C.", "docs2/d.md": "D."})
    corpus("add", docs, docs.parent / "docs2")
    (docs / "gone.md").unlink()
    listing = Path.iterdir

    def refusing(folder):  # Permissions would not stop root.
        if folder.name == "shut":
            raise PermissionError(13, "Permission denied")
        return listing(folder)

    monkeypatch.setattr(Path, "iterdir", refusing)
    pruned = corpus("add", docs)
    assert (pruned.code, pruned.err) == (1, "refused: docs/shut: the folder cannot be read: Permission denied\n")
    assert paths_in(corpus) == ["docs/a.md", "docs/shut/c.md", "docs2/d.md"]


def test_a_file_that_is_gone_or_no_longer_text_is_not_found_after_the_next_add(corpus, memory, docs):
    write(docs, {"a.md": "Okapi one.", "gone.md": "Okapi two.", "b.md": "Okapi three."})
    corpus("add", docs)
    (docs / "gone.md").unlink()
    write(docs, {"b.md": b"\x89PNG\0"})
    assert corpus("add", docs).out.startswith("removed: docs/b.md\nremoved: docs/gone.md\n")
    assert memory.found("okapi") == ["Okapi one."]
    (docs / "a.md").unlink()
    corpus("add", docs)
    assert memory.found("okapi") == []


def test_another_folder_of_the_same_name_does_not_replace_the_first_unasked(corpus, tmp_path):
    write(tmp_path, {"one/docs/a.md": "A.", "two/docs/b.md": "B."})
    corpus("add", tmp_path / "one/docs")
    refused = corpus("add", tmp_path / "two/docs")
    assert (refused.code, "--as NAME" in refused.err, paths_in(corpus)) == (1, True, ["docs/a.md"])
    corpus("add", tmp_path / "two/docs", "--prune")
    assert paths_in(corpus) == ["docs/b.md"]


def test_a_project_in_the_wrong_case_is_refused(corpus, docs):
    write(docs, {"a.md": "A."})
    assert 'Did you mean "default"?' in corpus("add", docs, "--project", "DEFAULT").err
    assert corpus("add", docs, "--project", "default").code == 0


def test_two_files_cannot_be_one_document(corpus, docs):
    write(docs, {"one/a.md": "A.", "two/a.md": "B."})
    assert "would both be the document a.md" in corpus("add", docs / "one/a.md", docs / "two/a.md").err
    assert corpus("add", docs / "one/a.md", docs / "one/a.md").out.startswith("1 added")
    for name in ("one", "two"):
        corpus("add", docs / name, "--as", f"{name}/docs", "--prune")
    assert paths_in(corpus) == ["a.md", "one/docs/a.md", "two/docs/a.md"]
    assert [corpus("add", docs, *more).code for more in (("--as", "../x"), (docs, "--as", "x"))] == [2, 2]


def test_more_than_one_message_holds_goes_in_batches_with_progress(corpus, docs, monkeypatch):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0)
    write(docs, {f"{number}.txt": '"' * 400_000 for number in range(3)} | {"quotes.txt": '"' * 2**20})
    added = corpus("add", docs)
    assert added.out.startswith("3 added, 0 updated, 0 unchanged, 1 refused")
    assert ("4 of 4 files" in added.err, "over the limit message_bytes" in added.err) == (True, True)


def test_a_document_or_a_folder_is_removed_and_a_document_purged(corpus, memory, docs):
    write(docs, {"ops/a.md": "Alpha.", "ops/b.md": "Beta.", "ops.md": "Gamma.", "c.md": "Delta."})
    corpus("add", docs)
    assert 'Did you mean "docs/c.md"' in corpus("remove", "docs/ops", "docs/c").err
    assert corpus("remove", "docs/ops/", "docs/c.md").out == "Documents removed: 3.\n"
    assert (paths_in(corpus), memory.found("Alpha")) == (["docs/ops.md"], [])
    assert "ENTRY_NOT_FOUND" in corpus("purge", "docs/ops").err
    assert corpus("purge", "docs/ops.md").out.startswith("Purged every version of docs/ops.md.")
    assert "has no documents" in corpus("list").err
