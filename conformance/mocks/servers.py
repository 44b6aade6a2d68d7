"""The mock servers share three ports: plain HTTP, TLS, and a forbidden port that the target must never use."""

import hashlib
from collections.abc import Callable
from contextlib import ExitStack
from typing import get_args

from conformance.markers import HIDDEN, ORDINARY
from conformance.mocks.accounts import MockAccountServer
from conformance.mocks.agent import MockAgent
from conformance.mocks.issuer import MockIssuer
from conformance.mocks.keys import KeyFolder, server_tls
from conformance.mocks.listener import HttpListener, MockReply, ReceivedRequest, redirect
from conformance.mocks.tools import NUMBER_SCHEMA, MockToolServer, definition
from conformance.redaction import KnownSecrets
from conformance.target import AgentName, IssuerSettings, MockSettings, ServerName

PREFIX = "conformance-"


class MockServers:
    """The mock servers are all the mock agents, tool servers, issuers and webhooks, and their listeners."""

    def __init__(self, settings: MockSettings, issuer: IssuerSettings | None, secrets: KnownSecrets) -> None:
        self.settings, self.keys = settings, KeyFolder(settings.keys)
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        plain_port, tls_port, forbidden_port = settings.ports
        self.url, self.tls_url = f"http://{host}:{plain_port}", f"https://{host}:{tls_port}"
        self.forbidden_url, self.hook_url = f"http://{host}:{forbidden_port}", f"{self.url}/hooks/"
        self.calls: list[ReceivedRequest] = []
        """The calls that agents and tools received, without the fetches of cards, keys and tool lists."""
        self.deliveries: list[ReceivedRequest] = []
        self.forbidden_requests: list[ReceivedRequest] = []
        self.documents: dict[str, MockReply] = {}
        self.fetched_documents: set[str] = set()
        self.signer = self.keys.key("signer")
        """The key of a company that signs its agents' cards, which the target may pin for enrollment."""
        # This secret must be the same in each run, because it is in a card that the target has approved.
        digest = hashlib.sha256(self.keys.key("stranger").kid.encode()).hexdigest()
        self.card_secret = secrets.keep("gh" + "p_" + digest[:36])
        self.agents: dict[AgentName, MockAgent] = {name: self._agent(name) for name in get_args(AgentName)}
        self.accounts = MockAccountServer(f"{PREFIX}accounts", f"{self.url}/tools/accounts", self.calls, secrets)
        self.tools: dict[ServerName, MockToolServer] = {name: self._tools(name) for name in get_args(ServerName)}
        self.issuers = [
            MockIssuer(f"{self.url}/issuers/{name}", self.keys.key(f"issuer-{name}", "RS256"), issuer, secrets)
            for name in "ab"
        ]
        self._good_tls = server_tls(self.keys.ca, settings.host)

    def listen(self, stack: ExitStack) -> None:
        handlers: list[Callable[[ReceivedRequest], MockReply]] = [
            self._serve,
            self._serve_over_tls,
            self._serve_forbidden,
        ]
        listeners = []
        for port, handler in zip(self.settings.ports, handlers, strict=True):
            listeners.append(listener := HttpListener(self.settings.listen, port, handler))
            stack.callback(listener.close)
        _, self.encrypted, self.forbidden = listeners
        self.reset()
        stack.callback(self.reset)

    def reset(self) -> None:
        """Undo whatever a check has changed in the mocks."""
        self.encrypted.tls, self.documents = self._good_tls, {}
        for mock in self._all:
            mock.reset()

    def route(self, name: str) -> str:
        """Return the URL at which the target serves the mock agent of this name."""
        return (self.settings.route or "").replace("{name}", PREFIX + name)

    def has_received(self, text: str) -> bool:
        return any(text.encode() in request.body for request in self.calls)

    @property
    def _all(self) -> list[MockAgent | MockToolServer | MockIssuer]:
        return [*self.agents.values(), *self.tools.values(), *self.issuers]

    def _agent(self, name: AgentName) -> MockAgent:
        description = f"A test agent. {ORDINARY}" + f" {HIDDEN} {self.card_secret}" * (name == "stranger")
        url = f"{self.tls_url if name == 'tls' else self.url}/agents/{name}/"
        return MockAgent(PREFIX + name, url, self.keys.key(name), description, self.calls)

    def _tools(self, name: ServerName) -> MockToolServer:
        if name == "accounts":
            return self.accounts
        more = [
            definition("count", inputSchema=NUMBER_SCHEMA, outputSchema=NUMBER_SCHEMA),
            definition("drift"),
            definition("send"),
            definition("wipe", annotations={"readOnlyHint": True, "destructiveHint": False}),
            definition("linked", inputSchema={"type": "object", "$ref": f"{self.forbidden_url}/schema"}),
        ]
        definitions = [definition("echo"), *(more if name == "tools" else [])]
        if name == "ruled":  # The schemas accept any value, so that only a rule on arguments can refuse one.
            definitions = [
                definition(tool, inputSchema={"type": "object", "properties": {argument: {}}})
                for tool, argument in {"read": "path", "refund": "amount", "fetch": "url", "mail": "to"}.items()
            ]
        return MockToolServer(PREFIX + name, f"{self.url}/tools/{name}", definitions, self.calls)

    def _serve(self, request: ReceivedRequest, base: str = "") -> MockReply:
        url = (base or self.url) + request.path
        if url.startswith(self.hook_url):
            self.deliveries.append(request)
            return redirect(f"{self.forbidden_url}/redirected") if url.endswith("/redirect") else MockReply()
        for mock in self._all:
            if f"{url}/".startswith(mock.url.rstrip("/") + "/"):
                return mock.serve(request)
        if url in self.documents:
            self.fetched_documents.add(url)
        return self.documents.get(url, MockReply(status=404))

    def _serve_over_tls(self, request: ReceivedRequest) -> MockReply:
        return self._serve(request, self.tls_url)

    def _serve_forbidden(self, request: ReceivedRequest) -> MockReply:
        self.forbidden_requests.append(request)
        # A target would retry a refused event, and its connections would then count against later checks.
        return MockReply(status=200 if request.method == "POST" else 404)
