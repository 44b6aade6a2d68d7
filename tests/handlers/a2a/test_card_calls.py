import pytest

from a2a_gateway.cards import load_public_keys, sign_card, verify_card
from tests.harness.agents import EVERY_CAPABILITY, ScriptedAgent, plain_card
from tests.harness.gateway import LABEL, reason_of


@pytest.fixture
def extended(gateway, own_agent):
    own_agent.publish(capabilities=EVERY_CAPABILITY)
    card = plain_card("https://inner.example/", description="More.", iconUrl="https://inner.example/icon")
    own_agent.script = lambda _: sign_card(card, own_agent.key) | {"note": "unsigned"}
    return gateway.add_agent(own_agent)


def card_for(caller, agent):
    return caller.rest(agent, "GET", "/extendedAgentCard")


def test_the_extended_card_is_authenticated_rewritten_signed_and_not_cached(gateway, alice, own_agent, extended):
    assert gateway.http.get(f"/agents/{extended}/extendedAgentCard", headers={"A2A-Version": "1.0"}).status_code == 401
    assert own_agent.calls == []
    response = card_for(alice, extended)
    verified = verify_card(response.content, load_public_keys(gateway.http.get("/.well-known/jwks.json").content))
    assert (verified.card["description"], verified.card["supportedInterfaces"][0]["url"], verified.unsigned) == (
        "More.",
        f"{gateway.url}/agents/{extended}/",
        (),
    )
    assert [each["uri"] for each in verified.card["capabilities"].pop("extensions")] == [LABEL]
    assert (verified.card["capabilities"], response.headers["Cache-Control"]) == (EVERY_CAPABILITY, "no-store")
    assert ("inner.example" in response.text, "unsigned" in response.text) == (False, False)
    assert (len(verified.card["skills"]), card_for(alice.with_token(scope="read"), extended).json()["skills"]) == (
        1,
        [],
    )


@pytest.mark.parametrize(
    "spoil",
    [
        lambda card: plain_card(),
        lambda card: card | {"description": "Forged."},
        lambda card: sign_card(plain_card(), ScriptedAgent().key),
        lambda card: [card],
    ],
)
def test_an_extended_card_that_does_not_verify_is_refused(alice, own_agent, extended, spoil):
    spoiled = spoil(own_agent.script(None))
    own_agent.script = lambda _: spoiled
    assert reason_of(card_for(alice, extended)) == "INVALID_AGENT_RESPONSE"


def test_the_listing_and_the_stores_card_show_what_a_caller_may_use(gateway, echo, scripted):
    def listed(caller):
        return {each["name"]: each for each in gateway.http.get("/agents", headers=caller.headers).json()["agents"]}

    rules = """
    permit (principal in Group::"few", action in [Action::"SendMessage", Action::"GetTask"], resource == Agent::"echo");
    permit (principal in Group::"few", action == Action::"GetExtendedAgentCard", resource == Agent::"store");
    permit (principal in Group::"few", action == Action::"records.get", resource == Collection::"default/quotes");
    permit (principal in Group::"few", action == Action::"records.put", resource == Collection::"other/quotes");
    permit (principal in Group::"few", action == Action::"leases.acquire", resource) when { resource.name like "j*" };
    """
    few = gateway.add_client("--group", "few")
    assert (gateway.http.get("/agents").status_code, set(listed(few))) == (401, {"store"})
    gateway.apply_rules(rules, "few")
    assert (set(listed(few)), listed(few)["echo"]["operations"]) == ({"echo", "store"}, ["SendMessage", "GetTask"])
    assert listed(few.with_token(scope="read"))["echo"]["operations"] == ["GetTask"]
    assert (listed(few)["echo"]["available"], gateway.http.get(listed(few)["echo"]["cardUrl"]).json()["name"]) == (
        True,
        "Echo",
    )
    assert [skill["id"] for skill in card_for(few, "store").json()["skills"]] == [
        "records.get",
        "leases.acquire",
        "tools.search",
        "tools.describe",
    ]
