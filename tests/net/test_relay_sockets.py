"""The socket on which grpcio reaches an agent belongs to the gateway alone."""

import asyncio
import contextlib
import socket
import subprocess
import sys

import pytest

from a2a_gateway.net.relay_sockets import RelaySockets

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs abstract sockets")
CONNECT = (
    "import socket, sys; own = socket.socket(socket.AF_UNIX); own.connect('\\0' + sys.argv[1]); own.send(b'other')"
)


def test_only_this_process_is_accepted_once_and_the_name_stays_taken():
    with (
        contextlib.closing(RelaySockets()) as sockets,
        socket.socket(socket.AF_UNIX) as own,
        socket.socket(socket.AF_UNIX) as late,
    ):
        sockets.listen()
        name = sockets.server.removeprefix("unix-abstract:")
        subprocess.run([sys.executable, "-c", CONNECT, name], check=True)
        own.connect(f"\0{name}")
        own.send(b"own")
        with asyncio.run(sockets.accept()) as accepted:
            assert accepted.recv(9) == b"own"
        with pytest.raises(ConnectionRefusedError):
            late.connect(f"\0{name}")
        with pytest.raises(OSError, match="in use"):
            late.bind(f"\0{name}")
        sockets.close()
        late.bind(f"\0{name}")
