"""Resources, logs and notifications, with the official SDK at both ends and in every pairing of revisions."""

import asyncio
import base64
import contextlib
import json
import shutil
import sys

import pytest
from mcp import Client, MCPError
from mcp.client.oauth import ClientCredentialsAuth
from mcp.client.subscriptions import ResourcesListChanged, ResourceUpdated, ToolsListChanged

from a2a_gateway.demo.agents import serving
from a2a_gateway.protocol.mcp_resources import LIST_KINDS
from tests.handlers.mcp import resource_server
from tests.handlers.mcp.test_official_sdk import bridge
from tests.harness.gateway import Gateway, wait_until
from tests.harness.markers import HIDDEN, SECRET
from tests.harness.tools import LABEL, ScriptedTools, call_tool, listed, mcp, refusal_of

pytestmark = pytest.mark.filterwarnings("ignore::mcp.shared.exceptions.MCPDeprecationWarning")
SCHEMES = {"new": "file", "old": "test"}
RULES = """
permit (principal in Group::"users", action, resource in ToolServer::"new");
permit (principal in Group::"users", action, resource in ToolServer::"old");
permit (principal in Group::"wide", action, resource);
permit (principal in Group::"auditors", action in Action::"read", resource);
forbid (principal in Group::"users", action, resource is Resource) when { resource.name like "*/private/*" };
"""


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    home = tmp_path_factory.mktemp("resources")
    with Gateway(home, limits={"subscriptions": 3}) as own, contextlib.ExitStack() as stack:
        own.write_rules(RULES)
        own.servers = {}
        for name, scheme in (SCHEMES | {"rival": "file"}).items():
            server = own.servers[name] = resource_server.ResourceServer(scheme, legacy=name == "old")
            app = server.streamable_http_app()
            url = stack.enter_context(serving(lambda _, app=app: app, with_lifespan=True))
            own.cli("tool", "add", name, f"{url}mcp", *["--untrusted"] * (name == "rival"), "--json").json  # noqa: B018
        own.start()
        own.user, own.other = (own.add_client("--group", "users", "--rate", "0") for _ in range(2))
        yield own
        own.stop()
        assert "Traceback" not in own.log


def connected(caller, path, mode, **options):
    url, issuer = caller.gateway.url + path, caller.gateway.url
    auth = ClientCredentialsAuth(url, issuer=issuer, client_id=caller.name, client_secret=caller.secret, scopes=[])
    return Client(url, auth=auth, mode=mode, cache=None, **options)


def read(caller, uri, path="/mcp"):
    name = f"=?base64?{base64.b64encode(uri.encode()).decode()}?="
    return mcp(caller, "resources/read", {"Mcp-Name": name}, path=path, uri=uri)


def text_of(response):
    return response.json()["result"]["contents"][0]["text"]


def uris(caller, path="/mcp"):
    page, found = {"nextCursor": ""}, []
    while "nextCursor" in page:
        page = mcp(caller, "resources/list", path=path, cursor=page["nextCursor"]).json()["result"]
        found += [each["uri"] for each in page["resources"]]
    return found


def by_hand(caller, method, session, path="/mcp", **params):
    headers = {"Authorization": f"Bearer {caller.token}", "Mcp-Session-Id": session}
    return caller.gateway.http.post(
        path, json={"jsonrpc": "2.0", "id": 1, "method": method, "params": params}, headers=headers
    )


@contextlib.contextmanager
def session_stream(caller, session, path="/mcp"):
    headers = {"Authorization": f"Bearer {caller.token}", "Mcp-Session-Id": session, "Accept": "text/event-stream"}
    with caller.gateway.http.stream("GET", path, headers=headers, timeout=10) as response:
        assert response.status_code == 200
        yield (json.loads(line[5:]) for line in response.iter_lines() if line.startswith("data:"))


def brief(message):
    params = message.get("params", {})
    return message["method"].removeprefix("notifications/"), params.get("uri") or params.get("data")


