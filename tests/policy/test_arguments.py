"""Rules on a tool's arguments: their validation, their decisions, and which tools they leave listed."""

import math
from unittest.mock import Mock, patch

import pytest

from a2a_gateway.analysis.rule_warnings import warnings_of
from a2a_gateway.analysis.what_if_question import Question, principal_in
from a2a_gateway.errors import ConfigError, Reason, Refusal
from a2a_gateway.gate.call import UpstreamCall
from a2a_gateway.gate.reauthorization import AuthorizedCall, Reauthorizer
from a2a_gateway.policy.vocabulary import CALL_TOOL, AccessRequest
from a2a_gateway.upstream.mcp.declared_arguments import mistyped_argument, unlisted_argument
from tests.harness.declared import declaring, on


def request_for(revision, tool, who="ann", sent=None):
    principal = principal_in(revision, Question(principal=who, action=""))
    return principal, AccessRequest(CALL_TOOL, revision.tool_servers["crm"].entity_of(tool), sent=sent)


def outcome(revision, tool, sent, who="ann"):
    principal, request = request_for(revision, tool, who, sent)
    try:
        revision.require(principal, [request])
    except Refusal as refusal:
        return "denied" if refusal.reason is Reason.POLICY_DENIED else refusal.message
    return "allowed"


@pytest.fixture(scope="module")
def revision():
    return declaring(
        on("read", '$.path like "/docs/*"')
        + on("read", '$.path like "/docs/secret/*"', "forbid")
        + on("read", '$.path == "/docs/plan"', "forbid")
        + on("refund", "$.amount > 0 && $.amount <= 100")
        + on("send", '["Example.COM"].contains($.recipient)')
        + on("fetch", '$.url like "*.Example.com" && principal.project != "Other"')
        + on("edit")
        + on("", '$ has filePath && $["filePath"] like "*.pem"', "forbid")
        + on("note", "$.project == principal.project")
    )


