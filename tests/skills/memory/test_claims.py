from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness.gateway import wait_until
from tests.harness.memory import SECRET, Memory, declare, unique, user
from tests.harness.tools import call_tool, refusal_of


def test_an_observation_stands_alone_and_has_the_author_that_the_gateway_saw(memory, alice):
    entry = memory.get(id=memory.observe("Staging runs Postgres 16."))["entry"]
    assert (entry["layer"], entry["kind"], entry["topic"]) == ("knowledge", "observation", "ops")
    provenance = entry["provenance"]
    assert (provenance["author"], provenance["author_uid"]) == ('Client::"alice"', alice.uid)
    assert provenance["trust"] == "authenticated"
    assert provenance["decision_id"] in [record["id"] for record in alice.gateway.audit(20)]
    assert "happened_at" not in entry


@pytest.mark.parametrize(
    "forged", [{"author": "bob"}, {"provenance": {}}, {"recorded_at": "2020-01-01"}, {"id": "0" * 16}]
)
def test_a_writer_cannot_set_what_the_gateway_does(memory, forged):
    assert memory.refuses("remember", text="x", topic="t", kind="observation", **forged).reason == "INVALID_PARAMS"


def test_a_conclusion_needs_evidence_that_exists(memory, alice):
    claim = {"text": "The disk is too small.", "topic": "ops", "kind": "conclusion"}
    elsewhere = Memory(alice, unique("other")).observe("The disk filled up.")
    gap = memory.declare_gap(since="2026-04-01", until="2026-04-30", reason="Down.")["id"]
    for evidence in ([], [gap], ["0" * 16], [elsewhere], ["trust me"], ["no/such.md#L1-L2"]):
        refusal = memory.refuses("remember", **claim, evidence=evidence)
        assert (refusal.reason, refusal.metadata["missing"]) == ("CLAIM_UNSUPPORTED", "evidence")
    assert memory.texts() == []
    seen = memory.observe("The disk filled up.")
    assert memory.get(id=memory.remember(**claim, evidence=[seen])["id"])["entry"]["evidence"] == [seen]


def test_a_rule_is_refused_with_all_that_it_lacks(memory):
    rule = {"text": "Friday deploys fail.", "topic": "ops", "kind": "rule"}
    first = memory.observe("The deploy broke login.", happened_at="2026-03-06", source="ticket 1")
    second = memory.log(task="Roll back the deploy", happened_at="2026-03-13")["id"]
    assert memory.refuses("remember", **rule).metadata["missing"] == "two_independent_events,confidence"
    assert memory.refuses("remember", **rule, evidence=[first, second]).metadata["missing"] == "confidence"
    dependent = [
        first,
        memory.observe("the deploy broke LOGIN", happened_at="2026-03-20"),
        memory.observe("Login was down.", happened_at="2026-03-06"),
        memory.observe("Sign-in failed.", source="Ticket 1"),
        memory.observe("Users were locked out.", evidence=[first]),
        memory.remember(text="Deploys are risky.", topic="ops", kind="conclusion", evidence=[second])["id"],
        memory.learn(correction="It broke.", rule="Test login.", tags=["t"], evidence=[first])["id"],
    ]
    for other in dependent:
        refusal = memory.refuses("remember", **rule, evidence=[first, other], confidence=0.7)
        assert refusal.metadata["missing"] == "two_independent_events"
    kept = memory.remember(**rule, evidence=[first, second], confidence=0.7)
    assert memory.get(id=kept["id"])["entry"]["confidence"] == 0.7


def test_a_lessons_correction_is_its_first_event(memory):
    lesson = {"correction": "The migration locked the table.", "rule": "Index concurrently.", "tags": ["db"]}
    entry = memory.get(id=memory.learn(**lesson)["id"])["entry"]
    assert (entry["kind"], entry["text"], entry["correction"]) == ("conclusion", lesson["rule"], lesson["correction"])
    as_rule = lesson | {"kind": "rule", "confidence": 0.9}
    assert memory.refuses("learn", **as_rule, evidence=[entry["id"]]).reason == "CLAIM_UNSUPPORTED"
    memory.learn(**as_rule, evidence=[memory.observe("An index build stalled orders.")])
    assert memory.refuses("learn", **lesson | {"tags": []}).reason == "INVALID_PARAMS"