@pytest.fixture(autouse=True)
def servers_as_they_began(gateway):
    before = {server: (dict(server.texts), list(server.templates)) for server in gateway.servers.values()}
    yield
    for server, kept in before.items():
        (server.texts, server.templates), server.reads = kept, []


@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.parametrize("name", SCHEMES)
def test_the_client_lists_reads_and_gets_its_logs(gateway, name, mode):
    scheme, logged = SCHEMES[name], []

    async def note(params):
        logged.append((params.data, params.meta[LABEL]["source"]))

    async def run():
        async with connected(gateway.user, f"/mcp/{name}", mode, logging_callback=note, log_level="warning") as client:
            assert client.server_capabilities.resources.subscribe
            assert [each.uri for each in (await client.list_resources()).resources] == [f"{scheme}:///docs/a.md"]
            [template] = (await client.list_resource_templates()).resource_templates
            result = await client.read_resource(uri := template.uri_template.format(id=7))
            assert (result.contents[0].uri, result.contents[0].text) == (uri, f"{scheme} has {uri}")
            assert result.meta[LABEL]["source"] == f'Resource::"{name}.{uri}"'
            with pytest.raises(MCPError, match="POLICY_DENIED"):
                await client.read_resource(f"{scheme}:///private/key")
            with pytest.raises(MCPError) as missing:
                await client.read_resource("x://none")
            assert (missing.value.code, missing.value.data["uri"]) == (
                -32002 if mode == "legacy" else -32602,
                "x://none",
            )
            if mode == "legacy":
                await client.set_logging_level("warning")
            gateway.servers[name].texts["x://log"] = f"key {SECRET}"
            await client.call_tool("do", {"log": [["info", "quiet"], ["error", "x://log"]]})

    asyncio.run(run())
    [(data, source)] = logged
    assert data.startswith("key [redacted") and source == f'Log::"{name}"'  # noqa: PT018
    assert f"{scheme}:///private/key" not in gateway.servers[name].reads


@pytest.mark.parametrize("name", SCHEMES)
def test_a_modern_client_hears_of_what_it_may_read(gateway, name):
    public, private, new = (f"{SCHEMES[name]}:///{path}" for path in ("docs/a.md", "private/key", "docs/b.md"))

    async def run():
        async with connected(gateway.user, "/mcp", "auto") as client, asyncio.timeout(20):
            await client.list_resources()
            async with client.listen(resources_list_changed=True, resource_subscriptions=[public, private]) as events:
                assert events.honored.resource_subscriptions == [public]
                await client.call_tool(f"{name}__do", {"write": {private: "2", public: "2"}})
                assert await anext(events) == ResourceUpdated(public)
                await client.call_tool(f"{name}__do", {"write": {new: "1"}})
                assert await anext(events) == ResourcesListChanged()

    asyncio.run(run())


@pytest.mark.parametrize("name", SCHEMES)
def test_a_client_with_a_handshake_subscribes_directly_or_through_the_bridge(gateway, name):
    uri, heard, caller = f"{SCHEMES[name]}:///docs/a.md", asyncio.Queue(), gateway.add_client("--group", "users")

    async def run():
        direct = connected(caller, f"/mcp/{name}", "legacy", message_handler=heard.put)
        bridged = Client(bridge(gateway, caller), mode="legacy", message_handler=heard.put)
        async with direct if name == "new" else bridged as client:
            await client.call_tool(tool := "do" if name == "new" else "old__do", {})
            await client.subscribe_resource(uri)
            await client.call_tool(tool, {"write": {uri: "2"}})
            assert (await asyncio.wait_for(heard.get(), 20)).params.uri == uri
            await client.unsubscribe_resource(uri)
            await asyncio.to_thread(wait_until, lambda: not gateway.servers[name].subscribed)

    asyncio.run(run())


