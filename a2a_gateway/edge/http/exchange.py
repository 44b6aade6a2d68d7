"""The base class of every HTTP request that passes the gate, and the ASGI endpoint that serves it."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass

import msgspec
from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from a2a_gateway.audit.records import new_id
from a2a_gateway.config.limits import Limits
from a2a_gateway.edge.http.body import read_body
from a2a_gateway.edge.http.event_stream import SseResponse
from a2a_gateway.edge.http.forwarder import RequestForwarder
from a2a_gateway.edge.http.peer import PeerResolver
from a2a_gateway.edge.http.request import CALLER, DISCONNECTED, HEADER_INDEX, ON_DISCONNECT, GatedRequest, HeaderIndex
from a2a_gateway.edge.http.response_head import response_start
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.gate.authentication import PresentedToken
from a2a_gateway.gate.call import Call, SecretCredential
from a2a_gateway.gate.call_limits import RateBucket
from a2a_gateway.gate.gate import Gate
from a2a_gateway.identity.dpop import NONCE_HEADER
from a2a_gateway.identity.principal import Principal
from a2a_gateway.jose.keys import ALGORITHMS
from a2a_gateway.net.byte_budget import CURRENT_CALLER
from a2a_gateway.oauth.metadata import RESOURCE_METADATA_PATH
from a2a_gateway.protocol import sse
from a2a_gateway.protocol.codec import JSON
from a2a_gateway.protocol.error_details import rpc_status
from a2a_gateway.revision.revision import Revision
from a2a_gateway.state.dpop import DpopVerifier
from a2a_gateway.telemetry.observation import GateObservation
from a2a_gateway.telemetry.sinks import Telemetry
from a2a_gateway.telemetry.trace_context import TRACEPARENT, read_traceparent

_GATED_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


@dataclass(frozen=True)
class HttpDependencies:
    """The parts that an exchange itself uses for every request. A route's handler is a separate argument."""

    public_url: str
    limits: Limits
    peers: PeerResolver
    dpop: DpopVerifier
    telemetry: Telemetry
    cors_origins: frozenset[str] = frozenset()
    forwarder: RequestForwarder | None = None
    """None on the embedded store, which has no other replicas."""


class BaseExchange:
    """The part of the gate's `Exchange` that depends only on a request's headers, which gRPC has too."""

    via: str | None = None
    metadata_path = RESOURCE_METADATA_PATH
    resource: str | None = None
    joins_events = True
    _uses_dpop = False

    def __init__(self, context: HttpDependencies, request: Request) -> None:
        self.public_url, self.limits = context.public_url, context.limits
        self.request, self._peers, self._dpop = request, context.peers, context.dpop
        self.decision_id, self.address = new_id(), self._peers.address(request)
        self.header_index: HeaderIndex = request.scope[HEADER_INDEX]
        trace = read_traceparent(self.header_index[TRACEPARENT]) if TRACEPARENT in self.header_index else None
        self.observation = GateObservation(context.telemetry, self.decision_id, trace)

    def credential(self) -> PresentedToken | SecretCredential | None:
        scheme, token = self.authorization()
        if scheme not in ("bearer", "dpop"):
            message = f"Send an access token as a Bearer token. Get one from {self.public_url}/oauth/token"
            raise Refusal(Reason.UNAUTHENTICATED, message)
        self._uses_dpop = scheme == "dpop"
        return PresentedToken(token, self._uses_dpop, self._peers.evidence(self.request))

    def authorization(self) -> tuple[str, str]:
        """Return the Authorization header's scheme, in lower case, and its credentials."""
        values = self.header_index.get("authorization", ("",))
        if len(values) > 1:
            raise Refusal(Reason.INVALID_TOKEN, "Send one Authorization header.", cause="several credentials")
        scheme, _, token = values[0].partition(" ")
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

    def common_headers(self) -> dict[str, str]:
        headers = {"Decision-Id": self.decision_id}
        return headers | {NONCE_HEADER: self._dpop.nonce()} if self._uses_dpop else headers

    def refusal_headers(self, refusal: Refusal) -> dict[str, str]:
        """Return the headers that a refusal needs: an authentication challenge, Allow or Retry-After."""
        metadata = f'resource_metadata="{self.public_url}{self.metadata_path}"'
        bearer, dpop = f"Bearer {metadata}", f'DPoP algs="{" ".join(ALGORITHMS)}"'
        # RFC 9449 §7.2. Bearer is first: some clients read any challenge that starts with DPoP as asking for a nonce.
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
                scope = f'scope="{refusal.metadata["scope"]}"'
                return {"WWW-Authenticate": f'{challenge}, error="insufficient_scope", {scope}'}
            case Reason.HTTP_METHOD_NOT_ALLOWED:
                return {"Allow": refusal.metadata["allow"]}
            case Reason.REQUEST_TIMEOUT:
                return {"Connection": "close"}
        return {"Retry-After": str(refusal.retry_after)} if refusal.retry_after else {}