def test_superseding_keeps_the_old_claim_with_its_time_and_logs_the_conflict_in_the_same_commit(memory):
    old = memory.observe("Postgres 16", happened_at="2026-01-10", tags=["db"])
    new = memory.replace(old, "Postgres 17")
    got, successor = memory.get(id=old), memory.get(id=new)["entry"]
    held = [got["entry"][name] for name in ("text", "happened_at", "held_until", "superseded_by")]
    assert held == ["Postgres 16", "2026-01-10", "2026-06-01", new]
    [conflict] = got["related"]
    assert (conflict["layer"], conflict["text"], conflict["successor"]) == ("conflict", "It changed.", new)
    assert conflict["provenance"] == successor["provenance"]
    assert (successor["topic"], successor["tags"], successor["replaces"]) == ("ops", ["db"], [old])
    assert (memory.texts(), memory.texts(superseded=True)) == (["Postgres 17"], ["Postgres 17", "Postgres 16"])
    held_at = {day: memory.texts(held_at=day) for day in ("2026-01-09", "2026-05-31", "2026-06-01")}
    assert held_at == {"2026-01-09": [], "2026-05-31": ["Postgres 16"], "2026-06-01": ["Postgres 17"]}


@pytest.mark.parametrize("left_out", ["date", "reason", "successor"])
def test_superseding_needs_a_date_a_reason_and_a_successor(memory, left_out):
    whole = {"date": "2026-06-01", "reason": "Changed.", "successor": {"kind": "observation", "text": "b"}}
    given = {name: value for name, value in whole.items() if name != left_out}
    assert left_out in memory.refuses("supersede", id=memory.observe("a"), **given).message


def test_a_refused_supersession_changes_nothing(memory):
    old, log = memory.observe("a", happened_at="2026-03-01"), memory.log(task="t")["id"]
    good = {"id": old, "date": "2026-06-01", "reason": "r", "successor": {"kind": "observation", "text": "b"}}
    for change, reason in [
        ({"date": "2026-02-28"}, "INVALID_PARAMS"),
        ({"date": "2999-01-01"}, "INVALID_PARAMS"),
        ({"date": "2026-02-30"}, "INVALID_PARAMS"),
        ({"reason": " "}, "INVALID_PARAMS"),
        ({"successor": old}, "INVALID_PARAMS"),
        ({"successor": log}, "ENTRY_NOT_FOUND"),
        ({"id": log}, "ENTRY_NOT_FOUND"),
        ({"successor": {"kind": "conclusion", "text": "b"}}, "CLAIM_UNSUPPORTED"),
    ]:
        assert memory.refuses("supersede", **good | change).reason == reason
    assert (memory.texts(layer="knowledge"), memory.texts(layer="conflict")) == (["a"], [])


def test_of_many_who_supersede_one_claim_at_once_one_succeeds(memory, alice):
    old, successor = memory.observe("a"), {"kind": "observation", "text": "b"}
    given = {"memory": memory.name, "id": old, "date": "2026-06-01", "reason": "r", "successor": successor}
    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda _: call_tool(alice, "memory.supersede", given), range(6)))
    assert sorted(map(str, map(refusal_of, answers))) == ["ENTRY_ENDED"] * 5 + ["None"]
    assert memory.texts() == ["b"]


def test_when_it_happened_and_when_it_was_recorded_are_asked_apart(memory):
    memory.observe("in march", happened_at="2026-03-01T23:30:00-05:00")
    between = memory.remember(text="in january", topic="t", kind="observation", happened_at="2026-01-01")
    memory.replace(between["id"], "in june")
    assert memory.texts(happened_since="2026-03-02", happened_until="2026-03-02") == ["in march"]
    assert memory.texts(recorded_until="2026-03-02") == []
    assert memory.texts(recorded_since=between["recorded_at"]) == ["in june"]
    known_then = memory.recall(recorded_until=between["recorded_at"])["entries"]
    assert [(entry["text"], entry.get("held_until")) for entry in known_then] == [
        ("in march", None),
        ("in january", None),
    ]


def test_confirming_an_old_event_does_not_make_it_newer(memory, bob):
    old, _ = memory.observe("old", happened_at="2025-01-01"), memory.observe("new", happened_at="2026-01-01")
    before = memory.get(id=old)["entry"]
    memory.of(bob).confirm(id=old, text="Checked again.")
    assert memory.get(id=old)["entry"] == before | {"confirmations": 1}
    assert (memory.texts(), memory.texts(happened_since="2025-06-01")) == (["new", "old"], ["new"])


