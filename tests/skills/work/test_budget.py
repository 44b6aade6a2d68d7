import html
import re

from tests.harness.memory import admin, unique
from tests.harness.oauth import Browser
from tests.harness.work import refusal

DEFINED = {"title": "t", "requirement": "r", "checks": ["tests"]}


def test_an_item_that_has_spent_its_budget_is_not_claimed_until_that_is_raised(team):
    item, worker, project = team.new_item(budget={"usd": 1}), unique("worker"), ("--project", team.project)
    fence = team.claim(team.first, item)
    for unit in ("usd", "USD"):
        saved = team.first.skill("work.checkpoint", **fence, summary="Costly.", spent={unit: 50, "hours": 1})
        assert saved["budget_exhausted"] == ["usd"]
    totals = {"budget": {"usd": 1}, "spent": {"usd": 100}, "budget_exhausted": ["usd"]}
    [listed] = [each for each in team.second.skill("work.list")["items"] if each["item"] == item]
    assert listed.items() >= totals.items()
    assert team.state_of(item).items() >= totals.items()
    pieces = {each["type"]: each["content"] for each in team.second.skill("context.compile", item=item)["pieces"]}
    assert (pieces["budget"]["left"], pieces["ownership"]["budget_exhausted"]) == ({"usd": -99}, ["usd"])
    for command in (("list",), ("show", item)):
        assert "100 of 1 usd, 2 hours (exhausted)" in team.gateway.cli("work", *command, *project).out
    with Browser(team.gateway) as browser:
        browser.submit(browser.get(team.gateway.cli("console", "--json").json["url"]))
        listing = browser.get("/console/work", params={"project": team.project}).text
        page = browser.get(html.unescape(re.search(rf'href="([^"]*{item}[^"]*)"', listing)[1])).text
    assert all(re.search("100 of 1 <bdi>usd</bdi>.*>exhausted<", each) for each in (listing, page))
    team.first.skill("work.release", **fence)

    team.second.skill("workers.register", worker=worker)
    event = team.planner.skill("work.define", item=item, **DEFINED, budget={"usd": 101})["event"]
    refused = refusal(team.second, "work.claim", item=item, worker=worker)
    assert (refused.reason, refused.metadata) == ("BUDGET_EXHAUSTED", {"units": "usd"})
    assert "100 of 1 usd" in refused.message
    team.checker.skill("work.approve", item=item, event=event)
    assert team.second.skill("work.claim", item=item, worker=worker)["token"] > fence["token"]


def test_a_claim_is_renewed_only_while_there_is_budget_and_its_holder_can_still_complete(team):
    item, worker = team.new_item(budget={"usd": 2, "gpu": 0}), unique("worker")
    fence = team.claim(team.first, item, worker=worker)

    def is_renewed():
        before = team.state_of(item)["holder"]["expires_at"]
        told = team.first.skill("workers.heartbeat", worker=worker).get("budget_exhausted", [])
        return team.state_of(item)["holder"]["expires_at"] > before, told

    assert "budget_exhausted" not in team.first.skill("work.checkpoint", **fence, summary="Half.", spent={"usd": 1})
    assert is_renewed() == (True, [])
    team.first.skill("work.checkpoint", **fence, summary="All.", spent={"usd": 1})
    assert is_renewed() == (False, [item])
    team.attest(item)
    team.first.skill("work.complete", **fence, summary="Done.")
    assert team.state_of(item)["state"] == "done"


def test_a_purge_of_the_requirement_does_not_lift_the_budget(team):
    item = team.new_item(budget={"usd": 1})
    team.first.skill("work.checkpoint", **team.claim(team.first, item), summary="All.", spent={"usd": 1})
    assert admin(team.gateway, "POST", "work/purge", item=item, event=1, project=team.project).status_code == 200
    assert team.state_of(item)["budget_exhausted"] == ["usd"]
