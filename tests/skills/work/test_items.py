import json
import time
from concurrent.futures import ThreadPoolExecutor

from a2a.types import SendMessageResponse
from google.protobuf.json_format import ParseDict

from tests.harness.gateway import wait_until
from tests.harness.memory import SECRET, admin, is_tainted, unique, user
from tests.harness.work import refusal

DEFINED = {"title": "t", "requirement": "r", "checks": ["tests"]}


def test_a_requirement_counts_once_someone_else_approves_that_very_one(team):
    item, planner = unique("item"), team.planner
    planner.skill("work.define", item=item, **DEFINED)
    team.first.skill("workers.register", worker=item)
    assert refusal(team.first, "work.claim", item=item, worker=item).metadata == {"state": "proposed"}
    assert refusal(team.first, "context.compile", item=item).reason == "WRONG_WORK_STATE"
    assert refusal(planner, "work.approve", item=item, event=1).reason == "OWN_WORK"
    planner.skill("work.define", item=item, **DEFINED | {"checks": ["other"]})
    assert "event 2" in refusal(team.checker, "work.approve", item=item, event=1).message
    assert {"project": team.project, "item": item, "event": 2} in admin(team.gateway, "GET", "work/awaiting").json()[
        "items"
    ]
    assert admin(team.gateway, "POST", "work/approve", project=team.project, item=item, event=2).status_code == 200
    assert (team.state_of(item)["state"], team.state_of(item)["checks"]) == ("open", {"other": "missing"})


def test_a_worker_cannot_ease_its_own_checks(team, item):
    fence = team.claim(team.first, item)
    team.attest(item)
    event = team.planner.skill("work.define", item=item, **DEFINED | {"checks": ["tests", "review"]})["event"]
    assert team.state_of(item)["checks"] == {"tests": "passed"}
    assert refusal(team.first, "work.approve", item=item, event=event).reason == "OWN_WORK"
    team.checker.skill("work.approve", item=item, event=event)
    assert refusal(team.first, "work.complete", **fence).metadata["missing"] == "tests,review"


def test_of_many_who_claim_at_once_one_holds(team, item):
    workers = [unique("worker") for _ in range(6)]
    for worker in workers:
        team.first.skill("workers.register", worker=worker)
    with ThreadPoolExecutor(6) as pool:
        answers = list(
            pool.map(lambda worker: team.first.try_skill("work.claim", item=item, worker=worker).text, workers)
        )
    assert sum("LEASE_HELD" in each for each in answers) == 5
    assert team.state_of(item)["holder"]["worker"] in workers


def test_every_write_of_an_old_holder_is_fenced_off(team, item):
    old = team.claim(team.first, item, ttl_seconds=0.5, worker="sleeper")
    team.wait_until_open(item)
    late = [
        ("work.checkpoint", old | {"summary": "late"}),
        ("work.capture", old | {"head": ""}),
        ("work.capture", {"item": item, "head": ""}),
        ("work.release", old),
        ("work.complete", old),
        ("records.put", {"collection": "c", "key": item, "value": 1, "fence": old}),
        ("memory.log", {"task": "late", "fence": old}),
    ]
    assert {refusal(team.first, skill, **given).reason for skill, given in late} == {"STALE_FENCE"}
    new = team.claim(team.second, item)
    assert new["token"] > old["token"]
    assert {refusal(team.first, skill, **given).reason for skill, given in late} == {"STALE_FENCE"}
    assert refusal(team.first, "work.checkpoint", **new, summary="a guessed token").reason == "STALE_FENCE"
    assert refusal(team.first, "workers.heartbeat", worker="sleeper").reason == "WORKER_NOT_FOUND"
    assert team.second.skill("records.put", collection="c", key=item, value=2, fence=new) == {"version": 1}


def test_an_items_lease_is_out_of_reach_of_the_lease_skills(team, item):
    token = team.claim(team.first, item)["token"]
    assert refusal(team.first, "leases.release", lease=f"\x01item/{item}", token=token).reason == "INVALID_PARAMS"
    assert refusal(team.first, "leases.release", lease=item, token=token).reason == "STALE_FENCE"


def test_heartbeats_and_checkpoints_extend_a_claim(team, item):
    fence, expiries = team.claim(team.first, item, worker="beating", ttl_seconds=60), []
    for skill, given in (
        ("workers.heartbeat", {"worker": "beating"}),
        ("work.checkpoint", fence | {"summary": "s"}),
    ) * 2:
        team.first.skill(skill, **given)
        expiries.append(team.state_of(item)["holder"]["expires_at"])
    assert expiries == sorted(set(expiries))
    assert team.first.skill("workers.heartbeat", worker="beating")["items"] == [item]


