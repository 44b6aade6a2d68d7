"""This module takes a work item through its life, and starts runs on it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from conformance.client.agent import bearer
from conformance.client.mcp_transport import McpTransport
from conformance.client.response import Response
from conformance.errors import CheckFailed
from conformance.markers import unique
from conformance.mocks.servers import PREFIX
from conformance.protocol.json_values import Json, text_at
from conformance.scenarios.mcp import McpClient
from conformance.scenarios.store import StoreClient
from conformance.suite_run import SuiteRun

VENDOR, LOCAL_PROVIDER = f"{PREFIX}vendor", f"{PREFIX}local"
"""Policy permits runs on both providers, and confidential items only on the local one."""
DEFINITION = {"title": "A conformance check", "requirement": "Do nothing.", "checks": ["tests"]}


class WorkItemTester:
    """A work item tester has one item, which `second` defines and works on, and `checker` approves and attests."""

    def __init__(self, run: SuiteRun) -> None:
        self.worker = StoreClient.of(run, "work")
        self.checker, self.name = self.worker.used_by("checker"), unique(f"{PREFIX}item")
        self._registered: dict[str, StoreClient] = {}
        self._runs: list[str] = []

    def define(self, **more: Any) -> Json:
        """Propose a requirement, and return the input that approves it."""
        defined = self.worker.accepts("a definition of an item", "work.define", item=self.name, **DEFINITION | more)
        return {"item": self.name, "event": defined.get("event")}

    def approve(self, proposal: Json) -> None:
        self.checker.accepts("an approval by someone else", "work.approve", **proposal)

    def claim(self, client: StoreClient) -> Json:
        """Claim the item, and return its name and the fencing token. This client's earlier claim ends at once."""
        worker = f"{PREFIX}worker-{client.role}"
        client.accepts("a worker's registration", "workers.register", worker=worker)
        self._registered[worker] = client
        claimed = client.accepts("a claim of the item", "work.claim", item=self.name, worker=worker)
        return {"item": self.name, "token": claimed.get("token")}

    def checkpoint(self, client: StoreClient, claim: Json) -> Json:
        """Save a checkpoint, and return the input that attests the revision which it makes."""
        saved = client.accepts("the holder's checkpoint", "work.checkpoint", **claim, summary="Done.")
        return {"item": self.name, "check": "tests", "revision": saved.get("revision"), "passed": True, "summary": "Ok"}

    def start_run(self, what: str, claim: Json, provider: str) -> Json:
        started = self.worker.accepts(what, "work.start_run", **claim, provider=provider, model="none")
        self._runs.append(text_at(started, "run"))
        return started

    def tidy(self) -> None:
        for each in self._runs:
            self.worker.attempt("work.update_run", run=each, phase="ended", outcome="interrupted")
        self.checker.attempt("work.cancel", item=self.name, reason="The check has ended.")
        for worker, client in self._registered.items():
            client.attempt("workers.leave", worker=worker)


@contextmanager
def new_item(run: SuiteRun) -> Iterator[WorkItemTester]:
    """Yield a tester of an item that is not yet defined. Afterwards end the item, its runs and its workers."""
    item = WorkItemTester(run)
    try:
        yield item
    finally:
        item.tidy()


class RunEndpoint:
    """A run's endpoint is where a model calls its tools, with a token for that endpoint alone."""

    def __init__(self, run: SuiteRun, started: Json) -> None:
        self._mcp = McpClient(run)
        if not (path := text_at(started, "endpoint")).startswith("/mcp/"):
            raise CheckFailed("a run was started without an endpoint")
        self.url = self._mcp.url.rstrip("/") + path.removeprefix("/mcp")
        self._mcp.transport = McpTransport(run.http, self.url)
        self.token = run.oauth.new_token("second", resource=self.url)

    def call(self, tool: str, arguments: Json, token: str | None = None) -> Response:
        return self._mcp.request("tools/call", "second", bearer(token or self.token), name=tool, arguments=arguments)

    def read_file(self, token: str | None = None) -> Response:
        return self.call("read_file", {"path": "conformance-file"}, token)
