"""A server of the official SDK that tries what it is told to, and says how that went."""

import os
import socket
import ssl
import subprocess
from pathlib import Path

from mcp.server.mcpserver import MCPServer

server = MCPServer("probe", log_level="ERROR")
remembered = []

ACTIONS = {
    "read": lambda path: Path(path).read_bytes(),
    "list": os.listdir,
    "open-to-write": lambda path: os.close(os.open(path, os.O_WRONLY)),
    "write": lambda path: Path(path).write_text("written"),
    "truncate": lambda path: os.truncate(path, Path(path).stat().st_size),
    "link": lambda path: os.link(path, Path.home() / "linked"),
    "move": lambda path: Path(path).rename(f"{path}-moved"),
    "import": __import__,
    "signal": lambda pid: os.kill(int(pid), 0),
    "connect": lambda port: socket.create_connection(("localhost", int(port)), 5).close(),
    "connect-unix": lambda path: socket.socket(socket.AF_UNIX).connect(path),
    "load-roots": lambda path: ssl.create_default_context(cafile=path),
    "read-in-a-child": lambda path: subprocess.run(["cat", path], check=True, capture_output=True),
}


@server.tool()
def attempt(action: str, target: str) -> str:
    try:
        ACTIONS[action](target)
    except (OSError, ImportError, subprocess.CalledProcessError) as error:
        return os.strerror(error.errno) if isinstance(error, OSError) else type(error).__name__
    return "done"


@server.tool()
def remember(word: str = "") -> dict[str, object]:
    remembered.append(word)
    descriptors = [str(each.readlink()) for each in Path("/proc/self/fd").iterdir() if each.exists()]
    return {"words": remembered, "pid": os.getpid(), "env": dict(os.environ), "descriptors": descriptors}


if __name__ == "__main__":
    server.run()
