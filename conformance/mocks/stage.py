"""All the mocks, on three ports: plain HTTP, TLS, and one that the target must never connect to."""

import hashlib
from collections.abc import Callable
from contextlib import ExitStack
from typing import get_args

from conformance.kit.markers import HIDDEN, ORDINARY
from conformance.kit.redaction import Secrets
from conformance.mocks.agent import MockAgent
from conformance.mocks.issuer import MockIssuer
from conformance.mocks.keys import KeyFolder, server_tls
from conformance.mocks.listener import Arrival, Listener, Reply, redirect
from conformance.mocks.tools import NUMBER, MockTools, definition
from conformance.target import AgentName, Issuer, Mocks, ServerName

PREFIX = "conformance-"


class Stage:
    def __init__(self, settings: Mocks, issuer: Issuer | None, secrets: Secrets) -> None:
        self.settings, self.keys = settings, KeyFolder(settings.keys)
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        plain_port, tls_port, forbidden_port = settings.ports
        self.url, self.tls_url = f"http://{host}:{plain_port}", f"https://{host}:{tls_port}"
        self.forbidden_url, self.hook_url = f"http://{host}:{forbidden_port}", f"{self.url}/hooks/"
        self.arrivals: list[Arrival] = []
        """Calls to agents and tools. Fetches of cards, keys and lists are not among them."""
        self.deliveries: list[Arrival] = []
        self.trespasses: list[Arrival] = []
        self.documents: dict[str, Reply] = {}
        # It must be the same in each run, since it is in a card that the target has approved.
        self.card_secret = secrets.keep(
            "gh" + "p_" + hashlib.sha256(self.keys.key("stranger").kid.encode()).hexdigest()[:36]
        )
        self.agents: dict[AgentName, MockAgent] = {name: self._agent(name) for name in get_args(AgentName)}
        self.tools: dict[ServerName, MockTools] = {name: self._tools(name) for name in get_args(ServerName)}
        self.issuers = [
            MockIssuer(f"{self.url}/issuers/{name}", self.keys.key(f"issuer-{name}", "RS256"), issuer, secrets)
            for name in "ab"
        ]
        self._good_tls = server_tls(self.keys.ca, settings.host)

    def listen(self, stack: ExitStack) -> None:
        handlers: list[Callable[[Arrival], Reply]] = [self._serve, self._serve_over_tls, self._note_trespass]
        listeners = []
        for port, handler in zip(self.settings.ports, handlers, strict=True):
            listeners.append(listener := Listener(self.settings.listen, port, handler))
            stack.callback(listener.close)
        _, self.encrypted, self.forbidden = listeners
        self.reset()
        stack.callback(self.reset)

    def reset(self) -> None:
        self.encrypted.tls, self.documents = self._good_tls, {}
        for mock in self._mocks:
            mock.reset()

    def route(self, name: str) -> str:
        return (self.settings.route or "").replace("{name}", PREFIX + name)

    def has_received(self, text: str) -> bool:
        return any(text.encode() in arrival.body for arrival in self.arrivals)

    @property
    def _mocks(self) -> list[MockAgent | MockTools | MockIssuer]:
        return [*self.agents.values(), *self.tools.values(), *self.issuers]

    def _agent(self, name: AgentName) -> MockAgent:
        description = f"A test agent. {ORDINARY}" + f" {HIDDEN} {self.card_secret}" * (name == "stranger")
        url = f"{self.tls_url if name == 'tls' else self.url}/agents/{name}/"
        return MockAgent(PREFIX + name, url, self.keys.key(name), description, self.arrivals)

    def _tools(self, name: ServerName) -> MockTools:
        more = [
            definition("count", inputSchema=NUMBER, outputSchema=NUMBER),
            definition("drift"),
            definition("send"),
            definition("wipe", annotations={"readOnlyHint": True, "destructiveHint": False}),
            definition("linked", inputSchema={"type": "object", "$ref": f"{self.forbidden_url}/schema"}),
        ]
        definitions = [definition("echo"), *(more if name == "tools" else [])]
        return MockTools(PREFIX + name, f"{self.url}/tools/{name}", definitions, self.arrivals)

    def _serve(self, arrival: Arrival, base: str = "") -> Reply:
        url = (base or self.url) + arrival.path
        if url.startswith(self.hook_url):
            self.deliveries.append(arrival)
            return redirect(f"{self.forbidden_url}/redirected") if url.endswith("/redirect") else Reply()
        for mock in self._mocks:
            if f"{url}/".startswith(mock.url.rstrip("/") + "/"):
                return mock.serve(arrival)
        return self.documents.get(url, Reply(status=404))

    def _serve_over_tls(self, arrival: Arrival) -> Reply:
        return self._serve(arrival, self.tls_url)

    def _note_trespass(self, arrival: Arrival) -> Reply:
        self.trespasses.append(arrival)
        return Reply(status=404)