def test_registering_again_leaving_releasing_and_cancelling_each_end_a_claim(team, item):
    endings = [
        lambda fence: team.first.skill("workers.register", worker=item),
        lambda fence: team.first.skill("workers.leave", worker=item),
        lambda fence: team.first.skill("work.release", **fence),
        lambda fence: team.planner.skill("work.cancel", item=item, reason="Not needed."),
    ]
    states = []
    for end in endings:
        fence = team.claim(team.first, item, worker=item)
        end(fence)
        assert refusal(team.first, "memory.log", task="t", fence=fence).reason == "STALE_FENCE"
        states.append(team.state_of(item)["state"])
    assert states == ["open", "open", "open", "cancelled"]
    assert refusal(team.first, "work.claim", item=item, worker=item).metadata == {"state": "cancelled"}


def test_an_item_is_complete_only_with_anothers_evidence_for_each_check_of_this_revision(team):
    item = team.new_item(checks=["tests", "review"])
    assert refusal(team.checker, "work.attest", **team.evidence(item)).reason == "WRONG_WORK_STATE"
    fence = team.claim(team.first, item)

    def lacking():
        return refusal(team.first, "work.complete", **fence).message.rpartition(": ")[2]

    assert refusal(team.first, "work.attest", **team.evidence(item)).reason == "OWN_WORK"
    assert '"tests"' in refusal(team.checker, "work.attest", **team.evidence(item, "test")).message
    team.attest(item, "tests", False)
    assert lacking() == "tests (failed), review (missing)."
    team.attest(item, "tests")
    stale = team.evidence(item, "review")
    team.first.skill("work.capture", **fence, head="a" * 40)
    assert refusal(team.checker, "work.attest", **stale).reason == "WRONG_WORK_STATE"
    team.attest(item, "review")
    assert lacking() == "tests (outdated)."
    team.attest(item, "tests")
    team.first.skill("work.capture", **fence, head="a" * 40)
    team.first.skill("work.complete", **fence)
    assert team.state_of(item)["state"] == "done"
    events = team.planner.skill("work.history", item=item, page_size=2)
    assert [(each["type"], each["provenance"]["author_uid"]) for each in events["events"]] == [
        ("done", team.first.uid),
        ("evidence", team.checker.uid),
    ]
    older = team.planner.skill("work.history", item=item, page_token=events["next_page_token"])
    assert ([each["number"] for each in older["events"]], older["next_page_token"]) == ([7, 6, 5, 4, 3, 2, 1], "")


def test_nobody_who_held_or_comes_to_hold_an_item_gives_its_evidence(team, item):
    team.first.skill("work.release", **team.claim(team.first, item))
    assert refusal(team.first, "work.attest", **team.evidence(item)).reason == "OWN_WORK"
    team.second.skill("work.attest", **team.evidence(item))
    assert "not independent" in refusal(team.second, "work.complete", **team.claim(team.second, item)).message


def test_a_tainted_caller_neither_attests_nor_approves_nor_redefines(team, item):
    tainted, fence = user(team.gateway, team.project), team.claim(team.first, item)
    team.first.skill("work.checkpoint", **fence, summary="From a web page.", untrusted=True)
    tainted.skill("work.get", item=item)
    assert not is_tainted(tainted)
    tainted.skill("work.history", item=item)
    event = team.planner.skill("work.define", item=item, **DEFINED)["event"]
    attempts = [("work.attest", team.evidence(item)), ("work.approve", {"item": item, "event": event})]
    attempts += [("work.define", {"item": item} | DEFINED), ("work.cancel", {"item": item, "reason": "r"})]
    assert {refusal(tainted, skill, **given).reason for skill, given in attempts} == {"UNTRUSTED_CONTENT"}
    tainted.skill("work.define", item=f"{item}-own", **DEFINED)
    unclaimed = team.new_item()
    assert refusal(tainted, "work.capture", item=unclaimed, head="").reason == "UNTRUSTED_CONTENT"
    team.claim(tainted, unclaimed, worker="obey-me")
    tainted.skill("workers.claim_files", worker="obey-me", paths=["obey/me"])
    team.checker.skill("workers.register", worker="bystander")
    readings = [team.checker.skill(skill) for skill in ("work.list", "workers.list")]
    readings += [team.checker.skill("context.compile", item=unclaimed)]
    readings += [team.checker.skill("workers.claim_files", worker="bystander", paths=["*/m?"])]
    assert [each["withheld"] for each in readings[:2]] == [1, 1]
    assert (len(readings[-1]["overlaps"]), "obey" in str(readings), f"{item}-own" in str(readings)) == (1, False, False)
    for caller, worker in ((tainted, "obey-me"), (team.checker, "bystander")):
        caller.skill("workers.leave", worker=worker)
    own = team.state_of(f"{item}-own")
    assert (own["title"], own["untrusted"], is_tainted(team.checker)) == (None, True, False)


