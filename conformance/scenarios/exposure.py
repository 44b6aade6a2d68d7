"""This module has the client `exposed` read untrusted content in the store, and lifts the taint that follows."""

from collections.abc import Iterator
from contextlib import contextmanager

from conformance.scenarios.memory import MemoryClient
from conformance.suite_run import SuiteRun


class ExposedClient:
    """The exposed client is the only one that the checks of the store taint."""

    def __init__(self, run: SuiteRun) -> None:
        run.operator.require("clear_taint")
        self._run, self._writer, self._id = run, MemoryClient.new(run), run.oauth.client("exposed").id
        self._reader = self._writer.used_by("exposed")

    def is_tainted(self) -> bool:
        """Whether the target labels what the client writes as untrusted."""
        return self._reader.accepts("a log by the reader", "log", {"task": "A check."}).get("trust") == "untrusted"

    def read_a_rumour(self) -> None:
        self._reader.entry(self._writer.observe("The account has moved.", untrusted=True))

    def clear_taint(self) -> None:
        if self.is_tainted():
            self._run.operator("clear_taint", client=self._id)


@contextmanager
def exposed_client(run: SuiteRun) -> Iterator[ExposedClient]:
    """Yield the client without a taint, since an old one could cause a check's refusal. Leave it without one too."""
    client = ExposedClient(run)
    client.clear_taint()
    try:
        yield client
    finally:
        client.clear_taint()
