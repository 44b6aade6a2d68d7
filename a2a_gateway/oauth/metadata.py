"""The documents that tell a client how to get a token."""

from typing import Any

from a2a_gateway.config.trust import SCOPES
from a2a_gateway.identity.clients import PRIVATE_KEY_JWT, SECRET_METHODS
from a2a_gateway.jose.keys import ALGORITHMS

TOKEN_PATH = "/oauth/token"  # noqa: S105
JWKS_PATH = "/.well-known/jwks.json"
SERVER_METADATA_PATH = "/.well-known/oauth-authorization-server"
RESOURCE_METADATA_PATH = "/.well-known/oauth-protected-resource"


def server_metadata(issuer: str) -> dict[str, Any]:
    """RFC 8414."""
    return {
        "issuer": issuer,
        "token_endpoint": issuer + TOKEN_PATH,
        "jwks_uri": issuer + JWKS_PATH,
        "scopes_supported": SCOPES,
        "response_types_supported": [],
        "grant_types_supported": ["client_credentials"],
        "token_endpoint_auth_methods_supported": [*SECRET_METHODS, PRIVATE_KEY_JWT],
        "token_endpoint_auth_signing_alg_values_supported": ALGORITHMS,
    }


def resource_metadata(issuer: str) -> dict[str, Any]:
    """RFC 9728."""
    return {
        "resource": issuer,
        "resource_name": "a2a-gateway",
        "authorization_servers": [issuer],
        "scopes_supported": SCOPES,
        "bearer_methods_supported": ["header"],
    }
