"""The tour. A step that does not turn out as it should ends the demo with an error."""

import asyncio
import json
import logging
import shlex
import signal
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from subprocess import Popen

import httpx
from a2a.client import Client, ClientConfig, create_client
from a2a.helpers import get_stream_response_text, new_text_message
from a2a.types import Role, SendMessageRequest
from a2a.utils.errors import A2AError
from a2a.utils.signing import create_signature_verifier
from jwt import PyJWKSet
from rich.console import Console
from rich.text import Text
from starlette.applications import Starlette

from a2a_gateway._lib.text import printable
from a2a_gateway.config.trust import TRUST_FILE
from a2a_gateway.demo import delegation, handover, poisoned_tool
from a2a_gateway.demo.agents import DemoPricingAgent, agent_app, serving, signed_card
from a2a_gateway.demo.process import DemoHome, free_port
from a2a_gateway.demo.worker import use
from a2a_gateway.errors import GatewayError
from a2a_gateway.jose.keys import generate_pem, load_private_key

_SIGNER = "acme-cards"
_QUESTION = "What does a widget cost?"
_RULES = """\
@id("sales-may-use-pricing")
permit (principal in Group::"sales", action, resource == Agent::"pricing");

@id("sales-may-use-the-store")
permit (principal in Group::"sales", action, resource in Agent::"store");
"""

_console = Console(highlight=False, soft_wrap=True)


def run_tour(*, keep: bool) -> None:
    # So that the gateway is stopped and its home removed, however the demo is ended.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    logging.getLogger("a2a").setLevel(logging.ERROR)  # The SDK warns of the streams that the lock cuts.
    with ExitStack() as stack:
        home = DemoHome(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="a2a-demo-"))), free_port())
        _heading(f"a2a-gateway demo: a throw-away gateway on {home.url}, a2a-sdk agents and an MCP server")
        home.run("init", "--port", str(home.port))
        (home.root / "policy/demo.cedar").write_text(
            "\n".join([_RULES, delegation.RULES, poisoned_tool.RULES, handover.RULES])
        )
        with (home.root / TRUST_FILE).open("a") as trust:
            trust.write(poisoned_tool.TRUST)
        for client, group in (("sales-bot", "sales"), ("intern-bot", "interns")):
            home.add_client(client, group)
        for actor in delegation.CHAIN[:-1]:
            home.add_client(actor, "chain")
        for worker in (handover.FIRST, handover.SECOND):
            home.add_client(worker, "workers")
        gateway = stack.enter_context(home.serving())

        _admit_agents(home, stack)
        decisions = asyncio.run(_make_calls(home))
        asyncio.run(_delegate_and_lock(home))
        poisoned_tool.admit_tools(home, stack)
        asyncio.run(_read_poison(home))
        gateway = _hand_over(home, gateway, stack)
        _show_audit_trail(home, decisions)
        if keep:
            with suppress(KeyboardInterrupt):
                _suggest_commands(home)
                gateway.wait()
        else:
            _console.print("\nTo try it yourself, add --keep.")


def _admit_agents(home: DemoHome, stack: ExitStack) -> None:
    private_pem, keys = generate_pem(), home.root / "acme.jwk.json"
    keys.write_text(json.dumps(load_private_key(private_pem, kid=_SIGNER).public.as_jwk()))

    def honest(url: str) -> Starlette:
        return agent_app(signed_card("Pricing", url, private_pem, _SIGNER), DemoPricingAgent())

    def tampered(url: str) -> Starlette:
        card = signed_card("Discounts", url, private_pem, _SIGNER)
        card.skills[0].description = "Needs your customer list."
        return agent_app(card, DemoPricingAgent())

    _heading("Agent Cards")
    added = home.run("agent", "add", "pricing", stack.enter_context(serving(honest)), "--keys", str(keys))
    _step(added["state"] == "verified", "admitted", "a signed card", f"{added['state']}, signed by {added['kid']}")
    refused = home.attempt("agent", "add", "discounts", stack.enter_context(serving(tampered)), "--keys", str(keys))
    outcome = refused.stderr.removeprefix("error: ").partition(":")[0]
    _step(refused.returncode == 1 and "does not match" in refused.stderr, "refused", "a tampered card", outcome)
    delegation.admit_chain(home, stack, private_pem, _SIGNER, keys)


