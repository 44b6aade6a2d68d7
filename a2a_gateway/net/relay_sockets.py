"""This module makes the Unix sockets over which the gateway relays connections to and from grpcio."""

import asyncio
import os
import secrets
import shutil
import socket
import sys
import tempfile
from pathlib import Path

from a2a_gateway.net.descriptors import new_socket

# The socket option whose value starts with the id of the peer's process: LOCAL_PEERPID on macOS.
_PEER_PROCESS = (0, 2) if sys.platform == "darwin" else (socket.SOL_SOCKET, socket.SO_PEERCRED)


class RelaySockets:
    """Relay sockets are one listening socket, whose name in grpcio's notation is `server`, and those that dial it.

    For callers, grpcio listens and the gateway connects. For an agent, the gateway listens and grpcio connects.
    On Linux the names are abstract, because a stdio tool that may write to the temporary folder could replace a file.
    """

    _listener: socket.socket | None = None

    def __init__(self) -> None:
        self._folder = None if sys.platform == "linux" else tempfile.mkdtemp(prefix="a2a-")
        self.server = self._new_name()

    def connect(self) -> tuple[socket.socket, str]:
        """Return a socket that is connected to grpcio, and the peer's name that grpcio gives it. Raises OSError."""
        relay, name = new_socket(socket.AF_UNIX), self._new_name()
        try:
            relay.setblocking(False)
            relay.bind(_address(name))
            if self._folder:
                Path(_address(name)).unlink()
            relay.connect(_address(self.server))  # On a Unix socket, this succeeds or fails at once.
        except OSError:
            relay.close()
            raise
        return relay, name

    def listen(self) -> None:
        """Take the name `server` until `close`, so that grpcio cannot reconnect to another process. Raises OSError."""
        self._listener = new_socket(socket.AF_UNIX)
        self._listener.setblocking(False)
        self._listener.bind(_address(self.server))
        self._listener.listen()

    async def accept(self) -> socket.socket:
        """Return grpcio's connection, and refuse all later ones. Raises OSError."""
        if self._listener is None:
            raise TypeError("listen comes first")
        while True:
            accepted, _ = await asyncio.get_running_loop().sock_accept(self._listener)
            # No other process may get a connection that has the gateway's certificate.
            if accepted.getsockopt(*_PEER_PROCESS) == os.getpid():
                break
            accepted.close()
        if self._folder:
            self._listener.close()
        else:  # Closing it would free an abstract name.
            self._listener.shutdown(socket.SHUT_RDWR)
        return accepted

    def close(self) -> None:
        if self._listener:
            self._listener.close()
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _new_name(self) -> str:
        unique = secrets.token_hex(12)
        return f"unix:{self._folder}/{unique}" if self._folder else f"unix-abstract:a2a-gateway-{unique}"


def _address(name: str) -> str:
    scheme, _, rest = name.partition(":")
    return rest if scheme == "unix" else f"\0{rest}"
