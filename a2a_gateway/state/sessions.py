"""Short-lived login state: console sessions, pending sign-ins, and the user behind an authorization code."""

from a2a_gateway._lib import clock


class SessionStore:
    """The session store keeps named values in memory until they expire. It is async, so that replicas can share it."""

    def __init__(self) -> None:
        self._values: dict[str, tuple[bytes, float]] = {}

    async def keep(self, name: str, content: bytes, until: float) -> None:
        self._values[name] = content, until

    async def recall(self, name: str, *, and_forget: bool = False) -> bytes | None:
        content, until = self._values.pop(name, (None, 0)) if and_forget else self._values.get(name, (None, 0))
        return content if clock.now() < until else None

    async def drop_expired(self) -> None:
        now = clock.now()
        self._values = {name: value for name, value in self._values.items() if value[1] > now}