def test_recall_filters_and_pages(memory, bob):
    for number in range(5):
        memory.observe(
            str(number), topic="Even" if number % 2 == 0 else "odd", happened_at="2026-01-01", tags=[f"T{number}"]
        )
    memory.of(bob).log(task="bob's", done=["a"], decided=["b"], open=["c"], contributors=["alice"])
    assert (memory.texts(topic="even"), memory.texts(tag="t3")) == (["4", "2", "0"], ["3"])
    [log] = memory.recall(author="bob")["entries"]
    assert [log[name] for name in ("done", "decided", "open", "contributors")] == [["a"], ["b"], ["c"], ["alice"]]
    seen, token = [], ""
    for _ in range(3):
        page = memory.recall(page_size=2, page_token=token)
        seen, token = seen + [entry["text"] for entry in page["entries"]], page["next_page_token"]
    assert (seen, token) == (["bob's", "4", "3", "2", "1", "0"], "")


def test_knowledge_keeps_to_its_budget_and_can_still_shrink(memory, stranger, gateway):
    declare(gateway, f"default/{memory.name}", knowledge_bytes=400)
    stranger.observe("u" * 300, untrusted=True)
    large = memory.observe("x" * 300)
    refusal = memory.refuses("remember", text="y" * 50, topic="ops", kind="observation")
    assert (refusal.reason, refusal.metadata) == ("KNOWLEDGE_FULL", {"used": "367", "budget": "400"})
    memory.learn(correction="c" * 500, rule="Lessons have no budget.", tags=["t"])
    memory.replace(large, "x")
    memory.observe("y" * 50)


def test_an_entry_is_bounded(memory):
    refusal = memory.refuses("log", task="t", done=["x" * 9000] * 2)
    assert (refusal.reason, refusal.metadata["limit"]) == ("TOO_LARGE", "entry_bytes")


def test_a_retry_writes_once(memory):
    first = memory.log(task="once", idempotency_key=memory.name)
    assert (memory.log(task="once", idempotency_key=memory.name), memory.texts()) == (first, ["once"])


def test_a_write_can_be_fenced(memory, alice):
    fence = {"lease": memory.name, "token": alice.skill("leases.acquire", lease=memory.name, ttl_seconds=60)["token"]}
    memory.log(task="in time", fence=fence)
    alice.skill("leases.release", **fence)
    assert memory.refuses("log", task="late", fence=fence).reason == "STALE_FENCE"
    assert memory.refuses("note", run="r", text="late", fence=fence).reason == "STALE_FENCE"
    assert memory.texts() == ["in time"]


def test_notes_are_one_runs_own_and_expire_and_move_nowhere(memory, bob):
    memory.note(run="one", text="zebra stays")
    memory.note(run="one", text="zebra goes", ttl_seconds=0.2)
    memory.note(run="one", text="zebra stays too")
    wait_until(
        lambda: [note["text"] for note in memory.notes(run="one")["notes"]] == ["zebra stays", "zebra stays too"]
    )
    token = memory.notes(run="one", page_size=1)["next_page_token"]
    assert [note["text"] for note in memory.notes(run="one", page_token=token)["notes"]] == ["zebra stays too"]
    assert memory.notes(run="two")["notes"] == memory.of(bob).notes(run="one")["notes"] == []
    assert memory.found("zebra") == memory.texts() == memory.as_admin("GET", "memory/entries")["entries"] == []
    assert memory.refuses("note", run="one", text="t", ttl_seconds=10**9).metadata["limit"] == "note_seconds"


def test_projects_are_apart(memory, gateway):
    entry, abroad = memory.observe("ours alone"), memory.of(user(gateway, "elsewhere"))
    assert abroad.texts() == abroad.found("ours") == []
    assert abroad.refuses("get", id=entry).reason == abroad.refuses("confirm", id=entry).reason == "ENTRY_NOT_FOUND"


