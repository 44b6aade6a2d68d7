from tests.harness.memory import Memory, admin
from tests.harness.work import Team, refusal


def test_a_restore_ends_claims_and_brings_back_nothing_that_was_purged(stopped, tmp_path):
    team = Team(stopped)
    memory, project = Memory(team.planner, "main"), {"project": team.project}
    stopped.start()
    claim, item = memory.observe("the code word is okapi"), team.new_item()
    team.planner.skill("work.define", item="draft", title="t", requirement="okapi", checks=["tests"])
    fence = team.claim(team.first, item)
    snapshot = stopped.home / "data/snapshots" / stopped.cli("store", "snapshot", "--json").json["file"]
    memory.as_admin("POST", "memory/purge", id=claim, **project)
    assert admin(stopped, "POST", "work/purge", item="draft", event=1, **project).status_code == 200
    memory.observe("okapi, and lost")
    assert memory.found("okapi") == ["okapi, and lost"]
    stopped.stop()
    assert stopped.cli("store", "restore", "--snapshot", snapshot).code == 0
    stopped.start()
    planner, checker, first = (each.with_token() for each in (team.planner, team.checker, team.first))
    memory = memory.of(planner)

    assert memory.texts() == memory.found("okapi") == memory.section("knowledge").get("entries", []) == []
    successor = {"kind": "observation", "text": "t"}
    assert (
        memory.refuses("supersede", id=claim, date="2026-06-01", reason="r", successor=successor).reason
        == "ENTRY_ENDED"
    )
    assert stopped.cli("memory", "export", tmp_path / "export", "--project", team.project).code == 0
    assert refusal(checker, "work.approve", item="draft", event=1).reason == "WRONG_WORK_STATE"
    assert refusal(first, "work.checkpoint", **fence, summary="late").reason == "STALE_FENCE"
    [ownership] = [
        each for each in checker.skill("context.compile", item=item)["pieces"] if each["type"] == "ownership"
    ]
    assert ownership["content"]["held_until"] is None
