"""ASGI middleware for agents and tool servers, which accepts only calls from the gateway. It is public API."""

import time
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from starlette.authentication import AuthCredentials, SimpleUser
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from a2a_gateway.identity.upstream_tokens import UPSTREAM_TOKEN_TYPE, tools_audience, upstream_audience
from a2a_gateway.jose.jws import CLOCK_SKEW_SECONDS, SignatureError, verify_jwt
from a2a_gateway.jose.keys import PublicKey, keys_for

__all__ = ["GatewayOnly"]


class GatewayOnly:
    """ASGI middleware that refuses any request without a valid upstream token from the gateway.

    `gateway` is the gateway's public URL and `keys` its JWKS. `agent` or `tool_server` is this app's name there.

    The token's claims are put in `scope["a2a_gateway"]`. `scope["user"]` is named after the uid of the task's owner,
    because the Python SDK's task stores keep tasks apart by that name.
    """

    def __init__(
        self,
        app: ASGIApp,
        *,
        gateway: str,
        agent: str = "",
        tool_server: str = "",
        keys: Sequence[PublicKey],
        public_paths: Collection[str] = ("/.well-known/agent-card.json",),
    ) -> None:
        if bool(agent) == bool(tool_server):
            raise TypeError("give either agent or tool_server")
        self._app, self._keys, self._public_paths = app, keys_for("upstream", keys), frozenset(public_paths)
        self._expected = {
            "iss": gateway.rstrip("/"),
            "aud": upstream_audience(agent) if agent else tools_audience(tool_server),
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_public = scope.get("method") in ("GET", "HEAD") and scope["path"] in self._public_paths
        if scope["type"] == "lifespan" or is_public:
            await self._app(scope, receive, send)
        elif claims := self._verified_claims(Headers(scope=scope).get("authorization", "")):
            user = SimpleUser(claims.get("task_owner", claims["sub"]))
            await self._app({**scope, "a2a_gateway": claims, "user": user, "auth": AuthCredentials()}, receive, send)
        else:
            error = {"code": 401, "status": "UNAUTHENTICATED", "message": "Call this agent through its gateway."}
            refusal = JSONResponse({"error": error}, 401, {"WWW-Authenticate": "Bearer"})
            await (refusal if scope["type"] == "http" else WebSocketClose(1008))(scope, receive, send)

    def _verified_claims(self, authorization: str) -> Mapping[str, Any] | None:
        try:
            header, claims, _ = verify_jwt(authorization.removeprefix("Bearer "), self._keys)
        except SignatureError:
            return None
        is_for_this_app = header.get("typ") == UPSTREAM_TOKEN_TYPE and self._expected.items() <= claims.items()
        return claims if is_for_this_app and time.time() < claims["exp"] + CLOCK_SKEW_SECONDS else None