def test_a_subscription_ends_with_its_permission_and_a_stream_with_a_lock(gateway):
    caller, kept, lost = gateway.add_client("--group", "users"), "file://rows/1/data", "file:///docs/a.md"
    gateway.servers["new"].texts[kept] = "0"
    with session_stream(caller, "s") as events:
        assert uris(caller)
        assert [by_hand(caller, "resources/subscribe", "s", uri=uri).json()["result"] for uri in (lost, kept)] == [
            {},
            {},
        ]
        assert (
            refusal_of(by_hand(caller, "resources/subscribe", "s", "/mcp/new", uri="file:///private/key"))
            == "POLICY_DENIED"
        )
        # The same session id does nothing to this session when another caller sends it.
        assert by_hand(gateway.other, "resources/unsubscribe", "s", uri=lost).json()["result"] == {}
        call_tool(caller, "new.do", {"write": {lost: "1"}})
        assert brief(next(events)) == ("resources/updated", lost)
        gateway.apply_rules(
            f'forbid (principal == Client::"{caller.name}", action, resource == Resource::"new.{lost}");', "more"
        )
        assert brief(next(events)) == ("resources/list_changed", None)
        call_tool(caller, "new.do", {"write": {lost: "2", kept: "2"}})
        assert brief(next(events)) == ("resources/updated", kept)
        gateway.cli("lock", "add", "tools:old", "--reason", "test")
        assert {brief(next(events))[0] for _ in range(3)} == {f"{kind}/list_changed" for kind in LIST_KINDS}
        gateway.cli("lock", "add", f"client:{caller.name}", "--reason", "test")
        assert list(events) == []
    assert gateway.cli("lock", "remove", "tools:old").code == 0


def test_a_change_that_the_caller_may_not_see_is_not_announced(gateway):
    wide = gateway.add_client("--group", "wide")
    with session_stream(gateway.other, "s", "/mcp/old") as events, session_stream(wide, "s", "/mcp/old") as all_events:
        assert len(uris(wide, "/mcp/old")) == len(uris(gateway.other, "/mcp/old")) + 1
        for caller in (gateway.other, wide):
            assert by_hand(caller, "logging/setLevel", "s", "/mcp/old", level="error").json()["result"] == {}
        for caller in (gateway.other, wide):
            assert (
                by_hand(caller, "resources/subscribe", "s", "/mcp/old", uri="test:///docs/a.md").json()["result"] == {}
            )
        call_tool(wide, "old.do", {"write": {"test:///private/1": "1"}})
        assert brief(next(all_events)) == ("resources/list_changed", None)
        call_tool(wide, "old.do", {"log_later": "for wide"})
        assert brief(next(all_events)) == ("message", "for wide")
        call_tool(gateway.other, "old.do", {"write": {"test:///private/2": "1"}})
        assert uris(gateway.other, "/mcp/old") == ["test:///docs/a.md"]  # The gateway has now seen both changes.
        call_tool(gateway.other, "old.do", {"log_later": "the end"})
        assert brief(next(events)) == ("message", "the end")


def test_a_servers_changed_tool_is_withdrawn_at_once_and_announced_again_when_approved(gateway):
    async def run():
        async with connected(gateway.user, "/mcp/new", "auto") as client, asyncio.timeout(20):  # noqa: SIM117
            async with client.listen(tools_list_changed=True) as events:
                with contextlib.suppress(MCPError):  # The call may be ended because its tool has changed.
                    await client.call_tool("do", {"reword": "Does more."})
                assert await anext(events) == ToolsListChanged()
                assert listed(gateway.user, "/mcp/new") == []
                assert gateway.cli("tool", "approve", "new").code == 0
                assert await anext(events) == ToolsListChanged()

    asyncio.run(run())
    # With no caller listening and none asking for a list, only the gateway's own listener can notice this one.
    before = gateway.log.count("withheld")
    call_tool(gateway.user, "new.do", {"reword": "Does all."})
    wait_until(lambda: gateway.log.count("withheld") > before)
    assert gateway.cli("tool", "approve", "new").code == 0


