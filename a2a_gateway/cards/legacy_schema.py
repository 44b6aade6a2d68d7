"""The schema of an A2A 0.3 Agent Card, which decides what the Python SDK 0.3 signs. A test compares the two."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel


class _LegacyObject(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True)


class _DescribedObject(_LegacyObject):
    description: str | None = None


class _LegacyFlow(_LegacyObject):
    refresh_url: str | None = None
    scopes: dict[str, str]


class _TokenFlow(_LegacyFlow):
    token_url: str


class _ImplicitFlow(_LegacyFlow):
    authorization_url: str


class _CodeFlow(_TokenFlow):
    authorization_url: str


class _LegacyFlows(_LegacyObject):
    authorization_code: _CodeFlow | None = None
    client_credentials: _TokenFlow | None = None
    implicit: _ImplicitFlow | None = None
    password: _TokenFlow | None = None


class _ApiKeyScheme(_DescribedObject):
    type: Literal["apiKey"] = "apiKey"
    in_: Literal["cookie", "header", "query"] = Field(alias="in")
    name: str


class _HttpScheme(_DescribedObject):
    type: Literal["http"] = "http"
    bearer_format: str | None = None
    scheme: str


class _OAuthScheme(_DescribedObject):
    type: Literal["oauth2"] = "oauth2"
    flows: _LegacyFlows
    oauth2_metadata_url: str | None = None


class _OpenIdScheme(_DescribedObject):
    type: Literal["openIdConnect"] = "openIdConnect"
    open_id_connect_url: str


class _MutualTlsScheme(_DescribedObject):
    type: Literal["mutualTLS"] = "mutualTLS"


class _LegacyExtension(_DescribedObject):
    uri: str
    required: bool | None = None
    params: dict[str, Any] | None = None


class _LegacyCapabilities(_LegacyObject):
    extensions: list[_LegacyExtension] | None = None
    push_notifications: bool | None = None
    state_transition_history: bool | None = None
    streaming: bool | None = None


class _LegacyInterface(_LegacyObject):
    transport: str
    url: str


class _LegacyProvider(_LegacyObject):
    organization: str
    url: str


class _LegacySkill(_LegacyObject):
    id: str
    name: str
    description: str
    tags: list[str]
    examples: list[str] | None = None
    input_modes: list[str] | None = None
    output_modes: list[str] | None = None
    security: list[dict[str, list[str]]] | None = None


_Scheme = _ApiKeyScheme | _HttpScheme | _OAuthScheme | _OpenIdScheme | _MutualTlsScheme


class LegacyCardModel(_LegacyObject):
    """An A2A 0.3 card without its signatures."""

    name: str
    description: str
    version: str
    url: str
    preferred_transport: str | None = "JSONRPC"
    protocol_version: str | None = "0.3.0"
    additional_interfaces: list[_LegacyInterface] | None = None
    provider: _LegacyProvider | None = None
    documentation_url: str | None = None
    icon_url: str | None = None
    capabilities: _LegacyCapabilities
    supports_authenticated_extended_card: bool | None = None
    security_schemes: dict[str, _Scheme] | None = None
    security: list[dict[str, list[str]]] | None = None
    default_input_modes: list[str]
    default_output_modes: list[str]
    skills: list[_LegacySkill]
