"""Rules on arguments in a running gateway, between the official SDK's client and server."""

import asyncio
import json
import threading
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest
from mcp import Client
from mcp.client.oauth import ClientCredentialsAuth
from mcp.server.mcpserver import MCPServer
from pydantic import BaseModel

from a2a_gateway.demo.agents import serving
from tests.harness.declared import on
from tests.harness.gateway import Gateway, wait_until
from tests.harness.tools import call_tool, listed, refusal_of

RULES = (
    on("read", '$.path like "/docs/*"')
    + on("refund", "$.amount > 0 && ($.amount <= 100 || context.approved)")
    + on("send", '$.recipient == "Example.com"')
    + on("read", '$.path like "/slow/*"', who='principal in Group::"sales"')
)


class Copies(BaseModel):
    cc: list[str] = []


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    server, received, release = MCPServer("crm"), [], threading.Event()

    @server.tool()
    async def read(path: str) -> str:
        received.append(path)
        await asyncio.to_thread(release.wait, 20 * path.startswith("/slow/"))
        return path

    @server.tool()
    def refund(amount: int) -> int:
        received.append(amount)
        return amount

    @server.tool()
    def send(to: list[str], copies: Copies | None = None) -> str:
        received.append(to)
        return json.dumps([to, copies and copies.cc])

    app = server.streamable_http_app()
    with Gateway(tmp_path_factory.mktemp("arguments")) as own, serving(lambda _: app, with_lifespan=True) as url:
        own.received, own.tools_url = received, f"{url}mcp"
        own.ann, own.stranger = own.add_client("--group", "sales", "--rate", "0"), own.add_client()
        own.cli("tool", "add", "crm", own.tools_url, "--argument", "read:path=path", "--json").json  # noqa: B018
        mail = ("--kind", "mail_domain", "--as", "recipient")
        assert 'its other arguments: "copies".' in own.cli("tool", "declare", "crm.send", "to", *mail).err
        for words in (
            ("crm.refund", "amount", "--kind", "integer", "--audit"),
            ("crm.send", "copies.cc", *mail, "--optional"),
        ):
            assert words[1] in own.cli("tool", "declare", *words, "--json").json
        own.write_rules(RULES)
        yield own.start()
        release.set()
        own.stop()
        assert "Traceback" not in own.log


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_the_official_client_gets_through_only_with_permitted_arguments(gateway, mode):
    async def run():
        url, ann = f"{gateway.url}/mcp", gateway.ann
        auth = ClientCredentialsAuth(url, issuer=gateway.url, client_id=ann.name, client_secret=ann.secret, scopes=[])
        async with Client(url, auth=auth, mode=mode) as client:
            assert {"crm__read", "crm__refund", "crm__send"} <= {
                each.name for each in (await client.list_tools()).tools
            }
            for tool, arguments, is_error, text in (
                ("read", {"path": "/docs/résumé 100%.md"}, False, "/docs/résumé 100%.md"),
                ("read", {"path": "/docs/reports/"}, False, "/docs/reports/"),
                ("read", {"path": "/docs-private/a"}, True, "It permits some other values of: path."),
                ("read", {"path": "/docs/../etc"}, True, 'the argument "path" has a segment'),
                ("refund", {"amount": 100}, False, "100"),
                ("refund", {"amount": 100.0}, True, 'the argument "amount" is not an integer'),
                ("refund", {"amount": -1}, True, "Policy does not permit"),
                ("send", {"to": ["A@EXAMPLE.COM"]}, False, '[["A@EXAMPLE.COM"], null]'),
                ("send", {"to": ["a@example.com"], "copies": {"cc": ["b@other.example"]}}, True, "does not permit"),
                ("send", {"to": ["a@example.com"], "copies": '{"cc": ["b@other.example"]}'}, True, "not an object"),
            ):
                gateway.received.clear()
                result = await client.call_tool(f"crm__{tool}", arguments)
                assert (result.is_error, len(gateway.received)) == (is_error, 1 - is_error)
                assert text in result.content[0].text

    asyncio.run(run())


def test_a_caller_without_a_right_learns_nothing_of_tools_or_declarations(gateway):
    calls = [("read", {"path": "/docs/a"}), ("read", {"path": ".."}), ("read", {}), ("none", {})]
    responses = [(tool, call_tool(gateway.stranger, f"crm.{tool}", arguments)) for tool, arguments in calls]
    [told] = {each.text.replace(f"crm.{tool}", "").replace(each.headers["Decision-Id"], "") for tool, each in responses}
    assert ("POLICY_DENIED" in told, [name for name in listed(gateway.stranger) if "crm" in name]) == (True, [])


def test_only_an_audited_value_is_recorded_and_explain_says_when_it_cannot_know(gateway):
    def explained(response):
        return gateway.cli("policy", "explain", response.headers["Decision-Id"], "--json").json

    reads = [call_tool(gateway.ann, "crm.read", {"path": f"{each}/unseen"}) for each in ("/docs", "/etc", "/docs/..")]
    assert list(map(refusal_of, reads)) == [None, "POLICY_DENIED", "INVALID_ARGUMENT"]
    refund = explained(call_tool(gateway.ann, "crm.refund", {"amount": -7}))
    assert refund["record"]["arguments"] == {"amount": {"kind": "integer", "values": [-7]}}
    assert (refund["now"]["outcome"], "amount == -7" in refund["now"]["suggestion"]) == ("deny", True)
    for each in map(explained, reads):
        assert (each["now"], "the record does not have" in each["not_asked"]) == (None, True)
    stored = b"".join(path.read_bytes() for path in (gateway.home / "data").rglob("*") if path.is_file())
    assert b"crm.read" in stored
    assert "unseen" not in json.dumps(gateway.audit()) + gateway.log + stored.decode("latin-1")


