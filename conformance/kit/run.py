"""What a check is given: the target, whatever the team has supplied, and the means to judge."""

import itertools
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property
from typing import Any, TypeVar

from conformance.kit.answer import Answer, text_at
from conformance.kit.endpoint import Endpoint, Routed, interfaces_in, task_in
from conformance.kit.jose import Key, now, unverified
from conformance.kit.judge import Judge
from conformance.kit.oauth import AuthServer
from conformance.kit.redaction import Secrets
from conformance.kit.web import Headers, Web
from conformance.kit.wires import Wire, unique
from conformance.mocks.agent import WORKING
from conformance.mocks.issuer import MockIssuer
from conformance.mocks.stage import Stage
from conformance.operator_commands import Operator
from conformance.outcomes import Absent, Failed, NotRun
from conformance.target import AgentName, Command, Role, Target

T = TypeVar("T")

GRACE_SECONDS = 5
"""Added to each stated delay, for the network and a busy machine."""
_LONGEST_WAIT_SECONDS = 120
_START_SECONDS = 90
_TOKEN_REUSE_SECONDS = 30


class Run(Judge):
    def __init__(
        self, target: Target, web: Web, stage: Stage | None, operator: Operator, secrets: Secrets, *, strict: bool
    ) -> None:
        super().__init__()
        self.target, self.web, self.operator, self.secrets, self.is_strict = target, web, operator, secrets, strict
        self._stage = stage
        self._tokens: dict[Role, tuple[str, float]] = {}
        self._routed: dict[str, Routed] = {}
        self.agent = self.endpoint(target.url)
        self.oauth = AuthServer(target, self.agent, secrets)

    def endpoint(self, url: str) -> Endpoint:
        stage = self._stage
        for name in stage.settings.agents if stage else ():
            if stage and stage.route(name).rstrip("/") == url.rstrip("/"):
                return self._routed.setdefault(name, Routed(self.web, url, self.target.message, stage.agents[name]))
        return Endpoint(self.web, url, self.target.message)

    @property
    def stage(self) -> Stage:
        if self._stage is None:
            raise NotRun("put the suite's own agents behind the target, and give [mocks]")
        return self._stage

    def mock(self, name: AgentName = "echo") -> Routed:
        if name not in self.stage.settings.agents:
            raise NotRun(f"put the suite's agent `{name}` behind the target, and list it in `agents` under [mocks]")
        self.endpoint(self.stage.route(name))
        agent = self._routed[name]
        if "card" not in vars(agent):  # The target may have seen it down, and not have looked again yet.
            self.soon(agent.read_card, self.patience("card_refresh_seconds"))
        return agent

    def issuer(self, number: int = 0) -> MockIssuer:
        if self.target.issuer is None:
            raise NotRun("have the target trust the suite's two issuers, and give [issuer]")
        return self.stage.issuers[number]

    def webhook(self) -> str:
        """A URL of its own below the one that is allowed."""
        if not self.stage.settings.webhook:
            raise NotRun("allow the suite's webhook for its clients, and set `webhook = true` under [mocks]")
        return f"{self.stage.hook_url}{unique('hook')}"

    def stated(self, name: str) -> Any:
        value = getattr(self.target.stated, name)
        if value is None:
            raise NotRun(f"give {name} under [stated]")
        return value

    def delay(self, name: str) -> float:
        """A stated time that the check must wait out."""
        if (seconds := float(self.stated(name))) > _LONGEST_WAIT_SECONDS:
            raise NotRun(f"it would wait out {name}: on a staging copy, lower that to {_LONGEST_WAIT_SECONDS} or less")
        return seconds

    def patience(self, name: str) -> float:
        return min(getattr(self.target.stated, name) or 0.0, _LONGEST_WAIT_SECONDS) + GRACE_SECONDS

    @cached_property
    def unreadable_card(self) -> str:
        """Why no check can begin, if that is so. It is asked once, so that a dead target costs one timeout."""
        answer = self.soon(self.agent.read_card, self.patience("card_refresh_seconds") if self.agent.is_mocked else 0)
        is_a_card = answer.ok and interfaces_in(answer.json)
        return "" if is_a_card else f"there is no Agent Card at {self.agent.card_url}: {answer.summary}"

    @cached_property
    def is_open(self) -> bool:
        return (answer := self.agent.send(None)).ok and bool(answer.result)

    def token(self, role: Role = "first") -> str:
        """A target that takes anyone needs no clients: two made-up tokens stand for two callers."""
        client = self.target.clients.get(role)
        if client is None and not (role in ("first", "second") and not self.target.clients and self.is_open):
            raise NotRun(f"give [clients.{role}]")
        if client and client.token_env:
            return self.oauth.secret_of(role)
        token, until = self._tokens.get(role, ("", 0))
        if time.monotonic() >= until:
            token = self.oauth.new_token(role) if client else Key.new().sign({"sub": role, "exp": now() + 600})
            self._tokens[role] = token, time.monotonic() + _TOKEN_REUSE_SECONDS
        return token

    def jwt(self) -> tuple[str, dict[str, Any], dict[str, Any]]:
        """The first client's token, once it is seen to work, with its header and claims."""
        self.accepted(self.agent.send(token := self.token()), "the first client's token")
        return token, *unverified(token)

    def confirm_a_way_in(self, headers: Headers | None = None) -> None:
        """The twin of an anonymous message. With no client, it is that the target says where to get a token."""
        if not (self.target.clients or self.is_open):
            with suppress(Absent, Failed):
                self.accepted(self.oauth.discovery, "following the refusal to the issuer's metadata")
                return
        self.accepted(self.agent.send(self.token(), headers), "the same message with a token")

    def confirm_it_is_alive(self) -> None:
        """A target that fell over during a check would seem to have refused the rest."""
        since = itertools.takewhile(lambda each: each.expected != "succeeds", reversed(self.observations))
        if any(each.answer and not 0 < each.answer.status < 500 for each in since):
            if self._stage:
                self._stage.reset()
            if self.target.clients:
                self.accepted(self.soon(lambda: self.agent.send(self.token()), GRACE_SECONDS), "a message afterwards")
            else:
                self.accepted(self.agent.read_card(), "reading the card afterwards")

    def new_task(self, agent: Endpoint, token: str, wire: Wire | None = None, **fields: Any) -> dict[str, Any]:
        """One of the suite's agents leaves it working."""
        with agent.mock.leaving(WORKING) if isinstance(agent, Routed) else nullcontext():
            answer = self.accepted(agent.send(token, wire=wire, **fields), "a message that starts a task")
        if not text_at(task := task_in(answer.result), "id"):
            raise NotRun("the agent answers with a message: set `url` to one that makes tasks, or change `message`")
        return task

    def synthetic_secret(self) -> str:
        """It has the form of a GitHub token, and opens nothing."""
        return self.secrets.keep("gh" + "p_" + os.urandom(18).hex())

    def soon(self, attempt: Callable[[], T], seconds: float, until: Callable[[T], object] | None = None) -> T:
        """The first result that is as wanted, or else the last. By default, an answer that is ok."""
        deadline, pause = time.monotonic() + seconds, 0.03
        while True:
            result = attempt()
            if (until(result) if until else getattr(result, "ok", result)) or time.monotonic() > deadline:
                return result
            time.sleep(pause)
            pause = min(pause * 1.3, max(0.25, seconds / 20))

    def soon_refused(self, attempt: Callable[[], Answer], seconds: float) -> Answer:
        """A call that is under way when the change takes hold may arrive and then be cut short."""
        return self.soon(attempt, seconds, lambda answer: not (answer.ok or answer.arrived))

    @contextmanager
    def changed(self, change: Command, undo: Command, **values: str) -> Iterator[None]:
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
            is_down = self.soon(lambda: not self.agent.read_card().ok, GRACE_SECONDS)
        finally:
            self.start()
        if not is_down:
            raise NotRun("the target still answers after the operator's kill: give one that stops all of it")

    def start(self) -> None:
        self.operator("start")
        if not (answer := self.soon(self.agent.read_card, _START_SECONDS)).ok:
            raise Failed(f"the target does not come back after a start: {answer.summary}")
