"""This module starts a tool server's program in its sandbox, after checking its pinned files, and stops it."""

import asyncio
import hashlib
import json
import os
import signal
import sys
from contextlib import suppress
from contextvars import Context
from pathlib import Path

from a2a_gateway._lib.text import printable
from a2a_gateway.config.trust import ToolServerEntry
from a2a_gateway.upstream.mcp.definitions import RegisteredToolServer
from a2a_gateway.upstream.mcp.errors import unreachable
from a2a_gateway.upstream.mcp.sandbox import launcher
from a2a_gateway.upstream.mcp.sandbox.access import FileAccess
from a2a_gateway.upstream.mcp.sandbox.sandbox import ProcessSandbox, SandboxError

_GRACE_SECONDS = 1


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()


def passed_secrets(entry: ToolServerEntry) -> list[str]:
    return [os.environ.get(name, "") for name in entry.pass_env]


async def start_program(
    server: RegisteredToolServer, user: str, sandbox: ProcessSandbox, line_bytes: int, stderr: asyncio.Protocol
) -> tuple[asyncio.subprocess.Process, FileAccess | None]:
    """Start the program, with the writable folder that belongs to `user`. Raises Refusal."""
    entry = server.entry
    if missing := [name for name in entry.pass_env if name not in os.environ]:
        raise unreachable(f"the variable {missing[0]} is not set; both `serve` and `tool add` need it")
    try:
        for path, pinned in entry.sha256.items():
            if (found := await asyncio.to_thread(file_digest, Path(path))) != pinned:
                raise unreachable(f"{printable(path)} is not the file that is pinned: it is now {found}")
        spec, access = await asyncio.to_thread(sandbox.prepare, server.name, entry, user)
        return await _launch(spec, line_bytes, stderr), access
    except SandboxError as error:
        raise unreachable(str(error)) from None
    except OSError as error:
        what = printable(str(error.filename or f"starting it in {entry.folder}"))
        raise unreachable(f"{what}: {error.strerror}") from None


async def _launch(spec: launcher.LaunchSpec, line_bytes: int, stderr: asyncio.Protocol) -> asyncio.subprocess.Process:
    read_end, write_end = os.pipe()
    try:
        # The reader outlives the call that started the program, and its log lines are not that call's.
        connecting = asyncio.get_running_loop().connect_read_pipe(lambda: stderr, os.fdopen(read_end, "rb", 0))
        await asyncio.create_task(connecting, context=Context())
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-I", "-S", launcher.__file__, str(write_end)),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            pass_fds=[write_end],
            limit=line_bytes,
            start_new_session=True,
        )
    finally:
        os.close(write_end)
    assert process.stdin and process.stderr  # noqa: S101, PT018
    try:
        content = json.dumps(spec).encode()
        process.stdin.write(len(content).to_bytes(launcher.LENGTH_BYTES) + content)
        if fault := await process.stderr.read():
            raise unreachable(printable(os.fsdecode(fault).strip().rpartition("\n")[2]))
    except BaseException:
        await stop_program(process)
        raise
    return process


async def stop_program(process: asyncio.subprocess.Process) -> None:
    """Stop a program and its children in the order that MCP gives: end of input, SIGTERM, then SIGKILL."""
    if process.stdin:
        process.stdin.close()
    for step in (signal.SIGTERM, signal.SIGKILL):
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(_GRACE_SECONDS):
                    await process.wait()
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, step)
