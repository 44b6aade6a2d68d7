"""The A2A routes, in the JSON-RPC binding and the HTTP+JSON binding."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar, cast
from urllib.parse import unquote

from starlette.requests import Request
from starlette.types import Send

from a2a_gateway._lib.offload import parse_off_loop
from a2a_gateway.config.fields import NAME_PATTERN, STORE_AGENT
from a2a_gateway.edge.http.exchange import HttpDependencies, HttpExchange
from a2a_gateway.edge.http.request import HEADER_INDEX
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.gate.call import Call
from a2a_gateway.handlers.a2a.agent_call import AgentHandler
from a2a_gateway.handlers.a2a.request import A2aRequest
from a2a_gateway.handlers.store.a2a_calls import StoreHandler
from a2a_gateway.identity.principal import Principal
from a2a_gateway.identity.tokens import agent_audience
from a2a_gateway.protocol import model, sse
from a2a_gateway.protocol.bindings import A2aWireFormat, asked_version
from a2a_gateway.protocol.codec import A2aHttpRequest
from a2a_gateway.protocol.jsonrpc_binding import JsonRpcCodec
from a2a_gateway.protocol.rest_binding import RestCodec
from a2a_gateway.revision.revision import Revision
from a2a_gateway.upstream.a2a.transport import EXTENSIONS_HEADERS, A2aExtensions, listed_extensions

_VERSION = "A2A-Version"
_EXTENSIONS, _LEGACY_EXTENSIONS = map(str.lower, EXTENSIONS_HEADERS)


def agent_name_in(request: Request) -> str:
    """Return the agent's name from the request's path. A path without one is for the store agent."""
    return checked_agent_name(request.path_params.get("name", STORE_AGENT))


def checked_agent_name(name: str) -> str:
    if not NAME_PATTERN.fullmatch(name):
        raise Refusal(Reason.AGENT_NOT_FOUND, "That is not an agent's name.")
    return name


def requested_extensions(request: Request) -> A2aExtensions:
    headers = request.scope[HEADER_INDEX]
    if _EXTENSIONS not in headers and _LEGACY_EXTENSIONS not in headers:
        return A2aExtensions()
    return A2aExtensions(listed_extensions(headers.get(_EXTENSIONS, []) + headers.get(_LEGACY_EXTENSIONS, [])))


@lru_cache(maxsize=16)
def _asked_format(binding: str, *versions: str) -> A2aWireFormat:
    return A2aWireFormat(binding, asked_version(versions))


@dataclass(frozen=True)
class A2aHandlers:
    """The handlers of A2A requests in any binding: one for the agents, and one for the store agent."""

    _agents: AgentHandler
    _store: StoreHandler

    def call(self, revision: Revision, principal: Principal, name: str, request: A2aRequest) -> Call:
        if name == STORE_AGENT:
            return self._store.call(revision, principal, request)
        return self._agents.call(revision, principal, name, request)


class _A2aExchange(HttpExchange, ABC):
    """An A2A request to an agent or to the store agent, in the binding that a subclass names."""

    BINDING: ClassVar[str]

    def __init__(self, handlers: A2aHandlers, http: HttpDependencies, request: Request, send: Send) -> None:
        super().__init__(http, request, send)
        self._handlers, self.agent_name = handlers, request.path_params["name"]
        self.resource, headers = agent_audience(self.public_url, self.agent_name), self.header_index
        in_query = request.query_params.getlist(_VERSION) if request.scope["query_string"] else []
        self._wire = _asked_format(self.BINDING, *headers.get("a2a-version", ()), *in_query)
        self._codec = self._wire.codec(self.limits)
        self.media_type = self._codec.media_type
        self._extensions = requested_extensions(request)

    @abstractmethod
    def _http_request(self, body: bytes) -> A2aHttpRequest:
        """Return the request as this binding's codec reads it. Raises Refusal."""

    async def receive(self) -> None:
        body = await self.read_message()
        operation, request = await parse_off_loop(body, lambda _: self._codec.read_request(self._http_request(body)))
        self._parsed = A2aRequest(operation, request, self._codec.version, self._extensions)
        if operation.streams:
            self.open_stream()

    def as_call(self, principal: Principal, revision: Revision) -> Call:
        name = agent_name_in(self.request)
        return self._handlers.call(revision, principal, name, self._parsed)

    def headers(self, extra: Mapping[str, str]) -> dict[str, str]:
        if activated := self._extensions.activated:
            names = EXTENSIONS_HEADERS[: 2 if self._codec.is_legacy else 1]
            extra = {**dict.fromkeys(names, ",".join(sorted(activated))), **extra}
        return super().headers(extra)

    async def send_reply(self, reply: object) -> None:
        if self._stream:
            await self._stream.end(b"" if reply is None else sse.write_event(self.encode(reply)))
        else:
            await self.respond(200, self.encode(reply))

    async def send_refusal(self, refusal: Refusal) -> None:
        status, body = self._codec.write_refusal(refusal, self.decision_id)
        # The 0.3 SDK reads only events from a streaming call.
        if self._stream and (self._stream.has_begun or (self._codec.is_legacy and status == 200)):
            await self._stream.end(self._codec.write_refusal_event(body))
        else:
            self.close()
            await self.respond(status, body, self.refusal_headers(refusal))

    def encode(self, reply: object) -> bytes:
        return self._codec.write_reply(self._parsed.operation, cast(model.Reply, reply))


class JsonRpcExchange(_A2aExchange):
    """An A2A request in the JSON-RPC binding."""

    BINDING = JsonRpcCodec.BINDING

    def _http_request(self, body: bytes) -> A2aHttpRequest:
        self.require_method("POST")
        return A2aHttpRequest("POST", body=body)


class RestExchange(_A2aExchange):
    """An A2A request in the HTTP+JSON binding."""

    BINDING = RestCodec.BINDING

    def charge_to(self, principal: Principal) -> None:
        """Also choose how 0.3 file bytes are encoded, which the client's `legacy_rest` setting says.

        Without that setting, a User-Agent that may be the Python SDK's can only mark the encoding as ambiguous.
        """
        super().charge_to(principal)
        if principal.legacy_rest:
            self._codec = self._wire.codec(self.limits, python_sdk=principal.legacy_rest == "python-sdk")
        elif self.header_index.get("user-agent", [""])[0].startswith("python-httpx"):
            self._codec = self._wire.codec(self.limits, python_sdk=None)

    def _http_request(self, body: bytes) -> A2aHttpRequest:
        """Use the raw path, since in the decoded path a slash within an id looks like any other."""
        *before, rest = self.request.scope["raw_path"].decode("latin-1").split("/", 3)
        if list(map(unquote, before)) != ["", "agents", self.agent_name]:
            raise Refusal(Reason.NOT_FOUND, "Nothing is served at this path.")
        query = [(name, value) for name, value in self.request.query_params.multi_items() if name != _VERSION]
        return A2aHttpRequest(self.request.method, f"/{rest}", query, body)