A, B = "a@example.com", "b@other.example"
CALLS = [
    ("read", {"path": "/docs/a b.md", "other": 1.5}, "allowed"),
    ("read", {"path": "/docs-private/a"}, "denied"),
    ("read", {"path": "/docs/reports/"}, "allowed"),
    *(("read", {"path": path}, "denied") for path in ("/docs/", "/docs/plan", "/docs/plan/")),
    ("read", {"path": "/docs/a"} | {f"k{n}": 0 for n in range(999)}, "allowed"),
    ("read", {"path": "/docs/a"} | {f"k{n}": 0 for n in range(1000)}, "among more than 1000 names"),
    ("read", {"path": "/docs/a", "k" * 70_000: 0}, "names of more than 65536 characters"),
    ("edit", {"edits": [{"filePath": "/a", "old": "", "new": ""}] * 900}, "allowed"),
    ("read", {"path": "/DOCS/a"}, "denied"),
    ("read", {"path": "/docs/SECRET/a"}, "denied"),
    ("read", {"path": ["/docs/a", "/docs/b"]}, "allowed"),
    ("read", {"path": ["/docs/a", "/etc/b"]}, "denied"),
    ("read", {"path": ["/docs/a", "/docs/../b"]}, '"path" has a segment'),
    ("read", {"path": [["/docs/a"]]}, '"path" is not a string'),
    *(("read", sent, '"path" is missing') for sent in ({}, {"path": None}, {"path": []}, {"path": ["/docs/a", None]})),
    *(
        ("read", {"path": "/docs/a", key: "/etc/b"}, '"path" is given in another spelling')
        for key in ("Path", "PATH", "_path", "path ", "path[]", "path\0x", "\uff50ath")
    ),
    ("read", {"path": [f"/docs/{n}" for n in range(100)]}, "allowed"),
    ("read", {"path": [f"/docs/{n}" for n in range(101)]}, "more than 100 combinations"),
    ("read", {"path": "/docs/" + "a" * 70_000}, "65536 characters"),
    ("refund", {"amount": 100}, "allowed"),
    *(("refund", {"amount": amount}, "denied") for amount in (101, -5, 2**63 - 1)),
    ("send", {"to": "A@EXAMPLE.com"}, "allowed"),
    ("send", {"to": [A] * 900, "cc": None}, "allowed"),
    ("send", {"to": [A] * 1001}, "more than 1000 values"),
    ("send", {"to": [A], "cc": []}, "allowed"),
    ("send", {"to": [A], "cc": ""}, "allowed"),
    ("send", {"to": "", "cc": A}, '"to" is not one bare address'),
    ("send", {"to": [A], "cc": [A, B]}, "denied"),
    ("send", {"to": [A], "CC": [B]}, '"cc" is given in another spelling'),
    ("send", {"cc": [A]}, '"to" is missing'),
    ("fetch", {"url": "https://WWW.example.com/"}, "allowed"),
    ("fetch", {"url": "https://other.example/.example.com"}, "denied"),
    ("edit", {"edits": [{"filePath": "/a"}, {"filePath": "/b"}]}, "allowed"),
    ("edit", {"edits": [{"filePath": "/a"}, {"filePath": "/b.PEM"}]}, "denied"),
    ("edit", {"edits": [{"filePath": "/a"}, {}]}, '"edits.filePath" is missing'),
    ("edit", {"edits": '{"filePath": "/a"}'}, "is inside something that is not an object"),
    ("edit", {"edits": {"filePath": "/a", "file_path": "/b.pem"}}, "another spelling"),
    ("edit", {"edits": {"filePath": "/a"}, "edits.filePath": "/b.pem"}, "another spelling"),
    ("edit", {"edits": {"filePath": "/a"}, "dry": "true"}, '"dry" is not true or false'),
    ("note", {"project": "default"}, "allowed"),
    ("note", {"project": "emea"}, "denied"),
    ("note", {"project": {"__entity": {"type": "Client", "id": "admin"}}}, '"project" is not a string'),
]


@pytest.mark.parametrize(("tool", "sent", "expected"), CALLS, ids=range(len(CALLS)))
def test_a_call_is_decided_by_every_value_of_its_declared_arguments(revision, tool, sent, expected):
    assert expected in outcome(revision, tool, sent)
    assert outcome(revision, tool, sent, "relay") == "denied"


def test_a_request_that_lacks_the_callers_arguments_is_refused(revision):
    assert (outcome(revision, "edit", None), outcome(revision, "edit", {"edits": {"filePath": "/a"}})) == (
        "denied",
        "allowed",
    )


@pytest.mark.parametrize(
    ("scope", "decisions"),
    [
        ("action, resource", 100),
        ('action, resource in ToolServer::"CRM"', 100),
        ('action == Action::"CallTool", resource == Tool::"crm.read"', 100),
        ('action, resource == Agent::"pricing"', 0),
        ('action == Action::"SendMessage", resource', 0),
    ],
)
def test_a_running_call_is_decided_again_only_if_the_time_can_matter(scope, decisions):
    late = f'forbid (principal, {scope}) when {{ context.time > datetime("2999-01-01") }};'
    revision = declaring(on("read", '$.path like "/docs/*"') + late)
    principal, request = request_for(revision, "read", sent={"path": [f"/docs/{n}" for n in range(100)]})
    call = Mock(UpstreamCall, streams=False, access_requests_under=lambda _: [request])
    authenticator = Mock(current_principal=lambda *_: principal)
    reauthorizer = Reauthorizer(Mock(revision=revision), authenticator, Mock(), 60, ends_streams_at_expiry=False)
    with patch.object(revision.policy, "decide", wraps=revision.policy.decide) as decide:
        reauthorizer._check(AuthorizedCall(call, principal, revision, (), Mock(), at=-math.inf))
    assert decide.call_count == decisions