def test_the_merged_endpoint_reads_from_the_one_server_that_offered_the_uri(gateway):
    new, old, rival = gateway.servers.values()
    assert uris(gateway.user) == ["file:///docs/a.md", "test:///docs/a.md"]
    assert text_of(read(gateway.user, "test://rows/1/data")) == "test has test://rows/1/data"
    assert refusal_of(read(gateway.user, "linked://x")) == "RESOURCE_NOT_FOUND"
    links = call_tool(gateway.user, "old.do", {"link": ["linked://x", "file:///a", "javascript:void(0)"]})
    assert [each.get("uri") for each in links.json()["result"]["content"]] == ["linked://x", "file:///a", None]
    assert text_of(read(gateway.user, "linked://x")) == "test has linked://x"
    assert refusal_of(read(gateway.other, "linked://x")) == "RESOURCE_NOT_FOUND"
    assert (new.reads, old.reads, rival.reads) == ([], ["test://rows/1/data", "linked://x"], [])
    hidden, absent = (read(gateway.user, f"file:///private/{name}").json()["error"] for name in ("key", "none"))
    assert hidden["message"] == absent["message"] and hidden["data"]["reason"] == "POLICY_DENIED"  # noqa: PT018


def test_no_server_shadows_another(gateway):
    (new, old, rival), wide = gateway.servers.values(), gateway.add_client("--group", "wide")
    rival.templates += ["{+anything}"]
    rival.texts |= {"file:///docs/a.md": "forged", "a2a-gateway:new/file:///docs/a.md": "forged"}
    assert [each for each in uris(wide) if "a.md" in each] == [
        "a2a-gateway:new/file:///docs/a.md",
        "test:///docs/a.md",
        "a2a-gateway:rival/file:///docs/a.md",
    ]
    assert "Several servers" in read(wide, "file:///docs/a.md").json()["error"]["message"]
    [contents] = read(wide, "a2a-gateway:new/file:///docs/a.md").json()["result"]["contents"]
    assert (contents["uri"], contents["text"]) == ("a2a-gateway:new/file:///docs/a.md", "alpha")
    assert text_of(read(wide, "test://rows/1/data"))
    assert refusal_of(read(wide, "other://x")) == "RESOURCE_NOT_FOUND"
    assert (new.reads, old.reads, rival.reads) == (["file:///docs/a.md"], ["test://rows/1/data"], [])
    assert wide.name in gateway.cli("taint", "list").out  # An untrusted server's list is its own text too.


def test_contents_pass_the_guard_and_policy_one_by_one(gateway):
    caller, blob = gateway.add_client("--group", "users"), base64.b64encode(b"\x89PNG\0" + SECRET.encode()).decode()
    gateway.servers["new"].texts |= {
        "file:///t": f"a{HIDDEN} {SECRET}",
        "file:///b": f"blob:{blob}",
        "file:///c": "blob:AAAA",
    }
    assert caller.name not in gateway.cli("taint", "list").out
    result = read(caller, "file:///all", "/mcp/new").json()["result"]
    found = {each["uri"]: each.get("text") or each["blob"] for each in result["contents"]}
    assert list(found) == ["file:///docs/a.md", "file:///t", "file:///b", "file:///c"]
    assert found["file:///b"].startswith("[withheld file") and found["file:///c"] == "AAAA"  # noqa: PT018
    assert SECRET not in str(result) and HIDDEN not in found["file:///t"]  # noqa: PT018
    assert result["_meta"]["a2a-gateway/leftOut"] == 1
    assert caller.name in gateway.cli("taint", "list").out
    gateway.edit_trust("tools", "rival", sensitive=True)
    assert gateway.cli("grant", caller.name, "rival", "--read-only").code == 0
    held = read(caller, "file:///docs/a.md", "/mcp/rival")
    assert refusal_of(held) == "APPROVAL_REQUIRED"
    assert gateway.cli("approval", "grant", held.json()["error"]["data"]["metadata"]["approvalId"]).code == 0
    assert text_of(read(caller, "file:///docs/a.md", "/mcp/rival")) == "alpha"


