import json

import pytest
from a2a.client.card_resolver import parse_agent_card
from a2a.compat.v0_3.types import AgentCard as LegacyCard

from a2a_gateway.cards import CardError, load_private_key
from a2a_gateway.config.limits import Limits
from a2a_gateway.config.trust import AgentEntry
from a2a_gateway.jose.key_rotation import RotatingKeySet
from a2a_gateway.jose.keys import generate_pem
from a2a_gateway.upstream.a2a.admission import RegisteredAgent, admit_agent
from a2a_gateway.upstream.a2a.card_publisher import CardPublisher
from a2a_gateway.upstream.a2a.signers import CardSignerKeys

HOST = "https://agent.example"
PUBLISHER = CardPublisher("https://gateway.example", RotatingKeySet((load_private_key(generate_pem()),)))


def admitted(registered=HOST, **fields):
    entry = AgentEntry(uid="0" * 32, url=registered, vouched_digest="sha256:" + "0" * 64)
    card = json.dumps({"name": "Tides", "url": HOST + "/rpc"} | fields).encode()
    return admit_agent(RegisteredAgent("tides", entry), card, CardSignerKeys([], (), 0), Limits())


def interface(**fields):
    return {"supportedInterfaces": [{"url": HOST + "/rpc", "protocolBinding": "JSONRPC"} | fields]}


@pytest.mark.parametrize(
    ("fields", "speaks"),
    [
        ({}, "JSONRPC 0.3"),
        *(({"protocolVersion": each}, "JSONRPC 0.3") for each in (None, "", "0.1", "0.2.5", "v0.3.0", "0.4", 0.2)),
        *(
            (interface(protocolVersion=each), "JSONRPC 1.0")
            for each in ("1", "v1.0", "1.0.0", "1.0.0-rc1", "1.1", 1, 1.0)
        ),
        (interface(), "JSONRPC 1.0"),
        (interface() | {"protocolVersion": "0.3"}, "JSONRPC 1.0"),
        *(({"preferredTransport": each}, "JSONRPC 0.3") for each in (None, "jsonrpc", "JSON-RPC", "JSON-RPC 2.0")),
        *(({"preferredTransport": each}, "HTTP+JSON 0.3") for each in ("REST", "http+json", "HTTP_JSON")),
        (interface(protocolBinding=None, transport="HTTP+JSON"), "HTTP+JSON 1.0"),
        ({"supportedInterfaces": interface()["supportedInterfaces"][0]}, "JSONRPC 1.0"),
        ({"supportedInterfaces": ["jsonrpc"]}, "JSONRPC 0.3"),
        (
            {"preferredTransport": "json-rpc", "additionalInterfaces": [{"url": HOST, "transport": "HTTP+JSON"}]},
            "HTTP+JSON 0.3",
        ),
    ],
)
def test_a_version_and_a_binding_are_read_however_they_are_spelled(fields, speaks):
    assert str(admitted(**fields).wire) == speaks


@pytest.mark.parametrize(
    ("registered", "named", "called"),
    [
        (HOST, "/rpc", HOST + "/rpc"),
        (HOST + "/a", "./rpc", HOST + "/a/rpc"),
        (HOST, "http://0.0.0.0:8000/rpc?x=1", HOST + "/rpc?x=1"),
        (HOST, "http://[::]:8000/", HOST + "/"),
        (HOST, "http://localhost:8000", HOST),
        (HOST, "http://agent.example/rpc", HOST + "/rpc"),
        (HOST + "/team/a", "http://localhost:8000/rpc", HOST + "/team/a/rpc"),
        (HOST + "/team/a/.well-known/agent.json", "http://0.0.0.0/team/a/", HOST + "/team/a/"),
        ("http://127.0.0.1:9", "http://localhost:9/rpc", "http://127.0.0.1:9/rpc"),
        ("http://127.0.0.1:9", "http://0.0.0.0:8/", "http://127.0.0.1:9/"),
        ("http://127.0.0.1:9", "http://localhost:8/", None),
        (HOST + "/cards/a.json", "http://localhost:8000/", None),
        (HOST, "//other.example/rpc", None),
        (HOST, "/\\other.example", None),
        (HOST, "other.example/rpc", None),
        (HOST, "http://agent.example:8000/", None),
    ],
)
def test_a_url_that_only_the_agent_could_use_is_resolved_on_the_registered_origin(registered, named, called):
    if called:
        assert admitted(registered, url=named).url == called
    else:
        with pytest.raises(CardError, match="--call-url"):
            admitted(registered, url=named)


