"""`/mcp/_search`: three small tools that reach all others, and add no right."""

import asyncio
import json
from typing import Annotated

import pytest
from mcp import Client
from mcp.client.oauth import ClientCredentialsAuth
from mcp.server.mcpserver import Resolve
from mcp.types import ElicitResult

from a2a_gateway.demo.agents import serving
from tests.handlers.mcp import sdk_server
from tests.harness.gateway import result_of
from tests.harness.oauth import unique
from tests.harness.tools import LABEL, call_tool, mcp, refusal_of

PATH = "/mcp/_search"


def through(caller, name, arguments=None):
    return call_tool(caller, "call", {"name": name, "arguments": arguments or {}}, path=PATH)


@pytest.fixture(scope="module")
def server(gateway):
    def pick(colour: Annotated[sdk_server.Colour, Resolve(sdk_server.a_colour)]) -> str:
        return colour.name

    name, built = unique("sdk"), sdk_server.build([])
    built.add_tool(pick)
    with serving(lambda _: built.streamable_http_app(), with_lifespan=True) as url:
        assert gateway.cli("tool", "add", name, f"{url}mcp", "--ask", "elicitation").code == 0
        yield name


def test_the_whole_list_fits_in_3_000_bytes(alice):
    response = mcp(alice, "tools/list", path=PATH)
    assert [tool["name"] for tool in result_of(response)["tools"]] == ["search", "describe", "call"]
    assert max(len(response.content), len(json.dumps(response.json()))) <= 3000


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_the_official_client_finds_and_calls_each_kind(gateway, alice, echo, server, place, mode):
    async def note(progress, total, message):
        steps.append(message)

    async def elicit(_, params):
        return ElicitResult(action="accept", content={"name": "red"})

    async def use(client, query, arguments, **options):
        match = (await client.call_tool("search", {"query": query})).structured_content["matches"][0]
        described = (await client.call_tool("describe", {"name": match["tool"]})).structured_content
        assert set(arguments) <= set(described["invocation"]["mcp"]["inputSchema"]["properties"])
        result = await client.call_tool("call", {"name": match["tool"], "arguments": arguments}, **options)
        assert not result.is_error, result
        return result

    async def run():
        url = gateway.url + PATH
        auth = ClientCredentialsAuth(
            url, issuer=gateway.url, client_id=alice.name, client_secret=alice.secret, scopes=[]
        )
        async with Client(url, auth=auth, mode=mode, elicitation_callback=elicit) as client:
            assert (await use(client, "records.put", place | {"value": 1})).structured_content["version"] == 1
            added = await use(client, f"{server}.add", {"a": 2**60, "b": 1}, progress_callback=note)
            assert (added.structured_content, steps) == ({"result": 2**60 + 1}, ["halfway"])
            assert added.meta[LABEL]["source"] == f'Tool::"{server}.add"'
            assert (await use(client, f"{server}.pick", {})).content[0].text == "red"
            assert (await use(client, echo, {"message": "hello"})).content[1].text == "echo: hello"
            for name in ("nothing", f"{server}__nothing"):
                unknown = await client.call_tool("call", {"name": name})
                assert (unknown.is_error, "TOOL_NOT_FOUND" in unknown.content[0].text) == (True, True)

    steps = []
    asyncio.run(run())


def test_the_audit_log_cannot_tell_it_from_a_direct_call(gateway, alice, echo, server, place):
    outsider = gateway.add_client()
    calls = [
        (f"{server}__add", {"a": 1, "b": 2}),
        (f"{server}__add", {"a": "one", "b": 2}),
        ("records__put", place | {"value": "a\u202eb"}),
        ("ask_echo", {"message": "hello"}),
    ]
    pairs = [(call_tool(who, *call), through(who, *call)) for who in (alice, outsider) for call in calls]
    records = {record["id"]: record for record in gateway.audit(50)}
    compared = ("action", "resource", "outcome", "stage", "reason", "rules", "findings", "details", "via")
    for pair in pairs:
        direct, indirect = ([records[each.headers["Decision-Id"]].get(name) for name in compared] for each in pair)
        assert direct == indirect
    assert [refusal_of(each) for _, each in pairs] == [
        *(None, "SCHEMA_VIOLATION", "CONTENT_BLOCKED", None),
        *("POLICY_DENIED", "POLICY_DENIED", "CONTENT_BLOCKED", "POLICY_DENIED"),
    ]


@pytest.mark.parametrize(
    "arguments",
    [
        {"name": "call", "arguments": {"name": "tools__search", "arguments": {"query": "a"}}},
        {"name": "tools__search", "arguments": '{"query": "a"}'},
        {"name": "tools__search", "query": "a"},
        {},
    ],
)
def test_call_takes_one_name_and_its_arguments(alice, arguments):
    assert refusal_of(call_tool(alice, "call", arguments, path=PATH)) == "INVALID_PARAMS"
    assert refusal_of(through(alice, "tools__search", {"query": "a"})) is None


def test_its_tools_exist_nowhere_else(alice):
    assert refusal_of(call_tool(alice, "call", {"name": "tools__search"})) == "TOOL_NOT_FOUND"
