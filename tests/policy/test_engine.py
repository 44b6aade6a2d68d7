import pytest

from a2a_gateway.errors import ConfigError
from a2a_gateway.identity.principal import ANONYMOUS
from a2a_gateway.policy.engine import PolicyDecision, PolicyEngine
from a2a_gateway.policy.vocabulary import GATEWAY, AccessRequest, AuthContext, CedarEntity, agent_entity, store_entity
from a2a_gateway.revision.revision import ACTIONS

SALES = CedarEntity("Client", "bot", {"project": "p"}, (CedarEntity("Group", "sales"),))
PRICING, NOTES = agent_entity("pricing", signed=True), store_entity("Collection", "p", "notes")
NOON = 1_800_014_400
ALLOW_ALL = '@id("all") permit (principal, action, resource);\n'


def decide(rules, action, resource, principal=SALES):
    [named] = [candidate for candidate in ACTIONS if candidate.name == action]
    policy = PolicyEngine({"a.cedar": rules}, ACTIONS)
    return policy.decide(principal, AccessRequest(named, resource), AuthContext("private_key_jwt"), NOON)


def test_without_a_rule_nothing_is_allowed():
    assert decide("// nothing; yet", "SendMessage", PRICING) == PolicyDecision(False, ())


def test_a_rule_about_an_agent_grants_nothing_else():
    rule = '\npermit (principal in Group::"sales", action, resource == Agent::"pricing");'
    assert decide(rule, "SendMessage", PRICING) == PolicyDecision(True, ("a.cedar:2",))
    assert not decide(rule, "SendMessage", agent_entity("billing", signed=True)).allowed
    assert not decide(rule, "ApplyPolicy", GATEWAY).allowed
    assert not decide(rule, "records.get", NOTES).allowed


def test_a_forbid_that_fails_denies():
    overflow = '@id("broken") forbid (principal, action, resource) when { 9223372036854775807 + 1 > 0 };'
    assert decide(ALLOW_ALL, "GetTask", PRICING).allowed
    assert decide(ALLOW_ALL + overflow, "GetTask", PRICING) == PolicyDecision(False, ("broken",), failed=True)


def test_no_rule_can_open_anything_but_cards_to_the_anonymous():
    assert decide(ALLOW_ALL, "GetAgentCard", PRICING, ANONYMOUS.entity).allowed
    assert not decide(ALLOW_ALL, "GetTask", PRICING, ANONYMOUS.entity).allowed


@pytest.mark.parametrize(
    ("condition", "allowed"),
    [
        ('context.auth_method == "private_key_jwt"', True),
        ('context.auth_method == "client_secret_post"', False),
        ('context.time.toTime() == duration("12h")', True),
        ("resource.project == principal.project", True),
        ('resource.name like "secret;*"', False),
    ],
)
def test_conditions_see_what_the_gateway_knows(condition, allowed):
    rule = f'permit (principal is Client, action in Action::"read", resource is Collection) when {{ {condition} }};'
    assert decide(rule, "records.get", NOTES).allowed is allowed


def test_a_name_with_quotes_stays_a_name():
    rule = 'permit (principal, action, resource == Collection::"p/notes");'
    assert decide(rule, "records.get", store_entity("Collection", "p", 'notes" || "')) == PolicyDecision(False, ())


def test_rules_keep_their_names_when_there_are_many():
    rules = "".join(f'permit (principal, action, resource == Agent::"a{n}");\n' for n in range(1, 13))
    assert decide(rules, "GetTask", agent_entity("a11", signed=True)).rules == ("a.cedar:11",)


@pytest.mark.parametrize(
    ("rule", "line", "complaint", "fix"),
    [
        ("permit (\n  principal,\n  action\n  resource\n);", 6, "unexpected token `resource`", "a rule reads"),
        ("permit (principal, action, resource)", 3, "not finished", '";"'),
        (
            "permit (principal, action, resource)\nforbid (principal, action, resource);",
            4,
            "unexpected token",
            "before",
        ),
        ("permit (principal in Group::\u201ca\u201d, action, resource);", 3, "token", "straight double quotes"),
        ('permit (principal,\naction == Action::"SendMesage", resource);', 4, "unrecognized action", '"SendMessage"'),
        ('permit (principal in Grup::"a", action, resource);', 3, "unrecognized entity type", '"Group"'),
        ('permit (principal, action == Action::"write", resource);', 3, "applicable action", "action in"),
        ("permit (principal, action, resource)\nwhen { resource.signed };", 4, "`signed`", "resource is Agent"),
        ("permit (principal == ?principal, action, resource);", 3, "templates", "a rule reads"),
        (ALLOW_ALL, 3, "also used at b.cedar:2", "its own"),
    ],
)
def test_a_mistake_gives_its_file_line_and_a_fix(rule, line, complaint, fix):
    with pytest.raises(ConfigError) as refused:
        PolicyEngine({"a.cedar": "", "b.cedar": f'// "a; comment\n{ALLOW_ALL}{rule}'}, ACTIONS)
    [problem] = refused.value.problems
    assert (problem.file, problem.line) == ("b.cedar", line)
    assert complaint in problem.message
    assert fix in problem.fix


@pytest.mark.parametrize(
    "condition",
    [
        lambda n: "(" * (n // 5) + "true" + ")" * (n // 5),
        lambda n: " || ".join(['principal == Client::"bot"'] * n),
        lambda n: "if false then false else " * n + "true",
    ],
)
def test_a_rule_that_would_overflow_cedars_stack_is_refused_first(condition):
    assert decide(f"permit (principal, action, resource) when {{ {condition(100)} }};", "GetTask", PRICING).allowed
    with pytest.raises(ConfigError, match="split it"):
        decide(f"permit (principal, action, resource) when {{ {condition(20_000)} }};", "GetTask", PRICING)


def test_a_rule_far_down_a_long_policy_keeps_its_name_and_its_line():
    others = "".join(f'permit (principal == Client::"c{number}", action, resource);\n' for number in range(20))
    last = '@id("last") forbid (principal, action, resource == Agent::"pricing");'
    assert decide(others + ALLOW_ALL, "GetTask", PRICING) == PolicyDecision(True, ("all",))
    assert decide(others + ALLOW_ALL + last, "GetTask", PRICING) == PolicyDecision(False, ("last",))
    with pytest.raises(ConfigError, match=r"a\.cedar:21.*nickname"):
        decide(others + 'permit (principal, action, resource) when { principal.nickname == "a" };', "GetTask", PRICING)
