import os
import subprocess

import pytest

from a2a_gateway.jose.keys import generate_pem
from tests.cli.test_corpus import write
from tests.harness.gateway import cli
from tests.harness.memory import SECRET, unique
from tests.harness.work import Team

CODE = "one\ntwo\nthree\nfour\n"


class Checkout:
    def __init__(self, root):
        self.root = root
        root.mkdir()
        self.git("init", "--initial-branch=main")

    def git(self, *arguments, check=True, **options):
        command = ["git", "-C", self.root, "-c", "user.name=A", "-c", "user.email=a@example.com", *arguments]
        return subprocess.run(command, check=check, capture_output=True, **options).stdout.decode().strip()

    def commit(self, files, subject="Begin"):
        write(self.root, files)
        self.git("add", "--all")
        self.git("commit", "-m", subject)

    def dry_run(self, *arguments, at="."):
        return cli("work", "capture", "item", "--dry-run", "--checkout", self.root / at, *arguments)

    def files(self):
        return {path: path.read_bytes() for path in self.root.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def team(gateway):
    return Team(gateway)


@pytest.fixture
def work(team):
    return lambda *arguments: team.gateway.cli("work", *arguments, "--project", team.project)


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    made = Checkout(tmp_path / "my chéckout")
    made.commit({"src/tax.py": CODE, ".gitignore": "*.log\n"})
    return made


@pytest.fixture
def capture(team, checkout, monkeypatch):
    """As the first worker, with no home."""
    monkeypatch.setenv("A2A_GATEWAY_CLIENT_SECRET", team.first.secret)
    login = ("--client", team.first.name, "--url", team.gateway.url)
    return lambda *arguments: cli("work", "capture", *arguments, *login, "--checkout", checkout.root)


def pieces_of(team, item, kind):
    pieces = team.second.skill("context.compile", item=item)["pieces"]
    return [each["content"] for each in pieces if each["type"] == kind]


def reasons_in(captured):
    return dict(each.partition(" (digest")[0].split(": ") for each in captured["not_captured"])


def test_a_requirement_is_read_whole_and_approved_by_its_number(team, work):
    item, text = unique("item"), "Add VAT.\n" + "word " * 500 + "\nEVENT la\u200dst"
    team.planner.skill("work.define", item=item, title="Tax", requirement=text, checks=["tests"], untrusted=True)
    assert f"{item}  proposed  event 1" in work("list", "--state", "proposed").out
    shown = work("show", item)
    assert ("word " * 500 + "\n  | EVENT la\\u200dst" in shown.out, "untrusted: its author" in shown.out) == (
        True,
        True,
    )
    assert f"a2a-gateway work approve {item} 1 --project {team.project}" in shown.err
    assert "WRONG_WORK_STATE" in work("approve", item, 2).err
    assert work("approve", item, 1).out == f"Approved. {item} is at revision 1.\n"
    team.claim(team.second, item, worker="builder")
    assert "builder  tests missing" in work("list").out


def test_an_item_is_cancelled_and_an_event_purged(team, work):
    item = team.new_item()
    assert work("cancel", item, "--reason", "Ada's address is wrong.").code == 0
    assert (item in work("list").out, item in work("list", "--state", "cancelled").out) == (False, True)
    assert "Ada's" in work("show", item).out
    assert [each["number"] for each in work("show", item, "--before", 3, "--json").json["events"]] == [2, 1]
    assert work("purge", item, 3).out.startswith("Purged what event 3")
    assert work("show", item).out.count("(purged)") == 1


def test_a_capture_reaches_a_successor_and_the_same_checkout_keeps_its_evidence(team, checkout, capture):
    item = team.new_item()
    token = team.claim(team.first, item)["token"]
    write(checkout.root, {"staged.py": "staged\n", "src/tax.py": CODE + "five\n", "new.py": "new\n", "a.log": "x"})
    write(checkout.root, {"logo.png": b"\0one", "bad\u202ename": "x", os.fsdecode(b"caf\xe9"): "x"})
    checkout.git("add", "staged.py")
    refused = capture(item, "--token", token + 1)
    assert (refused.code, "error: STALE_FENCE" in refused.err) == (1, True)
    assert "Captured main at" in capture(item, "src/tax.py:2-3", "--token", token).out
    [state], head = pieces_of(team, item, "git"), checkout.git("rev-parse", "HEAD")
    assert (state["head"], state["branch"], state["commits"]) == (head, "main", [f"{head[:12]} Begin"])
    assert {" M src/tax.py", "A  staged.py", "?? new.py", '?? "caf\\351"'} < set(state["changed"])
    assert reasons_in(state) == {"logo.png": "it is binary"}
    code = {"path": "src/tax.py", "first_line": 2, "last_line": 3, "text": "two\nthree\n"}
    assert pieces_of(team, item, "code") == [code]
    added = [each["diff"].splitlines()[-1] for each in pieces_of(team, item, "diff")]
    assert (len(added), added[2:]) == (5, ["+new", "+five", "+staged"])
    team.attest(item)
    for content, standing in ((b"\0one", "passed"), (b"\0two", "outdated")):
        write(checkout.root, {"logo.png": content})
        capture(item, "src/tax.py:2-3", "--token", token)
        assert team.state_of(item)["checks"] == {"tests": standing}


def test_a_secret_is_left_out_unless_its_lines_were_named(team, work, checkout, capture):
    item = team.new_item()
    checkout.commit({"old.pem": generate_pem()}, f"Use {SECRET}")
    (checkout.root / "old.pem").unlink()
    write(checkout.root, {"src/tax.py": f"{CODE}{SECRET}\n", "fine.py": "fine\n", f"{SECRET}.txt": "x"})
    named = capture(item, "src/tax.py:3-5")
    assert (named.code, "error: src/tax.py:5: it holds a secret" in named.err) == (1, True)
    done = capture(item, "src/tax.py:3-4", "--untrusted", "--token", team.claim(team.first, item)["token"])
    assert (done.code, done.err.count("it holds a secret"), SECRET in named.err + done.err) == (0, 4, False)
    event = work("show", item, "--json").json["events"][0]
    assert (event["content"]["diff"].count("diff --git"), event["provenance"]["trust"]) == (1, "untrusted")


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


def test_more_files_than_a_capture_can_list_are_counted(team, checkout, capture):
    write(checkout.root, {f"made/{number}": b"\0" for number in range(1001)})
    listed = capture(team.new_item(), "--json").json["not_captured"]
    assert (len(listed), "1 more than 1000" in listed[0], listed[-1].startswith("903 more")) == (100, True, True)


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
