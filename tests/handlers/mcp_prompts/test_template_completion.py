"""A template's completion names nothing that the caller may not read."""

from tests.harness.gateway import result_of
from tests.harness.prompts import complete, instructions_at
from tests.harness.tools import mcp, refusal_of


def template(text):
    return {"type": "ref/resource", "uri": text}


def test_only_a_listed_template_is_completed_and_only_with_values_that_the_caller_may_read(gateway, server):
    server.capabilities, server.instructions = {"resources": {}, "completions": {}}, "Mind the staff."
    server.templates = ["staff://{team}/{who}", "staff://board/{who}", "staff://{team}"]
    server.script = lambda _: {"completion": {"values": ["ann", "boss", ".."], "total": 3}}
    name, caller = server.register(gateway), gateway.add_client()
    scope = f'principal == Client::"{caller.name}", action, resource is Resource in ToolServer::"{name}"'
    exceptions = 'resource.name like "staff://board/*" || resource.name like "*/boss"'
    gateway.apply_rules(f'permit ({scope}) when {{ resource.name like "staff:*" }} unless {{ {exceptions} }};', "staff")
    own, ref = {"path": f"/mcp/{name}"}, template(server.templates[0])
    for response in (complete(caller, ref), complete(caller, ref, **own)):
        assert result_of(response)["completion"] == {"values": ["ann"]}
    record = gateway.record_of(response)
    assert (record["action"], record["resource"]) == ("CompleteResource", f'Resource::"{name}.{ref["uri"]}"')
    on_board = complete(caller, ref, context={"arguments": {"team": "board"}})
    assert result_of(on_board)["completion"] == {"values": []}

    server.calls.clear()
    refused = {
        "staff://board/{who}": "POLICY_DENIED",
        "staff://made-up/{who}": "RESOURCE_NOT_FOUND",
        "staff://{team}": "INVALID_PARAMS",
    }
    assert ({each: refusal_of(complete(caller, template(each), **own)) for each in refused}, server.calls) == (
        refused,
        [],
    )
    assert instructions_at(caller, **own) == "Mind the staff."
    assert "completions" in result_of(mcp(caller, "server/discover", **own))["capabilities"]
    gateway.apply_rules("", "staff")
