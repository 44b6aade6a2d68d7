"""A stream that one of the suite's agents keeps open."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from conformance.kit.endpoint import Routed
from conformance.kit.run import Run
from conformance.kit.web import PATIENCE_SECONDS, Stream
from conformance.mocks.agent import WORKING


@contextmanager
def attempted_stream(run: Run, agent: Routed, token: str) -> Iterator[Stream]:
    """Read up to its first event, or its refusal."""
    agent.require("streaming")
    with ExitStack() as stack:
        with agent.mock.leaving(WORKING):
            stream = stack.enter_context(run.web.open(agent.request("SendStreamingMessage", agent.message(), token)))
            stream.read(PATIENCE_SECONDS, lambda answer: answer.is_stream and answer.payloads)
        yield stream


@contextmanager
def open_stream(run: Run, agent: Routed, token: str) -> Iterator[Stream]:
    with attempted_stream(run, agent, token) as stream:
        run.accepted(stream.answer, "opening a stream")
        yield stream
