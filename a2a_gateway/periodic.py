"""Background jobs that repeat."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from a2a_gateway.errors import GatewayError, Refusal

log = logging.getLogger(__name__)

_LONGEST_PAUSE_SECONDS = 600


@asynccontextmanager
async def repeating(
    name: str, job: Callable[[], Awaitable[object]], seconds: float, *, first_after: float | None = None
) -> AsyncIterator[None]:
    """Run `job` every so often while the block lasts. A failure is logged, and the next try comes later."""

    async def repeat() -> None:
        pause = seconds if first_after is None else first_after
        while True:
            await asyncio.sleep(pause)
            try:
                await job()
            except (Refusal, GatewayError, OSError) as error:
                log.error("%s failed: %s", name, getattr(error, "cause", None) or error)
            except Exception:
                log.exception("%s failed", name)
            else:
                pause = seconds
                continue
            pause = max(seconds, min(2 * pause, _LONGEST_PAUSE_SECONDS))

    task = asyncio.create_task(repeat())
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])