ROUTES = {
    "policy name": lambda who, tool, sent: call_tool(who, f"crm.{tool}", sent),
    "listed name": lambda who, tool, sent: call_tool(who, f"crm__{tool}", sent),
    "own path": lambda who, tool, sent: call_tool(who, tool, sent, path="/mcp/crm"),
    "search": lambda who, tool, sent: call_tool(
        who, "call", {"name": f"crm__{tool}", "arguments": sent}, path="/mcp/_search"
    ),
}


@pytest.mark.parametrize(("amount", "call"), list(enumerate(ROUTES.values(), 500)), ids=list(ROUTES))
def test_every_route_has_the_rules_and_an_approval_covers_one_value_once(gateway, amount, call):
    gateway.received.clear()
    outcomes = [refusal_of(call(gateway.ann, "read", {"path": each})) for each in ("/docs/a", "/etc/a", "/docs/../a")]
    assert outcomes == [None, "POLICY_DENIED", "INVALID_ARGUMENT"]
    held = call(gateway.ann, "refund", {"amount": amount}).json()["result"]["_meta"]["a2a-gateway/refusal"]
    assert gateway.cli("approval", "grant", held["metadata"]["approvalId"]).code == 0
    outcomes = [
        refusal_of(call(gateway.ann, "refund", {"amount": each})) for each in (f"{amount}", 999, amount, amount)
    ]
    assert outcomes == ["INVALID_ARGUMENT", "APPROVAL_REQUIRED", None, "APPROVAL_REQUIRED"]
    assert gateway.received == ["/docs/a", amount]


def test_a_grant_says_that_it_undoes_a_limit(gateway):
    granting = ("grant", "sales", "crm.refund")
    warned = ["now limits nothing" in gateway.cli(*granting, *more).err for more in ((), ("--remove",))]
    assert warned == [True, False]


def test_the_guard_never_changes_a_value_that_policy_has_seen(gateway):
    gateway.received.clear()
    response = call_tool(gateway.ann, "crm.read", {"path": "/docs/ghp_" + "a1B2c3" * 6})
    assert (refusal_of(response), gateway.received) == ("CONTENT_BLOCKED", [])


def test_a_draft_in_shadow_and_a_running_call_are_decided_by_their_arguments(gateway):
    gateway.write_rules(RULES.replace("/slow/*", "/slow/other/*"))
    assert gateway.cli("policy", "shadow", "start").code == 0
    assert "shadow" not in gateway.record_of(call_tool(gateway.ann, "crm.read", {"path": "/docs/a"}))
    with ThreadPoolExecutor() as pool:
        running = pool.submit(call_tool, gateway.ann, "crm.read", {"path": "/slow/a"})
        wait_until(lambda: "/slow/a" in gateway.received)
        assert "more may change, depending on arguments" in gateway.cli("policy", "diff").out
        gateway.cli("policy", "apply", "--json").json  # noqa: B018
        assert refusal_of(running.result()) == "POLICY_DENIED"
    assert gateway.record_of(running.result())["shadow"]["would"] == "deny"


def test_a_what_if_takes_arguments_and_can_be_kept_as_a_test(gateway):
    asked = ("policy", "explain", "sales", "CallTool", "crm.send")
    assert "depends on the value of recipient" in gateway.cli(*asked).err
    assert "are not JSON" in gateway.cli(*asked, "--arguments", "{").err
    assert "is allowed" in gateway.cli(*asked, "--arguments", '{"to": ["a@example.com"]}', "--save-test").out
    saved = gateway.home / "policy/tests/saved.toml"
    assert 'arguments = { to = ["a@example.com"] }' in saved.read_text()
    assert gateway.cli("policy", "test").code == 0
    saved.unlink()


def test_a_declaration_that_the_server_lacks_is_refused_or_takes_it_out_of_service(gateway):
    trust = gateway.home / "policy/trust.toml"
    before = trust.read_text()
    for words, error in (
        (("declare", "crm.read", "paht", "--kind", "path"), 'the argument "paht" of "read". Did you mean "path"?'),
        (("declare", "crm.send", "copies", "--kind", "mail_domain"), '"copies" has the type object'),
        (("declare", "crm.raed", "path", "--kind", "path"), 'the tool "raed". Did you mean "read"?'),
        (("declare", "crm.read", "path", "--remove"), 'declares no argument "path"'),
        (("add", "other", gateway.tools_url, "--argument", "read:paht=path"), '"paht"'),
    ):
        outcome = gateway.cli("tool", *words)
        assert (outcome.code != 0, error in outcome.err, trust.read_text()) == (True, True, before), outcome.err
    assert (
        gateway.cli("tool", "declare", "crm.send", "bc", "--kind", "mail_domain", "--optional", "--offline").code == 0
    )
    assert 'arguments names the argument "bc" of "send"' in gateway.cli("policy", "apply").err
    assert refusal_of(call_tool(gateway.ann, "crm.read", {"path": "/docs/a"})) == "UPSTREAM_UNAVAILABLE"
    assert gateway.cli("tool", "declare", "crm.send", "bc", "--remove").code == 0
    assert refusal_of(call_tool(gateway.ann, "crm.read", {"path": "/docs/a"})) is None
    assert tomllib.loads(trust.read_text()) == tomllib.loads(before)


def test_a_server_can_be_removed_while_rules_read_its_arguments(gateway):
    gateway.apply_rules(on("read", '$.path like "*.pem"', "forbid"), "forbids")
    assert gateway.cli("tool", "remove", "crm").code == 0
    assert "tools.crm" not in (gateway.home / "policy/trust.toml").read_text()
