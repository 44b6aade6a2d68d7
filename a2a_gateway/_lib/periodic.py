"""`repeating` runs a background job at an interval."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from a2a_gateway.errors import GatewayError, Refusal

log = logging.getLogger(__name__)

_LONGEST_PAUSE_SECONDS = 600


@asynccontextmanager
async def repeating(
    name: str,
    job: Callable[[], Awaitable[object]],
    seconds: float,
    *,
    first_after: float | None = None,
    failures: dict[str, str] | None = None,
) -> AsyncIterator[None]:
    """Run `job` every so often while the block lasts. A failure is logged, and the next try comes later.

    `failures` has the cause under `name` for as long as the latest try has failed.
    """
    causes = {} if failures is None else failures

    async def repeat() -> None:
        pause = seconds if first_after is None else first_after
        while True:
            await asyncio.sleep(pause)
            try:
                await job()
            except (Refusal, GatewayError, OSError) as error:
                causes[name] = str(getattr(error, "cause", None) or error)
                log.error("%s failed: %s", name, causes[name])
            except Exception as error:
                causes[name] = f"{type(error).__name__}; see the gateway's log"
                log.exception("%s failed", name)
            else:
                causes.pop(name, None)
                pause = seconds
                continue
            pause = max(seconds, min(2 * pause, _LONGEST_PAUSE_SECONDS))

    task = asyncio.create_task(repeat())
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])
