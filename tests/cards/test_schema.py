"""The card schemas are our own, so these tests compare each with the official SDK's."""

import copy
import json
import random

import pytest
from a2a.client.card_resolver import parse_agent_card
from a2a.compat.v0_3.conversions import to_compat_agent_card
from a2a.compat.v0_3.types import AgentCard as SdkLegacyCard
from a2a.types.a2a_pb2 import AgentCard
from google.api import field_behavior_pb2 as behaviors
from google.protobuf import json_format

from a2a_gateway.cards import canonical
from a2a_gateway.cards.legacy_schema import LegacyCardModel
from a2a_gateway.cards.schema import MESSAGES, CardField, known_fields
from a2a_gateway.cards.versions import undo_legacy_conversion
from tests.fuzz.mutation import mutated
from tests.harness.agents import plain_card

URLS = {"authorizationUrl": "https://a.example", "tokenUrl": "https://t.example", "scopes": {"read": "Read."}}
FLOWS = ("authorizationCode", "clientCredentials", "implicit", "password")
REQUIREMENTS = [{"schemes": {"key": {"list": ["read"]}}}]
CARD = plain_card(
    supportedInterfaces=[
        {"url": "https://agent.example", "protocolBinding": binding, "protocolVersion": "0.3"}
        for binding in ("JSONRPC", "HTTP+JSON")
    ],
    provider={"organization": "Example", "url": "https://example.com"},
    iconUrl="https://example.com/icon.png",
    capabilities={
        "streaming": False,
        "extendedAgentCard": True,
        "extensions": [{"uri": "urn:x", "required": True, "params": {"a": [1, "b", None, {"c": 2**60 + 1}]}}],
    },
    skills=[{"id": "a", "name": "A", "description": "D", "tags": ["t"], "securityRequirements": REQUIREMENTS}],
    securityRequirements=REQUIREMENTS,
    securitySchemes={
        "key": {"apiKeySecurityScheme": {"location": "header", "name": "X-Key"}},
        "http": {"httpAuthSecurityScheme": {"scheme": "bearer", "bearerFormat": "JWT"}},
        "oidc": {"openIdConnectSecurityScheme": {"openIdConnectUrl": "https://o.example"}},
        "mtls": {"mtlsSecurityScheme": {"description": "A certificate."}},
        **{flow: {"oauth2SecurityScheme": {"flows": {flow: URLS}}} for flow in FLOWS},
    },
)


def as_message(card):
    return json_format.ParseDict(card, AgentCard(), ignore_unknown_fields=True)


LEGACY_CARD = to_compat_agent_card(as_message(CARD)).model_dump(mode="json", exclude_none=True)


def sdk_fields(message=AgentCard.DESCRIPTOR):
    """Yield each field that a card can have, with the field that gives its type, which differs for a map."""
    for field in message.fields:
        is_map = field.message_type and field.message_type.GetOptions().map_entry
        typed = field.message_type.fields_by_name["value"] if is_map else field
        yield field, typed
        if typed.message_type and typed.message_type.file is message.file:
            yield from sdk_fields(typed.message_type)


def outcome(read, card):
    """As JSON text, in which 1 is not 1.0 or true."""
    try:
        return json.dumps(read(card), sort_keys=True)
    except (json_format.Error, *canonical.SCHEMA_ERRORS):
        return None


def assert_same_on_changed_cards(sample, names, ours, theirs):
    source, outcomes = random.Random(1), []
    for card in (sample, *(mutated(source, sample, names) for _ in range(1000))):
        # `read_card` refuses the rest before a schema sees them.
        if isinstance(card, dict) and "\\ud800" not in json.dumps(card):
            outcomes.append(outcome(theirs, card))
            assert outcome(ours, card) == outcomes[-1], card
    assert outcomes[0]
    assert min(outcomes.count(None), len(set(outcomes))) > 100


def test_the_table_has_the_sdks_fields_in_their_order():
    expected = {}
    for field, typed in sdk_fields():
        scalar = {field.TYPE_STRING: "string", field.TYPE_BOOL: "bool"}.get(typed.type)
        expected.setdefault(field.containing_type.name, {})[field.json_name] = CardField(
            scalar or typed.message_type.name,
            "map" if typed is not field else "list" if field.is_repeated else "single",
            behaviors.REQUIRED in field.GetOptions().Extensions[behaviors.field_behavior],
            field.containing_oneof and field.containing_oneof.name,
        )
    assert {name: [*each.items()] for name, each in MESSAGES.items()} == {
        name: [*each.items()] for name, each in expected.items()
    }


def test_a_card_is_read_as_protobuf_reads_it():
    names = sorted({name for field, _ in sdk_fields() for name in (field.name, field.json_name)})
    assert_same_on_changed_cards(CARD, names, known_fields, lambda card: json_format.MessageToDict(as_message(card)))


def test_every_field_is_read_under_its_protobuf_name_too():
    card = copy.deepcopy(CARD)
    card["securitySchemes"]["password"]["oauth2SecurityScheme"]["oauth2MetadataUrl"] = "https://m.example"
    spelt = json_format.MessageToDict(as_message(card), preserving_proto_field_name=True)
    assert "supported_interfaces" in spelt
    assert known_fields(spelt) == known_fields(card)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"skills": [{"tags": ["a", 1]}]}, '"/skills/0/tags/1" must be a string'),
        ({"capabilities": {"streaming": "yes"}}, '"/capabilities/streaming" must be true or false'),
        ({"icon_url": ""}, '"/icon_url" cannot be set together with "iconUrl"'),
    ],
)
def test_a_misfit_is_named(change, complaint):
    with pytest.raises(TypeError, match=complaint):
        known_fields(CARD | change)


def test_params_nest_as_deep_as_protobuf_allows():
    def nested(levels):
        params = json.loads('{"a":' * levels + "1" + "}" * levels)
        return {"capabilities": {"extensions": [{"params": params}]}}

    assert known_fields(nested(48)) == json_format.MessageToDict(as_message(nested(48)))
    with pytest.raises(json_format.ParseError, match="too deep"):
        as_message(nested(49))
    with pytest.raises(TypeError, match="nests deeper than 48 levels"):
        known_fields(nested(49))


def test_a_legacy_card_is_read_as_the_sdk_reads_it():
    def reader(model):
        return lambda card: model.model_validate(card).model_dump(mode="json", exclude_defaults=True, by_alias=True)

    schema = SdkLegacyCard.model_json_schema()
    names = {name for each in (schema, *schema["$defs"].values()) for name in each.get("properties", ())}
    names = sorted({*names, "icon_url", "in_"} - {"signatures"})
    assert_same_on_changed_cards(LEGACY_CARD, names, reader(LegacyCardModel), reader(SdkLegacyCard))


@pytest.mark.parametrize("left_out", [None, "protocolVersion", "preferredTransport", "security", "securitySchemes"])
def test_a_conversion_for_a_legacy_call_is_undone_as_the_sdk_undoes_it(left_out):
    served = {name: value for name, value in LEGACY_CARD.items() if name != left_out}
    restored = undo_legacy_conversion(served)
    assert restored == json_format.MessageToDict(parse_agent_card(copy.deepcopy(served)))
    assert (canonical.sdk_form(restored) == canonical.sdk_form(CARD)) == (left_out in (None, "preferredTransport"))