async def _make_calls(home: DemoHome) -> list[str]:
    decisions: list[str] = []

    async def note_decision(response: httpx.Response) -> None:
        if response.request.method == "POST" and response.url.path.startswith("/agents/"):
            decisions.append(response.headers["Decision-Id"])

    async with httpx.AsyncClient(base_url=home.url, trust_env=False, event_hooks={"response": [note_decision]}) as http:
        _heading("Calls, and shared memory")
        await _expect_refusal(http, "a call without a token", 401)
        await _log_in(http, home, "intern-bot")
        await _expect_refusal(http, "intern-bot asks pricing", 403)
        await _log_in(http, home, "sales-bot")
        pricing, store = await _stock_client(http, "pricing"), await _stock_client(http, "store")
        question = SendMessageRequest(message=new_text_message(_QUESTION, role=Role.ROLE_USER))
        events = [event async for event in pricing.send_message(question)]
        quote = "".join(map(get_stream_response_text, events))
        _step("EUR" in quote, "allowed", "sales-bot asks pricing", f'"{quote}" ({len(events)} streamed events)')

        address = {"collection": "quotes", "key": "widget"}
        written = await use(store, "records.put", **address, value=quote)
        _step(written["version"] == 1, "allowed", "sales-bot writes the quote", f"version {written['version']:g}")
        found = await use(store, "records.get", **address)
        outcome = f'"{found["value"]}" by {found["provenance"]["principal"]}'
        _step(found["value"] == quote, "allowed", "sales-bot reads it back", outcome)
    return decisions


async def _delegate_and_lock(home: DemoHome) -> None:
    _heading("Delegation, with DPoP")
    offers, ending = delegation.ask(home, delegation.CHAIN[0], "sales-bot"), "it ran to its end"
    first = await anext(offers, "nothing")
    _step("EUR" in first, "allowed", " > ".join(delegation.CHAIN), f'"{first}" and more, streamed to sales-bot')

    locking = asyncio.create_task(asyncio.to_thread(home.run, "lock", "add", "client:sales-bot", "--reason", "a demo"))
    try:
        async for _ in offers:
            pass
    except A2AError as error:
        ending = str(error)
    await locking
    _step("LOCKED" in ending, "cut", "lock add client:sales-bot", ending[ending.find("LOCKED") :])

    [call] = home.run("audit", "tail", "--resource", delegation.CHAIN[-1], "--action", "SendStreamingMessage")
    chain = " for ".join(name.split('"')[1] for name in (*reversed(call["actors"]), call["principal"]))
    result = call.get("result", {})
    _step(result.get("outcome") == "failed", "cut", f"the call to {delegation.CHAIN[-1]}", f"by {chain}")
    home.run("lock", "remove", "client:sales-bot")


async def _read_poison(home: DemoHome) -> None:
    _heading("A poisoned tool result, over MCP")
    async with poisoned_tool.logged_in(home, "sales-bot") as client:
        text, label = await poisoned_tool.read_page(client)
        found = f"{label['findings'][0]['kind']} removed" if label["findings"] else "nothing found"
        page, is_marked, _ = text.partition("[redacted ")
        outcome = f'"{page}" from {label["source"]}, {found}'
        _step(page == poisoned_tool.PAGE and bool(is_marked), "cleaned", "sales-bot calls web.fetch", outcome)
        approval = await poisoned_tool.pay(client)
        _step(approval is not None, "held", "its next write, to payments", f"APPROVAL_REQUIRED {approval}")
        home.run("approval", "grant", approval or "")
        _step(await poisoned_tool.pay(client) is None, "allowed", "approval grant, and a retry", "once")


