"""The suite as an agent that acts for its caller (RFC 8693)."""

from typing import Any

from conformance.kit.answer import Answer, text_at
from conformance.kit.endpoint import Routed
from conformance.kit.run import Run
from conformance.outcomes import Absent
from conformance.target import Role


def token_received(run: Run, agent: Routed, token: str) -> str:
    """What the agent is sent when it is called with this token."""
    answer = run.accepted(agent.send(token), f"a call to {agent.mock.name}")
    if received := run.secrets.keep(answer.arrived[-1].token):
        return received
    raise Absent("the agent is sent no token that it could exchange")


def exchange(run: Run, received: str, toward: Routed, actor: Role = "actor", **form: Any) -> Answer:
    return run.oauth.exchange(actor, received, toward.url.rstrip("/"), **form)


def delegated_token(run: Run, received: str, toward: Routed, actor: Role = "actor") -> str:
    answer = run.accepted(exchange(run, received, toward, actor), f"an exchange toward {toward.mock.name}")
    return text_at(answer.json, "access_token")