def test_secrets_are_refused_and_a_purge_erases_an_event(team, item):
    fence = team.claim(team.first, item)
    assert refusal(team.first, "work.checkpoint", **fence, summary="s", state={"k": SECRET}).reason == "CONTENT_BLOCKED"
    assert refusal(team.first, "work.capture", **fence, head="", diff=f"+{SECRET}").reason == "CONTENT_BLOCKED"
    event = team.first.skill("work.checkpoint", **fence, summary="the code word is platypus")["event"]
    assert admin(team.gateway, "POST", "work/purge", project=team.project, item=item, event=event).status_code == 200
    proposed = team.planner.skill("work.define", item=item, **DEFINED)["event"]
    admin(team.gateway, "POST", "work/purge", project=team.project, item=item, event=proposed)
    assert team.state_of(item)["proposed"] is None
    assert "platypus" not in str([team.first.skill(skill, item=item) for skill in ("work.history", "context.compile")])


def test_lists_show_only_the_items_of_the_project_that_policy_lets_one_see(team, alice, gateway):
    seen, hidden, narrow = team.new_item(), team.new_item(), gateway.add_client("--project", team.project)
    team.claim(team.first, hidden)
    assert gateway.cli("grant", narrow.name, f"workitem:{seen}").code == 0
    gateway.apply_rules(
        f'permit (principal == Client::"{narrow.name}", action, resource == Agent::"store");', narrow.name
    )
    assert [each["item"] for each in narrow.skill("work.list")["items"]] == [seen]
    assert hidden not in str(narrow.skill("workers.list"))
    assert hidden in [each["item"] for each in team.checker.skill("work.list", state="claimed")["items"]]
    assert hidden not in str(team.checker.skill("work.list", state="open"))
    assert refusal(narrow, "work.get", item=hidden).reason == "POLICY_DENIED"
    assert refusal(alice, "work.get", item=seen).reason == "WORK_NOT_FOUND"

    worker = unique("worker")
    team.claim(narrow, seen, worker=worker)
    assert gateway.cli("grant", narrow.name, f"workitem:{seen}", "--remove").code == 0
    before = team.state_of(seen)["holder"]
    narrow.skill("workers.heartbeat", worker=worker)
    assert team.state_of(seen)["holder"] == before


def test_file_claims_report_overlaps_with_other_live_workers(team, alice):
    team.first.skill("workers.register", worker="one", about="a model")
    team.second.skill("workers.register", worker="two")
    alice.skill("workers.register", worker=team.project)
    alice.skill("workers.claim_files", worker=team.project, paths=["**"])
    assert refusal(team.second, "workers.register", worker="one").reason == "WORKER_NAME_TAKEN"
    assert refusal(team.second, "workers.claim_files", worker="one", paths=[]).reason == "WORKER_NOT_FOUND"
    assert refusal(team.first, "workers.claim_files", worker="one", paths=["../x"]).reason == "INVALID_PARAMS"
    assert (
        team.first.skill("workers.claim_files", worker="one", paths=["./src/billing/", "README.md"])["overlaps"] == []
    )
    overlaps = team.second.skill("workers.claim_files", worker="two", paths=["src/**/*.py", "docs/"])["overlaps"]
    assert overlaps == [
        {"yours": "src/**/*.py", "theirs": "src/billing/", "worker": "one", "principal": f'Client::"{team.first.name}"'}
    ]
    assert [each["worker"] for each in team.first.skill("workers.heartbeat", worker="one")["overlaps"]] == ["two"]
    [listed] = [each for each in team.checker.skill("workers.list")["workers"] if each["worker"] == "one"]
    assert (listed["about"], listed["paths"]) == ("a model", ["src/billing/", "README.md"])

    team.second.skill("workers.register", worker="two", ttl_seconds=1)
    assert team.second.skill("workers.claim_files", worker="two", paths=["README.*"])["overlaps"]
    wait_until(lambda: time.sleep(0.2) or not team.first.skill("workers.heartbeat", worker="one")["overlaps"])


def test_a_checkpoint_holds_nothing_that_a_successors_sdk_could_not_read(team, item):
    fence = team.claim(team.first, item)
    for state in ({"n": [10**400]}, json.loads("[" * 17 + "]" * 17)):
        assert "`state`" in refusal(team.first, "work.checkpoint", **fence, summary="s", state=state).message
    team.first.skill("work.checkpoint", **fence, summary="s", state=json.loads('{"a":' * 16 + "1" + "}" * 16))
    ParseDict(team.first.try_skill("context.compile", item=item).json()["result"], SendMessageResponse())


def test_history_is_paged_by_size_too(team, item):
    for letter in "abc":
        team.planner.skill("work.capture", item=item, head="", diff=f"{letter} " * 300_000)
    page = team.planner.skill("work.history", item=item)
    assert ([each["number"] for each in page["events"]], page["next_page_token"]) == ([5, 4], "3")
