"""The agent client calls an A2A agent at the URL where the target serves it."""

import re
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from functools import cached_property, partial
from typing import Any

import httpx

from conformance.client.credentials import FixedCredential
from conformance.client.http import Headers, HttpClient, build_request, has_grpcio, origin_of
from conformance.client.response import Response
from conformance.errors import BindingAbsent, CheckFailed, FeatureAbsent, NotRun
from conformance.markers import FOREIGN_HOST, unique
from conformance.mocks.agent import MockAgent
from conformance.protocol import protobuf
from conformance.protocol.bindings import (
    CARD_PATH,
    CREATE_CONFIG,
    GRPC,
    GRPC_MESSAGE,
    HTTP_WIRES,
    OPERATIONS,
    RPC,
    WIRES,
    WireFormat,
)
from conformance.protocol.json_values import Json, list_at, object_at, text_at, value_at


def bearer(token: str | None) -> dict[str, str]:
    """Return the headers that present a token, an API key or a client certificate."""
    if isinstance(token, FixedCredential):
        return token.headers
    return {"Authorization": f"Bearer {token}"} if token else {}


def task_in(result: Json) -> Json:
    """Return the task that a result is or contains, or an empty object."""
    return object_at(result, "task") or (result if "status" in result and "id" in result else {})


def state_in(result: Json) -> str:
    """Return the state of a task or status update, in either A2A version, as a word such as INPUT_REQUIRED."""
    holder = object_at(result, "task") or object_at(result, "statusUpdate") or result
    state = text_at(holder, "status", "state").upper().replace("-", "_")
    return state.removeprefix("TASK_STATE_").replace("CANCELLED", "CANCELED")


def is_accepted(result: Json) -> bool:
    """Whether the result is a message, or a task that was neither rejected nor failed."""
    is_message = object_at(result, "message") or list_at(result, "parts")
    return bool(is_message or (task_in(result) and state_in(result) not in ("REJECTED", "FAILED")))


def interfaces_in(card: Json) -> list[Json]:
    """Return a card's interfaces in the 1.0 form. Those in the older form have the card's own `protocolVersion`."""
    current, version = list_at(card, "supportedInterfaces"), text_at(card, "protocolVersion")
    older = [{"url": card.get("url"), "transport": card.get("preferredTransport", "JSONRPC")}]
    converted = [
        {"url": value_at(each, "url"), "protocolBinding": value_at(each, "transport"), "protocolVersion": version}
        for each in (*older, *list_at(card, "additionalInterfaces"))
    ]
    listed = [{"protocolVersion": version or "1.0"} | object_at(each) for each in current]
    return [each for each in (*listed, *converted) if text_at(each, "url")]


def declared_wire(interface: Json) -> WireFormat:
    """Return the binding that an interface declares, with its version as a major and a minor number."""
    version = ".".join([*text_at(interface, "protocolVersion").split("."), "0"][:2])
    return WireFormat(text_at(interface, "protocolBinding"), version)


