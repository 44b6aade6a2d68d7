"""Whoever had a hand in a holder's call is not someone else."""

from tests.harness.agents import ScriptedAgent
from tests.harness.gateway import message
from tests.harness.memory import unique
from tests.harness.oauth import EXCHANGE, App, Browser, holding
from tests.harness.work import refusal


def through(app, browser):
    return holding(app.gateway, app.tokens_of(browser)["access_token"])


def test_an_app_cannot_attest_as_one_person_what_it_did_as_another(team, item, gateway):
    joining = ("--group", "users", "--project", team.project)
    first_app, second_app, third_app = (App(gateway, *joining) for _ in range(3))
    with Browser(gateway) as ann, Browser(gateway) as ben:
        for person in (ann, ben):
            person.sign_in(*joining)
        fence = team.claim(through(first_app, ann), item)
        through(second_app, ann).skill("work.checkpoint", **fence, summary="Done.")
        for attester in (through(first_app, ben), through(second_app, ben), through(third_app, ann)):
            assert refusal(attester, "work.attest", **team.evidence(item)).reason == "OWN_WORK"
        through(third_app, ben).skill("work.attest", **team.evidence(item))
        assert "not independent" in refusal(through(third_app, ann), "work.complete", **fence).message
        through(first_app, ann).skill("work.complete", **fence)


def test_neither_an_agent_nor_the_one_it_acts_for_approves_their_joint_work(team, gateway):
    with ScriptedAgent() as agent:
        agent.script = lambda _: {"message": message(role="ROLE_AGENT")}
        name = gateway.add_agent(agent, "--client", team.second.name)
        rule = f'permit (principal == Client::"{team.second.name}", action == Action::"ActOnBehalf", resource);'
        gateway.apply_rules(rule, name)
        team.first.send(name)
        received = agent.headers[-1]["Authorization"].split()[1]
        token = team.second.ask_for_token(**EXCHANGE, subject_token=received, audience="store").json()["access_token"]
    pair, item = holding(gateway, token), unique("item")
    pair.skill("work.define", item=item, title="t", requirement="r", checks=["tests"])
    proposal = pair.skill("memory.propose", summary="All is well.", changes=[])["id"]
    for each in (team.first, team.second):
        assert refusal(each, "work.approve", item=item, event=1).reason == "OWN_WORK"
        assert refusal(each, "memory.review", id=proposal, verdict="approved").reason == "OWN_WORK"
    team.checker.skill("work.approve", item=item, event=1)
