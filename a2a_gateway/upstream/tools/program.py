"""A program that the gateway starts, once its files are as they were pinned."""

import asyncio
import hashlib
import os
import signal
from contextlib import suppress
from pathlib import Path

from a2a_gateway.config.trust import ToolServerEntry
from a2a_gateway.text import printable
from a2a_gateway.upstream.tools.transport import unreachable

_PATH = "/usr/local/bin:/usr/bin:/bin"
_GRACE_SECONDS = 1


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()


async def start_program(entry: ToolServerEntry, line_bytes: int) -> asyncio.subprocess.Process:
    if missing := [name for name in entry.pass_env if name not in os.environ]:
        raise unreachable(f"the gateway's environment has no {missing[0]}")
    try:
        for path, pinned in entry.sha256.items():
            if (found := await asyncio.to_thread(file_digest, Path(path))) != pinned:
                raise unreachable(f"{printable(path)} is not the file that is pinned: it is now {found}")
        return await asyncio.create_subprocess_exec(
            *entry.command or (),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.DEVNULL,  # It may hold secrets, and is a stranger's text.
            env={"PATH": _PATH} | entry.env | {name: os.environ[name] for name in entry.pass_env},
            cwd=entry.folder,
            limit=line_bytes,
            start_new_session=True,
        )
    except OSError as error:
        what = printable(str(error.filename or f"starting it in {entry.folder}"))
        raise unreachable(f"{what}: {error.strerror}") from None


async def stop_program(process: asyncio.subprocess.Process) -> None:
    """In MCP's order: the end of its input, SIGTERM, SIGKILL. What it started goes with it."""
    if process.stdin:
        process.stdin.close()
    for step in (signal.SIGTERM, signal.SIGKILL):
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), _GRACE_SECONDS)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, step)
