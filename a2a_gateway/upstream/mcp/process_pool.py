"""The process pool manages the processes of all stdio tool servers: their owners, their number and their end."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Collection
from contextlib import AbstractAsyncContextManager, AsyncExitStack, aclosing, asynccontextmanager, nullcontext
from contextvars import Context
from pathlib import Path
from typing import Any, TypeVar

from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.protocol.mcp import Json, Message, ToolResult
from a2a_gateway.upstream.health import UpstreamHealth
from a2a_gateway.upstream.mcp.caller_request import ToolCaller
from a2a_gateway.upstream.mcp.client import McpClient, Run, ToolRun, call_params
from a2a_gateway.upstream.mcp.definitions import RegisteredToolServer
from a2a_gateway.upstream.mcp.errors import unreachable
from a2a_gateway.upstream.mcp.process import passed_secrets, start_program
from a2a_gateway.upstream.mcp.program_stderr import StderrLog, StderrReader
from a2a_gateway.upstream.mcp.sandbox.access import FileAccess
from a2a_gateway.upstream.mcp.sandbox.protected_files import ProtectedSecretFiles
from a2a_gateway.upstream.mcp.sandbox.sandbox import ProcessSandbox
from a2a_gateway.upstream.mcp.stdio_transport import McpStdioTransport
from a2a_gateway.upstream.mcp.transport import ServerDescription

T = TypeVar("T")

NO_CALLER = ""
"""The user of the process that lists a server's tools. If the entry is `shared`, that process serves all calls too."""


class _PooledProcess:
    """A pooled process runs one server for one user. It starts at its first request, and again after a crash."""

    def __init__(self, program: "PooledMcpClient", user: str, sandbox: ProcessSandbox, limits: Limits) -> None:
        self.program, self.user, self._sandbox, self._limits = program, user, sandbox, limits
        self.client = McpClient(program.server.entry, McpStdioTransport(self._start, limits), limits)
        self.client.connection.skips_probe, self.client.health = program.skips_probe, program.health
        self.stderr = StderrReader(program.stderr_log)
        self.access: FileAccess | None = None
        self.requests, self.used_at, self.has_failed_to_start = 0, time.monotonic(), False
        self.timer: asyncio.TimerHandle | None = None
        self.after: asyncio.Task[None] | None = None
        """The task that stops the process which this one replaces."""
        self.ending: asyncio.Task[None] | None = None

    def may_reach(self, paths: list[Path]) -> bool:
        """Return whether the process has a sandbox that reaches one of the paths, or one that is not built yet."""
        return self.program.server.entry.sandbox and any(not self.access or self.access.reaches(p) for p in paths)

    async def stop(self) -> None:
        await self.client.close()
        await self.stderr.close()
        if self.after:
            await self.after

    async def _start(self) -> asyncio.subprocess.Process:
        self.access, self.has_failed_to_start = None, True
        server, line_bytes = self.program.server, self._limits.message_bytes
        await self.stderr.close()
        self.stderr = StderrReader(self.program.stderr_log)
        if self.user == NO_CALLER:
            self.program.listing_stderr = self.stderr
        process, self.access = await start_program(server, self.user, self._sandbox, line_bytes, self.stderr)
        self.has_failed_to_start = False
        return process


