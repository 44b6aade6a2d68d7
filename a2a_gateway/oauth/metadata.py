"""The documents that tell a client how to get a token."""

from typing import Any

from a2a_gateway.config.fields import SCOPES
from a2a_gateway.config.settings import Settings
from a2a_gateway.config.trust_callers import OidcSignInSettings
from a2a_gateway.identity.clients import CERTIFICATE_METHOD, CONFIDENTIAL_METHODS, NO_METHOD, TOKEN_EXCHANGE
from a2a_gateway.identity.tokens import MCP_PATH
from a2a_gateway.jose.keys import ALGORITHMS

TOKEN_PATH = "/oauth/token"  # noqa: S105
REVOKE_PATH = "/oauth/revoke"
INTROSPECT_PATH = "/oauth/introspect"
AUTHORIZE_PATH = "/oauth/authorize"
CALLBACK_PATH = "/oauth/callback"
JWKS_PATH = "/.well-known/jwks.json"
SERVER_METADATA_PATH = "/.well-known/oauth-authorization-server"
RESOURCE_METADATA_PATH = "/.well-known/oauth-protected-resource"


def callback_url(public_url: str, name: str, sign_in: OidcSignInSettings) -> str:
    return public_url + CALLBACK_PATH + (f"/{name}" if sign_in.own_callback else "")


def server_metadata(settings: Settings) -> dict[str, Any]:
    """RFC 8414."""
    issuer = settings.public_url
    methods = [each for each in CONFIDENTIAL_METHODS if each != CERTIFICATE_METHOD or settings.takes_certificates]
    endpoints = (
        ("token", TOKEN_PATH, [*methods, NO_METHOD]),
        ("revocation", REVOKE_PATH, [*methods, NO_METHOD]),
        ("introspection", INTROSPECT_PATH, methods),
    )
    document = {
        "issuer": issuer,
        "authorization_endpoint": issuer + AUTHORIZE_PATH,
        "jwks_uri": issuer + JWKS_PATH,
        "scopes_supported": SCOPES,
        "response_types_supported": ["code"],
        "response_modes_supported": ["query"],
        "grant_types_supported": ["client_credentials", "authorization_code", "refresh_token", TOKEN_EXCHANGE],
        "code_challenge_methods_supported": ["S256"],
        "authorization_response_iss_parameter_supported": True,
    }
    for name, path, its_methods in endpoints:
        document[f"{name}_endpoint"] = issuer + path
        document[f"{name}_endpoint_auth_methods_supported"] = its_methods
        document[f"{name}_endpoint_auth_signing_alg_values_supported"] = ALGORITHMS
    return document | _tokens(settings)


def resource_metadata(settings: Settings) -> dict[str, Any]:
    """RFC 9728."""
    return {
        "resource": settings.public_url,
        "resource_name": "a2a-gateway",
        "authorization_servers": [settings.public_url],
        "bearer_methods_supported": ["header"],
        "scopes_supported": ["read", "write"],  # Clients ask for all that is listed here.
    } | _tokens(settings)


def mcp_metadata(settings: Settings) -> dict[str, Any]:
    """Without scopes: a client then asks for none, and gets those that it has."""
    document = resource_metadata(settings) | {"resource": settings.public_url + MCP_PATH}
    return {name: member for name, member in document.items() if name != "scopes_supported"}


def _tokens(settings: Settings) -> dict[str, Any]:
    return {
        "dpop_signing_alg_values_supported": ALGORITHMS,
        "tls_client_certificate_bound_access_tokens": settings.takes_certificates,
    }
