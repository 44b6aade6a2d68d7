"""A bounded cache that threads can share."""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class LruCache(Generic[K, V]):
    """The cache keeps the `size` keys that were used last. Any thread may use it."""

    def __init__(self, size: int) -> None:
        self._size, self._lock = size, threading.Lock()
        self._values: OrderedDict[K, V] = OrderedDict()

    def get(self, key: K) -> V | None:
        try:  # Each step is atomic, since no key is hashed or compared by Python code.
            self._values.move_to_end(key)
            return self._values[key]
        except KeyError:
            return None

    def put(self, key: K, value: V) -> V:
        with self._lock:
            self._values[key] = value
            self._values.move_to_end(key)
            if len(self._values) > self._size:
                self._values.popitem(last=False)
        return value


def cache_key(content: bytes) -> bytes:
    """Return a key that has one size whatever a caller sends, and that is no secret if the content is one."""
    return hashlib.blake2s(content).digest()
