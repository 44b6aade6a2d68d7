"""The route table. Only health, OAuth, public keys and metadata are served outside the gate."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any
from urllib.parse import urlsplit

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send

from a2a_gateway.audit.records import Record
from a2a_gateway.edge.a2a import RestExchange, RpcExchange
from a2a_gateway.edge.admin import AdminExchange
from a2a_gateway.edge.body import read_body
from a2a_gateway.edge.cards import CardExchange, ListingExchange, NamelessCardExchange, PublicExchange
from a2a_gateway.edge.exchange import Gated, HttpExchange, Services, address_of
from a2a_gateway.edge.push import PushExchange
from a2a_gateway.errors import Refusal
from a2a_gateway.jose.keys import PublicKey
from a2a_gateway.oauth import metadata
from a2a_gateway.oauth.authlib_core import Answer
from a2a_gateway.oauth.endpoint import MAX_FORM_BYTES, TokenEndpoint, error_answer
from a2a_gateway.upstream.push_configs import PUSH_PATH

_FORM = "application/x-www-form-urlencoded"


def build_router(services: Services, tokens: TokenEndpoint, public_keys: Sequence[PublicKey]) -> Router:
    async def ready(_: Request) -> Response:
        is_ready = services.store_agent.store.failure is None
        return JSONResponse({"status": "ok" if is_ready else "unavailable"}, 200 if is_ready else 503)

    async def token(request: Request) -> Response:
        record = Record(kind="decision", action="IssueToken", address=address_of(request))
        answer = await _answer_token_request(request, record, tokens, services.limits.request_seconds)
        headers = answer.headers | {"Cache-Control": "no-store", "Decision-Id": record.id}
        return JSONResponse(answer.body, answer.status, headers)

    prefix = urlsplit(services.public_url).path
    documents = {
        metadata.SERVER_METADATA_PATH: metadata.server_metadata(services.public_url),
        metadata.RESOURCE_METADATA_PATH: metadata.resource_metadata(services.public_url),
    }
    routes = [
        Route("/agents/{name}/", Gated(services, RpcExchange)),
        Route("/agents/{name}", Gated(services, RpcExchange)),
        Route("/agents/{name}/.well-known/agent-card.json", Gated(services, CardExchange)),
        Route("/agents/.well-known/agent-card.json", Gated(services, NamelessCardExchange)),
        Route("/agents/{name}/.well-known/{path:path}", Gated(services, PublicExchange)),
        Route("/agents/{name}/{path:path}", Gated(services, RestExchange)),
        Route("/agents/", Gated(services, ListingExchange)),
        Route("/agents", Gated(services, ListingExchange)),
        Route("/.well-known/agent-card.json", Gated(services, CardExchange)),
        Route(PUSH_PATH + "/{id}", Gated(services, PushExchange)),
        Route("/admin/v1/{path:path}", Gated(services, AdminExchange)),
        Route(metadata.TOKEN_PATH, token, methods=["POST", "GET"]),
        # RFC 8414 and 9728 put an issuer's path after the well-known one, and many clients put it before.
        *(Route(path + suffix, _fixed(document)) for path, document in documents.items() for suffix in {"", prefix}),
        Route(metadata.JWKS_PATH, _fixed({"keys": [key.as_jwk() for key in public_keys]})),
        Route("/healthz", _fixed({"status": "ok"})),
        Route("/readyz", ready),
        # Discovery probes several of these without a token, and must hear that they are absent.
        Route("/.well-known/{path:path}", Gated(services, PublicExchange)),
    ]
    return _PrefixedRouter(prefix, routes, Gated(services, HttpExchange))


class _PrefixedRouter(Router):
    """Serves each path with the public URL's prefix and without, so a proxy may take it off or leave it on."""

    def __init__(self, prefix: str, routes: Sequence[Route], default: Gated) -> None:
        # Starlette would build its slash redirects from the Host header.
        super().__init__(routes, redirect_slashes=False, default=default)
        self._prefix = prefix.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (cut := len(self._prefix)) and scope["raw_path"].startswith(self._prefix + b"/"):
            scope = {**scope, "path": scope["path"][cut:], "raw_path": scope["raw_path"][cut:]}
        await super().__call__(scope, receive, send)


def _fixed(document: dict[str, Any]) -> Callable[[Request], Awaitable[Response]]:
    async def serve(_: Request) -> Response:
        return JSONResponse(document)

    return serve


async def _answer_token_request(request: Request, record: Record, tokens: TokenEndpoint, seconds: float) -> Answer:
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if request.method != "POST" or media_type != _FORM:
        return await tokens.refuse(error_answer(400, "invalid_request", f"POST a body of type {_FORM}."), record)
    try:
        body = await read_body(request, "for token requests", MAX_FORM_BYTES, seconds)
    except Refusal as refusal:
        return await tokens.refuse(error_answer(refusal.reason.http_status, "invalid_request", refusal.message), record)
    return await tokens.answer(body, request.headers.getlist("authorization"), record)
