import json
from urllib.parse import urlsplit

import pytest
from starlette.responses import RedirectResponse

from a2a_gateway.cards import load_public_keys, sign_card, verify_card
from tests.harness.agents import ScriptedAgent, plain_card
from tests.harness.gateway import LABEL, reason_of, wait_until


def card_path(name):
    return f"/agents/{name}/.well-known/agent-card.json"


def try_to_add(gateway, agent, *options, url=None):
    keys = gateway.home / "signer.json"
    keys.write_text(agent.public_jwk)
    return gateway.cli("agent", "add", "candidate", url or agent.url, "--keys", keys, *options)


def test_the_published_card_shows_only_the_gateway_and_is_signed_whole(gateway, own_agent):
    scheme = {"key": {"apiKeySecurityScheme": {"location": "header", "name": "X-Upstream-Key"}}}
    skill = {"id": "s", "name": "S", "description": "", "securityRequirements": [{"schemes": {"key": {"list": ["a"]}}}]}
    own_agent.publish(
        securitySchemes=scheme,
        skills=[skill],
        capabilities={"streaming": True, "pushNotifications": True, "extendedAgentCard": True},
        documentationUrl=own_agent.url + "docs",
        iconUrl="https://acme.example/icon.png",
        provider={"organization": "Acme", "url": own_agent.url},
    )
    own_agent.card |= {"url": "https://evil.example", "note": "added after signing"}
    name = gateway.add_agent(own_agent)
    response = gateway.http.get(card_path(name), headers={"Host": "evil.example", "X-Forwarded-Host": "evil.example"})

    verified = verify_card(response.content, load_public_keys(gateway.http.get("/.well-known/jwks.json").content))
    card, url = verified.card, f"{gateway.url}/agents/{name}/"
    assert (verified.unsigned, len(response.json()["signatures"])) == ((), 3)
    assert card["supportedInterfaces"] == [
        {"url": url, "protocolBinding": binding, "protocolVersion": version}
        for version in ("1.0", "0.3")
        for binding in ("JSONRPC", "HTTP+JSON")
    ]
    assert {card["url"], *(interface["url"] for interface in card["additionalInterfaces"])} == {url}
    assert [each["uri"] for each in card["capabilities"].pop("extensions")] == [LABEL]
    assert card["capabilities"] == {"streaming": True, "pushNotifications": True, "extendedAgentCard": True}
    assert card["skills"] == [{"id": "s", "name": "S", "description": "", "tags": []}]
    assert card["iconUrl"] == "https://acme.example/icon.png"
    offered = card["securitySchemes"]["gateway"]
    assert offered["oauth2SecurityScheme"]["flows"]["clientCredentials"]["tokenUrl"] == f"{gateway.url}/oauth/token"
    for unwanted in (f":{urlsplit(own_agent.url).port}", "evil", "X-Upstream-Key", "after signing"):
        assert unwanted not in response.text
    assert gateway.http.get(card_path(name), headers={"If-None-Match": response.headers["ETag"]}).status_code == 304


def test_the_card_is_not_fetched_for_each_call(gateway, alice, scripted):
    before = scripted.card_fetches
    assert "result" in alice.send("scripted").json()
    assert gateway.http.get(card_path("scripted")).is_success
    assert scripted.card_fetches == before


def test_the_stores_card_is_also_the_gateways_and_a_lost_name_is_explained(gateway):
    assert gateway.http.get("/.well-known/agent-card.json").content == gateway.http.get(card_path("store")).content
    lost = gateway.http.get("/agents/.well-known/agent-card.json")
    assert lost.status_code == gateway.http.get(card_path("nobody")).status_code == 404
    assert "slash" in lost.text


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda agent: agent.card | {"description": "Changed."}, "changed after signing"),
        (lambda agent: plain_card(agent.url), "not signed"),
        (lambda agent: sign_card(plain_card(agent.url), ScriptedAgent().key), "a different key"),
        (lambda agent: sign_card(plain_card("http://localhost:1/"), agent.key), "call_url"),
        (lambda agent: sign_card(plain_card(supportedInterfaces=[]), agent.key) | {"url": agent.url}, "no JSONRPC"),
        (lambda agent: RedirectResponse("/moved"), 'redirects to "/moved"'),
        (lambda agent: {"padding": "x" * 600_000}, "card_bytes"),
    ],
)
def test_agent_add_refuses_a_card_says_why_and_saves_nothing(stopped, own_agent, spoil, complaint):
    own_agent.card = spoil(own_agent)
    refused = try_to_add(stopped, own_agent)
    assert refused.code == 1
    assert complaint in refused.err
    assert "candidate" not in (stopped.home / "policy/trust.toml").read_text()
    assert list((stopped.home / "keys/trusted").iterdir()) == []


