"""A gateway under a memory cap, and callers that work on bare sockets."""

import contextlib
import functools
import http.client
import json
import os
import resource
import select
import socket
import zlib
from pathlib import Path

import httpx
import trustme

from tests.abuse.rlimits import set_limits
from tests.abuse.usage import MIB, status
from tests.harness.gateway import Gateway, envelope, message

# The cap counts each thread's whole stack, and DuckDB starts a thread for each core.
MEMORY_CAP = (1024 + 16 * os.cpu_count()) * MIB
HUGE = 2 * MEMORY_CAP
"""What an endless body offers, and what a bomb unpacks to."""
IN_KERNEL = 24 * MIB
"""More than the buffers at both ends of a loopback connection hold."""
RULES = """
permit (principal in Group::"users", action, resource is Agent);
permit (principal in Group::"users", action, resource is Tool);
permit (principal in Group::"users", action, resource in Agent::"store");
"""


class Capped(Gateway):
    def __init__(self, home, open_files=None, **settings):
        super().__init__(home, **settings)
        self.write_rules(RULES)
        rlimits = {resource.RLIMIT_DATA: (MEMORY_CAP, MEMORY_CAP)}
        rlimits |= {resource.RLIMIT_NOFILE: open_files} if open_files else {}
        self.prepare = functools.partial(set_limits, rlimits)
        self.sockets, self.tls = contextlib.ExitStack(), None

    def __exit__(self, *_):
        self.sockets.close()
        super().__exit__()

    def serve_tls(self):
        authority, self.tls = trustme.CA(), httpx.create_ssl_context()
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(self.home / "tls.pem")
        (self.home / "tls.pem").chmod(0o600)
        self.configure(tls={"cert_file": "tls.pem", "key_file": "tls.pem"})
        authority.configure_trust(self.tls)
        self.http.close()
        self.http = httpx.Client(base_url=f"https://127.0.0.1:{self.port}", verify=self.tls, trust_env=False)

    def add_user(self, *options):
        return self.add_client("--group", "users", *options)

    @contextlib.contextmanager
    def growing_at_most(self, most_bytes):
        """Of its peak resident size."""
        Path(f"/proc/{self.process.pid}/clear_refs").write_text("5")
        before = status(self.process.pid, "VmRSS")
        yield
        growth = status(self.process.pid, "VmHWM") - before
        assert growth <= most_bytes, f"it grew by {growth / MIB:.0f} MiB"

    def connect(self, sending=b"", *, bare=False):
        """It stays open until `sockets` is closed. Its small buffer lets a reader that stops be felt at once."""
        connection = self.sockets.enter_context(socket.socket())
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 * 1024)
        connection.settimeout(30)
        connection.connect(("127.0.0.1", self.port))
        if self.tls and not bare:
            connection = self.sockets.enter_context(self.tls.wrap_socket(connection, server_hostname="127.0.0.1"))
        connection.sendall(sending)
        return connection

    def begin(self, caller, agent, text="hello", method="SendMessage"):
        body = json.dumps(envelope(method, {"message": message(text)})).encode()
        return self.connect(head(f"/agents/{agent}", caller.headers | {"Content-Length": len(body)}) + body)

    def begin_stream(self, caller, agent, text="hello"):
        return self.begin(caller, agent, text, "SendStreamingMessage")

    def begin_tool_call(self, caller, name, **arguments):
        body = json.dumps(envelope("tools/call", {"name": name, "arguments": arguments})).encode()
        headers = caller.headers | {"MCP-Protocol-Version": "2025-11-25", "Content-Length": len(body)}
        return self.connect(head("/mcp", headers) + body)


def head(path, headers):
    return (f"POST {path} HTTP/1.1\r\n" + "".join(f"{k}: {v}\r\n" for k, v in headers.items()) + "\r\n").encode()


def has_input(connection):
    poll = select.poll()
    poll.register(connection, select.POLLIN)
    return bool(poll.poll(0))


def is_cut_off(connection):
    """It reads nothing, so the gateway cannot have made progress because of it."""
    poll = select.poll()
    poll.register(connection, select.POLLRDHUP)
    return bool(poll.poll(0))


def answer_on(connection):
    with contextlib.closing(http.client.HTTPResponse(connection)) as response:
        response.begin()
        response.text = response.read().decode()
    return response


def rest_of(connection):
    received = bytearray()
    with contextlib.suppress(ConnectionResetError):
        while piece := connection.recv(MIB):
            received += piece
    return received


@functools.cache
def bomb():
    """The start of a gzip stream. After a full flush, one block can simply be repeated."""
    packer = zlib.compressobj(9, wbits=31)
    first, block = (packer.compress(b"x" * 4 * MIB) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    return first + block * (HUGE // (4 * MIB))