@pytest.mark.parametrize(
    ("verb", "given"),
    [
        ("note", {"run": "r", "text": SECRET}),
        ("log", {"task": "t", "decided": [f"use {SECRET}"]}),
        ("remember", {"text": "t", "topic": "t", "kind": "observation", "source": f"https://a.example/?t={SECRET}"}),
        ("remember", {"text": f"{SECRET[:9]}\U000e0041{SECRET[9:]}", "topic": "t", "kind": "observation"}),
        ("learn", {"correction": SECRET, "rule": "r", "tags": ["t"]}),
        ("declare_gap", {"since": "2026-01-01", "until": "2026-01-02", "reason": SECRET}),
        ("propose", {"summary": SECRET, "changes": []}),
    ],
)
def test_a_secret_is_refused_and_not_repeated(memory, verb, given):
    refusal = memory.refuses(verb, **given)
    assert (refusal.reason, refusal.metadata["check"]) == ("CONTENT_BLOCKED", "secrets")
    assert SECRET[9:] not in repr(refusal)


def test_an_event_and_its_rewording_are_one(memory):
    first = memory.observe("The deploy broke login.")
    evidence = [first, memory.replace(memory.replace(first, "Login broke."), "Sign-in broke.")]
    refusal = memory.refuses("remember", text="t", topic="t", kind="rule", confidence=1, evidence=evidence)
    assert refusal.metadata["missing"] == "two_independent_events"


@pytest.mark.parametrize("began", [{"happened_at": "2026-01-10"}, {}], ids=str)
@pytest.mark.parametrize("how", ["date", "successor's date", "no date", "by id"])
def test_at_any_time_either_a_claim_or_its_successor_held(memory, bob, began, how):
    change = {
        "ids": [memory.observe("old", **began)],
        "reason": "r",
        "successor": {"kind": "observation", "text": "new"},
    }
    if how == "by id":
        change["successor"] = memory.observe("new", happened_at="2026-09-01")
    if how == "successor's date":
        change["successor"]["happened_at"] = "2026-06-01"
    elif how != "no date":
        change["date"] = "2026-06-01"
    memory.of(bob).review(id=memory.propose(summary="s", changes=[change])["id"], verdict="approved")
    held = [memory.texts(held_at=day) for day in ("2026-02-01", "2026-08-01", "2999-01-01")]
    assert held == [["old"], ["old" if how == "no date" else "new"], ["new"]]


def test_a_purged_entry_keeps_its_place_in_history(memory):
    old = memory.observe("old")
    confirmation, new = memory.confirm(id=old, text="Seen.")["id"], memory.replace(old, "new", "2026-06-01T10:00:00Z")
    before = memory.get(id=old)["entry"]
    for each in (confirmation, f"{old}-end"):
        memory.as_admin("POST", "memory/purge", id=each)
    got = memory.get(id=old)
    assert (got["entry"], before["superseded_by"]) == (before, new)
    assert [(each["purged"], each["about"], "text" in each) for each in got["related"]] == [(True, old, False)] * 2
    entries = memory.as_admin("GET", "memory/entries")["entries"]
    assert Memory(memory.caller, unique("copy")).as_admin("POST", "memory/import", entries=entries)["added"] == 4


def test_a_mistake_is_named_in_plain_words(memory):
    claim = {"text": "t", "topic": "t", "kind": "observation"}
    assert (
        "Expected one word, such as code-review - at `$.tags[0]`"
        in memory.refuses("remember", **claim, tags=["a b"]).message
    )
    assert "with its zone" in memory.refuses("remember", **claim, happened_at="2026-03-02T14:30").message


def test_a_successor_begins_on_the_date_of_its_conflict_whenever_its_event_was(memory):
    memory.declare_gap(since="2026-03-01", until="2026-03-05", reason="Down.")

    def successor(date, happened_at):
        new = {"kind": "observation", "text": "b", "happened_at": happened_at}
        return memory.supersede(id=memory.observe("a"), date=date, reason="r", successor=new)["id"]

    assert memory.get(id=successor("2026-02-01", "2026-06-01"))["unknown"]
    change = {
        "id": successor("2026-06-01", "2026-01-15"),
        "reason": "r",
        "successor": {"kind": "observation", "text": "c"},
    }
    assert "began to hold, 2026-06-01" in memory.refuses("supersede", **change, date="2026-03-01").message


def test_an_imported_rule_needs_events_too(memory):
    seen = memory.observe("It broke.")
    rule = {"id": "0" * 16, "layer": "knowledge", "kind": "rule", "topic": "t", "text": "t", "confidence": 1}
    rule["evidence"] = [seen, memory.confirm(id=seen, text="Yes.")["id"]]
    [problem] = memory.as_admin("POST", "memory/import", entries=[rule])["problems"]
    assert problem["reason"] == "CLAIM_UNSUPPORTED"