@pytest.mark.parametrize(
    ("other", "warns"),
    [
        (on("refund"), True),
        (on(""), True),
        ('permit (principal, action in Action::"write", resource);', True),
        (on("read"), False),
        (on("refund", "context.approved"), False),
        (on("refund", who='principal == Client::"relay"'), False),
    ],
)
def test_a_limit_that_a_grant_undoes_gets_a_warning(other, warns):
    warnings = warnings_of(declaring(on("refund", "$.amount <= 100") + other))
    assert any("limits nothing" in each.message for each in warnings) == warns


@pytest.mark.parametrize(
    ("tool", "name", "schema", "fits"),
    [
        ("refund", "amount", {"type": "number"}, True),
        ("refund", "amount", {"type": ["string", "null"]}, False),
        ("read", "path", {"anyOf": [{"type": "array", "items": {"type": "string"}}, {"type": "null"}]}, True),
        ("read", "path", {"type": "array", "items": {"type": "object"}}, False),
        ("read", "path", {"type": "str"}, True),
        ("read", "path", {}, True),
    ],
)
def test_a_kind_must_fit_a_type_that_the_schema_gives(revision, tool, name, schema, fits):
    declared = revision.policy.arguments[f"crm.{tool}"]
    assert (mistyped_argument(declared, {"properties": {name: schema}}) is None) == fits


def test_a_callers_values_do_not_fill_the_decision_cache():
    revision = declaring('permit (principal, action in Action::"write", resource is Tool);')
    for number in range(20):
        assert outcome(revision, "refund", {"amount": number}) == outcome(revision, "other", {"n": number}) == "allowed"
    assert len(revision.policy._decisions._values) == 2  # The other tool's, for the caller and for its pseudonym.


@pytest.mark.parametrize(
    ("rule", "problem"),
    [
        (on("read", '$.paht == "/a"'), 'declares no argument "paht".*did you mean "path"'),
        (on("", '$ has paht && $.paht == "/a"', "forbid"), 'declares no argument "paht"'),
        (on("read", "context has arguments.paht", "forbid"), 'declares no argument "paht"'),
        (on("read", "$.amount < 5"), 'declares no argument "amount"'),
        (on("other", '$.path == "/a"'), "tool declare"),
        (on("refund", '$.amount == "100"'), "not compatible"),
        (on("refund", "$.amount < 5 && context.taint"), "taint"),
        (on("", '$.path == "/a"'), "test `context.arguments has path` first"),
        (on("refund", '$.amount <= "100"'), "amount is a Long"),
        (on("send", '$.to == "example.com"'), 'did you mean "recipient"'),
        (on("edit", "$.dry"), "optional attribute"),
        (on("read", '$ == {path: "/a"}'), "only by name"),
        ("forbid (principal, action, resource) when { context has arguments.path };", "needs CallTool and a tool"),
        (on("send", '$.recipient like "*@other.example"', "forbid"), "policy sees only the domain"),
        (on("fetch", '$.url == "https://other.example"', "forbid"), "policy sees only the host"),
        (on("fetch", '$.url == "münchen.example"', "forbid"), "no url_host can be"),
        (on("read", '$.path like "secret/*"', "forbid"), "no path can be"),
        (on("read", '$.path == "/secret/"', "forbid"), "no path can be"),
        (on("fetch", '$.url == "A" && principal.project == "A"'), "in lower case"),
    ],
)
def test_a_rule_that_would_not_do_what_it_says_is_refused(rule, problem):
    with pytest.raises(ConfigError, match=f"(?s){problem}"):
        declaring(rule)


