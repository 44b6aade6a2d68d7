"""Rule selection and cached decisions must give what Cedar gives when it evaluates every rule afresh."""

import itertools
import random
from dataclasses import replace
from unittest.mock import patch

import pytest

from a2a_gateway.policy.engine import PolicyEngine
from a2a_gateway.policy.vocabulary import (
    GATEWAY,
    AccessRequest,
    AuthContext,
    CedarEntity,
    PolicyQuery,
    RequestContext,
    agent_entity,
    store_entity,
    tool_entity,
)
from a2a_gateway.revision.revision import ACTIONS

NOON, HOUR = 1_800_014_400, 3600
NAMED = {action.name: action for action in ACTIONS}
GROUPS = [CedarEntity("Group", f"g{number}") for number in range(6)]
BOT = CedarEntity("Client", "c0", {"project": "p"}, (GROUPS[0],))
PRICING = AccessRequest(NAMED["SendMessage"], agent_entity("a0", signed=True))
LOGIN = AuthContext("private_key_jwt", "bearer")

PRINCIPALS = ["principal", "principal is User", 'principal == Client::"c{n}"', 'principal in Client::"c{n}"']
PRINCIPALS += ['principal in Group::"g{n}"', 'principal is Client in Group::"g{n}"', 'principal == User::"i/u{n}"'] * 3
TARGETS = [
    "action, resource",
    'action in Action::"write", resource is Agent',
    'action, resource == Agent::"a{n}"',
    'action == Action::"ActOnBehalf", resource in Agent::"a{n}"',
    'action in [Action::"GetTask", Action::"write"], resource in Agent::"store"',
    'action in Action::"read", resource is Collection in Agent::"store"',
    'action, resource == Collection::"p/n{n}"',
    'action, resource in ToolServer::"s{n}"',
    'action == Action::"CallTool", resource == Tool::"s{n}.t"',
    'action in [Action::"ReadAnyTask", Action::"admin"], resource',
]
CONDITIONS = ["", "", 'when {{ context.proof == "dpop" }}', 'when {{ context.time.toTime() < duration("13h") }}']
FAILING = "when {{ 9223372036854775807 + 1 > 0 }}"


def calls(chooser):
    while True:
        n, groups = chooser.randrange(6), tuple(chooser.sample(GROUPS, chooser.randrange(3)))
        client = CedarEntity("Client", f"c{chooser.randrange(6)}", {"project": "p"}, groups)
        user = CedarEntity("User", f"i/u{chooser.randrange(6)}", {"project": "p", "issuer": "i"}, groups[:1])
        action, resource = chooser.choice(
            [
                *itertools.product(["SendMessage", "GetTask", "ActOnBehalf"], [agent_entity(f"a{n}", signed=True)]),
                *itertools.product(["records.get", "records.put"], [store_entity("Collection", "p", f"n{n}")]),
                *itertools.product(["ReadAnyTask", "ApplyPolicy"], [GATEWAY]),
                ("CallTool", tool_entity(f"s{n}", "t")),
            ]
        )
        delegates = action == "ActOnBehalf"
        login = replace(LOGIN, proof=chooser.choice(["bearer", "dpop"]), subject=user if delegates else None)
        yield client if delegates else chooser.choice([client, user]), AccessRequest(NAMED[action], resource), login


@pytest.mark.parametrize("seed", range(3))
def test_random_rules_decide_as_they_do_with_no_shortcut(seed):
    chooser = random.Random(seed)
    shapes = (
        f"{effect} ({chooser.choice(PRINCIPALS)}, {chooser.choice(TARGETS[effect == 'forbid' :])}) "
        f"{chooser.choice(CONDITIONS if number % 20 else [FAILING])};\n"
        for number, effect in enumerate(chooser.choices(["permit", "forbid"], [6, 1], k=60))
    )
    policy = PolicyEngine({"a.cedar": "".join(shape.format(n=chooser.randrange(6)) for shape in shapes)}, ACTIONS)
    outcomes = set()
    for principal, access_request, login in itertools.islice(calls(chooser), 120):
        query = PolicyQuery(principal, access_request, login, RequestContext())
        assert len(policy._selector.select(query)[0].numbers) < 60
        for now in (NOON, NOON + 2 * HOUR):
            decision = policy.decide(principal, access_request, login, now)
            assert decision == policy._evaluate(policy._selector._all_rules, query, now)
            outcomes.add((decision.allowed, bool(decision.rules)))
    assert len(outcomes) == 3


