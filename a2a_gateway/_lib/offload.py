"""Offloading keeps the parsing of large messages, and other long work in Python, off the event loop."""

import asyncio
import gc
import sys
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from a2a_gateway._lib.cancellation import run_with_steps
from a2a_gateway._lib.shares import FairExecutor

T = TypeVar("T")

LARGE_BYTES = 64 * 1024  # Below this, handing over to a thread costs more than it saves.
_OBJECTS_BETWEEN_COLLECTIONS = 10_000
# How long a busy thread keeps the interpreter from the event loop, which asks for it again after each system call.
# At Python's 5 ms, one such thread leaves the loop time for only a few calls a second.
_SWITCH_SECONDS = 0.0002
_SLICE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.002, 0.1
# Few threads: parsed JSON takes many times its size, and each busy thread slows the event loop.
_PARSERS = FairExecutor("parser", threads=3, threads_each=1)
_SIDE = FairExecutor("comparer", threads=4, threads_each=1)


async def parse_off_loop(content: bytes, parse: Callable[[bytes], T], large_bytes: int = LARGE_BYTES) -> T:
    """Parse in a thread if the content is large, and in place otherwise."""
    if len(content) < large_bytes:
        return parse(content)
    return await asyncio.get_running_loop().run_in_executor(_PARSERS, parse, content)


async def run_throttled(work: Callable[[], T]) -> T:
    """Run a comparison that a caller can make costly. One caller's jobs take turns, and hold up only each other."""
    loop, due_at = asyncio.get_running_loop(), 0.0

    def let_the_loop_run() -> None:
        """Give the work one slice for each pass of the loop, so that it gets less as the gateway gets busier."""
        nonlocal due_at
        if time.monotonic() >= due_at:
            loop.call_soon_threadsafe((has_run := threading.Event()).set)
            has_run.wait(_LONGEST_PAUSE_SECONDS)
            due_at = time.monotonic() + _SLICE_SECONDS

    return await loop.run_in_executor(_SIDE, run_with_steps, work, let_the_loop_run)


def use_fair_executor() -> None:
    """Make `asyncio.to_thread` give each caller a share too. It has many threads, as most wait for the disk."""
    sys.setswitchinterval(_SWITCH_SECONDS)
    asyncio.get_running_loop().set_default_executor(FairExecutor("worker", threads=16, threads_each=4))


def tune_garbage_collector() -> None:
    """Shorten collections, which stop every call: skip what was loaded at the start, and collect less often."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
