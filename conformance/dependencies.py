"""A dependency is something that many checks need to work, such as a client's login or a mock."""

from conformance.errors import Blocked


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
