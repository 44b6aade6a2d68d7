"""The Unix sockets between the gateway's listener and grpcio."""

import secrets
import shutil
import socket
import sys
import tempfile
from pathlib import Path


class RelaySockets:
    """The names of grpcio's socket and of each relay's, by which grpcio says whose connection a call came on.

    On Linux the names are abstract. A stdio tool that may write to the temporary folder could replace a file there.
    """

    def __init__(self) -> None:
        self._folder = None if sys.platform == "linux" else tempfile.mkdtemp(prefix="a2a-")
        self.server = self._new_name()

    def connect(self) -> tuple[socket.socket, str]:
        """Return a socket that is connected to grpcio, and the peer's name that grpcio gives it. Raises OSError."""
        relay, name = socket.socket(socket.AF_UNIX), self._new_name()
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

    def close(self) -> None:
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _new_name(self) -> str:
        unique = secrets.token_hex(12)
        return f"unix:{self._folder}/{unique}" if self._folder else f"unix-abstract:a2a-gateway-{unique}"


def _address(name: str) -> str:
    scheme, _, rest = name.partition(":")
    return rest if scheme == "unix" else f"\0{rest}"
