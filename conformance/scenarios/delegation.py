"""These functions play an agent that acts for its caller, by token exchange (RFC 8693)."""

from typing import Any

from conformance.client.agent import MockAgentClient
from conformance.client.response import Response
from conformance.errors import FeatureAbsent, NotRun
from conformance.protocol.json_values import text_at
from conformance.suite_run import SuiteRun
from conformance.target import Role


def token_received(run: SuiteRun, agent: MockAgentClient, token: str) -> str:
    """Call a mock agent with a token, and return the token that the target sent to that agent."""
    response = run.accepted(agent.send(token), f"a call to {agent.mock.name}")
    if received := run.secrets.keep(response.forwarded[-1].token):
        return received
    raise FeatureAbsent("the agent is sent no token that it could exchange")


def exchange(run: SuiteRun, received: str, toward: MockAgentClient, actor: Role = "actor", **form: Any) -> Response:
    return run.oauth.exchange(actor, received, toward.url.rstrip("/"), **form)


def delegated_token(run: SuiteRun, received: str, toward: MockAgentClient, actor: Role = "actor") -> str:
    if (response := exchange(run, received, toward, actor)).error == "invalid_target":
        raise NotRun(f"let the client `{actor}` exchange tokens for the resource {toward.url.rstrip('/')}")
    run.accepted(response, f"an exchange toward {toward.mock.name}")
    return text_at(response.json, "access_token")
