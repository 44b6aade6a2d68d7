import json

from a2a_gateway.cards import CardError, canonical, load_private_key, sign_card, verify_card
from a2a_gateway.cards.document import read_card
from a2a_gateway.cards.publish import publish_card
from a2a_gateway.cards.verify import kid_of, whole_card
from a2a_gateway.cards.versions import content_digest, normalize_card, undo_legacy_conversion
from a2a_gateway.jose.jws import sign_detached
from a2a_gateway.jose.keys import generate_pem
from tests.fuzz.mutation import mutated_json
from tests.fuzz.running import ACCEPTED, REFUSED, fuzzed
from tests.harness.agents import plain_card

KEY, GATEWAY_KEY = (load_private_key(generate_pem(), kid=kid) for kid in ("agent", "gateway"))
MOST_BYTES = 1_000_000
FLOWS = {"clientCredentials": {"tokenUrl": "https://login.example/token", "scopes": {"read": "Read."}}}
CURRENT = plain_card(
    provider={"organization": "Example", "url": "https://example.com"},
    iconUrl="https://example.com/icon.png",
    capabilities={"streaming": True, "extensions": [{"uri": "urn:x", "required": True, "params": {"a": [1, "b"]}}]},
    securitySchemes={"login": {"oauth2SecurityScheme": {"flows": FLOWS}}},
    securityRequirements=[{"schemes": {"login": {"list": ["read"]}}}],
)
LEGACY = {name: value for name, value in CURRENT.items() if name not in ("supportedInterfaces", "securityRequirements")}
LEGACY |= {
    "url": "https://agent.example/a2a",
    "protocolVersion": "0.3.0",
    "preferredTransport": "JSONRPC",
    "additionalInterfaces": [{"url": "https://agent.example/rest", "transport": "HTTP+JSON"}],
    "supportsAuthenticatedExtendedCard": True,
    "securitySchemes": {"login": {"type": "oauth2", "flows": FLOWS}},
    "security": [{"login": ["read"]}],
}
NAMES = [*CURRENT, *LEGACY, "signatures", "documentationUrl", "extendedAgentCard", "tenant", "[a.b]", "header"]
SIGNED = [sign_card(card, KEY) for card in (CURRENT, LEGACY)]
PAYLOADS = [form(card) for card in (CURRENT, LEGACY) for form in (canonical.raw_form, canonical.sdk_form)]


def signed_in_some_form(random, card):
    """As any signer might, and not only `sign_card`, which refuses what is odd."""
    protected, signature = sign_detached(random.choice([b"", *dict(canonical.payloads(card)).values()]), KEY, "JOSE")
    return card | {"signatures": [{"protected": protected, "signature": signature}]}


@fuzzed(80)
def test_a_changed_card_yields_only_what_was_signed(random):
    signed = random.choice(SIGNED)
    served = mutated_json(random, signed, NAMES)
    try:
        verified = verify_card(served, [KEY.public])
    except CardError:
        return REFUSED
    assert verified.payload in PAYLOADS
    assert verified.card == json.loads(verified.payload)
    assert "agent" in map(kid_of, json.loads(served)["signatures"])
    return ACCEPTED


@fuzzed(80)
def test_an_odd_card_with_a_good_signature_is_refused_or_published(random):
    try:
        card, _ = read_card(mutated_json(random, random.choice([CURRENT, LEGACY]), NAMES), MOST_BYTES)
        served = json.dumps(signed_in_some_form(random, card))
        verified = verify_card(served, [KEY.public]) if random.randrange(4) else whole_card(served, MOST_BYTES)
        description = normalize_card(verified.card)
    except CardError:
        return REFUSED
    assert content_digest(normalize_card(description)) == content_digest(description)
    published = publish_card(description, "name", "https://gateway.example", (GATEWAY_KEY,), ["agent.example"])
    shown = verify_card(published.body, [GATEWAY_KEY.public])
    assert not shown.unsigned
    assert {each["url"] for each in shown.card["supportedInterfaces"]} == {"https://gateway.example/agents/name/"}
    return ACCEPTED


@fuzzed(60)
def test_what_can_be_signed_verifies_whole(random):
    card = mutated_json(random, random.choice(SIGNED), NAMES)
    try:
        assert isinstance(undo_legacy_conversion(read_card(card, MOST_BYTES)[0]), dict)
        signed = sign_card(card, KEY)
    except CardError:
        return REFUSED
    assert verify_card(signed, [KEY.public]).form == "raw"
    return ACCEPTED