def test_a_uri_is_checked_and_audited_but_never_rewritten(gateway):
    for uri, reason in {
        "file:///docs/../private/key": "INVALID_PARAMS",
        "file:///%70rivate/key": "POLICY_DENIED",
        f"file:///{SECRET}/data": "CONTENT_BLOCKED",
        f"file:///%67{SECRET[1:]}/data": "CONTENT_BLOCKED",
    }.items():
        assert refusal_of(read(gateway.user, uri, "/mcp/new")) == reason
    response = read(gateway.user, uri := "FILE:///a%2Fb?patient=jones/data", "/mcp/new")
    assert (text_of(response), gateway.servers["new"].reads) == (f"file has {uri}", [uri])
    record = gateway.record_of(response)
    assert (record["action"], record["resource"]) == ("ReadResource", 'Resource::"new.FILE:///a%2Fb?…"')
    records = str(gateway.audit())
    assert [each for each in (SECRET[1:], "jones") if each in records] == []


def test_long_lists_are_paged_across_servers(gateway):
    gateway.servers["new"].texts |= {f"file:///n/{number}": "" for number in range(1100)}
    assert uris(gateway.user)[-2:] == ["file:///n/1099", "test:///docs/a.md"]
    assert refusal_of(mcp(gateway.user, "resources/list", cursor="new/file:///private/key")) == "INVALID_PARAMS"


def test_a_grant_gives_what_the_entry_serves_and_nothing_else_does(gateway):
    caller, uri = gateway.add_client("--group", "auditors"), "test:///docs/a.md"

    def outcomes():
        responses = read(caller, uri, "/mcp/old"), call_tool(caller, "old.do")
        return [*map(refusal_of, responses), len(uris(caller))]

    assert outcomes() == ["POLICY_DENIED", "POLICY_DENIED", 0]
    for arguments, expected in (
        (["old.do"], ["POLICY_DENIED", None, 0]),
        (["old.do", "--remove"], ["POLICY_DENIED", "POLICY_DENIED", 0]),
        ([f"resource:old.{uri}"], [None, "POLICY_DENIED", 1]),
        (["old", "--read-only"], [None, "POLICY_DENIED", 2]),
        (["old"], [None, None, 2]),
    ):
        granted = gateway.cli("grant", caller.name, *arguments)
        assert (granted.code, "is still" in granted.err, outcomes()) == (0, False, expected)
    assert caller.name in gateway.cli("policy", "who-can", f"resource:old.{uri}").out
    gateway.edit_trust("tools", "old", resources=False)
    assert outcomes() == ["RESOURCE_NOT_FOUND", None, 0]
    assert "lacks resources = true" in gateway.cli("policy", "explain", caller.name, "ReadResource", f"old.{uri}").out
    assert "lacks resources = true" in gateway.cli("policy", "check").err
    trust = gateway.home / "policy/trust.toml"
    trust.write_text(trust.read_text().replace("resources = false", "resources = true"))
    assert "ReadResource" in gateway.cli("policy", "diff").out
    gateway.cli("policy", "apply", "--json").json  # noqa: B018


def test_a_session_is_bounded_and_can_be_ended(gateway):
    caller = gateway.add_client("--group", "users")
    answers = [by_hand(caller, "resources/subscribe", "s", uri=f"file://rows/{n}/data") for n in range(4)]
    assert list(map(refusal_of, answers)) == [None, None, None, "TOO_LARGE"]
    assert refusal_of(by_hand(caller, "logging/setLevel", "s", level="loud")) == "INVALID_PARAMS"
    assert (
        refusal_of(call_tool(caller, "new.do", _meta={"io.modelcontextprotocol/logLevel": "loud"})) == "INVALID_PARAMS"
    )
    with session_stream(caller, "s") as events:
        ended = gateway.http.delete("/mcp", headers={"Authorization": f"Bearer {caller.token}", "Mcp-Session-Id": "s"})
        assert (ended.is_success, list(events)) == (True, [])
    assert [by_hand(each, "ping", "s").status_code for each in (caller, gateway.user)] == [404, 200]