TWO_FLOWS = {"oauth2SecurityScheme": {"flows": {"implicit": {}, "password": {}}}}


@pytest.mark.parametrize(
    ("fields", "read", "unreadable"),
    [
        (dict.fromkeys(["description", "skills", "capabilities", "provider", "securitySchemes"]), {}, []),
        ({"version": 2.5, "description": {"en": "Tides"}}, {"version": "2.5"}, ["/description"]),
        ({"defaultInputModes": "text", "defaultOutputModes": [None]}, {"defaultInputModes": ["text"]}, []),
        ({"capabilities": ["streaming", "search", {}]}, {"capabilities": {"streaming": True}}, []),
        (
            {"capabilities": {"streaming": "True", "pushNotifications": {}}},
            {"capabilities": {"streaming": True}},
            ["/capabilities/pushNotifications"],
        ),
        (
            {"capabilities": {"extensions": {"uri": "urn:x", "required": "true"}}},
            {"capabilities": {"extensions": [{"uri": "urn:x", "required": True}]}},
            [],
        ),
        (
            {"skills": [{"id": 7, "tags": "sea", "examples": [{"q": 1}]}, 5]},
            {"skills": [{"id": "7", "tags": ["sea"], "examples": ['{"q": 1}']}]},
            ["/skills/1"],
        ),
        ({"skills": {"ebb": {"name": "Ebb"}}}, {"skills": [{"id": "ebb", "name": "Ebb"}]}, []),
        ({"provider": "Acme"}, {}, ["/provider"]),
        ({"authentication": {"schemes": ["Bearer"]}, "securitySchemes": [{"type": "http"}]}, {}, []),
        ({"securitySchemes": {"login": TWO_FLOWS}, "securityRequirements": [{"schemes": ["login"]}]}, {}, []),
    ],
)
def test_an_oddly_typed_field_is_repaired_or_reported_and_the_published_card_is_correct(fields, read, unreadable):
    route = admitted(**fields)
    assert (route.description, route.unreadable) == (admitted().description | read, unreadable)
    published = json.loads(PUBLISHER.for_route(route).body)
    assert LegacyCard.model_validate(published).name == parse_agent_card(published).name == "Tides"


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"url": [HOST]}, 'url" must be a string'),
        (interface(tenant=7), 'tenant" must be a string'),
        ({"capabilities": {"extensions": [{"uri": "urn:x", "required": "maybe"}]}}, 'required" must be true or false'),
        ({"capabilities": {"pushNotifications": False, "push_notifications": True}}, "cannot be set together"),
        ({"signatures": {}}, "is not a list"),
        ({"protocolVersion": "2.0"}, 'only "JSONRPC 2.0"'),
        ({"preferredTransport": "HTTP"}, 'only "HTTP 0.3"'),
    ],
)
def test_what_decides_a_route_is_not_guessed(fields, complaint):
    with pytest.raises(CardError, match=complaint):
        admitted(**fields)


def test_a_card_keeps_the_digests_that_earlier_releases_pinned_and_stored():
    route = admitted(
        protocolVersion="0.3.0",
        provider="Acme",
        capabilities=["search"],
        skills=["ebb", {"id": "flow", "tags": ["b", "a"]}],
        additionalInterfaces=[{"url": "http://localhost:1/", "transport": "rest"}],
        securitySchemes={"key": {"apiKeySecurityScheme": {"name": "X-Key"}}},
    )
    assert route.card.digest == "sha256:9a8cca031dcc06710e062ee4413b1c34bb82471075d7d2e9bef1c01981d2d737"
    assert route.content_digest == "sha256:cfe98385010dcc4bf19ee8f3cd98de649f6d4f8185212e95a6605b531a4cefd9"
