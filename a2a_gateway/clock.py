"""The gateway's own clock, for every time that the gateway both writes and reads.

A time that a peer wrote, or will read, goes by the system's clock instead.
"""

import time


def now() -> float:
    """Seconds since 1970."""
    return time.time()


def now_micros() -> int:
    return int(now() * 1_000_000)
