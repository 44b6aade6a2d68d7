"""Each SDK on /mcp, /mcp/SERVER and /mcp/_search: names, notifications, refusals and rules on arguments."""

import re

import pytest

from tests.harness.gateway import wait_until
from tests.harness.oauth import unique
from tests.interop.mcp.drivers import RpcError

ENDPOINTS = ["/mcp", "/mcp/{server}", "/mcp/_search"]
WITH_RESOURCES = ENDPOINTS[:2]


def url_of(gateway, endpoint, server):
    return gateway.url + endpoint.format(server=server)


def name_at(endpoint, server, name):
    return name if "{server}" in endpoint else f"{server}__{name}"


def call(sdk, endpoint, server, tool, /, **arguments):
    name = name_at(endpoint, server, tool)
    if endpoint.endswith("_search"):
        return sdk.call("call", name=name, arguments=arguments)
    return sdk.call(name, **arguments)


def text_of(result):
    assert not result.get("isError"), result
    return result["content"][0]["text"]


def reason_of(result):
    assert result["isError"]
    return result["_meta"]["a2a-gateway/refusal"]["reason"]


def test_every_servers_tools_and_prompts_are_listed_under_names_that_editors_accept(sdk, gateway, staff, servers):
    with sdk.connected(f"{gateway.url}/mcp", staff):
        tools, prompts = (
            [each["name"] for each in sdk.listed(f"{member}/list", member)] for member in ("tools", "prompts")
        )
        assert "Asia/Tokyo" in text_of(sdk.call("time__get_current_time", timezone="Asia/Tokyo"))
        assert sdk.call("library.find", title="dune")["structuredContent"] == {"title": "dune", "year": 1965}
    assert [name for name in tools + prompts if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name)] == []
    assert len(set(tools)) == len(tools)
    assert {name.partition("__")[0] for name in tools} >= servers.keys()
    assert {"library__review", "everything__simple-prompt", "everything-sse__simple-prompt"} <= set(prompts)


def test_resources_and_prompts_of_several_servers_are_served_together(sdk, gateway, staff):
    with sdk.connected(f"{gateway.url}/mcp", staff):
        uris = [each["uri"] for each in sdk.listed("resources/list", "resources")]
        documents = [sdk.request("resources/read", uri=uri) for uri in uris if uri.endswith("/features.md")]
        hours = sdk.request("resources/read", uri="library://hours")
        # A template is used as it is listed, which names its server while another server is down.
        templates = sdk.listed("resources/templates/list", "resourceTemplates")
        [template] = [each["uriTemplate"] for each in templates if each["name"] == "book"]
        book = sdk.request("resources/read", uri=template.format(title="emma"))
        prompt = sdk.request("prompts/get", name="library__review", arguments={"title": "emma"})
        completions = [
            sdk.request("completion/complete", ref=ref, argument={"name": "title", "value": "e"})["completion"]
            for ref in (
                {"type": "ref/prompt", "name": "library__review"},
                {"type": "ref/resource", "uri": template},
            )
        ]
        with pytest.raises(RpcError, match="NOT_FOUND"):
            sdk.request("resources/read", uri="library://nothing")
    # Three servers have this document, under one URI.
    assert [each["contents"][0]["text"][:19] for each in documents] == ["# Everything Server"] * 3
    assert hours["contents"][0]["text"] == "From nine to five."
    assert book["contents"][0]["text"] == "emma appeared in 1815."
    assert prompt["messages"][0]["content"]["text"] == "Review emma."
    assert [each["values"] for each in completions] == [["emma"]] * 2


def test_a_tool_is_found_described_and_called_through_three_tools(sdk, gateway, staff):
    with sdk.connected(f"{gateway.url}/mcp/_search", staff):
        assert {each["name"] for each in sdk.listed("tools/list", "tools")} == {"search", "describe", "call"}
        tool = sdk.call("search", query="find a book by its title")["structuredContent"]["matches"][0]["tool"]
        assert "Find a book by its title." in text_of(sdk.call("describe", name=tool))
        assert sdk.call("call", name=tool, arguments={"title": "emma"})["structuredContent"]["year"] == 1815


@pytest.mark.parametrize("endpoint", ENDPOINTS)
def test_a_modern_servers_progress_and_logs_arrive(sdk, gateway, staff, endpoint):
    with sdk.connected(url_of(gateway, endpoint, "library"), staff):
        sdk.command("want_logs")
        assert text_of(call(sdk, endpoint, "library", "count")) == "2"
        assert sdk.received("progress", 2) == [{"progress": 1, "total": 2}, {"progress": 2, "total": 2}]
        logs = sdk.received("notifications/message", 2)
    assert [each["data"]["msg"] for each in logs] == ["counted dune", "counted emma"]


