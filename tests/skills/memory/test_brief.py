from tests.harness.gateway import reason_of
from tests.harness.memory import Memory, declare, texts_in, unique
from tests.harness.tools import call_tool

ORDER = ["description", "working_rules", "rights", "knowledge", "recent_days", "lessons", "shared_rules"]


def test_a_brief_has_its_sections_in_a_fixed_order_over_both_protocols(memory, alice, gateway):
    assert ([section["name"] for section in memory.brief()["sections"]], memory.brief()["is_empty"]) == (ORDER, True)
    declare(gateway, f"default/{memory.name}", description="Billing.", rules=["Never deploy on Fridays."])
    memory.replace(memory.observe("old", topic="zoo"), "z")
    memory.observe("a", topic="Apples")
    brief = memory.brief()
    assert call_tool(alice, "memory.brief", {"memory": memory.name}).json()["result"]["structuredContent"] == brief
    sections = {section["name"]: section for section in brief["sections"]}
    assert (list(sections), brief["is_empty"]) == (ORDER, False)
    assert (sections["description"]["lines"], sections["working_rules"]["lines"]) == (
        ["Billing."],
        ["Never deploy on Fridays."],
    )
    assert texts_in(sections["knowledge"]) == ["a", "z"]


def test_recent_days_are_the_last_that_have_trusted_logs(memory, bob):
    for day in ("01", "05", "09"):
        memory.log(task=f"alice {day}", happened_at=f"2026-02-{day}T10:00:00Z")
    memory.of(bob).log(task="bob 09", happened_at="2026-02-09T11:00:00Z")
    for day in ("10", "11"):
        memory.log(task="noise", happened_at=f"2026-02-{day}", untrusted=True)
    section = memory.section("recent_days")
    assert (texts_in(section), section["withheld"]) == (["alice 05", "alice 09", "bob 09"], 2)
    assert texts_in(memory.section("recent_days", days=1)) == ["alice 09", "bob 09"]
    assert texts_in(memory.section("recent_days", days=0)) == []


def test_lessons_are_found_by_their_tags(memory):
    for rule, tags in (
        ("both", ["Migrations", "postgres"]),
        ("one", ["postgres"]),
        ("ci", ["ci-cache"]),
        ("css", ["css"]),
    ):
        memory.learn(correction="c", rule=rule, tags=tags)
    assert texts_in(memory.section("lessons", task="Write a migration for Postgres.")) == ["both", "one"]
    assert texts_in(memory.section("lessons", task="Clear the CI-cache", tags=["css"])) == ["css", "ci"]
    assert texts_in(memory.section("lessons", task="Something else")) == []
    assert texts_in(memory.section("lessons")) == ["css", "ci", "one", "both"]
    untagged = {"id": "0" * 16, "layer": "lesson", "kind": "observation", "text": "imported"}
    memory.as_admin("POST", "memory/import", entries=[untagged])
    assert texts_in(memory.section("lessons", task="Fix the CSS")) == ["css", "imported"]


def test_rights_and_gates_follow_the_live_policy(gateway, echo):
    caller, name = gateway.add_client(), unique("memory")
    memory, who, where = Memory(caller, name), f'Client::"{caller.name}"', f'Memory::"default/{name}"'
    reading = f'permit (principal == {who}, action == Action::"memory.brief", resource == {where});'
    gateway.apply_rules(reading, name)
    on_the_store = {"resource": 'Agent::"store"', "allowed": ["tools.search", "tools.describe"]}
    assert memory.section("rights")["rights"] == [{"resource": where, "allowed": ["memory.brief"]}, on_the_store]
    assert reason_of(caller.try_skill("memory.brief")) == memory.refuses("log", task="t").reason == "POLICY_DENIED"

    gateway.write_rules(
        f"""{reading}
        permit (principal == {who}, action == Action::"memory.remember", resource == {where})
        when {{ context.approved }};
        permit (principal == {who}, action, resource == Agent::"{echo}");""",
        name,
    )
    declare(gateway, f"default/{name}", sensitive=True)
    assert memory.section("rights")["rights"] == [
        {
            "resource": where,
            "allowed": ["memory.brief"],
            "needs_approval": ["memory.remember"],
            "gated_if_tainted": ["memory.brief"],
        },
        on_the_store,
        {"resource": f'Agent::"{echo}"', "allowed": ["SendMessage"]},
    ]
    assert memory.refuses("remember", text="t", topic="t", kind="observation").reason == "APPROVAL_REQUIRED"
    gateway.apply_rules("", name)
