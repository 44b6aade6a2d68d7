import os

import pytest

from a2a_gateway.jose.keys import generate_pem
from tests.harness.gateway import cli
from tests.harness.git import CODE, new_checkout, reasons_in
from tests.harness.memory import SECRET, unique, write
from tests.harness.work import Team


@pytest.fixture(scope="module")
def team(gateway):
    return Team(gateway)


@pytest.fixture
def work(team):
    return lambda *arguments: team.gateway.cli("work", *arguments, "--project", team.project)


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    return new_checkout(tmp_path, monkeypatch)


@pytest.fixture
def capture(team, checkout, monkeypatch):
    """As the first worker, with no home."""
    monkeypatch.setenv("A2A_GATEWAY_CLIENT_SECRET", team.first.secret)
    login = ("--client", team.first.name, "--url", team.gateway.url)
    return lambda *arguments: cli("work", "capture", *arguments, *login, "--checkout", checkout.root)


def pieces_of(team, item, kind):
    pieces = team.second.skill("context.compile", item=item)["pieces"]
    return [each["content"] for each in pieces if each["type"] == kind]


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


def test_more_files_than_a_capture_can_list_are_counted(team, checkout, capture):
    write(checkout.root, {f"made/{number}": b"\0" for number in range(1001)})
    listed = capture(team.new_item(), "--json").json["not_captured"]
    assert (len(listed), "1 more than 1000" in listed[0], listed[-1].startswith("903 more")) == (100, True, True)
