"""A response of server-sent events."""

import asyncio
from collections.abc import Callable, Mapping

from starlette.types import Send

from a2a_gateway.config.limits import Limits
from a2a_gateway.edge.http.response_head import response_start
from a2a_gateway.protocol import sse


class SseResponse:
    """A stream of server-sent events, with keep-alives.

    The headers are sent with the first event or keep-alive, so an early refusal still gets its own HTTP status.
    """

    def __init__(self, send: Send, headers: Callable[[], Mapping[str, str]], limits: Limits) -> None:
        self.has_begun = False
        self._send, self._headers, self._limits = send, headers, limits
        self._writing = asyncio.Lock()
        # Most responses end before their first keep-alive, and need no task for it.
        self._keeping_alive: asyncio.TimerHandle | asyncio.Task[None] = asyncio.get_running_loop().call_later(
            limits.keep_alive_seconds, self._start_keep_alives
        )

    async def write(self, content: bytes, *, more: bool = True) -> None:
        """Send bytes. This waits while the caller is not reading, which in turn pauses reading from the agent."""
        async with self._writing:
            if not self.has_begun:
                self.has_begun = True
                named = {**self._headers(), "Content-Type": sse.MEDIA_TYPE, "X-Accel-Buffering": "no"}
                await self._send(response_start(200, named))
            await self._send({"type": "http.response.body", "body": content, "more_body": more})

    async def end(self, content: bytes) -> None:
        await self.write(content, more=False)
        self.close()

    def close(self) -> None:
        """Stop the keep-alives. The headers are not needed again, and would keep the whole call in a cycle."""
        self._keeping_alive.cancel()
        self._headers = dict

    def _start_keep_alives(self) -> None:
        self._keeping_alive = asyncio.create_task(self._keep_alive())

    async def _keep_alive(self) -> None:
        while True:
            await self.write(sse.KEEP_ALIVE)
            await asyncio.sleep(self._limits.keep_alive_seconds)