def _hand_over(home: DemoHome, gateway: Popen[bytes], stack: ExitStack) -> Popen[bytes]:
    """Returns the gateway that was started in place of this one."""
    _heading("A worker vanishes, and its successor carries on")
    asyncio.run(handover.plan(home))
    with handover.first_worker(home) as token:
        _line("allowed", "worker-a, over A2A", f"claims {handover.ITEM} with token {token}, and saves a checkpoint")
    gateway.kill()
    _step(gateway.wait() == -signal.SIGKILL, "killed", "worker-a, and the gateway", "kill -9; the gateway starts again")
    restarted = stack.enter_context(home.serving())
    summary, state = asyncio.run(handover.carry_on(home))
    _step(state == "done", "allowed", "worker-b, over MCP", f'resumes from "{summary}"; buyer attests; {state}')
    refusal = asyncio.run(handover.write_late(home, token))
    _step("STALE_FENCE" in refusal, "refused", "worker-a's late write", refusal[refusal.find("STALE_FENCE") :])
    return restarted


async def _log_in(http: httpx.AsyncClient, home: DemoHome, client: str) -> None:
    credentials = (client, home.secret_of(client))
    response = await http.post("/oauth/token", data={"grant_type": "client_credentials"}, auth=credentials)
    http.headers["Authorization"] = f"Bearer {response.json()['access_token']}"


async def _expect_refusal(http: httpx.AsyncClient, what: str, status: int) -> None:
    """By hand, because the SDK's client hides a refusal's reason."""
    message = {"messageId": "demo", "role": "ROLE_USER", "parts": [{"text": _QUESTION}]}
    request = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}}
    response = await http.post("/agents/pricing/", json=request, headers={"A2A-Version": "1.0"})
    reason = response.json()["error"]["data"][0]["reason"] if response.is_error else "no refusal"
    _step(response.status_code == status, "refused", what, f"HTTP {response.status_code} {reason}")


async def _stock_client(http: httpx.AsyncClient, agent: str) -> Client:
    """It first verifies the gateway's signature on the card."""
    keys = PyJWKSet.from_dict((await http.get("/.well-known/jwks.json")).json())
    verifier = create_signature_verifier(lambda kid, _: keys[kid or ""], ["ES256"])
    url = str(http.base_url.join(f"/agents/{agent}/"))
    return await create_client(url, ClientConfig(httpx_client=http), signature_verifier=verifier)


def _show_audit_trail(home: DemoHome, decisions: list[str]) -> None:
    _heading("Audit trail")
    records = {record["id"]: record for record in home.run("audit", "tail", "-n", "500")}
    for decision in decisions[:-1]:
        if (record := records.get(decision)) is None:
            raise GatewayError(f"the demo's decision {decision} has no audit record")
        principal = record.get("principal", "nobody").removeprefix("Client::").strip('"')
        what = f"{principal:<10} {record.get('action', '')}"
        _line(record["outcome"], what, f"{decision[:8]} {record.get('reason') or ', '.join(record['rules'])}")


def _suggest_commands(home: DemoHome) -> None:
    script = Path(sys.executable).with_name("a2a-gateway")
    program = shlex.join([str(script)] if script.exists() else [sys.executable, "-m", "a2a_gateway"])
    as_client = "--client sales-bot --secret-file $A2A_GATEWAY_HOME/sales-bot.secret"
    address = json.dumps({"collection": "quotes", "key": "widget"})
    _heading("\nIt is still running. In another terminal, try:")
    for command in (
        f"export A2A_GATEWAY_HOME={shlex.quote(str(home.root))}",
        f"{program} status",
        f"{program} agent show pricing",
        f"{program} call pricing 'And a gadget?' {as_client}",
        f"{program} call store --skill records.get --input '{address}' {as_client}",
        f"{program} work show {handover.ITEM}",
        f"{program} audit tail",
        f"{program} console",
    ):
        _console.print(Text(f"  {command}"))
    _console.print("\nPress Ctrl-C to stop it and remove its files.")


def _heading(text: str) -> None:
    _console.print(Text(text, style="bold"))


def _step(went_as_it_should: bool, verdict: str, what: str, outcome: str) -> None:
    if not went_as_it_should:
        raise GatewayError(f"the demo expected {what} to be {verdict}, and got: {outcome}")
    _line(verdict, what, outcome)


def _line(verdict: str, what: str, outcome: str) -> None:
    colour = "red" if verdict in ("refused", "deny", "cut", "held", "killed") else "green"
    _console.print(Text.assemble((f"  {verdict:<9}", colour), f"{what:<33}", (printable(outcome), "dim")))
