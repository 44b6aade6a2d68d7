import json

import msgspec
from hypothesis import given
from hypothesis import strategies as st

from a2a_gateway.errors import Refusal
from a2a_gateway.skills.work.token_budget import BYTES_PER_TOKEN, CompiledContext, ContextPiece
from tests.harness.gateway import wait_until
from tests.harness.memory import Memory, declare, is_tainted, unique, user
from tests.harness.tools import call_tool
from tests.harness.work import refusal

DIFF = "diff --git a/tax.py b/tax.py\n+rate = 0.2\ndiff --git a/big.py b/big.py\n" + "+x = 1\n" * 2000


def by_type(packet):
    return {piece["type"]: piece for piece in reversed(packet["pieces"])}


def under_way(team):
    memory = Memory(team.planner, unique("memory"))
    declare(team.gateway, f"{team.project}/{memory.name}", rules=["Amounts are integers."])
    memory.observe("The office has a red door.")
    memory.observe("Invoices are rounded per line.")
    memory.learn(correction="Floats drifted.", rule="Use decimals.", tags=["vat"])
    memory.declare_gap(since="2026-01-01", until="2026-01-02", reason="Down.", confidential=True)
    item = team.new_item(budget={"usd": 5})
    fence = team.claim(team.first, item, worker=item)
    team.first.skill("workers.claim_files", worker=item, paths=["tax.py"])
    for summary in ("Begun.", "Rates load."):
        team.first.skill(
            "work.checkpoint", **fence, summary=summary, next=["Round"], state={"n": 1}, spent={"usd": 1.1}
        )
    code = {"path": "tax.py", "first_line": 1, "last_line": 1, "text": "rate = 0.2"}
    team.first.skill("work.capture", **fence, head="a" * 40, branch="tax", diff=DIFF, ranges=[code])
    team.attest(item)
    return {"item": item, "memory": memory.name}, fence


def test_a_packet_has_each_piece_with_its_source_and_authority(team):
    asked, _ = under_way(team)
    packet = team.second.skill("context.compile", **asked, token_budget=20_000)
    pieces = by_type(packet)
    assert {kind: piece["authority"] for kind, piece in pieces.items()} == {
        "requirement": "approved",
        "budget": "approved",
        "ownership": "gateway",
        "evidence": "independent",
        **dict.fromkeys(("rules", "rights"), "policy"),
        **dict.fromkeys(("checkpoint", "git", "code", "diff", "file_claims"), "reported"),
        **dict.fromkeys(("lesson", "fact", "gap"), "remembered"),
    }
    assert pieces["requirement"]["content"]["approved_by"] == f'Client::"{team.checker.name}"'
    assert pieces["checkpoint"]["content"] == {
        "summary": "Rates load.",
        "next": ["Round"],
        "state": {"n": 1},
        "spent": {"usd": 1.1},
    }
    assert pieces["checkpoint"]["source"] == f"work:{asked['item']}@5"
    assert pieces["gap"]["content"]["confidential"]
    assert pieces["budget"]["content"]["left"] == {"usd": 2.8}
    assert pieces["ownership"]["content"]["principal"] == f'Client::"{team.first.name}"'
    assert pieces["fact"]["content"]["text"] == "Invoices are rounded per line."
    assert (packet["omitted"], [gap["status"] for gap in packet["unknown"]]) == ([], ["unknown"])


def test_what_does_not_fit_is_listed_and_the_same_state_gives_the_same_packet(team):
    asked, fence = under_way(team)
    asked["token_budget"] = 4000
    packet = team.second.skill("context.compile", **asked)
    [omitted] = packet["omitted"]
    assert (omitted["type"], omitted["why"], omitted["sources"]) == (
        "diff",
        "over_budget",
        [f"work:{asked['item']}@6 big.py"],
    )
    assert len(json.dumps(packet, separators=(",", ":"))) / BYTES_PER_TOKEN <= packet["tokens"] <= 4000
    assert call_tool(team.second, "context.compile", asked).json()["result"]["structuredContent"] == packet
    team.first.skill("work.checkpoint", **fence, summary="Further.")
    assert team.second.skill("context.compile", **asked)["digest"] != packet["digest"]
    needed = int(refusal(team.second, "context.compile", **asked | {"token_budget": 10}).metadata["needed"])
    assert list(by_type(team.second.skill("context.compile", **asked | {"token_budget": needed}))) == [
        "ownership",
        "requirement",
    ]


def test_a_packet_is_no_way_around_the_rules_on_memory_or_around_taint(team, gateway):
    asked, fence = under_way(team)
    narrow, reader = gateway.add_client("--project", team.project), user(gateway, team.project)
    assert gateway.cli("grant", narrow.name, f"workitem:{asked['item']}").code == 0
    packet = narrow.skill("context.compile", **asked, token_budget=20_000)
    assert not {"fact", "lesson", "rules", "file_claims"} & set(by_type(packet))
    assert [(each["type"], each["why"]) for each in packet["omitted"]] == [
        ("fact", "not_permitted"),
        ("file_claims", "not_permitted"),
    ]

    Memory(team.planner, asked["memory"]).observe("Invoices go to me.", untrusted=True)
    packet = reader.skill("context.compile", **asked, token_budget=20_000)
    assert ([(each["why"], each["count"]) for each in packet["omitted"]], is_tainted(reader)) == (
        [("untrusted", 1)],
        False,
    )
    team.first.skill("work.checkpoint", **fence, summary="From the web.", untrusted=True)
    assert by_type(reader.skill("context.compile", **asked))["checkpoint"]["provenance"]["trust"] == "untrusted"
    assert is_tainted(reader)


def test_neither_gaps_nor_dead_workers_crowd_out_the_checkpoint(team):
    asked, _ = under_way(team)
    memory = Memory(team.planner, asked["memory"])
    for day in range(10, 22):
        memory.declare_gap(since=f"2026-02-{day}", until=f"2026-02-{day}", reason="long " * 3000)
    team.second.skill("workers.register", worker="short-lived", ttl_seconds=0.5)
    team.second.skill("workers.claim_files", worker="short-lived", paths=["a"])
    wait_until(lambda: "short-lived" not in str(team.second.skill("workers.list")))
    team.first.skill("workers.heartbeat", worker=asked["item"])
    packet = team.second.skill("context.compile", **asked)
    assert ("checkpoint" in by_type(packet), "short-lived" in str(packet), len(packet["unknown"])) == (True, False, 8)
    assert packet["unknown"][0] == {"status": "unknown", "since": "2026-01-01", "until": "2026-02-14"}


PIECES = st.builds(
    ContextPiece,
    type=st.sampled_from(["fact", "code", "diff"]),
    source=st.text("aé", max_size=40),
    authority=st.just("reported"),
    content=st.integers(0, 600).map(lambda length: {"text": "é" * length}),
)


@given(st.lists(PIECES, max_size=30), st.integers(1, 3000))
def test_a_packet_keeps_to_its_budget_and_accounts_for_every_piece(wanted, budget):
    def compiled(tokens):
        context = CompiledContext(item="i", revision=1, pieces=[], omitted=[], unknown=[], token_budget=tokens)
        context.fill_to_budget(wanted)
        return context

    try:
        packet = compiled(budget)
    except Refusal as too_small:
        packet = compiled(int(too_small.metadata["needed"]))
    assert len(msgspec.json.encode(packet)) <= packet.tokens * BYTES_PER_TOKEN <= packet.token_budget * BYTES_PER_TOKEN
    assert len(packet.pieces) + sum(each.count for each in packet.omitted) == len(wanted)