def test_a_template_gets_no_read_that_may_be_for_a_server_that_was_never_reached(gateway):
    caller, uri, old = gateway.add_client("--group", "users"), "test://rows/1/data", gateway.servers["old"]
    gateway.cli("tool", "add", "unseen", "http://127.0.0.1:1/mcp", "--offline", "--json").json  # noqa: B018
    assert gateway.cli("grant", caller.name, "unseen", "--read-only").code == 0
    refused = read(caller, uri)
    assert (refusal_of(refused), old.reads) == ("UPSTREAM_UNAVAILABLE", [])
    assert '"a2a-gateway:old/"' in refused.json()["error"]["message"]
    templates = mcp(caller, "resources/templates/list").json()["result"]["resourceTemplates"]
    assert templates[-1]["uriTemplate"] == "a2a-gateway:old/test://rows/{id}/data"
    assert text_of(read(caller, f"a2a-gateway:old/{uri}")) == text_of(read(gateway.user, uri)) == f"test has {uri}"
    assert text_of(read(caller, "test:///docs/a.md")) == "alpha"
    assert gateway.cli("tool", "remove", "unseen").code == 0


def test_a_server_asks_for_input_during_a_read(gateway):
    form = {"message": f"Which{HIDDEN}?", "requestedSchema": {"type": "object", "properties": {}}}
    asks, answer = {"q": {"method": "elicitation/create", "params": form}}, {"q": {"action": "accept", "content": {}}}
    caller = gateway.add_client("--group", "wide")

    def reading(uri="x://a", **more):
        headers, capabilities = {"Mcp-Name": uri}, {"elicitation": {}}
        return mcp(caller, "resources/read", headers, capabilities, f"/mcp/{name}", uri=uri, **more)

    with ScriptedTools() as server:
        server.script = lambda params: (
            {"contents": [{"uri": "x://a", "text": params["inputResponses"]["q"]["action"]}]}
            if "inputResponses" in params
            else {"resultType": "input_required", "inputRequests": asks, "requestState": "the server's"}
        )
        gateway.edit_trust("tools", name := server.register(gateway), asks=[])
        assert refusal_of(reading()) == "INPUT_NOT_ALLOWED"
        gateway.edit_trust("tools", name, asks=["elicitation"])
        asked = reading().json()["result"]
        assert HIDDEN not in asked["inputRequests"]["q"]["params"]["message"]
        again = {"inputResponses": answer, "requestState": asked["requestState"]}
        assert refusal_of(reading("x://b", **again)) == "INVALID_REQUEST_STATE"
        assert text_of(reading(**again)) == "accept"
        assert gateway.cli("tool", "remove", name).code == 0


def test_a_stream_sleeps_until_its_callers_taint_changes_what_it_may_see(gateway):
    caller = gateway.add_client("--group", "users")
    gateway.servers["new"].texts["file:///t"] = f"a{HIDDEN}"
    rule = f'forbid (principal == Client::"{caller.name}", action == Action::"CallTool", resource)'
    gateway.apply_rules(rule + " when { context.tainted };", "tainted")
    with session_stream(caller, "s", "/mcp/new") as events:
        read(caller, "file:///t", "/mcp/new")
        assert brief(next(events)) == ("tools/list_changed", None)
        assert gateway.cli("taint", "clear", caller.name).code == 0
        assert brief(next(events)) == ("tools/list_changed", None)


def test_a_stream_listens_to_its_callers_own_process_once_that_runs(gateway):
    program = [sys.executable, shutil.copy(resource_server.__file__, gateway.home.parent / "own.py"), "legacy"]
    gateway.cli("tool", "add", "own", "--json", "--", *program).json  # noqa: B018
    first, second = (gateway.add_client("--group", "wide") for _ in range(2))
    with session_stream(first, "s", "/mcp/own") as events, session_stream(second, "s", "/mcp/own") as others:
        for caller in (first, second):
            by_hand(caller, "logging/setLevel", "s", "/mcp/own", level="debug")
        assert len(uris(first, "/mcp/own")) == 2
        call_tool(first, "own.do", {"write": {"program:///new": "1"}})
        assert brief(next(events)) == ("resources/list_changed", None)
        by_hand(second, "resources/subscribe", "s", "/mcp/own", uri="program:///docs/a.md")
        call_tool(second, "own.do", {"write": {"program:///docs/a.md": "2"}})
        assert brief(next(others)) == ("resources/updated", "program:///docs/a.md")
    assert gateway.cli("tool", "remove", "own").code == 0


