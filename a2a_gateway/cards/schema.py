"""The schema of an A2A 1.0 Agent Card, and a reader that treats it as protobuf's JSON mapping does.

Signed bytes depend on this reading, so it cannot be left to whichever SDK and protobuf are installed. A test keeps the
table equal to the SDK's descriptors, and the reader equal to protobuf's.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from pydantic.alias_generators import to_snake

from a2a_gateway.cards.document import Card


@dataclass(frozen=True)
class CardField:
    """A field of one of a card's messages."""

    type: str = "string"
    """A message in `MESSAGES`, "string", "bool" or "Struct"."""
    shape: Literal["single", "list", "map"] = "single"
    required: bool = False
    oneof: str | None = None
    """The group of which only one field may be set. An `optional` field is a group by itself."""


Fields = Mapping[str, CardField]
Visitor = Callable[[str, Card, Any, Fields], None]
"""A function that is given each message: its JSON pointer, its value as read and as served, and its fields."""

_TEXT, _REQUIRED_TEXT = CardField(), CardField(required=True)
_TEXTS, _REQUIRED_TEXTS = CardField(shape="list"), CardField(shape="list", required=True)
_SCOPES, _REQUIRED_SCOPES = CardField(shape="map"), CardField(shape="map", required=True)

MESSAGES: Mapping[str, Fields] = {
    "AgentCard": {
        "name": _REQUIRED_TEXT,
        "description": _REQUIRED_TEXT,
        "supportedInterfaces": CardField("AgentInterface", "list", required=True),
        "provider": CardField("AgentProvider"),
        "version": _REQUIRED_TEXT,
        "documentationUrl": CardField(oneof="_documentation_url"),
        "capabilities": CardField("AgentCapabilities", required=True),
        "securitySchemes": CardField("SecurityScheme", "map"),
        "securityRequirements": CardField("SecurityRequirement", "list"),
        "defaultInputModes": _REQUIRED_TEXTS,
        "defaultOutputModes": _REQUIRED_TEXTS,
        "skills": CardField("AgentSkill", "list", required=True),
        "signatures": CardField("AgentCardSignature", "list"),
        "iconUrl": CardField(oneof="_icon_url"),
    },
    "AgentInterface": {
        "url": _REQUIRED_TEXT,
        "protocolBinding": _REQUIRED_TEXT,
        "tenant": _TEXT,
        "protocolVersion": _REQUIRED_TEXT,
    },
    "AgentProvider": {"url": _REQUIRED_TEXT, "organization": _REQUIRED_TEXT},
    "AgentCapabilities": {
        "streaming": CardField("bool", oneof="_streaming"),
        "pushNotifications": CardField("bool", oneof="_push_notifications"),
        "extensions": CardField("AgentExtension", "list"),
        "extendedAgentCard": CardField("bool", oneof="_extended_agent_card"),
    },
    "AgentExtension": {
        "uri": _TEXT,
        "description": _TEXT,
        "required": CardField("bool"),
        "params": CardField("Struct"),
    },
    "AgentSkill": {
        "id": _REQUIRED_TEXT,
        "name": _REQUIRED_TEXT,
        "description": _REQUIRED_TEXT,
        "tags": _REQUIRED_TEXTS,
        "examples": _TEXTS,
        "inputModes": _TEXTS,
        "outputModes": _TEXTS,
        "securityRequirements": CardField("SecurityRequirement", "list"),
    },
    "AgentCardSignature": {"protected": _REQUIRED_TEXT, "signature": _REQUIRED_TEXT, "header": CardField("Struct")},
    "SecurityRequirement": {"schemes": CardField("StringList", "map")},
    "StringList": {"list": _TEXTS},
    "SecurityScheme": {
        "apiKeySecurityScheme": CardField("APIKeySecurityScheme", oneof="scheme"),
        "httpAuthSecurityScheme": CardField("HTTPAuthSecurityScheme", oneof="scheme"),
        "oauth2SecurityScheme": CardField("OAuth2SecurityScheme", oneof="scheme"),
        "openIdConnectSecurityScheme": CardField("OpenIdConnectSecurityScheme", oneof="scheme"),
        "mtlsSecurityScheme": CardField("MutualTlsSecurityScheme", oneof="scheme"),
    },
    "APIKeySecurityScheme": {"description": _TEXT, "location": _REQUIRED_TEXT, "name": _REQUIRED_TEXT},
    "HTTPAuthSecurityScheme": {"description": _TEXT, "scheme": _REQUIRED_TEXT, "bearerFormat": _TEXT},
    "OAuth2SecurityScheme": {
        "description": _TEXT,
        "flows": CardField("OAuthFlows", required=True),
        "oauth2MetadataUrl": _TEXT,
    },
    "OpenIdConnectSecurityScheme": {"description": _TEXT, "openIdConnectUrl": _REQUIRED_TEXT},
    "MutualTlsSecurityScheme": {"description": _TEXT},
    "OAuthFlows": {
        "authorizationCode": CardField("AuthorizationCodeOAuthFlow", oneof="flow"),
        "clientCredentials": CardField("ClientCredentialsOAuthFlow", oneof="flow"),
        "implicit": CardField("ImplicitOAuthFlow", oneof="flow"),
        "password": CardField("PasswordOAuthFlow", oneof="flow"),
        "deviceCode": CardField("DeviceCodeOAuthFlow", oneof="flow"),
    },
    "AuthorizationCodeOAuthFlow": {
        "authorizationUrl": _REQUIRED_TEXT,
        "tokenUrl": _REQUIRED_TEXT,
        "refreshUrl": _TEXT,
        "scopes": _REQUIRED_SCOPES,
        "pkceRequired": CardField("bool"),
    },
    "ClientCredentialsOAuthFlow": {"tokenUrl": _REQUIRED_TEXT, "refreshUrl": _TEXT, "scopes": _REQUIRED_SCOPES},
    "ImplicitOAuthFlow": {"authorizationUrl": _TEXT, "refreshUrl": _TEXT, "scopes": _SCOPES},
    "PasswordOAuthFlow": {"tokenUrl": _TEXT, "refreshUrl": _TEXT, "scopes": _SCOPES},
    "DeviceCodeOAuthFlow": {
        "deviceAuthorizationUrl": _REQUIRED_TEXT,
        "tokenUrl": _REQUIRED_TEXT,
        "refreshUrl": _TEXT,
        "scopes": _REQUIRED_SCOPES,
    },
}


