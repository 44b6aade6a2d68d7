"""A2A's operations, over JSON-RPC and over HTTP+JSON."""

from collections.abc import Mapping
from typing import ClassVar, cast
from urllib.parse import unquote

from starlette.requests import Request
from starlette.types import Send

from a2a_gateway._lib.offload import parse_off_loop
from a2a_gateway.config.fields import NAME_PATTERN, STORE_AGENT
from a2a_gateway.edge.http.event_stream import SseResponse
from a2a_gateway.edge.http.exchange import HttpExchange, Services
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.gate.call import Call
from a2a_gateway.handlers.a2a.request import A2aRequest
from a2a_gateway.identity.principal import Principal
from a2a_gateway.identity.tokens import agent_audience
from a2a_gateway.protocol import model, sse
from a2a_gateway.protocol.bindings import A2aWireFormat, asked_version
from a2a_gateway.protocol.codec import A2aHttpRequest
from a2a_gateway.protocol.jsonrpc_binding import JsonRpcCodec
from a2a_gateway.protocol.rest_binding import RestCodec
from a2a_gateway.revision.revision import Revision
from a2a_gateway.upstream.a2a.client import EXTENSIONS_HEADERS, A2aExtensions, listed_extensions

_VERSION = "A2A-Version"


def agent_name_in(request: Request) -> str:
    name: str = request.path_params.get("name", STORE_AGENT)
    if not NAME_PATTERN.fullmatch(name):
        raise Refusal(Reason.AGENT_NOT_FOUND, "That is not an agent's name.")
    return name


class _A2aExchange(HttpExchange):
    BINDING: ClassVar[str]

    def __init__(self, services: Services, request: Request, send: Send) -> None:
        super().__init__(services, request, send)
        self.agent_name = request.path_params["name"]
        self.resource = agent_audience(services.public_url, self.agent_name)
        headers, self._stream = request.headers, cast(SseResponse | None, None)
        in_query = request.query_params.getlist(_VERSION) if request.scope["query_string"] else []
        self._wire = A2aWireFormat(self.BINDING, asked_version(headers.getlist(_VERSION) + in_query))
        self._codec = self._wire.codec(services.limits)
        named = [value for name in EXTENSIONS_HEADERS for value in headers.getlist(name)]
        self._extensions = A2aExtensions(listed_extensions(named))

    def _http_call(self, body: bytes) -> A2aHttpRequest:
        raise NotImplementedError

    async def receive(self) -> None:
        body = await self.read_message()
        operation, request = await parse_off_loop(body, lambda _: self._codec.read_request(self._http_call(body)))
        self._asked = A2aRequest(operation, request, self._codec.version, self._extensions)
        if operation.streams:
            self._stream = self.new_stream()

    def as_call(self, principal: Principal, revision: Revision) -> Call:
        name = agent_name_in(self.request)
        if name == STORE_AGENT:
            return self.services.store_agent.call(revision, principal, self._asked)
        return self.services.agents.call(revision, principal, name, self._asked)

    def headers(self, extra: Mapping[str, str]) -> dict[str, str]:
        activated = ",".join(sorted(self._extensions.activated))
        names = EXTENSIONS_HEADERS[: 2 if self._codec.is_legacy else 1] if activated else ()
        return super().headers({"Content-Type": self._codec.media_type, **dict.fromkeys(names, activated), **extra})

    async def send_event(self, event: object) -> None:
        if self._stream is None:
            raise TypeError("this call does not stream")
        await self._stream.write(sse.write_event(self._written(event)))

    async def send_reply(self, reply: object) -> None:
        if self._stream:
            await self._stream.end(b"" if reply is None else sse.write_event(self._written(reply)))
        else:
            await self.respond(200, self._written(reply))

    async def send_refusal(self, refusal: Refusal) -> None:
        status, body = self._codec.write_refusal(refusal, self.decision_id)
        # The 0.3 SDK reads nothing but events from a call that streams.
        if self._stream and (self._stream.has_begun or (self._codec.is_legacy and status == 200)):
            await self._stream.end(self._codec.write_refusal_event(body))
        else:
            self.close()
            await self.respond(status, body, self.refusal_headers(refusal))

    def close(self) -> None:
        if self._stream:
            self._stream.close()

    def _written(self, reply: object) -> bytes:
        return self._codec.write_reply(self._asked.operation, cast(model.Reply, reply))


class JsonRpcExchange(_A2aExchange):
    BINDING = JsonRpcCodec.BINDING

    def _http_call(self, body: bytes) -> A2aHttpRequest:
        self.require_method("POST")
        return A2aHttpRequest("POST", body=body)


class RestExchange(_A2aExchange):
    BINDING = RestCodec.BINDING

    def charge_to(self, principal: Principal) -> None:
        """Its entry says how it writes a file's bytes. The User-Agent can only cast doubt on the proto's way."""
        super().charge_to(principal)
        if principal.legacy_rest:
            self._codec = self._wire.codec(self.services.limits, python_sdk=principal.legacy_rest == "python-sdk")
        elif self.request.headers.get("user-agent", "").startswith("python-httpx"):
            self._codec = self._wire.codec(self.services.limits, python_sdk=None)

    def _http_call(self, body: bytes) -> A2aHttpRequest:
        """From the path as it was sent: once it is decoded, a slash in an id cannot be told from any other."""
        *before, below = self.request.scope["raw_path"].decode("latin-1").split("/", 3)
        if list(map(unquote, before)) != ["", "agents", self.agent_name]:
            raise Refusal(Reason.NOT_FOUND, "Nothing is served at this path.")
        query = [(name, value) for name, value in self.request.query_params.multi_items() if name != _VERSION]
        return A2aHttpRequest(self.request.method, f"/{below}", query, body)