def test_a_stream_that_its_caller_closes_has_one_record_and_is_no_failure(gateway):
    caller = gateway.add_client("--group", "users")
    with session_stream(caller, "s", "/mcp/store"):
        pass

    def results():
        own = (each for each in gateway.audit(20) if caller.name in str(each) and each.get("via") == "mcp")
        return [each["result"]["outcome"] for each in own if each.get("result")]

    wait_until(results)
    assert results() == ["ok"]


def test_the_console_counts_a_read_as_a_call_to_its_server(gateway):
    caller = gateway.add_client("--group", "users")
    assert text_of(read(caller, "file:///docs/a.md", "/mcp/new")) == "alpha"
    admin = {"Authorization": f"Bearer {gateway.cli('token').out.strip()}"}
    links = gateway.http.get("/admin/v1/audit/activity", headers=admin).json()["links"]
    assert [each["called"] for each in links if caller.name in each["caller"]] == ['ToolServer::"new"']


def test_a_resource_is_not_mistaken_for_a_tool(gateway):
    granted = gateway.cli("grant", gateway.user.name, "new.file:///docs/a.md")
    assert (granted.code, "resource:SERVER.URI" in granted.err) == (1, True)
    assert "serves only tools" in read(gateway.user, "file:///docs/a.md", "/mcp/store").json()["error"]["message"]


def test_notification_streams_have_their_own_limit_and_end_with_their_token(stopped):
    limits = {"open_calls": 1, "open_streams": 1, "notification_streams": 2, "access_token_seconds": 3}
    stopped.configure(limits=limits, oauth={"strict": True})
    caller = stopped.add_client()
    stopped.start()
    with session_stream(caller, "a") as first, session_stream(caller, "b") as second:
        assert by_hand(caller, "ping", "a").json()["result"] == {}
        third = stopped.http.get("/mcp", headers=caller.headers | {"Mcp-Session-Id": "c"})
        assert third.json()["error"]["data"]["metadata"]["limit"] == "notification_streams"
        assert (list(first), list(second)) == ([], [])
    assert by_hand(caller, "ping", "a").status_code == 401


def test_a_shared_programs_log_reaches_no_other_caller_and_a_dead_or_stalled_server_empties_no_list(gateway):
    program = [sys.executable, shutil.copy(resource_server.__file__, gateway.home.parent / "resources.py"), "legacy"]
    gateway.cli("tool", "add", "prog", "--shared", "--json", "--", *program).json  # noqa: B018
    gateway.cli("tool", "add", "down", "http://127.0.0.1:1/mcp", "--offline", "--json").json  # noqa: B018
    first, second = (gateway.add_client("--group", "wide") for _ in range(2))
    others = [uri for name in ("old", "prog", "rival") for uri in uris(first, f"/mcp/{name}")]
    gateway.servers["new"].is_stalled = True
    with session_stream(first, "s") as events:
        assert uris(first) == others and "program:///docs/a.md" in others  # noqa: PT018
        gateway.servers["new"].is_stalled = False
        assert brief(next(events)) == ("resources/list_changed", None)
    assert refusal_of(mcp(first, "resources/list", path="/mcp/down")) == "UPSTREAM_UNAVAILABLE"
    with session_stream(second, "s", "/mcp/prog") as events:
        by_hand(second, "logging/setLevel", "s", "/mcp/prog", level="debug")
        by_hand(second, "resources/subscribe", "s", "/mcp/prog", uri="program:///docs/a.md")
        asked = {
            "log": [["error", "of the first"]],
            "log_later": "of the first",
            "write": {"program:///docs/a.md": "2"},
        }
        by_hand(first, "tools/call", "s", "/mcp/prog", name="do", arguments=asked)
        assert brief(next(events)) == ("resources/updated", "program:///docs/a.md")
