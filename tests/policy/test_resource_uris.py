"""No spelling of a resource's URI gets past a rule."""

import pytest

from a2a_gateway.errors import ConfigError
from a2a_gateway.policy.engine import PolicyEngine
from a2a_gateway.policy.resource_uris import uri_problem
from a2a_gateway.policy.vocabulary import READ_RESOURCE, AccessRequest, AuthContext, CedarEntity, served_entity
from a2a_gateway.revision.revision import ACTIONS

ALL = 'permit (principal, action, resource in ToolServer::"files")'
SECRET = 'resource == Resource::"files.file:///my%20docs/é.key"'


def may_read(rules, uri):
    caller = CedarEntity("Client", "bot", {"project": "default"})
    request = AccessRequest(READ_RESOURCE, served_entity("Resource", "files", uri))
    return PolicyEngine({"a.cedar": rules}, ACTIONS).decide(caller, request, AuthContext("none"), 0).allowed


@pytest.mark.parametrize(
    "uri",
    [
        *(f"file:///docs/{dots}/key" for dots in ("..", ".", "%2e%2E", ".%252e", "\uff0e\uff0e", "..;x", ".. ")),
        *("file:///docs/..%2Fkey", "file:///docs\\..\\key", "file:///docs/..", "x:../key", "x://a?path=../key"),
        *("file:///key%00.md", "file:///ke\ty", "file:///%25252541", "", "x:" + "a" * 5000),
    ],
)
def test_a_uri_that_readers_resolve_differently_is_refused(uri):
    assert uri_problem(uri)


@pytest.mark.parametrize(
    "uri",
    [
        "file:///a/.env",
        "git://r/a..b",
        "repo://o/src%2Fa.py",
        "file:///C:\\a b",
        "users/me",
        "x://100%",
        "X:/...",
        "a:",
    ],
)
def test_other_uris_are_names(uri):
    assert uri_problem(uri) is None


@pytest.mark.parametrize("rules", [f"{ALL}; forbid (principal, action, {SECRET});", f"{ALL} unless {{ {SECRET} }};"])
def test_a_forbid_and_an_exception_cover_every_spelling(rules):
    assert may_read(rules, "file:///my%20docs/other.key")
    assert may_read(rules, "file:///my%20docs/other.key?v=1")
    for start in ("file:///", "FILE:///", "file:/", "file://localhost/", "file:////"):
        for path in ("my%20docs/é.key", "my docs/%C3%A9.key", "my%2520docs%2Fé.%6Bey", "my%20docs\\é.KEY"):
            for end in ("", "/", "%2f", "?v=1", "#top", "/?"):
                assert not may_read(rules, start + path + end), start + path + end


def test_a_query_cannot_make_a_uri_fit_a_permit():
    rules = f'{ALL} when {{ resource.name like "*.md" }};'
    assert may_read(rules, "file:///a.md")
    assert not may_read(rules, "file:///key?.md")
    assert not may_read(rules, "file:///key#.md")
    assert may_read(f'{ALL} when {{ resource.name like "db://rows?table=public*" }};', "db://rows?table=public")


def test_a_rule_that_permits_all_reads_opens_no_resource():
    assert not may_read('permit (principal, action in Action::"read", resource);', "file:///a")
    assert may_read("permit (principal, action, resource);", "file:///a")


def test_a_rule_that_tells_types_apart_need_not_think_of_resources():
    others = "resource is Tool || resource is Agent || resource is Gateway"
    rule = (
        f"permit (principal is Client, action, resource) when {{ {others} || resource.project == principal.project }};"
    )
    assert not may_read(rule, "file:///a")
    with pytest.raises(ConfigError, match="project"):
        may_read('permit (principal, action, resource is Resource) when { resource.project == "a" };', "file:///a")


def test_the_audit_log_keeps_no_login_query_or_fragment():
    recorded = [served_entity("Resource", "db", uri).recorded for uri in ("pg://u:p@h/t?key=1#x", "m://h/a@b#x")]
    assert recorded == ['Resource::"db.pg://…@h/t?…"', 'Resource::"db.m://h/a@b#…"']
