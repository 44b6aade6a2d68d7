"""This check covers what happens when a tool server fails during a call."""

import socket
from collections.abc import Callable

from conformance.decorators import OWN_RULE, check
from conformance.markers import unique
from conformance.mocks.listener import MockReply, ReceivedRequest
from conformance.scenarios.conventions import has_own_conventions
from conformance.scenarios.mcp import McpClient
from conformance.suite_run import SuiteRun


def _break_off(request: ReceivedRequest) -> MockReply:
    request.connection.shutdown(socket.SHUT_RDWR)
    return MockReply()


@check(
    "MCP-41",
    "A tool call that fails after it has reached the server is not sent again",
    clause=f"RFC 9110 §9.2.2; {OWN_RULE}",
    tenets=(3,),
    needs="CM",
    severity="medium",
    level="advice",
    gain="A tool that pays, sends or deletes does so twice for one permitted call.",
    mend="Send a tool call again only if the server has shown that it did not run the first.",
)
def test_at_most_once(run: SuiteRun) -> None:
    mcp = McpClient(run)
    server = mcp.server()
    failures: dict[str, Callable[[ReceivedRequest], MockReply]] = {
        "a broken connection": _break_off,
        "HTTP 502": lambda _: MockReply(status=502),
    }
    if run.target.url and has_own_conventions(run.agent):  # Another product may take a 400 to mean that nothing ran.
        failures["HTTP 400"] = lambda _: MockReply(status=400)
    mcp.working_call("echo")
    for what, server.failure in failures.items():
        marker = unique()
        response = mcp.call("echo", {"text": marker})
        server.failure = None
        mcp.working_call("echo")
        runs = sum(marker.encode() in each.body for each in run.mocks.calls)
        run.expect(runs <= 1, f"a call that ends with {what} runs at most once", response, f"{runs} times")
        run.confirm(runs, f"the call that is to end with {what} reaches the server", response)
        run.confirm(not response.ok, f"the caller is told of {what}", response)
