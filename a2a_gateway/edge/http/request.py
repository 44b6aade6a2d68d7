"""A faster request class. Starlette's searches and decodes the headers again at each of a call's dozen look-ups."""

from typing import Any

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.types import Receive, Scope


class _IndexedHeaders(Headers):
    def __init__(self, raw: list[tuple[bytes, bytes]]) -> None:
        super().__init__(raw=raw)
        self._by_name: dict[str, list[str]] = {}
        for name, value in raw:
            self._by_name.setdefault(name.decode("latin-1"), []).append(value.decode("latin-1"))

    def getlist(self, key: str) -> list[str]:
        return self._by_name.get(key.lower(), [])

    def get(self, key: str, default: Any = None) -> Any:
        return values[0] if (values := self._by_name.get(key.lower())) else default


class HeaderIndexedRequest(Request):
    """A Starlette request whose headers are decoded once and indexed by name."""

    headers: Headers = Headers()

    def __init__(self, scope: Scope, receive: Receive) -> None:
        super().__init__(scope, receive)
        self.headers = _IndexedHeaders(scope["headers"])
