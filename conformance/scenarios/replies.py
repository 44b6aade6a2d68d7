"""These functions make a mock agent send a chosen reply to a caller, through the target."""

from typing import Any

from conformance.client.response import Response
from conformance.errors import CheckFailed
from conformance.mocks.agent import Script, with_parts
from conformance.protocol.json_values import Json
from conformance.suite_run import SuiteRun


def scripted_reply(run: SuiteRun, script: Script, operation: str = "SendMessage", **fields: Any) -> Response:
    """Send a message that the mock agent answers with `script`, and return what the caller receives."""
    agent = run.mock()
    agent.require_current()
    agent.mock.script = script
    try:
        response = agent.call(operation, agent.message(**fields), run.token())
    finally:
        agent.mock.script = None
    if not response.forwarded:
        raise CheckFailed(f"a plain message must reach the agent, and got {response.summary}")
    return response


def reply_with(run: SuiteRun, *parts: Json) -> Response:
    """Return what the caller receives when the mock agent replies with these parts."""
    return scripted_reply(run, lambda task: with_parts(task, *parts))