def _snake_case(name: str) -> str:
    return to_snake(name).replace("oauth_2", "oauth2")


JSON_NAMES = {
    message: {spelling: name for name in fields for spelling in (name, _snake_case(name))}
    for message, fields in MESSAGES.items()
}
_JSON_TYPES: Mapping[str, tuple[type, str]] = {
    "string": (str, "a string"),
    "bool": (bool, "true or false"),
    "Struct": (dict, "an object"),
    "map": (dict, "an object"),
    "list": (list, "a list"),
}
_STRUCT_DEPTH = 48  # Protobuf counts each level twice, and stops at 100 for the whole card.


def known_fields(card: Card, visit: Visitor | None = None) -> Card:
    """Return the card as the A2A 1.0 schema reads it, without unknown fields and defaults.

    Raises TypeError, or OverflowError for an integer that no double can hold.
    """
    return _read_message(card, "AgentCard", "", visit)


def _read_message(served: Any, message: str, pointer: str, visit: Visitor | None) -> Card:
    fields, names = MESSAGES[message], JSON_NAMES[message]
    # Protobuf looks for field names in whatever it can iterate, so it reads these as an empty message.
    has_no_members = isinstance(served, str) or (
        isinstance(served, list) and all(isinstance(item, str) and item not in names for item in served)
    )
    values: Card = {}
    groups: dict[str, str] = {}
    for spelling, value in () if has_no_members else _checked(served, "map", pointer).items():
        if (name := names.get(spelling)) is None:
            continue
        field = fields[name]
        if value is not None and field.oneof and (other := groups.setdefault(field.oneof, spelling)) != spelling:
            raise TypeError(f'"{pointer}/{spelling}" cannot be set together with "{other}"')
        values[name] = None if value is None else _read_field(value, field, f"{pointer}/{spelling}", visit)
    known = {name: values[name] for name, field in fields.items() if _is_set(values.get(name), field)}
    if visit:
        visit(pointer, known, served, fields)
    return known


def _is_set(value: Any, field: CardField) -> bool:
    has_presence = field.oneof is not None or (field.shape == "single" and isinstance(value, dict))
    return value is not None if has_presence else bool(value)


def _read_field(value: Any, field: CardField, pointer: str, visit: Visitor | None) -> Any:
    def read(item: Any, place: str) -> Any:
        if field.type in MESSAGES:
            return _read_message(item, field.type, place, visit)
        return _struct_value(_checked(item, field.type, place), place, 1)

    if field.shape == "list":
        return [read(item, f"{pointer}/{index}") for index, item in enumerate(_checked(value, "list", pointer))]
    if field.shape == "map":
        return {key: read(item, f"{pointer}/{key}") for key, item in _checked(value, "map", pointer).items()}
    return read(value, pointer)


def _checked(value: Any, kind: str, pointer: str) -> Any:
    expected, description = _JSON_TYPES[kind]
    if not isinstance(value, expected):
        raise TypeError(f'"{pointer}" must be {description}')
    return value


def _struct_value(value: Any, pointer: str, depth: int) -> Any:
    """Return a copy in which every number is a float, as in a protobuf Struct."""
    if depth > _STRUCT_DEPTH and isinstance(value, dict | list):
        raise TypeError(f'"{pointer}" nests deeper than {_STRUCT_DEPTH} levels')
    if isinstance(value, dict):
        return {key: _struct_value(member, pointer, depth + 1) for key, member in value.items()}
    if isinstance(value, list):
        return [_struct_value(item, pointer, depth + 1) for item in value]
    return float(value) if type(value) is int else value