class StdioProcessPool:
    """The stdio process pool limits the running tool processes, and evicts idle ones to make room.

    A process that is stopping counts until it has exited, so the limit is never exceeded.
    """

    def __init__(self, sandbox: ProcessSandbox, limits: Limits) -> None:
        self._sandbox, self._limits = sandbox, limits
        self._instances: list[_PooledProcess] = []
        self.on_change: Callable[[str], None] = lambda _: None
        """Takes the user of a process that was added, or is ending."""

    def find(self, program: "PooledMcpClient", user: str) -> _PooledProcess | None:
        return next((it for it in self._instances if (it.program, it.user, it.ending) == (program, user, None)), None)

    @asynccontextmanager
    async def using(self, program: "PooledMcpClient", user: str) -> AsyncIterator[_PooledProcess]:
        """Lend the user's process, which is not idle while it is lent. Raises Refusal if the pool has no room."""
        instance = self.find(program, user) or self._add(program, user)
        instance.requests += 1
        try:
            if instance.after:
                await asyncio.shield(instance.after)
                instance.after = None
            yield instance
        finally:
            instance.requests -= 1
            self._end_if_idle(instance)

    def protect(self, named: ProtectedSecretFiles) -> None:
        """Stop each process that may reach a newly named credential file, as a running sandbox cannot be narrowed."""
        paths = [self._sandbox.home / name for name in named.beyond(self._sandbox.named)]
        self._sandbox.named = named
        self.end(lambda process: process.may_reach(paths))

    def end(self, matches: Callable[[_PooledProcess], bool]) -> list[asyncio.Task[None]]:
        return [self._end(instance) for instance in self._instances if matches(instance)]

    async def close(self) -> None:
        """Stop all processes concurrently, because each stuck program takes seconds."""
        await asyncio.gather(*self.end(lambda _: True))

    def _add(self, program: "PooledMcpClient", user: str) -> _PooledProcess:
        instance = _PooledProcess(program, user, self._sandbox, self._limits)
        if replaced := self._to_replace(program, user):
            instance.after = self._end(replaced)
            self._instances.remove(replaced)
        self._instances.append(instance)
        self.on_change(user)
        return instance

    def _to_replace(self, program: "PooledMcpClient", user: str) -> _PooledProcess | None:
        own = [each for each in self._instances if each.user == user]
        # Two processes must not use one writable folder at the same time.
        for each in own:
            if each.ending and each.program.server.entry.uid == program.server.entry.uid:
                return each
        if user != NO_CALLER and len(own) >= self._limits.programs_each:
            among, message = own, f"This caller is over the limit programs_each ({self._limits.programs_each})."
        elif len(self._instances) >= self._limits.programs:
            among, message = self._instances, f"The gateway is at the limit programs ({self._limits.programs})."
        else:
            return None
        if not (idle := [each for each in among if each.ending or not each.requests]):
            cause = "over programs_each" if among is own else "over programs"
            raise Refusal(Reason.RATE_LIMITED, f"{message} Each process is in a call.", cause=cause, retry_after=5)
        return min(idle, key=lambda each: (not each.ending, each.used_at))

    def _end_if_idle(self, instance: _PooledProcess) -> None:
        if instance.timer:
            instance.timer.cancel()
        if instance.requests or instance.ending:
            return
        if (left := instance.used_at + self._limits.program_idle_seconds - time.monotonic()) > 0:
            instance.timer = asyncio.get_running_loop().call_later(left, self._end_if_idle, instance, context=Context())
        else:
            self._end(instance)

    def _end(self, instance: _PooledProcess) -> asyncio.Task[None]:
        if instance.ending is None:
            if instance.timer:
                instance.timer.cancel()
            instance.ending = asyncio.create_task(instance.stop(), context=Context())
            instance.ending.add_done_callback(lambda _: self._forget(instance))
            self.on_change(instance.user)
        return instance.ending

    def _forget(self, instance: _PooledProcess) -> None:
        self._instances = [each for each in self._instances if each is not instance]


