"""The route table. Only health, OAuth, public keys, metadata and the console's static files are outside the gate."""

from collections.abc import Awaitable
from contextlib import suppress
from functools import partial
from urllib.parse import urlsplit

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from a2a_gateway.admin.api import AdminApi
from a2a_gateway.config.keyring import Keyring
from a2a_gateway.edge.http.a2a import A2aHandlers, JsonRpcExchange, RestExchange
from a2a_gateway.edge.http.admin import AdminApiExchange
from a2a_gateway.edge.http.cards import (
    AgentCardExchange,
    AgentListExchange,
    AnonymousExchange,
    NoAgentNameExchange,
    StrictCardExchange,
)
from a2a_gateway.edge.http.cors import CrossOriginRoutes
from a2a_gateway.edge.http.exchange import ExchangeFactory, GatedEndpoint, HttpDependencies, HttpExchange
from a2a_gateway.edge.http.mcp import McpExchange
from a2a_gateway.edge.http.metrics import MetricsExchange, MetricsScrapeCall
from a2a_gateway.edge.http.push import PushEventExchange
from a2a_gateway.edge.http.request import STOPPING
from a2a_gateway.errors import Refusal
from a2a_gateway.gate.gate import Gate
from a2a_gateway.handlers.a2a.card_calls import CardHandler
from a2a_gateway.handlers.a2a.push_events import PushEventHandler
from a2a_gateway.handlers.mcp_router import McpRouter
from a2a_gateway.identity.tokens import MCP_PATH, RUNS_PATH
from a2a_gateway.oauth.metadata import JWKS_PATH
from a2a_gateway.store.store import Store
from a2a_gateway.upstream.push.configs import PUSH_PATH

GatedRoutes = dict[str, ExchangeFactory]
"""The exchange for each path that passes the gate. The first path that matches wins."""


def caller_routes(a2a: A2aHandlers, cards: CardHandler, mcp: McpRouter) -> GatedRoutes:
    """Return the A2A and MCP routes."""
    return {
        "/agents/{name}/": partial(JsonRpcExchange, a2a),
        "/agents/{name}": partial(JsonRpcExchange, a2a),
        "/agents/{name}/.well-known/agent-card.json": partial(AgentCardExchange, cards),
        "/agents/{name}/1.0/.well-known/agent-card.json": partial(StrictCardExchange, cards),
        # A client may join a card's URL, which ends in a slash, with a path that begins with one.
        "/agents/{name}//": partial(JsonRpcExchange, a2a),
        "/agents/{name}//.well-known/agent-card.json": partial(AgentCardExchange, cards),
        "/agents/.well-known/agent-card.json": NoAgentNameExchange,
        "/agents/{name}/.well-known/{path:path}": AnonymousExchange,
        "/agents/{name}/{path:path}": partial(RestExchange, a2a),
        "/agents/": partial(AgentListExchange, cards),
        "/agents": partial(AgentListExchange, cards),
        "/.well-known/agent-card.json": partial(AgentCardExchange, cards),
        MCP_PATH: partial(McpExchange, mcp),
        MCP_PATH + "/": partial(McpExchange, mcp),
        MCP_PATH + "/{endpoint}": partial(McpExchange, mcp),
        MCP_PATH + "/{endpoint}/": partial(McpExchange, mcp),
        RUNS_PATH + "/{run}": partial(McpExchange, mcp),
    }


def service_routes(push_events: PushEventHandler, admin: AdminApi, scrape: MetricsScrapeCall) -> GatedRoutes:
    """Return the routes for agents' push events, the admin API and the metrics."""
    return {
        PUSH_PATH + "/{id}": partial(PushEventExchange, push_events),
        "/admin/v1/{path:path}": partial(AdminApiExchange, admin),
        "/metrics": partial(MetricsExchange, scrape),
    }


def public_routes(keys: Keyring, store: Store) -> list[Route]:
    """Return the routes of the public keys and the health checks, which are outside the gate."""

    async def ready(request: Request) -> Response:
        if STOPPING in request.scope["state"]:
            return JSONResponse({"status": "stopping"}, 503)
        if store.failure:  # The cause may name a host or a path, so it is only in the log and in `status`.
            reason = "database" if store.replicas.outage else "store"
            return JSONResponse({"status": "unavailable", "reason": reason}, 503)
        return JSONResponse({"status": "ok"})

    async def alive(_: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def public_keys(_: Request) -> Response:
        with suppress(Refusal):  # Without the database no key can be added, so those that are known will do.
            await store.replicas.catch_up()
        return JSONResponse({"keys": keys.published})

    return [Route(JWKS_PATH, public_keys), Route("/healthz", alive), Route("/readyz", ready)]


class GatewayRouter:
    """The router of all requests. It serves each path with and without the public URL's prefix, for any proxy."""

    def __init__(self, gate: Gate, http: HttpDependencies, gated: GatedRoutes, others: list[Route]) -> None:
        endpoint = partial(GatedEndpoint, gate, http)
        self.routes = [*(Route(path, endpoint(exchange)) for path, exchange in gated.items()), *others]
        # Discovery probes several well-known paths without a token, and must get a 404 for those that are absent.
        self.routes.append(Route("/.well-known/{path:path}", endpoint(AnonymousExchange)))
        self.default = endpoint(HttpExchange)
        self._by_first_segment: dict[str, list[Route]] = {}
        for route in self.routes:
            self._by_first_segment.setdefault(route.path.split("/")[1], []).append(route)
        self._prefix = urlsplit(http.public_url).path.encode()
        self._app: ASGIApp = CrossOriginRoutes(self._route, http.cors_origins) if http.cors_origins else self._route

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        if self._prefix and scope["raw_path"].startswith(self._prefix + b"/"):
            cut = len(self._prefix)
            scope = {**scope, "path": scope["path"][cut:], "raw_path": scope["raw_path"][cut:]}
        return self._app(scope, receive, send)

    def _route(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        """Call the first route with the request's path and method. A route with only its path responds 405."""
        path, other_method = scope["path"], None
        for route in self._by_first_segment.get(path[1:].partition("/")[0], ()):
            if found := route.path_regex.match(path):
                if route.methods is None or scope["method"] in route.methods:
                    scope["path_params"] = found.groupdict()
                    return route.app(scope, receive, send)
                other_method = other_method or route
        scope["path_params"] = {}
        return (other_method.handle if other_method else self.default)(scope, receive, send)
