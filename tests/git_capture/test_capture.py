"""Reading a checkout, through `work capture --dry-run`, with no gateway."""

import os

import pytest

from tests.harness.git import CODE, Checkout, new_checkout, reasons_in
from tests.harness.memory import write


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    return new_checkout(tmp_path, monkeypatch)


def test_the_diff_turns_the_head_into_the_checkout_whatever_the_names(checkout, tmp_path):
    odd = ["a b.txt", "naïve.txt", 'quo"te', "tab\tbed", "-dash", "a b/c"]
    checkout.commit(dict.fromkeys(odd, "old\n") | {"moved": CODE * 9, "gone": "gone\n"})
    checkout.git("mv", "moved", "moved here")
    checkout.git("rm", "gone")
    write(checkout.root, dict.fromkeys(odd, "new\r\n") | {f"new {name}": "\ndiff --git x\n\fend" for name in odd})
    write(checkout.root, {"empty": ""})
    (checkout.root / "link").symlink_to("src/tax.py")
    captured = checkout.dry_run(at="src").json
    assert ("R  moved -> moved here" in captured["changed"], "not_captured" in captured) == (True, False)
    checkout.git("clone", ".", tmp_path / "copy")
    checkout.git("-C", tmp_path / "copy", "apply", input=captured["diff"].encode())
    trees = set()
    for root in (checkout.root, tmp_path / "copy"):
        checkout.git("-C", root, "add", "--all")
        trees.add(checkout.git("-C", root, "write-tree"))
    assert len(trees) == 1


def test_what_is_not_text_or_does_not_fit_is_listed(checkout):
    checkout.commit({'lo"go é': b"\0old", "latin": "old\n", "lock": "old\n"})
    write(checkout.root, {'lo"go é': b"\0new", "latin": b"caf\xe9\n", "lock": "x" * 3000, "src/tax.py": "small\n"})
    write(checkout.root, {"huge": "x" * 9000})
    Checkout(checkout.root / "inner")
    captured = checkout.dry_run("--max-bytes", 2000).json
    assert reasons_in(captured) == {
        '"lo\\042go \\303\\251"': "it is binary",
        "latin": "it is not UTF-8 text",
        "lock": "it does not fit document_bytes",
        "huge": "it does not fit document_bytes",
        "inner/": "it is another repository",
    }
    assert "+small" in captured["diff"]


def test_a_file_with_hidden_text_is_left_out_and_listed(checkout):
    for text, is_left_out in (("plain", False), ("a\U000e0041\U000e0042b", True)):
        write(checkout.root, {"new": text})
        captured = checkout.dry_run()
        assert ("not captured: new: it holds hidden text" in captured.err) == is_left_out
        assert (text in captured.json.get("diff", "")) != is_left_out


def test_no_commit_a_detached_head_a_worktree_and_a_conflict_are_captured(checkout, tmp_path):
    new = Checkout(tmp_path / "new")
    write(new.root, {"a": "staged\n", "b": "new\n"})
    new.git("add", "a")
    captured = new.dry_run().json
    assert (captured["head"], captured["branch"], captured["diff"].count("new file")) == ("", "main", 2)
    checkout.git("worktree", "add", "--detach", tmp_path / "tree")
    captured = checkout.dry_run("tax.py", at="../tree/src").json
    assert ("branch" in captured, captured["ranges"][0]["path"]) == (False, "src/tax.py")
    checkout.git("branch", "other")
    for branch in ("other", "main"):
        checkout.git("switch", branch)
        checkout.commit({"src/tax.py": f"{branch}\n"})
    checkout.git("merge", "other", check=False)
    captured = checkout.dry_run().json
    assert (captured["changed"], "+<<<<<<<" in captured["diff"]) == (["UU src/tax.py"], True)
    assert "not a git repository" in checkout.dry_run(at="..").err


def test_the_checkouts_config_runs_nothing_and_changes_nothing(checkout, tmp_path, monkeypatch):
    checkout.commit({".gitattributes": "* filter=a=b diff=own\n", "same": "same\n"})
    write(checkout.root, {"src/tax.py": CODE.upper()})
    plain, program = checkout.dry_run().json, f"touch {tmp_path}/ran; cat"
    for name in ("core.fsmonitor", "diff.external", "diff.own.textconv", "filter.a=b.clean", "filter.a=b.process"):
        checkout.git("config", name, program)
    for name, value in {"color.ui": "always", "diff.noprefix": "true", "filter.a=b.required": "true"}.items():
        checkout.git("config", name, value)
    os.utime(checkout.root / "same", (1, 1))
    before = checkout.files()
    with monkeypatch.context() as in_a_hook:
        in_a_hook.setenv("GIT_INDEX_FILE", str(tmp_path / "index"))
        assert (checkout.dry_run().json, checkout.files(), (tmp_path / "ran").exists()) == (plain, before, False)
    checkout.git("config", "core.worktree", tmp_path)
    assert "unset core.worktree" in checkout.dry_run().err


def test_a_checkout_cannot_pass_off_another_repository_as_its_own(checkout, tmp_path):
    def said_of(name, files, links=()):
        (tmp_path / name).mkdir(exist_ok=True)
        write(tmp_path / name, files)
        for link, target in links:
            (tmp_path / name / link).symlink_to(target)
        return checkout.dry_run(at=tmp_path / name).err

    theirs, head = checkout.root / ".git", "ref: refs/heads/main\n"
    checkout.git("worktree", "add", "--detach", tmp_path / "tree")
    assert "does not point back" in said_of("a", {".git": f"gitdir: {theirs}"})
    assert "does not point back" in said_of("b", {}, [(".git", theirs)])
    assert "does not point back" in said_of("c", {}, [(".git", tmp_path / "tree/.git")])
    assert "no such worktree" in said_of("d", {".git/HEAD": head, ".git/commondir": str(theirs)})
    links = [(f".git/{name}", theirs / name) for name in ("objects", "refs")]
    assert "link out of the repository" in said_of("e", {".git/HEAD": head}, links)
    checkout.git("clone", "--shared", ".", tmp_path / "clone")
    assert "lets git read another repository" in checkout.dry_run(at="../clone").err
    checkout.git("-C", tmp_path / "clone", "repack", "-a", "-d")
    (tmp_path / "clone/.git/objects/info/alternates").unlink()
    checkout.git("-c", "protocol.file.allow=always", "submodule", "add", tmp_path / "clone", "part")
    assert {checkout.dry_run(at=at).json["head"] for at in ("../clone", "part")} == {checkout.git("rev-parse", "HEAD")}


def test_a_range_is_within_the_checkout_and_the_file(checkout, tmp_path):
    write(tmp_path, {"outside": "x\n", f"{checkout.root.name}/at:1": "colon\n"})
    (checkout.root / "link").symlink_to(tmp_path / "outside")
    for said, names in {
        "not among the files of the checkout": ("../outside", "link", ".git/config"),
        "within the file's 4 lines": ("src/tax.py:0-1", "src/tax.py:3-2", "src/tax.py:4-5"),
        "no such file": ("src", "src/tax.py:1-"),
    }.items():
        assert all(said in checkout.dry_run(name).err for name in names)
    ranges = checkout.dry_run("src/tax.py:4", checkout.root / "src/tax.py", "at:1").json["ranges"]
    assert [each["text"] for each in ranges] == ["four\n", CODE, "colon\n"]
