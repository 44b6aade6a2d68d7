"""tinyproxy on loopback, in the part of a company's proxy."""

import contextlib
import re
import shutil
import socket
import subprocess

import pytest

from a2a_gateway.demo.process import free_port
from tests.harness.gateway import wait_until

PASSWORD = "pr0xy-pass.word"


class CompanyProxy:
    """It asks for a password. `rules` are more lines of its configuration."""

    def __init__(self, folder, *rules):
        if not shutil.which("tinyproxy"):
            pytest.skip("tinyproxy is not installed")
        self.port, self._log, self._config = free_port(), folder / "tinyproxy.log", folder / "tinyproxy.conf"
        lines = [f"Port {self.port}", "Listen 127.0.0.1", "LogLevel Connect", f"BasicAuth gateway {PASSWORD}", *rules]
        self._config.write_text("\n".join(lines) + "\n")
        self.password_file = folder / "proxy.secret"
        self.password_file.touch(0o600)
        self.password_file.write_text(PASSWORD)

    def __enter__(self):
        with self._log.open("w") as log:
            self._process = subprocess.Popen(["tinyproxy", "-d", "-c", self._config], stdout=log, stderr=log)
        wait_until(self._is_listening)
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def _is_listening(self):
        assert self._process.poll() is None, self._log.read_text()
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True

    def settings(self, **changes):
        """The tests' servers are on loopback, which would bypass the proxy."""
        login = {"user": "gateway", "password": {"file": str(self.password_file)}}
        return {"url": f"http://127.0.0.1:{self.port}", "bypass_loopback": False} | login | changes

    @property
    def requests(self):
        """The method and the target of each request that it has received."""
        return re.findall(r"Request \(file descriptor \d+\): (\S+ \S+)", self._log.read_text())
