"""The authorization server's endpoints for clients."""

from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import urlsplit

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from a2a_gateway.audit.records import Record
from a2a_gateway.edge.http.body import read_body
from a2a_gateway.edge.http.peer import PeerResolver
from a2a_gateway.errors import Refusal
from a2a_gateway.identity.dpop import NONCE_HEADER
from a2a_gateway.identity.tokens import MCP_PATH
from a2a_gateway.oauth import metadata
from a2a_gateway.oauth.client_endpoint import REVOKE_ACTION, Handler, UnverifiedClientRequest, answer
from a2a_gateway.oauth.client_request import Authority
from a2a_gateway.oauth.forms import MAX_FORM_BYTES, Form, OAuthError, read_form
from a2a_gateway.oauth.grants.token_endpoint import issue_token
from a2a_gateway.oauth.grants.token_status import introspect, revoke
from a2a_gateway.telemetry.observation import OAuthObservation, current_observation
from a2a_gateway.telemetry.sinks import Telemetry
from a2a_gateway.telemetry.trace_context import TRACEPARENT, read_traceparent

Endpoint = Callable[[Request], Awaitable[Response]]
_FORM = "application/x-www-form-urlencoded"


def oauth_routes(authority: Authority, peers: PeerResolver) -> list[Route]:
    def nonce() -> dict[str, str]:
        return {NONCE_HEADER: authority.dpop.nonce()}

    def for_clients(action: str, handler: Handler) -> Endpoint:
        async def serve(request: Request) -> Response:
            async def receive() -> UnverifiedClientRequest:
                form = await posted_form(request, authority.settings.limits.request_seconds)
                return UnverifiedClientRequest(form, request.headers.getlist("authorization"), peers.evidence(request))

            record = Record(kind="decision", action=action, address=peers.address(request))
            if observation := current_observation():
                observation.decision_id = record.id
            answered = await answer(authority, handler, receive, record)
            headers = answered.headers | nonce() | {"Cache-Control": "no-store", "Decision-Id": record.id}
            return JSONResponse(answered.body, answered.status, headers)

        return serve

    def fixed(document: dict[str, Any]) -> Endpoint:
        async def serve(_: Request) -> Response:
            return JSONResponse(document, headers=nonce())  # It saves a client that reads this a round trip.

        return serve

    endpoints = {
        metadata.TOKEN_PATH: for_clients("IssueToken", issue_token),
        metadata.REVOKE_PATH: for_clients(REVOKE_ACTION, revoke),
        metadata.INTROSPECT_PATH: for_clients("IntrospectToken", introspect),
    }
    documents = {
        metadata.SERVER_METADATA_PATH: fixed(metadata.server_metadata(authority.settings)),
        metadata.RESOURCE_METADATA_PATH: fixed(metadata.resource_metadata(authority.settings)),
    }
    # RFC 8414 and 9728 put an issuer's path after the well-known one, and many clients put it before.
    suffixes = {"", urlsplit(authority.issuer).path}
    return [
        *(Route(path, endpoint, methods=["POST", "GET"]) for path, endpoint in endpoints.items()),
        *(Route(path + suffix, endpoint) for path, endpoint in documents.items() for suffix in suffixes),
        *(
            Route(metadata.RESOURCE_METADATA_PATH + suffix + MCP_PATH, fixed(metadata.mcp_metadata(authority.settings)))
            for suffix in suffixes
        ),
    ]


def observed(route: Route, observer: Telemetry) -> Route:
    """For the authorization server's routes, which are outside the gate."""
    serve = route.app

    async def observing(scope: Scope, receive: Receive, send: Send) -> None:
        with OAuthObservation(observer, None, read_traceparent(Request(scope).headers.getlist(TRACEPARENT))):
            await serve(scope, receive, send)

    route.app = observing
    return route


async def posted_form(request: Request, seconds: float) -> Form:
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if request.method != "POST" or media_type != _FORM:
        raise OAuthError("invalid_request", f"POST a body of type {_FORM}.")
    try:
        return read_form(await read_body(request, "for OAuth requests", MAX_FORM_BYTES, seconds))
    except Refusal as refusal:
        raise OAuthError("invalid_request", refusal.message, status=refusal.reason.http_status) from None