class HttpExchange(BaseExchange):
    """One HTTP request and its response, as the gate's `Exchange`.

    A subclass parses one kind of route into a call. This class alone responds 404.
    """

    media_type = JSON
    _stream: SseResponse | None = None

    def __init__(self, context: HttpDependencies, request: Request, send: Send) -> None:
        super().__init__(context, request)
        self._send = send

    async def receive(self) -> None:
        """Read and parse the body. By default there is none."""

    def as_call(self, principal: Principal, revision: Revision) -> Call:
        raise Refusal(Reason.NOT_FOUND, "Nothing is served at this path.")

    async def send_events(self, events: Sequence[object]) -> None:
        if self._stream is None:
            raise TypeError("this call does not stream")
        await self._stream.write(b"".join([sse.write_event(self.encode(event)) for event in events]))

    def encode(self, reply: object) -> bytes:
        return msgspec.json.encode(reply)

    async def prepare_reply(self, reply: object) -> Refusal | None:
        """Refuse nothing, since JSON can carry any reply."""

    async def send_reply(self, reply: object) -> None:
        await self.respond(200, self.encode(reply))

    async def send_refusal(self, refusal: Refusal) -> None:
        body = msgspec.json.encode({"error": rpc_status(refusal, self.decision_id)})
        await self.respond(refusal.reason.http_status, body, self.refusal_headers(refusal))

    def close(self) -> None:
        """Stop the stream's keep-alives, if there is a stream."""
        if self._stream:
            self._stream.close()

    def read_message(self) -> Awaitable[bytes]:
        return read_body(self.request, "message_bytes", self.limits.message_bytes, self.limits.request_seconds)

    def open_stream(self) -> None:
        """Make the response an event stream, if it is not one yet. This starts its keep-alives."""
        self._stream = self._stream or SseResponse(self._send, lambda: self.headers({}), self.limits)

    def require_method(self, *allowed: str) -> None:
        if self.request.method not in allowed:
            metadata = {"allow": ", ".join(allowed)}
            raise Refusal(Reason.HTTP_METHOD_NOT_ALLOWED, f"Use {allowed[0]} here.", metadata=metadata)

    def headers(self, extra: Mapping[str, str]) -> dict[str, str]:
        return {**self.common_headers(), **_GATED_HEADERS, **extra}

    async def respond(self, status: int, body: bytes, headers: Mapping[str, str] | None = None) -> None:
        await self._send(response_start(status, {"Content-Type": self.media_type, **self.headers(headers or {})}))
        await self._send({"type": "http.response.body", "body": body})


ExchangeFactory = Callable[[HttpDependencies, Request, Send], HttpExchange]


@dataclass(frozen=True)
class GatedEndpoint:
    """An ASGI endpoint that wraps each request in an exchange and passes it to the gate. It can do nothing else."""

    _gate: Gate
    _context: HttpDependencies
    _new_exchange: ExchangeFactory

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = self._new_exchange(self._context, GatedRequest(scope, receive), send)
        with exchange.observation:
            try:
                await self._gate.handle(exchange)
            except asyncio.CancelledError:
                pass  # This is the top of the request's task, so a cancellation has nowhere further to go.
            finally:
                exchange.close()
