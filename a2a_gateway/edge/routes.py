"""The route table. Only health, OAuth, public keys, metadata and the console's static files are outside the gate."""

from collections.abc import Sequence
from urllib.parse import urlsplit

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send

from a2a_gateway.edge.console.routes import console_routes
from a2a_gateway.edge.http.a2a import JsonRpcExchange, RestExchange
from a2a_gateway.edge.http.admin import AdminApiExchange
from a2a_gateway.edge.http.cards import (
    AgentCardExchange,
    AgentListExchange,
    AnonymousExchange,
    MissingAgentNameExchange,
)
from a2a_gateway.edge.http.exchange import GatedEndpoint, HttpExchange, Services
from a2a_gateway.edge.http.mcp import McpExchange
from a2a_gateway.edge.http.metrics import MetricsExchange
from a2a_gateway.edge.http.oauth_endpoints import oauth_routes, observed
from a2a_gateway.edge.http.oauth_pages import OAuthPageRoutes
from a2a_gateway.edge.http.push import PushEventExchange
from a2a_gateway.identity.tokens import MCP_PATH
from a2a_gateway.oauth.client_request import Authority
from a2a_gateway.oauth.metadata import JWKS_PATH
from a2a_gateway.upstream.push.configs import PUSH_PATH


def build_router(services: Services, authority: Authority) -> Router:
    async def ready(_: Request) -> Response:
        is_ready = services.store.failure is None
        return JSONResponse({"status": "ok" if is_ready else "unavailable"}, 200 if is_ready else 503)

    async def alive(_: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def public_keys(_: Request) -> Response:
        return JSONResponse({"keys": services.keys.published})

    oauth = [*oauth_routes(authority, services.peers), *OAuthPageRoutes(authority, services.peers).routes()]
    routes = [
        Route("/agents/{name}/", GatedEndpoint(services, JsonRpcExchange)),
        Route("/agents/{name}", GatedEndpoint(services, JsonRpcExchange)),
        Route("/agents/{name}/.well-known/agent-card.json", GatedEndpoint(services, AgentCardExchange)),
        Route("/agents/.well-known/agent-card.json", GatedEndpoint(services, MissingAgentNameExchange)),
        Route("/agents/{name}/.well-known/{path:path}", GatedEndpoint(services, AnonymousExchange)),
        Route("/agents/{name}/{path:path}", GatedEndpoint(services, RestExchange)),
        Route("/agents/", GatedEndpoint(services, AgentListExchange)),
        Route("/agents", GatedEndpoint(services, AgentListExchange)),
        Route("/.well-known/agent-card.json", GatedEndpoint(services, AgentCardExchange)),
        Route(MCP_PATH, GatedEndpoint(services, McpExchange)),
        Route(MCP_PATH + "/", GatedEndpoint(services, McpExchange)),
        Route(PUSH_PATH + "/{id}", GatedEndpoint(services, PushEventExchange)),
        Route("/admin/v1/{path:path}", GatedEndpoint(services, AdminApiExchange)),
        Route("/metrics", GatedEndpoint(services, MetricsExchange)),
        *console_routes(services),
        *(observed(route, services.observer) for route in oauth),
        Route(JWKS_PATH, public_keys),
        Route("/healthz", alive),
        Route("/readyz", ready),
        # Discovery probes several of these without a token, and must hear that they are absent.
        Route("/.well-known/{path:path}", GatedEndpoint(services, AnonymousExchange)),
    ]
    return _PrefixedRouter(urlsplit(services.public_url).path, routes, GatedEndpoint(services, HttpExchange))


class _PrefixedRouter(Router):
    """Serves each path with the public URL's prefix and without, so a proxy may take it off or leave it on."""

    def __init__(self, prefix: str, routes: Sequence[Route], default: GatedEndpoint) -> None:
        # Starlette would build its slash redirects from the Host header.
        super().__init__(routes, redirect_slashes=False, default=default)
        self._prefix = prefix.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (cut := len(self._prefix)) and scope["raw_path"].startswith(self._prefix + b"/"):
            scope = {**scope, "path": scope["path"][cut:], "raw_path": scope["raw_path"][cut:]}
        await super().__call__(scope, receive, send)