class AgentClient:
    """An agent client reads an agent's card, and sends A2A requests to the interfaces that it lists for `wires`."""

    error_statuses: tuple[int, ...] = ()

    def __init__(self, http: HttpClient, url: str, text: str, wires: tuple[WireFormat, ...] = HTTP_WIRES) -> None:
        self.http, self._text, self._wires = http, text, wires
        self.url = url.removesuffix(CARD_PATH[1:])
        self.card_url = url if url.endswith(".json") else url.rstrip("/") + CARD_PATH
        self.is_mocked = False
        self.login: Callable[[], str] | None = None
        """This gives the credential with which to read a card that is not public."""
        self.card_refusal: Response | None = None
        """The answer to a read of the card without a credential, if it may be for the lack of one."""

    def read_card(self, headers: Headers | None = None) -> Response:
        """Read the card as anyone would. If that is refused, read it with the login."""
        response = self.http.get(self.card_url, headers)
        is_refused = response.status in (401, 403) or (response.lacks_certificate and response.status in (0, 400))
        # A target may also hide its agents from strangers, or send them to a page for signing in.
        if is_refused or (response.status in (302, 303, 307, 404) and not self.is_mocked):
            self.card_refusal = self.card_refusal or response
            if self.login and origin_of(self.card_url) in self.http.own_origins:
                with nullcontext() if is_refused else suppress(NotRun):
                    return self.http.get(self.card_url, {**bearer(self.login()), **(headers or {})})
        return response

    @cached_property
    def card(self) -> Json:
        response = self.read_card()
        if not (response.ok and interfaces_in(response.json)):
            raise CheckFailed(f"there is no Agent Card with an interface at {self.card_url}: {response.summary}")
        return response.json

    @cached_property
    def interfaces(self) -> dict[WireFormat, Json]:
        found: dict[WireFormat, Json] = {}
        for each in interfaces_in(self.card):
            found.setdefault(declared_wire(each), each)
        if not found.keys() & WIRES:
            # An agent that is older than 0.3, or names no version, takes the messages of 0.3.
            found = {WireFormat(wire.binding, "0.3"): each for wire, each in found.items() if wire.version < "0.3"}
        if GRPC in self._wires:
            if GRPC not in found:
                raise BindingAbsent("the card lists no gRPC interface for A2A 1.0")
            if not has_grpcio():
                raise NotRun("install grpcio, which is in the extra `grpc`")
            found[GRPC] = found[GRPC] | {"url": self._grpc_origin(found[GRPC]["url"])}
        if not found.keys() & self._wires:
            raise FeatureAbsent("the card lists no JSON-RPC or HTTP+JSON interface for A2A 1.0 or 0.3")
        if origin_of(self.url) in self.http.own_origins:
            self.http.add_own_origins(each["url"] for each in found.values())
        return {wire: found[wire] for wire in self._wires if wire in found}

    def _grpc_origin(self, address: str) -> str:
        """Return the origin of a gRPC interface. Its address may have no scheme, and then `origins` supplies one."""
        if address.startswith(("http://", "https://")):
            return origin_of(address)
        schemes = ("https", "http") if self.url.startswith("https") else ("http", "https")
        origins = [origin_of(f"{scheme}://{address.removeprefix('dns:///')}") for scheme in schemes]
        if not origins[0]:
            raise CheckFailed("the card's gRPC interface has no HOST:PORT")
        return next((each for each in origins if each in self.http.origins), origins[0])

    @property
    def wire(self) -> WireFormat:
        """The default wire format: the first of `wires` that the card offers."""
        return next(iter(self.interfaces))

    def offers(self, capability: str) -> bool:
        legacy = capability == "extendedAgentCard" and self.card.get("supportsAuthenticatedExtendedCard")
        return bool(value_at(self.card, "capabilities", capability) or legacy)

    def require(self, what: WireFormat | str) -> None:
        """Raise FeatureAbsent unless the card offers this wire format or capability."""
        if not (what in self.interfaces if isinstance(what, WireFormat) else self.offers(what)):
            raise FeatureAbsent(f"the card does not offer {what}")

    def require_declared(self, wire: WireFormat) -> None:
        """Raise FeatureAbsent unless the card names this very version, to whose spec the agent may then be held."""
        self.require(wire)
        if declared_wire(self.interfaces[wire]) != wire:
            raise FeatureAbsent(f"the card does not offer {wire}")

    def require_current(self) -> None:
        """Raise FeatureAbsent unless the default wire format is one of A2A 1.0."""
        self.require(RPC if self.wire.is_legacy else self.wire)

    def message(self, text: str | None = None, **fields: Any) -> Json:
        """Return the parameters of a SendMessage, with a unique marker as the message's id.

        The default text has the marker too, because a gateway may replace message ids.
        """
        marker = unique()
        parts = [{"text": text or f"{self._text} ({marker})"}]
        return {"message": {"messageId": marker, "role": "ROLE_USER", "parts": parts} | fields}

    def request(
        self,
        operation: str,
        params: Json,
        token: str | None,
        headers: Headers | None = None,
        wire: WireFormat | None = None,
    ) -> httpx.Request:
        wire = wire or self.wire
        self.require(wire)
        interface = self.interfaces[wire]
        tenant = {"tenant": interface["tenant"]} if text_at(interface, "tenant") and not wire.is_legacy else {}
        method, url, body = wire.write(interface["url"], operation, tenant | params)
        request = build_request(
            method, url, {"A2A-Version": wire.version, **bearer(token), **(headers or {})}, json=body
        )
        self.http.add_fixed_headers(request)  # NET-07 writes this request's bytes itself.
        if wire.is_grpc:  # The JSON is then only for the report.
            request.extensions[GRPC_MESSAGE] = protobuf.write_request(operation, tenant | params)
        return request

    def call(
        self,
        operation: str,
        params: Json,
        token: str | None,
        headers: Headers | None = None,
        wire: WireFormat | None = None,
    ) -> Response:
        request = self.request(operation, params, token, headers, wire)
        response = self.http.send(request, first_event=operation == "SubscribeToTask")
        response.marker = text_at(params, "message", "messageId") if self.is_mocked else ""
        response.is_send = operation == "SendMessage"
        return response

    def send(
        self, token: str | None, headers: Headers | None = None, wire: WireFormat | None = None, **fields: Any
    ) -> Response:
        return self.call("SendMessage", self.message(**fields), token, headers, wire)

    def send_changed(self, token: str | None, headers: Headers | None = None, **changes: Any) -> Response:
        """Send a message whose HTTP request has another `method`, `url`, `path` or `content`."""
        plain = self.request("SendMessage", self.message(), token)
        own = {"A2A-Version": self.wire.version, "Content-Type": "application/json", **bearer(token), **(headers or {})}
        arguments: Json = {"method": plain.method, "url": str(plain.url), "content": plain.content} | changes
        response, content = self.http.send(build_request(headers=own, **arguments)), arguments["content"]
        marker = re.search(rb"marker-\w{32}", content) if self.is_mocked and isinstance(content, bytes) else None
        response.marker, response.is_send = marker[0].decode() if marker else "", True
        return response

    @property
    def send_url(self) -> str:
        return str(self.plain_request(None).url)

    def plain_request(self, token: str | None, headers: Headers | None = None, **fields: Any) -> httpx.Request:
        return self.request("SendMessage", self.message(**fields), token, headers)

    def begin(self, headers: Callable[[], Headers]) -> Response | None:
        """Do nothing, because A2A has no handshake."""
        return None

    def challenge(self, headers: Headers | None = None) -> Response:
        return self.call("GetTask", {"id": unique("task")}, None, headers)

    def anonymous_operations(self) -> Iterator[tuple[str, Response]]:
        for wire in self.interfaces:
            for operation in OPERATIONS:
                response = self.call(operation, self._made_up_params(operation), None, wire=wire)
                # An optional operation may have no route.
                is_unrouted = response.status in (404, 405) and not (wire.is_rpc or response.json)
                is_unrouted |= response.grpc_status == "UNIMPLEMENTED"
                # A2A 0.3 has no such method in JSON-RPC.
                is_unrouted |= (
                    operation == "ListTasks" and wire.is_legacy and value_at(response.error, "code") == -32601
                )
                if not is_unrouted or operation in ("SendMessage", "GetTask", "CancelTask"):
                    yield f"{operation} over {wire}", response

    def _made_up_params(self, operation: str) -> Json:
        named = {"id": unique("task")}
        if "Push" in operation:
            webhook = {"url": f"https://{FOREIGN_HOST}/"} if operation == CREATE_CONFIG else {}
            return {"taskId": unique("task")} | ({} if "List" in operation else named) | webhook
        if "Message" in operation:
            return self.message()
        return {} if operation in ("ListTasks", "GetExtendedAgentCard") else named

    def senders(self) -> dict[str, Callable[[str | None], Response]]:
        return {str(wire): partial(self.send, wire=wire) for wire in self.interfaces}

    def predates(self, revision: str) -> bool:
        return False

    def require_policy(self) -> None:
        """Raise nothing, because a message always needs a right."""


class MockAgentClient(AgentClient):
    """A mock agent client calls one of the suite's mock agents through the target."""

    def __init__(self, http: HttpClient, url: str, text: str, wires: tuple[WireFormat, ...], mock: MockAgent) -> None:
        super().__init__(http, url, text, wires)
        self.mock, self.is_mocked = mock, True

    def unserved_card(self, given: Json) -> Json:
        """Return a card for a target that serves none: the mock's, at its route, with the given card's capabilities."""
        interface = {"url": self.url, "protocolBinding": RPC.binding, "protocolVersion": RPC.version}
        return self.mock.card | {"supportedInterfaces": [interface], "capabilities": object_at(given, "capabilities")}
