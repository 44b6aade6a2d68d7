"""These context managers open a stream to a mock agent, which keeps the stream open."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from conformance.client.agent import MockAgentClient
from conformance.client.http import TIMEOUT_SECONDS, ResponseStream
from conformance.mocks.agent import WORKING
from conformance.suite_run import SuiteRun

_LONGEST_PAUSE_SECONDS = 2


@contextmanager
def attempted_stream(run: SuiteRun, agent: MockAgentClient, token: str, pause: float = 0) -> Iterator[ResponseStream]:
    """Request a stream, and read until its first event or its refusal.

    `pause` slows the agent's heartbeats, for many or long streams, but never so much that the agent seems silent.
    """
    pause = min(pause, (run.target.stated.silence_seconds or TIMEOUT_SECONDS) / 4, _LONGEST_PAUSE_SECONDS)
    agent.require("streaming")
    with ExitStack() as stack:
        with agent.mock.leaving_tasks(WORKING, pause):
            stream = stack.enter_context(run.http.open(agent.request("SendStreamingMessage", agent.message(), token)))
            stream.read(TIMEOUT_SECONDS, lambda response: response.is_stream and response.payloads)
        yield stream


@contextmanager
def open_stream(run: SuiteRun, agent: MockAgentClient, token: str) -> Iterator[ResponseStream]:
    """Request a stream, and expect it to open."""
    with attempted_stream(run, agent, token) as stream:
        run.accepted(stream.response, "opening a stream")
        yield stream
