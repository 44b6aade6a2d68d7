"""A bounded cache that threads can share."""

import hashlib
import threading
from collections.abc import Hashable
from typing import Generic, TypeVar

import cachetools

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class LruCache(Generic[K, V]):
    """The cache keeps the `size` keys that were used last. Any thread may use it."""

    def __init__(self, size: int) -> None:
        self._cache: cachetools.LRUCache[K, V] = cachetools.LRUCache(size)
        self._lock = threading.Lock()

    def get(self, key: K) -> V | None:
        # Every call comes here, and cachetools' own `get` would look the key up once more.
        try:
            with self._lock:
                return self._cache[key]
        except KeyError:
            return None

    def put(self, key: K, value: V) -> V:
        with self._lock:
            self._cache[key] = value
        return value


def cache_key(content: bytes) -> bytes:
    """Return a key that has one size whatever a caller sends, and that is no secret if the content is one."""
    return hashlib.blake2s(content).digest()