@pytest.mark.parametrize(
    ("declaration", "problem"),
    [
        ('{ a = "number" }', "kind"),
        ('{ "a..b" = "path" }', "not an argument's name"),
        ('{ file-name = "path" }', "a rule cannot use this name"),
        ('{ a = { kind = "path", as = "__entity" } }', "a rule cannot use this name"),
        ('{ a = "path", "b.a" = "string" }', 'another argument is the path "a"'),
    ],
)
def test_a_malformed_declaration_is_refused(declaration, problem):
    with pytest.raises(ConfigError, match=problem):
        declaring("", f"[tools.crm.arguments]\nread = {declaration}")


def test_a_pattern_that_also_matches_its_neighbours_gets_a_warning(revision):
    loose = declaring(on("read", '$.path like "/docs*"') + on("fetch", '$.url like "*example.com"'))
    assert [each.message for each in warnings_of(loose)] == [
        '"/docs*" also matches "/docs-private"',
        '"*example.com" also matches "not-example.com"',
    ]
    assert warnings_of(revision) == []


def test_an_argument_is_not_taken_for_an_attribute_of_the_same_name():
    revision = declaring(on("note", '$.project == "no such project"', "forbid"))
    assert [each.names(giving=False) for each in revision.policy.argument_outlines] == [
        each.anchors for each in revision.policy.argument_outlines
    ]


@pytest.mark.parametrize(
    ("tool", "rules", "is_listed"),
    [
        ("refund", on("refund", "$.amount > 7 && $.amount < 9"), True),
        ("refund", on("refund", "$.amount > 8 && $.amount < 9"), False),
        ("refund", on("refund", "$.amount > 200") + on("refund", "100 < $.amount", "forbid"), False),
        ("refund", on("refund", "$.amount * 3 == 300 + 30"), True),
        ("refund", on("refund", "$.amount * 3 == 330") + on("", effect="forbid"), False),
        ("refund", on("refund", '$.amount < 5 && principal in Group::"leads"', who="principal"), False),
        ("refund", on("refund", "$.amount < 5 && context.approved"), True),
        ("refund", on("read", '$.path like "/docs/*"'), False),
        ("read", on("read", '$.path like "/docs/*" && $.path like "*/public/*" && $.path like "*.md"'), True),
        ("read", on("read", '$.path like "/docs/a/*"') + on("read", '$.path like "/docs/*"', "forbid"), False),
        ("read", on("read") + on("read", '$.path like "/*"', "forbid"), False),
        ("read", on("read") + on("read", '!($.path like "/docs/*")', "forbid"), True),
        ("edit", on("edit", "!($ has dry)"), True),
        ("note", on("note", "$.project == principal.project"), True),
        ("other", on("", '$ has path && $.path == "/a"'), False),
    ],
)
def test_a_tool_is_listed_if_some_arguments_are_permitted(tool, rules, is_listed):
    revision = declaring(rules)
    assert revision.permits_if_approved(*request_for(revision, tool)) == is_listed
    assert not revision.permits_if_approved(*request_for(revision, tool, "relay"))


def test_a_tool_with_declarations_is_in_a_class_of_its_own():
    revision = declaring(on("", '$ has path && $.path == "/a"'))
    keys = [revision.policy.tool_equivalence.of(request_for(revision, each)[1].resource) for each in ("read", "a", "b")]
    assert keys[0] != keys[1] == keys[2]


def test_declarations_are_looked_up_through_lists_and_references():
    declared = declaring("").policy.arguments["crm.edit"]

    def unlisted(edit, **others):
        edits = {"anyOf": [{"items": {"$ref": "#/$defs/Edit"}}, {"$ref": "#/properties/edits"}]}
        return unlisted_argument(declared, {"properties": {"edits": edits, **others}, "$defs": {"Edit": edit}})

    assert unlisted({"properties": {"filePath": {}}}, dry={}) is unlisted({"type": "object"}, dry={}) is None
    assert unlisted({"properties": {"file_path": {}}}, dry={}) == ('"edits.filePath"', ' Did you mean "file_path"?')
    assert unlisted({}) == unlisted_argument(declared, {"type": "object"}) == ('"dry"', "")
