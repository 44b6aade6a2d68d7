"""What every gated HTTP request has in common, and the one kind of endpoint that serves it."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from a2a_gateway.admin.api import AdminApi
from a2a_gateway.admin.gauges import GaugeCollector
from a2a_gateway.audit.records import new_id
from a2a_gateway.config.keyring import Keyring
from a2a_gateway.config.limits import Limits
from a2a_gateway.edge.http.body import read_body
from a2a_gateway.edge.http.connection import CALLER, DISCONNECTED, ON_DISCONNECT
from a2a_gateway.edge.http.event_stream import SseResponse
from a2a_gateway.edge.http.peer import PeerResolver
from a2a_gateway.edge.http.request import HeaderIndexedRequest
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.gate.authentication import Authenticator, PresentedToken
from a2a_gateway.gate.call import Call, SecretCredential
from a2a_gateway.gate.call_limits import RateBucket
from a2a_gateway.gate.gate import Gate
from a2a_gateway.handlers.a2a.agent_call import AgentHandler
from a2a_gateway.handlers.a2a.card_calls import CardHandler
from a2a_gateway.handlers.a2a.push_events import PushEventHandler
from a2a_gateway.handlers.mcp_router import McpRouter
from a2a_gateway.handlers.store.a2a_calls import StoreHandler
from a2a_gateway.identity.dpop import NONCE_HEADER
from a2a_gateway.identity.principal import Principal
from a2a_gateway.identity.tickets import TicketCodec
from a2a_gateway.jose.keys import ALGORITHMS
from a2a_gateway.net.budget import CURRENT_CALLER
from a2a_gateway.oauth.metadata import RESOURCE_METADATA_PATH
from a2a_gateway.protocol.codec import JSON
from a2a_gateway.protocol.error_details import rpc_status
from a2a_gateway.reload.active_policy import ActivePolicy
from a2a_gateway.revision.revision import Revision
from a2a_gateway.state.dpop import DpopVerifier
from a2a_gateway.state.sessions import SessionStore
from a2a_gateway.store.store import Store
from a2a_gateway.telemetry.observation import GateObservation
from a2a_gateway.telemetry.sinks import Telemetry
from a2a_gateway.telemetry.trace_context import TRACEPARENT, read_traceparent


@dataclass(frozen=True)
class Services:
    public_url: str
    limits: Limits
    peers: PeerResolver
    gate: Gate
    agents: AgentHandler
    store_agent: StoreHandler
    cards: CardHandler
    mcp: McpRouter
    push_events: PushEventHandler
    authenticator: Authenticator
    dpop: DpopVerifier
    sessions: SessionStore
    store: Store
    admin: AdminApi
    gauges: GaugeCollector
    active_policy: ActivePolicy
    tickets: TicketCodec
    keys: Keyring
    observer: Telemetry


class HttpExchange:
    """As it stands it serves nothing: subclasses say what a request asks for."""

    via: str | None = None
    METADATA_PATH = RESOURCE_METADATA_PATH
    _uses_dpop = False

    def __init__(self, services: Services, request: Request, send: Send) -> None:
        self.services, self.request, self._send = services, request, send
        self.decision_id = new_id()
        self.address = services.peers.address(request)
        self.resource: str | None = None
        trace = read_traceparent(request.headers.getlist(TRACEPARENT))
        self.observation = GateObservation(services.observer, self.decision_id, trace)

    def credential(self) -> PresentedToken | SecretCredential | None:
        scheme, token = self.authorization()
        if scheme not in ("bearer", "dpop"):
            message = f"Send an access token as a Bearer token. Get one from {self.services.public_url}/oauth/token"
            raise Refusal(Reason.UNAUTHENTICATED, message)
        self._uses_dpop = scheme == "dpop"
        return PresentedToken(token, self._uses_dpop, self.services.peers.evidence(self.request))

    def authorization(self) -> tuple[str, str]:
        values = self.request.headers.getlist("authorization")
        if len(values) > 1:
            raise Refusal(Reason.INVALID_TOKEN, "Send one Authorization header.", cause="several credentials")
        scheme, _, token = (values[0] if values else "").partition(" ")
        return scheme.lower(), token.strip()

    def rate_bucket(self) -> RateBucket:
        return RateBucket("calls")

    def charge_to(self, principal: Principal) -> None:
        self.request.scope["state"][CALLER] = principal.subject_uid
        CURRENT_CALLER.set(principal.subject_uid)

    def on_disconnect(self, callback: Callable[[], object] | None) -> None:
        if callback and DISCONNECTED in self.request.scope["state"]:
            callback()
        else:
            self.request.scope["state"][ON_DISCONNECT] = callback

    async def receive(self) -> None:
        """Most requests have no body to read."""

    def as_call(self, principal: Principal, revision: Revision) -> Call:
        raise Refusal(Reason.NOT_FOUND, "Nothing is served at this path.")

    async def send_event(self, event: object) -> None:
        raise TypeError(f"{type(self).__name__} does not stream")

    async def send_reply(self, reply: object) -> None:
        await self.respond(200, msgspec.json.encode(reply))

    async def send_refusal(self, refusal: Refusal) -> None:
        body = msgspec.json.encode({"error": rpc_status(refusal, self.decision_id)})
        await self.respond(refusal.reason.http_status, body, self.refusal_headers(refusal))

    def close(self) -> None:
        """Called once the gate is done."""

    async def read_message(self) -> bytes:
        limits = self.services.limits
        return await read_body(self.request, "message_bytes", limits.message_bytes, limits.request_seconds)

    def new_stream(self) -> SseResponse:
        return SseResponse(self._send, lambda: self.headers({}), self.services.limits)

    def require_method(self, *allowed: str) -> None:
        if self.request.method not in allowed:
            metadata = {"allow": ", ".join(allowed)}
            raise Refusal(Reason.HTTP_METHOD_NOT_ALLOWED, f"Use {allowed[0]} here.", metadata=metadata)

    def headers(self, extra: Mapping[str, str]) -> dict[str, str]:
        return {
            "Decision-Id": self.decision_id,
            "Cache-Control": "no-store",
            "X-Content-Type-Options": "nosniff",
            **({NONCE_HEADER: self.services.dpop.nonce()} if self._uses_dpop else {}),
            **extra,
        }

    def refusal_headers(self, refusal: Refusal) -> dict[str, str]:
        metadata = f'resource_metadata="{self.services.public_url}{self.METADATA_PATH}"'
        bearer, dpop = f"Bearer {metadata}", f'DPoP algs="{" ".join(ALGORITHMS)}"'
        # RFC 9449 §7.2. Bearer is first, because some clients take any challenge that starts with DPoP for a nonce's.
        challenge = f"{bearer}, {dpop}" if self._uses_dpop else bearer
        match refusal.reason:
            case Reason.UNAUTHENTICATED:
                return {"WWW-Authenticate": challenge}
            case Reason.NONCE_REQUIRED:
                return {"WWW-Authenticate": f'{dpop}, error="use_dpop_nonce", {metadata}'}
            case Reason.INVALID_PROOF:
                return {"WWW-Authenticate": f'{challenge}, error="invalid_dpop_proof"'}
            case Reason.INVALID_TOKEN:
                return {"WWW-Authenticate": f'{challenge}, error="invalid_token"'}
            case Reason.INSUFFICIENT_SCOPE:
                return {
                    "WWW-Authenticate": f'{challenge}, error="insufficient_scope", scope="{refusal.metadata["scope"]}"'
                }
            case Reason.HTTP_METHOD_NOT_ALLOWED:
                return {"Allow": refusal.metadata["allow"]}
            case Reason.REQUEST_TIMEOUT:
                return {"Connection": "close"}
        return {"Retry-After": str(refusal.retry_after)} if refusal.retry_after else {}

    async def respond(self, status: int, body: bytes, headers: Mapping[str, str] | None = None) -> None:
        response = Response(body, status, self.headers(headers or {}), JSON)
        await response(self.request.scope, self.request.receive, self._send)


@dataclass(frozen=True)
class GatedEndpoint:
    """An ASGI endpoint that can do nothing but hand its request to the gate."""

    services: Services
    exchange_type: Callable[[Services, Request, Send], HttpExchange]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = self.exchange_type(self.services, HeaderIndexedRequest(scope, receive), send)
        # This is the top of the request's task, so a cancellation has nowhere further to go.
        with exchange.observation, closing(exchange), suppress(asyncio.CancelledError):
            await self.services.gate.handle(exchange)
