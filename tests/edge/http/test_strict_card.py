"""An agent's card is also served with only the members of A2A 1.0."""

import pytest
from a2a.types import AgentCard
from a2a.utils.signing import create_signature_verifier
from google.protobuf.json_format import ParseDict, ParseError
from jwt import PyJWK

from tests.harness.agents import EVERY_CAPABILITY
from tests.harness.gateway import reason_of, result_of

CARD = ".well-known/agent-card.json"


def verify(gateway, card):
    keys = {key["kid"]: key for key in gateway.http.get("/.well-known/jwks.json").json()["keys"]}
    create_signature_verifier(lambda kid, _: PyJWK(keys[kid]), ["ES256"])(card)


@pytest.mark.parametrize("is_store", [False, True])
def test_a_strict_parser_reads_it_and_it_says_and_verifies_the_same(gateway, own_agent, is_store):
    name = "store" if is_store else gateway.add_agent(own_agent)
    usual, strict = (gateway.http.get(f"/agents/{name}/{folder}{CARD}") for folder in ("", "1.0/"))
    with pytest.raises(ParseError, match="has no field named"):
        ParseDict(usual.json(), AgentCard())
    card, expected = ParseDict(strict.json(), AgentCard()), ParseDict(usual.json(), AgentCard(), True)
    verify(gateway, card)
    for each in (card, expected):
        each.ClearField("signatures")
    assert card == expected

    again = gateway.http.get(f"/agents/{name}/1.0/{CARD}", headers={"If-None-Match": strict.headers["ETag"]})
    assert (again.status_code, strict.headers["ETag"] == usual.headers["ETag"]) == (304, False)


def test_it_is_refused_as_the_usual_card_is(gateway):
    usual, strict = (gateway.http.get(f"/agents/nobody/{folder}{CARD}") for folder in ("", "1.0/"))
    assert (strict.is_success, strict.status_code, reason_of(strict)) == (False, usual.status_code, reason_of(usual))


@pytest.mark.parametrize("is_store", [False, True])
def test_the_extended_card_has_the_0_3_members_only_for_a_0_3_caller(gateway, alice, own_agent, is_store):
    own_agent.publish(capabilities=EVERY_CAPABILITY)
    own_agent.script = lambda _: own_agent.card
    name = "store" if is_store else gateway.add_agent(own_agent)
    card = ParseDict(result_of(alice.rpc(name, "GetExtendedAgentCard", {})), AgentCard())
    verify(gateway, card)
    legacy = result_of(alice.rpc(name, "agent/getAuthenticatedExtendedCard", {}, {"A2A-Version": "0.3"}))
    assert legacy["url"] == card.supported_interfaces[0].url == f"{gateway.url}/agents/{name}/"
