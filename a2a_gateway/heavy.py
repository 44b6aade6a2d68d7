"""Keeping the parsing of large messages, and other long work in Python, off the event loop."""

import asyncio
import gc
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")

_LARGE_BYTES = 64 * 1024  # Below this, handing over to a thread costs more than it saves.
_OBJECTS_BETWEEN_COLLECTIONS = 10_000
# One thread: parsed JSON takes many times its size, and Python would not run two parsers at once anyway.
_THREAD = ThreadPoolExecutor(1, "parser")
_SIDE = ThreadPoolExecutor(1, "comparer")


async def parse_politely(content: bytes, parse: Callable[[bytes], T]) -> T:
    if len(content) < _LARGE_BYTES:
        return parse(content)
    return await asyncio.get_running_loop().run_in_executor(_THREAD, parse, content)


async def on_the_side(work: Callable[[], T]) -> T:
    """For comparisons that callers can make costly. They take turns, and so hold up nothing but each other."""
    return await asyncio.get_running_loop().run_in_executor(_SIDE, work)


def spare_the_collector() -> None:
    """A collection stops every call. It need not walk what was loaded at the start, nor calls that are under way."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