@pytest.mark.parametrize("server", ["everything", "everything-http", "everything-sse"])
def test_an_older_servers_progress_and_resource_updates_arrive(sdk, gateway, staff, server):
    uri = "demo://resource/static/document/features.md"
    with sdk.connected(f"{gateway.url}/mcp/{server}", staff):
        sdk.command("watch", uri)
        assert "completed" in text_of(sdk.call("trigger-long-running-operation", duration=0.1, steps=2))
        assert sdk.received("progress")[0] == {"progress": 1, "total": 2}
        assert "Started" in text_of(sdk.call("toggle-subscriber-updates"))
        try:
            assert sdk.received("notifications/resources/updated")[0]["uri"] == uri
        finally:
            sdk.call("toggle-subscriber-updates")


@pytest.mark.parametrize("server", ["everything", "everything-http", "everything-sse"])
def test_what_an_older_server_logs_in_a_session_arrives_in_the_callers(sdk, gateway, staff, server):
    """The server logs each subscription. A modern caller has no session, and so gets only the logs of its requests."""
    uri = "demo://resource/static/document/startup.md"
    with sdk.connected(f"{gateway.url}/mcp/{server}", staff):
        sdk.command("want_logs")
        sdk.command("watch", uri)
        assert text_of(sdk.call("echo", message="hello")) == "Echo: hello"
        if sdk.revision < "2026-07-28":
            wait_until(lambda: any(uri in each["data"] for each in sdk.received("notifications/message")))
        else:
            assert "notifications/message" not in [each["method"] for each in sdk.command("notifications")]


@pytest.mark.parametrize("endpoint", WITH_RESOURCES)
def test_a_servers_changes_are_announced(sdk, gateway, staff, endpoint):
    with sdk.connected(url_of(gateway, endpoint, "library"), staff):
        sdk.listed("resources/list", "resources")
        sdk.command("watch", "library://hours")
        assert text_of(call(sdk, endpoint, "library", "post_notice", name=(notice := unique("notice")))) == "posted"
        assert sdk.received("notifications/resources/updated")[0]["uri"] == "library://hours"
        assert sdk.received("notifications/resources/list_changed")
        assert notice in [each["name"] for each in sdk.listed("resources/list", "resources")]


@pytest.mark.parametrize("endpoint", WITH_RESOURCES)
def test_a_new_grant_is_announced(sdk, gateway, endpoint):
    newcomer = gateway.add_client()
    gateway.cli("grant", newcomer.name, "library", "--read-only", "--json").json  # noqa: B018
    with sdk.connected(url_of(gateway, endpoint, "library"), newcomer):
        sdk.listed("resources/list", "resources")
        sdk.command("watch", "library://hours")
        before = {each["name"] for each in sdk.listed("tools/list", "tools")}
        gateway.cli("grant", newcomer.name, "library.find", "--json").json  # noqa: B018
        assert sdk.received("notifications/tools/list_changed")
        after = {each["name"] for each in sdk.listed("tools/list", "tools")}
    assert after - before == {name_at(endpoint, "library", "find")}


@pytest.mark.parametrize("endpoint", ENDPOINTS)
def test_a_connection_outlives_a_denial(sdk, gateway, staff, endpoint):
    with sdk.connected(url_of(gateway, endpoint, "everything"), staff):
        assert reason_of(call(sdk, endpoint, "everything", "get-env")) == "POLICY_DENIED"
        assert text_of(call(sdk, endpoint, "everything", "echo", message="still here")) == "Echo: still here"


@pytest.mark.parametrize("endpoint", ENDPOINTS)
def test_a_connection_outlives_a_server_that_is_down(sdk, gateway, staff, endpoint):
    with sdk.connected(url_of(gateway, endpoint, "stopped"), staff):
        results = [call(sdk, endpoint, "stopped", "echo", message="anyone?") for _ in range(2)]
        assert list(map(reason_of, results)) == ["UPSTREAM_UNAVAILABLE"] * 2
        assert "tools" in sdk.request("tools/list")


@pytest.fixture(scope="session")
def reader(gateway, files):
    """A client that may read under docs/, and nowhere else."""
    client = gateway.add_client("--group", "readers")
    gateway.apply_rules(
        'permit (principal in Group::"readers", action == Action::"CallTool",'
        ' resource == Tool::"filesystem.read_text_file")'
        f' when {{ context.arguments.path like "{files}/docs/*" }};',
        "readers",
    )
    return client


@pytest.mark.parametrize("endpoint", ENDPOINTS)
def test_a_rule_keeps_the_filesystem_server_to_one_folder(sdk, gateway, staff, reader, files, endpoint):
    def read(path):
        return call(sdk, endpoint, "filesystem", "read_text_file", path=f"{files}/{path}")

    with sdk.connected(url_of(gateway, endpoint, "filesystem"), reader):
        assert text_of(read("docs/guide.txt")) == "Read me first."
        assert reason_of(read("payroll/june.txt")) == "POLICY_DENIED"
        assert reason_of(read("docs/../payroll/june.txt")) == "INVALID_ARGUMENT"
    with sdk.connected(url_of(gateway, endpoint, "filesystem"), staff):
        assert text_of(read("payroll/june.txt")) == "Not for readers."