class PooledMcpClient:
    """The pooled MCP client sends a stdio server's calls to each caller's own process, or to a shared one."""

    keeps_state = True

    def __init__(self, server: RegisteredToolServer, pool: StdioProcessPool) -> None:
        self.server, self._pool, self._is_closed = server, pool, False
        self.hosts: list[str] = []
        self.health = UpstreamHealth()
        self.version: str | None = None
        self.description, self.skips_probe = ServerDescription(), False
        self._task_tools: frozenset[str] = frozenset()
        self.stderr_log = StderrLog(server.name, passed_secrets(server.entry))
        self.listing_stderr = StderrReader(self.stderr_log)
        """The stderr of the latest process that has listed the tools, or has failed to."""

    @property
    def is_dormant(self) -> bool:
        """Whether listing the server's tools would start a process."""
        return self._pool.find(self, NO_CALLER) is None

    def kept_running(self) -> AbstractAsyncContextManager[object]:
        """Keep the listing process from ending between the requests of one refresh, which would start another."""
        return nullcontext() if self._is_closed else self._pool.using(self, NO_CALLER)

    def is_dormant_for(self, uid: str) -> bool:
        """Return whether a request of the caller with this uid would start a process."""
        return self._pool.find(self, NO_CALLER if self.server.entry.shared else uid) is None

    async def describe(self, caller: ToolCaller) -> ServerDescription:
        async with self._client_for(caller) as client:
            return await client.describe(caller)

    async def list_tools(self, caller: ToolCaller) -> list[Any]:
        async with self._client_for(caller) as client:
            tools, self._task_tools = await client.list_tools(caller), client.task_tools
            return tools

    async def list_all(self, caller: ToolCaller, method: str, member: str) -> list[Any]:
        async with self._client_for(caller) as client:
            return await client.list_all(caller, method, member)

    async def result_of(self, caller: ToolCaller, method: str, params: Json) -> Json:
        async with self._client_for(caller) as client:
            return await client.result_of(caller, method, params)

    def call(self, caller: ToolCaller, server: str, name: str, arguments: Json, headers: dict[str, str]) -> ToolRun:
        return self.request(
            caller, server, "tools/call", call_params(name, arguments, self._task_tools), ToolResult, headers
        )

    async def request(
        self,
        caller: ToolCaller,
        server: str,
        method: str,
        params: Json,
        kind: type[T],
        headers: dict[str, str] | None = None,
    ) -> Run[T]:
        async with (
            self._client_for(caller) as client,
            aclosing(client.request(caller, server, method, params, kind, headers)) as run,
        ):
            try:
                step = await anext(run)
                while True:
                    step = await run.asend((yield step))
            except StopAsyncIteration:
                return

    async def listen(
        self, caller: ToolCaller, lists: Collection[str] = (), uris: Collection[str] = ()
    ) -> AsyncGenerator[Message]:
        """Listen as `McpClient` does. Only a subscription to a resource keeps the process from becoming idle."""
        async with AsyncExitStack() as lending:
            client = await lending.enter_async_context(self._client_for(caller))
            async with aclosing(client.listen(caller, lists, uris)) as messages:
                async for message in messages:
                    if not uris:
                        await lending.aclose()
                    yield message

    async def close(self) -> None:
        self._is_closed = True
        await asyncio.shield(asyncio.gather(*self._pool.end(lambda each: each.program is self)))

    @asynccontextmanager
    async def _client_for(self, caller: ToolCaller) -> AsyncIterator[McpClient]:
        """Lend the client of the caller's process.

        The gateway's own requests do not count as use, or one polling caller would keep every program running.
        """
        if self._is_closed:
            raise unreachable("its entry has changed")
        async with self._pool.using(self, NO_CALLER if self.server.entry.shared else caller.uid) as instance:
            try:
                yield instance.client
            finally:
                self.skips_probe = instance.client.connection.skips_probe
                if caller.uid == NO_CALLER:
                    self.version, self.description = instance.client.version, instance.client.description
                else:
                    self._note_call(instance)

    def _note_call(self, instance: _PooledProcess) -> None:
        instance.used_at = time.monotonic()
        if listing := self._pool.find(self, NO_CALLER):
            # Later calls will need the listing process, but it has no caller's state, so it is evicted first.
            listing.used_at, instance.used_at = instance.used_at, time.monotonic()
            if instance.has_failed_to_start and listing is not instance:  # Then `tool list` shows the same fault.
                self._pool.end(lambda each: each is listing and not each.requests)
