"""What the policy tools say about rules on arguments."""

import pytest

from a2a_gateway.analysis.comparison import compare, replay
from a2a_gateway.analysis.permissions import who_can
from a2a_gateway.analysis.policy_tests import run_tests
from a2a_gateway.analysis.rollback_check import check_rollback
from a2a_gateway.analysis.what_if import UnknownArgumentsError, answer
from a2a_gateway.analysis.what_if_question import Question
from a2a_gateway.audit.records import Record, RecordedArgument
from a2a_gateway.errors import GatewayError
from tests.harness.declared import DECLARATIONS, declaring, on

UP_TO_100, DOCS = on("refund", "$.amount <= 100"), on("read", '$.path like "/docs/*"')
OUR_DOMAIN = on("send", '$.recipient == "example.com"')
NO_CC = DECLARATIONS.partition("cc =")[0]


def rows_of(access):
    mine = (row for row in access if row.principal == 'Client::"ann"')
    return [(row.resource[11:-1], *row.when, *filter(None, [row.before]), row.outcome) for row in mine]


@pytest.mark.parametrize(
    ("before", "after", "rows"),
    [
        ([UP_TO_100], [UP_TO_100.replace("100", "1000")], [("refund", "amount is 101 to 1000", "deny", "allow")]),
        ([UP_TO_100], [UP_TO_100.replace("<=", "<")], [("refund", "amount is 100", "allow", "deny")]),
        ([UP_TO_100], [on("refund", "101 > $.amount")], []),
        (
            [DOCS],
            [DOCS.replace("/docs/", "/")],
            [("read", "deny", "allow"), ("read", 'path is "/docs/*"', "allow", "allow")],
        ),
        (
            [on("") + on("", '$ has path && $.path like "*.pem"', "forbid")],
            [on("") + on("", '$ has path && $.path like "/keys/*.pem"', "forbid")],
            [("read", 'path is "/*.pem"', "deny", "allow")],
        ),
        ([OUR_DOMAIN], [OUR_DOMAIN.replace("example", "Example")], []),
        (
            [OUR_DOMAIN],
            [OUR_DOMAIN, NO_CC],
            [("send", '"cc" is not checked as an optional mail_domain named recipient', "deny", "allow")],
        ),
        (
            [on("")],
            [on(""), DECLARATIONS.replace('read = { path = "path" }', "")],
            [("read", '"path" is not checked as a required path', "deny", "allow")],
        ),
        ([UP_TO_100], [UP_TO_100, DECLARATIONS.replace(", audit = true", "")], []),
    ],
)
def test_diff_shows_the_values_that_a_change_lets_through(before, after, rows):
    comparison = compare(declaring(*before), declaring(*after), None, set())
    assert (rows_of(comparison.access), comparison.not_varied) == (rows, [])


def test_who_can_gives_the_values_and_names_a_rule_that_it_cannot_cover():
    report = who_can(declaring(DOCS + on("refund", "$.amount > 0 && $.amount <= 100")), "tools:crm")
    assert rows_of(report.access) == [("read", 'path is "/docs/*"', "allow"), ("refund", "amount is 1 to 100", "allow")]
    assert who_can(declaring(on("refund", "$.amount * 2 < 9")), "crm.refund").not_varied == ["policy/rules.cedar:1"]


def test_a_what_if_needs_the_arguments_that_decide_it_and_suggests_a_rule_for_just_those():
    def ask(rules, tool, arguments):
        question = Question(principal="ann", action="CallTool", resource=f"crm.{tool}", arguments=arguments)
        return answer(declaring(rules), question)

    with pytest.raises(UnknownArgumentsError, match="value of amount"):
        ask(UP_TO_100, "refund", None)
    assert ask(on("refund"), "refund", None).outcome == "allow"
    assert ask(on("refund"), "refund", {"amount": 1.0}).why.startswith('the argument "amount" is not an integer')
    sent = {"edits": [{"filePath": '/a"b'}, {"filePath": "/c"}], "dry": True}
    suggestion = ask("", "edit", sent).suggestion
    assert [ask(suggestion, "edit", sent | more).outcome for more in ({}, {"dry": None})] == ["allow", "deny"]


@pytest.mark.parametrize(
    ("arguments", "failure"),
    [
        ("arguments = { amount = 101 }", None),
        ("arguments = { reason = 1 }", None),
        ("arguments = { amount = 100 }", "it expects deny, and gets allow: a rule permits it"),
        ("arguments = { amuont = 100 }", 'The tool declares no argument "amuont". Did you mean "amount"?'),
        ("", "The outcome depends on the value of amount. Give the call's arguments."),
    ],
)
def test_a_policy_test_cannot_pass_by_a_slip_in_its_arguments(arguments, failure):
    case = f'[tests.a]\nprincipal = "ann"\naction = "CallTool"\nresource = "crm.refund"\nexpect = "deny"\n{arguments}'
    assert [each.failure for each in run_tests(declaring(UP_TO_100, tests=case))] == [failure]


def test_a_replay_counts_the_calls_whose_arguments_it_would_need():
    def called(tool, **arguments):
        facts = {"principal": 'Client::"ann"', "action": "CallTool", "resource": f'Tool::"crm.{tool}"'}
        return Record(kind="decision", scopes=["write"], arguments=arguments, **facts)

    def replayed(*draft):
        found = replay(declaring(UP_TO_100 + DOCS + on("send"), NO_CC), declaring(*draft), records)
        return found.changed, found.unknown

    records = [called("refund", amount=RecordedArgument("integer", [each])) for each in (50, 500, 5000)]
    records += [called("read"), called("send")]
    assert replayed(UP_TO_100.replace("100", "1000") + DOCS + on("send"), NO_CC) == (1, 0)
    assert replayed(UP_TO_100 + DOCS.replace("docs", "docs/a") + on("send"), NO_CC) == (0, 1)
    assert replayed(UP_TO_100 + DOCS + on("send")) == (0, 1)
    assert replayed(UP_TO_100 + DOCS, NO_CC) == (1, 0)


def test_a_rollback_does_not_drop_a_declaration_unasked():
    check_rollback(declaring("", NO_CC), declaring(""), revive=False)
    with pytest.raises(GatewayError, match=r"any value of the argument cc of crm\.send"):
        check_rollback(declaring(""), declaring("", NO_CC), revive=False)
