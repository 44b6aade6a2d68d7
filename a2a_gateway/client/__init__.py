"""A client for callers: the stock a2a-sdk client with tokens, renewal, DPoP and card verification. It is public API."""

from a2a_gateway.client.auth import GatewayAuth, LoginError
from a2a_gateway.client.connection import connect

__all__ = ["GatewayAuth", "LoginError", "connect"]
