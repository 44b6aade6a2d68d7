"""A dependency is something that many checks need to work, such as a client's login or a mock."""

from conformance.client.response import Response
from conformance.errors import NotRun


class Blocked(NotRun):
    """Something that many checks need does not work. The outcome is `not_run`, and the report has the cause once.

    `response` shows the problem. `gain` is set if the cause is itself a security finding.
    """

    def __init__(self, cause_id: str, problem: str, fix: str, response: Response | None, gain: str = "") -> None:
        super().__init__(problem)
        self.id, self.fix, self.response, self.gain = cause_id, fix, response, gain


def rate_limited(response: Response) -> Blocked:
    fix = "Raise the target's rate limits for the suite's clients and address, or run fewer checks with --only."
    return Blocked("rate-limit", "the target's rate limit answered instead", fix, response)


class Dependencies:
    """The dependencies say what the current check has used, and which are known not to work.

    Their names are `target`, `grpc`, `mcp`, `login:ROLE`, `token:ROLE` and `mock:NAME`.
    """

    def __init__(self) -> None:
        self.used: set[str] = set()
        self._blocked: dict[str, Blocked] = {}

    def require(self, name: str) -> None:
        """Note that the check uses this, and raise its cause if it does not work."""
        self.used.add(name)
        if name in self._blocked:
            raise self._blocked[name].with_traceback(None)

    def block(self, name: str, cause: Blocked) -> Blocked:
        """Keep a cause for the rest of the run, and return it. A rate limit may pass, so it is not kept."""
        if cause.id != "rate-limit" or name == "target":
            self._blocked[name] = cause
        return cause
