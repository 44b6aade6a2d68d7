"""The change listener hears a server say that its tools or prompts have changed."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing, suppress
from contextvars import Context

from a2a_gateway.errors import Refusal
from a2a_gateway.upstream.mcp.caller_request import ToolCaller
from a2a_gateway.upstream.mcp.client import McpClient
from a2a_gateway.upstream.mcp.listener import ACKNOWLEDGED
from a2a_gateway.upstream.mcp.process_pool import PooledMcpClient
from a2a_gateway.upstream.refresh import RETRY_SECONDS, BackgroundTasks

MAX_PAUSE_SECONDS = 60
_PINNED_LISTS = ("tools", "prompts")


class ListChangeListener:
    """A list change listener listens to one server as the gateway. It starts no program, and keeps none running."""

    def __init__(
        self,
        client: McpClient | PooledMcpClient,
        gateway: ToolCaller,
        on_change: Callable[[], None],
        tasks: BackgroundTasks,
    ) -> None:
        self._client, self._gateway, self._on_change, self._tasks = client, gateway, on_change, tasks
        self._task: asyncio.Task[None] | None = None

    def start(self) -> None:
        """Begin to listen, unless that is under way or the server announces no changes."""
        if (self._task is None or self._task.done()) and self._is_worthwhile:
            self._task = self._tasks.start(self._listen(), Context())

    def stop(self) -> None:
        if self._task:
            self._task.cancel()

    @property
    def _is_worthwhile(self) -> bool:
        declared = (self._client.description.capabilities.get(each) for each in _PINNED_LISTS)
        return not self._client.is_dormant and any(
            isinstance(each, dict) and each.get("listChanged") for each in declared
        )

    async def _listen(self) -> None:
        pause = RETRY_SECONDS
        while self._is_worthwhile:
            with suppress(Refusal):
                async with aclosing(self._client.listen(self._gateway, _PINNED_LISTS)) as messages:
                    async for message in messages:
                        if message.method != ACKNOWLEDGED:
                            pause = RETRY_SECONDS
                            self._on_change()
            await asyncio.sleep(pause)
            pause = min(2 * pause, MAX_PAUSE_SECONDS)
