from datetime import UTC, datetime, timedelta

import pytest

from a2a_gateway.skills.memory.duplicates import words_of
from tests.harness.memory import admin


def groups(status, name):
    return sorted(sorted(claim["text"] for claim in group["claims"]) for group in status[name])


def test_curation_falls_due_after_ten_daily_logs_and_an_approved_one_starts_the_count_again(memory, bob):
    for day in range(1, 6):
        for _ in range(2):  # One daily log, however many entries it has.
            memory.log(task="t", happened_at=f"2026-02-0{day}")
    for day in range(1, 6):
        assert memory.status()["curation"] == {"due": False, "days": 0, "new_logs": 4 + day, "last_at": None}
        memory.of(bob).log(task="t", happened_at=f"2026-02-0{day}")
    assert memory.brief()["curation"]["due"]
    memory.of(bob).review(id=memory.propose(summary="No.", changes=[])["id"], verdict="rejected")
    assert memory.status()["curation"]["due"]
    memory.of(bob).review(id=memory.propose(summary="All is well.", changes=[])["id"], verdict="approved")
    assert memory.status()["curation"] | {"last_at": None} == {"due": False, "days": 0, "new_logs": 0, "last_at": None}


@pytest.mark.parametrize(("days", "due"), [(13.9, False), (14.01, True)])
def test_curation_falls_due_after_fourteen_days(memory, days, due):
    then = (datetime.now(UTC) - timedelta(days)).isoformat()
    entry = {"id": "0" * 16, "layer": "knowledge", "kind": "observation", "topic": "t", "text": "t"}
    entry["provenance"] = {"author": "someone", "recorded_at": then, "trust": "authenticated"}
    assert memory.as_admin("POST", "memory/import", entries=[entry])["added"] == 1
    assert memory.status()["curation"]["due"] is due
    listed = admin(memory.caller.gateway, "GET", "memories").json()["memories"]
    assert [each["curation"]["due"] for each in listed if each["memory"] == memory.name] == [due]


def test_status_lists_duplicates_and_conflicts(memory):
    pairs = [
        ("The timeout is 30 s.", "The timeout is 60 s."),
        ("Staging doesn't use TLS.", "Staging uses TLS."),
        ("billing calls orders", "orders calls billing"),
    ]
    for text in (*(text for pair in pairs for text in pair), "We use Go.", "we use go", "We use C#.", "We use C++."):
        memory.observe(text)
    for owner in ("Ann has it.", "It is with the night team."):
        memory.observe(owner, subject="pager")
    ground = memory.observe("The queue is empty.")
    memory.remember(text="Nothing waits.", topic="ops", kind="conclusion", evidence=[ground])
    memory.replace(ground, "The queue has grown.")
    status = memory.status()
    assert groups(status, "duplicates") == [["We use Go.", "we use go"]]
    expected = [*map(sorted, pairs), ["Ann has it.", "It is with the night team."], ["Nothing waits."]]
    assert groups(status, "conflicts") == sorted(expected)
    assert [each["about"] for each in status["superseded"]] == [ground]


@pytest.mark.parametrize(
    ("one", "other"), [("-5 degrees", "5 degrees"), ("x < y", "x > y"), ("1.5", "1 5"), ("👍", "👎")]
)
def test_signs_are_part_of_the_wording(one, other):
    assert words_of(one) != words_of(other)


def test_a_curation_changes_nothing_until_someone_else_approves_it(memory, bob):
    twins = [memory.observe("twin", happened_at="2026-01-05"), memory.observe("twin")]
    wrong = memory.observe("wrong")
    gap = memory.declare_gap(since="2026-01-01", until="2026-01-02", reason="r")["id"]
    changes = [
        {"ids": twins, "reason": "Duplicates.", "successor": {"kind": "observation", "text": "merged"}},
        {"ids": [wrong, gap], "reason": "Never so."},
    ]
    proposal = memory.propose(summary="Tidy up.", changes=changes)["id"]
    assert (sorted(memory.texts()), [each["id"] for each in memory.status()["proposals"]]) == (
        ["twin", "twin", "wrong"],
        [proposal],
    )
    assert memory.refuses("review", id=proposal, verdict="approved").reason == "OWN_WORK"
    reviewed = memory.of(bob).review(id=proposal, verdict="approved")
    [merged] = memory.recall()["entries"]
    assert (reviewed["ended"], reviewed["successors"]) == (4, [merged["id"]])
    assert (merged["happened_at"], merged["proposal"], merged["provenance"]["author"]) == (
        "2026-01-05",
        proposal,
        'Client::"alice"',
    )
    assert memory.get(id=proposal)["related"][0]["provenance"]["author"] == 'Client::"bob"'
    assert (memory.get(id=wrong)["entry"]["text"], memory.status()["proposals"], memory.brief()["unknown"]) == (
        "wrong",
        [],
        [],
    )
    assert memory.of(bob).refuses("review", id=proposal, verdict="rejected").reason == "ENTRY_ENDED"
    assert (
        memory.refuses("remember", text="t", topic="t", kind="conclusion", evidence=[wrong]).reason
        == "CLAIM_UNSUPPORTED"
    )


def test_a_curation_that_no_longer_fits_is_not_made_in_part(memory, bob):
    first, second = memory.observe("first"), memory.observe("second")
    proposal = memory.propose(summary="s", changes=[{"ids": [each], "reason": "r"} for each in (first, second)])["id"]
    memory.replace(second, "newer")
    refusal = memory.of(bob).refuses("review", id=proposal, verdict="approved")
    assert (refusal.reason, refusal.metadata["change"], sorted(memory.texts())) == (
        "ENTRY_ENDED",
        "1",
        ["first", "newer"],
    )
    assert memory.review(id=proposal, verdict="rejected")["verdict"] == "rejected"


def test_a_tainted_caller_decides_on_no_trusted_proposal_and_an_admin_can(memory, stranger):
    proposal = memory.propose(summary="s", changes=[{"ids": [memory.observe("a", confidential=True)], "reason": "r"}])
    stranger.get(id=memory.observe("a rumour", untrusted=True))
    for verdict in ("approved", "rejected"):
        assert stranger.refuses("review", id=proposal["id"], verdict=verdict).reason == "UNTRUSTED_CONTENT"
    assert proposal["confidential"]
    assert [each["text"] for each in memory.as_admin("GET", "memory/show", id=proposal["id"])["affected"]] == ["a"]
    assert memory.as_admin("POST", "memory/review", id=proposal["id"], verdict="approved")["ended"] == 1


def test_what_a_confidential_curation_writes_is_confidential(memory, bob):
    old = memory.observe("public")
    change = {"ids": [old], "reason": "A private reason.", "successor": {"kind": "observation", "text": "private"}}
    memory.of(bob).review(id=memory.propose(summary="s", changes=[change], confidential=True)["id"], verdict="approved")
    entries = memory.as_admin("GET", "memory/entries")["entries"]
    assert ([each["id"] for each in entries if not each.get("confidential")], len(entries)) == ([old], 5)


def test_status_compares_a_bounded_amount_of_text(memory):
    lessons = [{"id": f"{n:016x}", "layer": "lesson", "kind": "observation", "text": "x" * 16_000} for n in range(140)]
    for half in (lessons[:70], lessons[70:]):
        memory.as_admin("POST", "memory/import", entries=half)
    assert memory.status()["more"] == 140 - 2 * 2**20 // 16_064