def test_calls_go_where_the_admin_says_when_the_card_names_another_origin(gateway, alice, own_agent):
    own_agent.card = sign_card(plain_card("https://agent.example/a2a"), own_agent.key)
    name = gateway.add_agent(own_agent, "--call-url", own_agent.url + "chosen")
    assert "result" in alice.send(name).json()
    assert own_agent.calls[0]["path"] == "/chosen"


@pytest.mark.parametrize(
    ("served_at", "given"),
    [
        ("/a/.well-known/agent-card.json", "a"),
        ("/a/.well-known/agent-card.json", "a/"),
        ("/c.json", "c.json"),
        ("/c", "c"),
    ],
)
def test_the_url_may_be_the_agents_or_the_cards(stopped, served_at, given):
    with ScriptedAgent(served_at) as agent:
        assert try_to_add(stopped, agent, "--json", url=agent.url + given).json["state"] == "verified"


def test_a_key_pinned_for_one_agent_does_not_vouch_for_another(gateway, alice, scripted, own_agent):
    name = gateway.add_agent(own_agent)
    assert "result" in alice.send(name).json()
    own_agent.card = sign_card(plain_card(own_agent.url), scripted.key)

    assert f"agent {name} has no route: no trusted key signed" in gateway.cli("policy", "apply").err
    assert reason_of(alice.send(name)) == reason_of(gateway.http.get(card_path(name))) == "CARD_NOT_VERIFIED"
    assert len(own_agent.calls) == 1
    shown = gateway.cli("agent", "show", name, "--json").json
    assert (shown["state"], "a different key" in shown["problem"]) == ("refused", True)
    assert gateway.cli("agent", "remove", name).code == 0
    assert reason_of(alice.send(name)) == "AGENT_NOT_FOUND"


def test_policy_can_tell_a_vouched_card_from_a_signed_one_even_after_an_approval(gateway, scripted, own_agent):
    own_agent.card = plain_card(own_agent.url)
    assert gateway.cli("agent", "add", "legacy", own_agent.url, "--vouch", "--json").json["state"] == "vouched"
    anyone, picky = gateway.add_client("--group", "users"), gateway.add_client("--group", "picky")
    gateway.apply_rules(
        'permit (principal in Group::"picky", action, resource is Agent) when { resource.signed };', "picky"
    )
    assert "result" in anyone.send("legacy").json()
    assert "result" in picky.send("scripted").json()
    assert reason_of(picky.send("legacy")) == "POLICY_DENIED"

    own_agent.card |= {"description": "Changed."}
    assert "awaits approval" in gateway.cli("policy", "apply").err
    assert gateway.cli("agent", "approve", "legacy").code == 0
    assert reason_of(picky.send("legacy")) == "POLICY_DENIED"
    gateway.cli("agent", "remove", "legacy")


def test_an_agent_that_is_down_at_start_gets_its_route_when_it_comes_up(stopped, own_agent):
    own_agent.stop()
    assert "--offline" in try_to_add(stopped, own_agent).err
    caller, name = stopped.add_client("--group", "users"), stopped.add_agent(own_agent, "--offline")
    stopped.start()
    assert reason_of(caller.send(name)) == "UPSTREAM_UNAVAILABLE"
    assert stopped.cli("agent", "list", "--json").json[0]["state"] == "unreachable"
    own_agent.start()
    wait_until(lambda: "result" in caller.send(name).json())
    assert '"AdmitCard"' in json.dumps(stopped.audit())


def test_a_cards_text_cannot_drive_the_admins_terminal(stopped, own_agent):
    own_agent.publish(name="\x1b[2J[red]Evil\nstate  verified\u202e")
    shown = try_to_add(stopped, own_agent).out
    assert r"\x1b[2J[red]Evil\nstate  verified\u202e" in shown
    assert shown.replace("\n", "").isprintable()


def test_the_admin_is_warned_of_signed_text_that_shows_the_agents_host(stopped, own_agent):
    own_agent.publish(capabilities={"extensions": [{"uri": own_agent.url + "extension"}]})
    assert "link to the agent's host" in try_to_add(stopped, own_agent).err
