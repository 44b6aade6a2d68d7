"""A bounded memory of what was lately worked out."""

import hashlib
from collections.abc import Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class LruCache(Generic[K, V]):
    """It holds the `size` keys last used, and at most as many again. Any thread may use it: a race only loses some."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._newer: dict[K, V] = {}
        self._older: dict[K, V] = {}

    def __len__(self) -> int:
        return len(self._newer) + len(self._older)

    def get(self, key: K) -> V | None:
        if (value := self._newer.get(key)) is None and (value := self._older.pop(key, None)) is not None:
            self.put(key, value)
        return value

    def put(self, key: K, value: V) -> V:
        if len(self._newer) >= self._size:
            self._older, self._newer = self._newer, {}
        self._newer[key] = value
        return value


def cache_key(content: bytes) -> bytes:
    """Of one size whatever a caller sends, and no secret if the content is one."""
    return hashlib.blake2s(content).digest()
