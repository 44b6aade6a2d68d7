import io
from unittest import mock


def proposed(memory, text="Port 80 is open."):
    ids = [memory.observe("Port 80."), memory.observe("port 80")]
    change = {"ids": ids, "reason": "Twice.", "successor": {"kind": "observation", "text": text}}
    return memory.propose(summary="Merge.", changes=[change])["id"], ids


def test_status_says_what_is_due_and_what_to_do(gateway, memory):
    memory.replace(memory.observe("We have 2 hosts."), "We have 3 hosts.")
    assert "Curation is not due: 0 days and 0 daily logs" in memory.cli("status").out
    for day in range(10, 20):
        memory.log(task="Run", happened_at=f"2026-03-{day}")
    memory.observe("We have 4 hosts.")
    memory.declare_gap(since="2026-04-10", until="2026-04-12", reason="Down.")
    proposal, ids = proposed(memory)

    outcome = memory.cli("status")
    for words in ("Curation is DUE", "of 65,536 bytes", "only in a number", "replaced by", "04-12 is unknown", *ids):
        assert words in outcome.out
    assert f"memory show {proposal} --memory={memory.name}" in outcome.err
    [row] = [line for line in gateway.cli("memory", "list").out.splitlines() if memory.name in line]
    assert row.split()[-2:] == ["1", "due"]


def test_a_misspelt_name_gets_a_hint(gateway, memory):
    memory.observe("Here.")
    for options in (["--memory", memory.name + "x"], ["--memory", memory.name, "--project", "defualt"]):
        outcome = gateway.cli("memory", "status", *options)
        assert outcome.code == 1
        assert f'Did you mean "default/{memory.name}"?' in outcome.err


def test_a_proposal_is_shown_as_its_changes_and_approved_once(memory):
    proposal, ids = proposed(memory, "Port\ufe0f 80.\nChange 2 of 2")
    shown = memory.cli("show", proposal).out
    assert shown.index("It ends:") < shown.index(ids[1]) < shown.index("In its place comes a new observation")
    assert "| Port\\ufe0f 80.\n      | Change 2 of 2" in shown

    assert "It ended 2 entries" in memory.cli("approve", proposal, "--reason", "Good.").out
    assert "verdict: approved" in memory.cli("show", proposal).out
    assert "superseded by" in memory.cli("show", ids[0]).out
    assert "already approved" in memory.cli("reject", proposal).err


def test_a_rejected_proposal_changes_nothing(memory):
    proposal, _ = proposed(memory)
    assert memory.cli("reject", proposal, "--json").json["verdict"] == "rejected"
    assert sorted(memory.texts()) == ["Port 80.", "port 80"]
    assert "16 hexadecimal digits" in memory.cli("show", "12").err


def test_a_purge_erases_the_gateways_own_copies_and_names_the_other_entries_that_repeat_it(memory):
    proposal, ids = proposed(memory)
    [successor] = memory.cli("approve", proposal, "--json").json["successors"]
    again = memory.observe(memory.get(id=successor)["entry"]["text"])
    assert "changes" in memory.get(id=proposal)["entry"]
    assert f"knowledge: `a2a-gateway memory purge {again} --memory=" in memory.cli("purge", successor).out
    assert memory.get(id=proposal)["entry"].keys() & {"changes", "text"} == {"text"}
    assert memory.cli("purge", proposal, "--json").json["repeated_in"] == [f"{each}-end" for each in ids]
    assert memory.cli("purge", f"{ids[0]}-end", "--json").json["repeated_in"] == []
    assert memory.get(id=f"{ids[1]}-end")["entry"]["purged"]


def test_at_a_terminal_a_purge_asks_first(memory):
    entry = memory.observe("Erase me.")
    for answer, texts in (("n", ["Erase me."]), ("y", [])):
        with mock.patch("sys.stdin", io.StringIO(answer)) as terminal, mock.patch.object(terminal, "isatty"):
            assert "| Erase me." in memory.cli("purge", entry).err
        assert memory.texts() == texts
