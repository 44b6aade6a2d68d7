"""The suite run is the argument of every check."""

import itertools
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from conformance.assertions import Assertions
from conformance.budget import Budget
from conformance.client.agent import AgentClient, MockAgentClient, interfaces_in, task_in
from conformance.client.credentials import ANONYMOUS, IDENTITY, FixedCredential
from conformance.client.dependencies import Dependencies
from conformance.client.endpoint import ProtectedEndpoint
from conformance.client.http import Headers, HttpClient
from conformance.client.mcp import McpEndpointClient
from conformance.client.mcp_transport import McpTransport
from conformance.client.oauth import OAuthClient
from conformance.client.response import Response
from conformance.errors import A2aAbsent, CheckFailed, FeatureAbsent, NotRun, SetupError
from conformance.files import read_text
from conformance.markers import unique
from conformance.mocks.agent import WORKING
from conformance.mocks.issuer import MockIssuer
from conformance.mocks.servers import PREFIX, MockServers
from conformance.operator_commands import OperatorCommands
from conformance.protocol.bindings import HTTP_WIRES, WITHOUT_WAITING, WireFormat
from conformance.protocol.jose import SigningKey, now, unverified
from conformance.protocol.json_values import Json, object_at, parse_json, text_at
from conformance.redaction import KnownSecrets
from conformance.target import AgentName, Command, Role, Target
from conformance.waiting import is_success, polling, slept_through

T = TypeVar("T")

GRACE_SECONDS = 5
"""This time is added to each stated delay, to allow for the network and a busy machine."""
_START_SECONDS = 90
_TOKEN_REUSE_SECONDS = 30


def is_stopped(response: Response) -> bool:
    """Whether a call was refused and not forwarded."""
    return not (response.ok or response.forwarded)


def card_in_file(file: Path) -> Json:
    if not interfaces_in(card := object_at(parse_json(read_text(file)))):
        raise SetupError(f"{file} is not an Agent Card in JSON, with the URL of an interface")
    return card