ABOUT_NAMES = [
    'principal == Client::"c{n}"',
    'principal == Client::"C{n}"',
    'principal in [Client::"c{n}"] || principal in Group::"g{n}"',
    '[User::"i/U{n}", User::"i/u0"].contains(principal)',
    'Client::"c{n}" in Group::"g{n}"',
    'Client::"c{n}".project == "p"',
    '{{who: principal}}.who in Group::"g{n}"',
    'context.client_registration == "admin"',
    'context.client == "c{n}"',
    'context["client"] like "*{n}"',
    '{{all: context}}.all.client != "C{n}"',
]


@pytest.mark.parametrize("condition", ABOUT_NAMES)
@pytest.mark.parametrize("effect", ["permit", "permit (principal, action, resource); forbid"])
def test_a_pseudonym_changes_no_decision(effect, condition):
    chooser, kind = random.Random(condition), "User" if "User" in condition else "Client"
    rules = f"{effect} (principal is {kind}, action, resource) when {{ {condition.format(n=1)} }};"
    policy, unnamed = PolicyEngine({"a.cedar": rules}, ACTIONS), 0
    for principal, access_request, login in itertools.islice(calls(chooser), 40):
        principal = replace(principal, id=principal.id[:-1] + chooser.choice("012"))
        login = replace(login, client=chooser.choice([principal.id, principal.id, "", "https://app.example/1"]))
        query = PolicyQuery(principal, access_request, login, RequestContext())
        assert policy.decide(principal, access_request, login, NOON) == policy._evaluate_each_spelling(query, NOON)[0]
        unnamed += policy._pseudonymizer.apply_to(query) is not query
    assert unnamed > 10


def test_cedar_is_asked_once_for_all_clients_that_no_rule_tells_apart():
    rules = 'permit (principal in Group::"g0", action, resource); forbid (principal == Client::"C7", action, resource);'
    policy = PolicyEngine({"a.cedar": rules}, ACTIONS)
    with patch.object(policy, "_evaluate_each_spelling", wraps=policy._evaluate_each_spelling) as evaluate:
        names = (f"c{number}" for number in range(20))
        decisions = [policy.decide(replace(BOT, id=name), PRICING, replace(LOGIN, client=name), NOON) for name in names]
    assert ([number for number, each in enumerate(decisions) if not each.allowed], evaluate.call_count) == ([7], 2)


@pytest.mark.parametrize(
    ("condition", "change"),
    [
        ('principal in Group::"g0"', {"principal": replace(BOT, parents=())}),
        ('principal.project == "p"', {"principal": replace(BOT, attributes={"project": "q"})}),
        ("resource.signed", {"access_request": replace(PRICING, resource=agent_entity("a0", signed=False))}),
        ('context.proof == "bearer"', {"auth_context": replace(LOGIN, proof="dpop")}),
        ("!context.tainted", {"request_context": RequestContext(tainted_by=("agent:web",))}),
        ("context.findings.isEmpty()", {"request_context": RequestContext(findings=("phrases",))}),
        ('context.time.toTime() < duration("13h")', {"now": NOON + HOUR}),
        ('context["time"].toTime() < duration("13h")', {"now": NOON + HOUR}),
        ('{all: context}.all.time.toTime() < duration("13h")', {"now": NOON + HOUR}),
        ('{left: context, attr: 1}.left.time.toTime() < duration("13h")', {"now": NOON + HOUR}),
        ('(if context.approved then context else context).time.toTime() < duration("13h")', {"now": NOON + HOUR}),
    ],
)
def test_a_decision_is_not_cached_past_a_change_in_what_a_rule_reads(condition, change):
    rule = f'permit (principal is Client, action == Action::"SendMessage", resource) when {{ {condition} }};'
    policy, call = (
        PolicyEngine({"a.cedar": rule}, ACTIONS),
        {"principal": BOT, "access_request": PRICING, "auth_context": LOGIN},
    )
    decisions = [policy.decide(**call | {"now": NOON} | each).allowed for each in ({}, change, {})]
    assert decisions == [True, False, True]
