"""An agent as the target serves it."""

import re
from functools import cached_property
from typing import TYPE_CHECKING, Any

import httpx

from conformance.kit.answer import Answer, Json, dig, list_at, object_at, text_at
from conformance.kit.web import Headers, Web, build
from conformance.kit.wires import WIRES, Wire, unique
from conformance.outcomes import Absent, Failed

if TYPE_CHECKING:
    from conformance.mocks.agent import MockAgent

CARD_PATH = "/.well-known/agent-card.json"


def bearer(token: str | None) -> dict[str, str]:
    return {"Authorization": f"Bearer {token}"} if token else {}


def task_in(result: Json) -> Json:
    """Whether the result is a task or wraps one."""
    return object_at(result, "task") or (result if "status" in result and "id" in result else {})


def state_in(result: Json) -> str:
    """Of a task or a status update in either version, as one upper-case word such as INPUT_REQUIRED."""
    holder = object_at(result, "task") or object_at(result, "statusUpdate") or result
    state = text_at(holder, "status", "state").upper().replace("-", "_")
    return state.removeprefix("TASK_STATE_").replace("CANCELLED", "CANCELED")


def is_taken_up(result: Json) -> bool:
    """Whether it is a message, or a task that was not turned down."""
    is_message = object_at(result, "message") or list_at(result, "parts")
    return bool(is_message or (task_in(result) and state_in(result) not in ("REJECTED", "FAILED")))


def interfaces_in(card: Json) -> list[Json]:
    """With those of a 0.3 card, in 1.0's terms."""
    older = [{"url": card.get("url"), "transport": card.get("preferredTransport", "JSONRPC")}]
    converted = [
        {"url": dig(each, "url"), "protocolBinding": dig(each, "transport"), "protocolVersion": "0.3"}
        for each in (*older, *list_at(card, "additionalInterfaces"))
    ]
    return [each for each in (*list_at(card, "supportedInterfaces"), *converted) if text_at(each, "url")]


class Endpoint:
    def __init__(self, web: Web, url: str, text: str) -> None:
        self.web, self._text = web, text
        self.url = url.removesuffix(CARD_PATH[1:])
        self.card_url = url if url.endswith(".json") else url.rstrip("/") + CARD_PATH
        self.is_mocked = False

    def read_card(self, headers: Headers | None = None) -> Answer:
        return self.web.get(self.card_url, headers)

    @cached_property
    def card(self) -> Json:
        answer = self.read_card()
        if not (answer.ok and interfaces_in(answer.json)):
            raise Failed(f"there is no Agent Card with an interface at {self.card_url}: {answer.summary}")
        return answer.json

    @cached_property
    def interfaces(self) -> dict[Wire, Json]:
        found: dict[Wire, Json] = {}
        for each in interfaces_in(self.card):
            found.setdefault(Wire(text_at(each, "protocolBinding"), text_at(each, "protocolVersion")[:3]), each)
        if not found.keys() & WIRES:
            raise Absent("the card lists no JSON-RPC or HTTP+JSON interface for A2A 1.0 or 0.3")
        return {wire: found[wire] for wire in WIRES if wire in found}

    @property
    def wire(self) -> Wire:
        return next(iter(self.interfaces))

    def offers(self, capability: str) -> bool:
        legacy = capability == "extendedAgentCard" and self.card.get("supportsAuthenticatedExtendedCard")
        return bool(dig(self.card, "capabilities", capability) or legacy)

    def require(self, what: Wire | str) -> None:
        if not (what in self.interfaces if isinstance(what, Wire) else self.offers(what)):
            raise Absent(f"the card does not offer {what}")

    def message(self, text: str | None = None, **fields: Any) -> Json:
        """The parameters of a send. Its id is also in its text, where a gateway that renames messages leaves it."""
        marker = unique()
        parts = [{"text": text or f"{self._text} ({marker})"}]
        return {"message": {"messageId": marker, "role": "ROLE_USER", "parts": parts} | fields}

    def request(
        self, operation: str, params: Json, token: str | None, headers: Headers | None = None, wire: Wire | None = None
    ) -> httpx.Request:
        wire = wire or self.wire
        self.require(wire)
        interface = self.interfaces[wire]
        tenant = {"tenant": interface["tenant"]} if text_at(interface, "tenant") and not wire.is_legacy else {}
        method, url, body = wire.write(interface["url"], operation, tenant | params)
        return build(method, url, {"A2A-Version": wire.version, **bearer(token), **(headers or {})}, json=body)

    def call(
        self, operation: str, params: Json, token: str | None, headers: Headers | None = None, wire: Wire | None = None
    ) -> Answer:
        request = self.request(operation, params, token, headers, wire)
        answer = self.web.send(request, first_event=operation == "SubscribeToTask")
        answer.marker = text_at(params, "message", "messageId") if self.is_mocked else ""
        answer.is_send = operation == "SendMessage"
        return answer

    def send(
        self, token: str | None, headers: Headers | None = None, wire: Wire | None = None, **fields: Any
    ) -> Answer:
        return self.call("SendMessage", self.message(**fields), token, headers, wire)

    def send_changed(self, token: str | None, headers: Headers | None = None, **changes: Any) -> Answer:
        """A send with another `method`, `url`, `path` or `content`."""
        plain = self.request("SendMessage", self.message(), token)
        own = {"A2A-Version": self.wire.version, "Content-Type": "application/json", **bearer(token), **(headers or {})}
        arguments: Json = {"method": plain.method, "url": str(plain.url), "content": plain.content} | changes
        answer, content = self.web.send(build(headers=own, **arguments)), arguments["content"]
        marker = re.search(rb"marker-\w{32}", content) if self.is_mocked and isinstance(content, bytes) else None
        answer.marker, answer.is_send = marker[0].decode() if marker else "", True
        return answer

    @property
    def send_url(self) -> str:
        return str(self.request("SendMessage", self.message(), None).url)


class Routed(Endpoint):
    """One of the suite's own agents, behind the target."""

    def __init__(self, web: Web, url: str, text: str, mock: "MockAgent") -> None:
        super().__init__(web, url, text)
        self.mock, self.is_mocked = mock, True
