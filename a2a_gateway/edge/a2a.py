"""A2A over JSON-RPC, and the public cards."""

from starlette.requests import Request
from starlette.types import Send

from a2a_gateway.cards.publish import PublishedCard
from a2a_gateway.config.trust import NAME_PATTERN, STORE_AGENT
from a2a_gateway.edge.body import read_body
from a2a_gateway.edge.event_stream import EventStream
from a2a_gateway.edge.exchange import HttpExchange, Services
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.gate.agent_calls import AgentCall, CardRead
from a2a_gateway.gate.call import Call
from a2a_gateway.gate.revision import Revision
from a2a_gateway.heavy import parse_politely
from a2a_gateway.identity.principal import Principal
from a2a_gateway.protocol import jsonrpc, model, sse
from a2a_gateway.protocol.operations import VERSION, Operation, is_supported_version, operation_named

CARD_MAX_AGE_SECONDS = 300


def _agent_name(request: Request) -> str:
    name: str = request.path_params.get("name", STORE_AGENT)
    if not NAME_PATTERN.fullmatch(name):
        raise Refusal(Reason.AGENT_NOT_FOUND, "That is not an agent's name.")
    return name


class RpcExchange(HttpExchange):
    def __init__(self, services: Services, request: Request, send: Send) -> None:
        super().__init__(services, request, send)
        self.agent_name = request.path_params["name"]
        self._request_id: jsonrpc.RequestId | None = None
        self._stream: EventStream | None = None

    async def receive(self) -> None:
        self.require_method("POST")
        limits = self.services.limits
        body = await read_body(self.request, "message_bytes", limits.message_bytes, limits.request_seconds)
        self._operation, self._params = await parse_politely(body, self._parse)
        if self._operation.streams:
            self._stream = EventStream(self.request.receive, self._send, self.headers({}), limits)

    def _parse(self, body: bytes) -> tuple[Operation, model.Request]:
        self._request_id, envelope = jsonrpc.read_envelope(body, self.services.limits)
        method = jsonrpc.read_method(envelope)
        self._check_version()
        operation = operation_named(method)
        return operation, jsonrpc.read_params(envelope, operation)

    def as_call(self, principal: Principal, revision: Revision) -> Call:
        name = _agent_name(self.request)
        if name == STORE_AGENT:
            return self.services.store_agent.call(revision, principal, self._operation, self._params)
        asked = ",".join(self.request.headers.getlist("a2a-extensions")).split(",")
        extensions = {uri.strip() for uri in asked if uri.strip().isascii()} - {""}
        return AgentCall(self.services.agents, revision, principal, name, self._operation, self._params, extensions)

    async def send_event(self, event: object) -> None:
        if self._stream is None:
            raise TypeError("this call does not stream")
        await self._stream.write(sse.write_event(jsonrpc.write_result(self._request_id, event)))

    async def send_reply(self, reply: object) -> None:
        body = jsonrpc.write_result(self._request_id, reply)
        if self._stream:
            await self._stream.end(b"" if reply is None else sse.write_event(body))
        else:
            await self.respond(200, body)

    async def send_refusal(self, refusal: Refusal) -> None:
        body = jsonrpc.write_error(self._request_id, refusal, self.decision_id)
        if self._stream and self._stream.has_begun:
            await self._stream.end(sse.write_event(body))
        else:
            self.close()
            await self.respond(jsonrpc.http_status(refusal.reason), body, self.refusal_headers(refusal))

    def close(self) -> None:
        if self._stream:
            self._stream.close()

    def _check_version(self) -> None:
        named = [*self.request.headers.getlist("a2a-version"), *self.request.query_params.getlist("A2A-Version")]
        if not named or not all(map(is_supported_version, named)):
            message = f'This gateway speaks A2A {VERSION}. Send "A2A-Version: {VERSION}"; without it a request is 0.3.'
            raise Refusal(Reason.VERSION_NOT_SUPPORTED, message)


class PublicExchange(HttpExchange):
    """Passes the gate as the anonymous principal, whatever credentials come with it."""

    def access_token(self) -> None:
        return None


class CardExchange(PublicExchange):
    def as_call(self, principal: Principal, revision: Revision) -> Call:
        self.require_method("GET", "HEAD")
        return CardRead(self.services.agents, revision, _agent_name(self.request))

    async def send_reply(self, reply: object) -> None:
        if not isinstance(reply, PublishedCard):
            raise TypeError("a card read gives a card")
        known = self.request.headers.get("if-none-match", "").replace("W/", "").replace(",", " ").split()
        headers = {"ETag": reply.etag, "Cache-Control": f"max-age={CARD_MAX_AGE_SECONDS}"}
        if reply.etag in known or "*" in known:
            await self.respond(304, b"", headers)
        else:
            await self.respond(200, reply.body, headers)


class NamelessCardExchange(PublicExchange):
    def as_call(self, principal: Principal, revision: Revision) -> Call:
        message = (
            "The agent's name is missing from this URL. Some clients drop the last segment of a base URL "
            f"that does not end in a slash: give them {self.services.public_url}/agents/NAME/"
        )
        raise Refusal(Reason.NOT_FOUND, message)