class SuiteRun(Assertions):
    """A suite run gives a check the target's clients, the mocks, the operator commands and the assertions.

    A method raises NotRun if the target file lacks what the method needs.
    """

    def __init__(
        self,
        target: Target,
        http: HttpClient,
        mocks: MockServers | None,
        operator: OperatorCommands,
        secrets: KnownSecrets,
        budget: Budget,
        *,
        strict: bool,
    ) -> None:
        super().__init__()
        self.target, self.http, self.operator, self.secrets, self.is_strict = target, http, operator, secrets, strict
        self._mocks, self.budget, self.dependencies = mocks, budget, Dependencies()
        self.shares_mocks = False
        """Whether other checks are waiting, so that the mocks must not be reset."""
        self._tokens: dict[Role, tuple[str, float]] = {}
        self._mock_clients: dict[str, MockAgentClient] = {}
        self._wires: tuple[WireFormat, ...] = HTTP_WIRES
        self._card_in_file = card_in_file(target.card) if isinstance(target.card, Path) else None
        self.mcp = McpTransport(http, target.mcp_url) if target.mcp_url else None
        self.endpoint = self._mcp_endpoint(self.mcp) if self.mcp and not target.url else self.agent_at(target.url)
        """The agent, or the MCP endpoint of a target that has no agent. A check that fits both calls this."""
        self.oauth = OAuthClient(target, self.endpoint, secrets, self.dependencies)

    def _mcp_endpoint(self, transport: McpTransport) -> ProtectedEndpoint:
        """Return a client that calls the tool that the target file names, or else the mock's `echo`, or else none."""
        target, mocks = self.target, self.target.mocks
        if target.mcp_tool or not (mocks and "tools" in mocks.tool_servers):
            return McpEndpointClient(transport, target.mcp_tool, target.mcp_arguments)
        echo = mocks.tool_name.replace("{server}", f"{PREFIX}tools").replace("{tool}", "echo")
        return McpEndpointClient(transport, echo, is_mocked=True)

    def require_a2a(self) -> None:
        if not self.target.url:
            raise A2aAbsent

    @property
    def agent(self) -> AgentClient:
        if not isinstance(self.endpoint, AgentClient):
            raise A2aAbsent
        return self.endpoint

    def mocked_endpoint(self) -> ProtectedEndpoint:
        """Return an endpoint whose call reaches a mock through the target: the agent `echo`, or the tool `echo`."""
        if self.target.url:
            return self.mock()
        if not self.endpoint.is_mocked:
            raise NotRun(
                "put the suite's server `tools` behind the target, list it in `tool_servers`, and give no mcp_tool"
            )
        return self.endpoint

    def agent_at(self, url: str) -> AgentClient:
        """Return a client for the agent at this URL, which may be the route of a mock agent."""
        self.require_a2a()
        client = self._client_for(url)
        client.login = self.token if "first" in self.target.clients else None
        if url == self.target.url and self._card_in_file:
            client.card = self._card_in_file
        elif url == self.target.url and isinstance(self.target.card, str):
            client.card_url = self.target.card
        elif isinstance(client, MockAgentClient) and self._card_in_file and not self.serves_card:
            client.card = client.unserved_card(self._card_in_file)
        return client

    def _client_for(self, url: str) -> AgentClient:
        mocks = self._mocks
        for name in mocks.settings.agents if mocks else ():
            if mocks and mocks.route(name).rstrip("/") == url.rstrip("/"):
                client = MockAgentClient(self.http, url, self.target.message, self._wires, mocks.agents[name])
                return self._mock_clients.setdefault(name, client)
        return AgentClient(self.http, url, self.target.message, self._wires)

    @contextmanager
    def over(self, wire: WireFormat) -> Iterator[None]:
        """Make `agent` and `mock` give clients that speak only this wire format. OAuth's requests still use HTTP."""
        before = self.agent, self._mock_clients, self._wires
        self._mock_clients, self._wires = {}, (wire,)
        try:
            self.endpoint = self.agent_at(self.target.url)
            self.agent.require(wire)
            self.dependencies.require("grpc")
            yield
            self.expect_alive()
        finally:
            self.endpoint, self._mock_clients, self._wires = before

    @property
    def mocks(self) -> MockServers:
        if self._mocks is None:
            raise NotRun("put the suite's own agents behind the target, and give [mocks]")
        return self._mocks

    def mock(self, name: AgentName = "echo") -> MockAgentClient:
        """Return a client that calls a mock agent through the target."""
        self.require_a2a()
        if name not in self.mocks.settings.agents:
            raise NotRun(f"put the suite's agent `{name}` behind the target, and list it in `agents` under [mocks]")
        self.dependencies.require(f"mock:{name}")
        self.agent_at(self.mocks.route(name))
        agent = self._mock_clients[name]
        if "card" not in vars(agent):  # The target may have found the mock down, and not have retried yet.
            self.poll(agent.read_card, self.timeout("card_refresh_seconds"))
        return agent

    def issuer(self, number: int = 0) -> MockIssuer:
        if self.target.issuer is None:
            self.oauth.require_in_use()
            raise NotRun("have the target trust the suite's two issuers, and give [issuer]")
        return self.mocks.issuers[number]

    def webhook(self) -> str:
        """Return a new URL below the webhook URL that the target allows."""
        self.require_a2a()
        if not self.mocks.settings.webhook:
            raise NotRun("allow the suite's webhook for its clients, and set `webhook = true` under [mocks]")
        return f"{self.mocks.hook_url}{unique('hook')}"

    def stated(self, name: str) -> Any:
        value = getattr(self.target.stated, name)
        if value is None:
            raise NotRun(f"give {name} under [stated]")
        return value

    def delay(self, name: str) -> float:
        """Return a stated time that the check must wait out in full."""
        self.budget.require_seconds(seconds := float(self.stated(name)), name)
        for role in (role for role, client in self.target.clients.items() if client.token_env):
            expiry = unverified(self.oauth.secret_of(role))[1].get("exp")
            if isinstance(expiry, int | float) and expiry < now() + seconds + GRACE_SECONDS:
                raise NotRun(f"the token of [clients.{role}] expires during the wait: give a client that can log in")
        return seconds

    def timeout(self, name: str) -> float:
        """Return how long to wait for something that the target promises within a stated time."""
        return min(getattr(self.target.stated, name) or 0.0, self.budget.check_seconds) + GRACE_SECONDS

    @cached_property
    def serves_card(self) -> bool:
        """Whether the target serves a card. It need not, if the user gave the card in a file."""
        if not self.target.url:
            return False
        return not self._card_in_file or ((served := self.agent.read_card()).ok and bool(interfaces_in(served.json)))

    def served_card(self) -> Json:
        self.require_a2a()
        if not self.serves_card:
            raise FeatureAbsent("the target serves no card: the suite has it from a file")
        return self.accepted(self.agent.read_card(), "reading the card").json

    def ping(self) -> Response:
        """Make a request that a working target answers: a read of its card or, if it serves none, a message."""
        if self.serves_card:
            return self.agent.read_card()
        # An issuer that is part of the target is down when the target is, so the last token must do.
        return self.endpoint.send(self._tokens["first"][0] if "first" in self._tokens else self.token())

    def expect_service(self) -> None:
        if self.serves_card:
            self.accepted(self.ping(), "reading the card")
        else:
            self.expect_access()

    @cached_property
    def is_open(self) -> bool:
        """Whether the target accepts a message without a token."""
        return (response := self.endpoint.send(None, {IDENTITY: ANONYMOUS})).ok and bool(response.result)

    def token(self, role: Role = "first") -> str:
        """Return a test client's token, or its API key or certificate, which `bearer` presents in the same way.

        If the target accepts anyone, made-up tokens stand for two callers.
        """
        client = self.target.clients.get(role)
        if client is None and not (role in ("first", "second") and not self.target.clients and self.is_open):
            raise NotRun(f"give [clients.{role}]")
        self.dependencies.require(f"token:{role}")
        if role in self.http.credentials.of:
            return self.http.credentials.of[role]
        if client and client.token_env:
            return self.oauth.secret_of(role)
        token, until = self._tokens.get(role, ("", 0))
        if time.monotonic() >= until:
            # If a client that has logged in before is refused, the check may have locked it.
            fetch = self.oauth.new_token if token else self.oauth.log_in
            token = fetch(role) if client else SigningKey.new().sign({"sub": role, "exp": now() + 600})
            self._tokens[role] = token, time.monotonic() + _TOKEN_REUSE_SECONDS
        return token

    def jwt(self) -> tuple[str, dict[str, Any], dict[str, Any]]:
        """Expect the first client's token to work, and return it with its header and claims."""
        if isinstance(token := self.token(), FixedCredential) and not token.is_bearer:
            raise FeatureAbsent("the first client has no bearer token, but an API key or a certificate")
        self.accepted(self.endpoint.send(token), "the first client's token")
        return token, *unverified(token)

    def expect_access(self, headers: Headers | None = None) -> None:
        """Expect a message with a token to succeed, as the counterpart of a refused anonymous message.

        Without a test client, expect the target to say where to get a token instead.
        """
        if not (self.target.clients or self.is_open):
            with suppress(FeatureAbsent, CheckFailed):
                self.accepted(self.oauth.discovery, "following the refusal to the issuer's metadata")
                return
        self.accepted(self.endpoint.send(self.token(), headers), "the same message with a token")

    def expect_alive(self) -> None:
        """Expect the target to work after a 5xx or no response, because a crash would look like a refusal."""
        since = itertools.takewhile(lambda each: each.expected != "succeeds", reversed(self.observations))
        if any(each.response and not 0 < each.response.status < 500 for each in since):
            if self._mocks and not self.shares_mocks:
                self._mocks.reset()
            if self.target.clients:
                self.accepted(
                    self.poll(lambda: self.endpoint.send(self.token()), GRACE_SECONDS), "a message afterwards"
                )
            else:
                self.expect_service()

    def new_task(self, agent: AgentClient, token: str, wire: WireFormat | None = None, **fields: Any) -> dict[str, Any]:
        """Start a task and return it. A mock agent leaves the task in the working state."""
        params = agent.message(**fields) | (WITHOUT_WAITING if agent.is_mocked else {})
        with agent.mock.leaving_tasks(WORKING) if isinstance(agent, MockAgentClient) else nullcontext():
            response = self.accepted(
                agent.call("SendMessage", params, token, wire=wire), "a message that starts a task"
            )
        if not text_at(task := task_in(response.result), "id"):
            raise NotRun("the agent answers with a message: set `url` to one that makes tasks, or change `message`")
        return task

    def synthetic_secret(self) -> str:
        """Return a random string that has the form of a GitHub token but gives access to nothing."""
        return self.secrets.keep("gh" + "p_" + os.urandom(18).hex())

    def poll(self, attempt: Callable[[], T], seconds: float, until: Callable[[T], object] | None = None) -> T:
        """Repeat `attempt` until its result satisfies `until` or the time is up, and return the last result.

        By default, it waits for a response that is ok, or for any other result that is true.
        """
        return slept_through(polling(attempt, seconds, until))

    def poll_stated(self, stated: str, attempt: Callable[[], T], until: Callable[[T], object] = is_success) -> T:
        """Poll for the time that has this name under [stated]. Raise NotRun if the budget ends before that time."""
        if not until(result := self.poll(attempt, self.timeout(stated), until)):
            self.budget.require_seconds(getattr(self.target.stated, stated) or 0, stated)
        return result

    def accepted_within(self, stated: str, attempt: Callable[[], Response], what: str) -> Response:
        """Repeat a request, and assert that it succeeds within the time that has this name under [stated]."""
        return self.accepted(self.poll_stated(stated, attempt), what)

    def poll_refused(self, attempt: Callable[[], Response], seconds: float) -> Response:
        """Poll until a call is refused and not forwarded. A call made during a change may be forwarded and cut off."""
        return self.poll(attempt, seconds, is_stopped)

    @contextmanager
    def changed(self, change: Command, undo: Command, **values: str) -> Iterator[None]:
        """Run an operator command before the block, and the command that undoes it afterwards."""
        self.operator.require(change, undo)
        try:
            self.operator(change, **values)
            yield
        finally:
            self.operator(undo, **values)

    def restart(self) -> None:
        self.operator.require("kill", "start")
        try:
            self.operator("kill")
            is_down = self.poll(lambda: not self.ping().ok, GRACE_SECONDS)
        finally:
            self.start()
        if not is_down:
            raise NotRun("the target still answers after the operator's kill: give one that stops all of it")

    def start(self) -> None:
        self.operator("start")
        if not (response := self.poll(self.ping, _START_SECONDS)).ok:
            raise CheckFailed(f"the target does not come back after a start: {response.summary}")
