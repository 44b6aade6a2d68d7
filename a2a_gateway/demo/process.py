"""The demo's home and gateway process."""

import json
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
import tomlkit

from a2a_gateway._lib.files import replace_file
from a2a_gateway.config.trust import TRUST_FILE
from a2a_gateway.errors import GatewayError
from a2a_gateway.identity.clients import hash_secret, new_secret, new_uid

_TIMEOUT_SECONDS = 60


def free_port() -> int:
    """Returns a free loopback port.

    The port is left in TIME_WAIT, so for a minute the kernel gives it only to a server that asks for it by number.
    """
    with socket.create_server(("127.0.0.1", 0)) as probe, socket.create_connection(probe.getsockname()):
        probe.accept()[0].close()
        return int(probe.getsockname()[1])


@dataclass(frozen=True)
class DemoHome:
    """A temporary home that the demo drives as an admin would: through its files and the real command."""

    root: Path
    port: int

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    @property
    def command(self) -> list[str]:
        return [sys.executable, "-m", "a2a_gateway", "-C", str(self.root)]

    def attempt(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        """Runs a command that may fail."""
        return subprocess.run([*self.command, *arguments], capture_output=True, text=True, timeout=_TIMEOUT_SECONDS)

    def run(self, *arguments: str) -> Any:
        """Runs a command that must succeed, and returns its JSON output."""
        done = self.attempt(*arguments, "--json")
        if done.returncode:
            raise GatewayError(f"the demo's `{' '.join(arguments[:2])}` failed:\n{done.stderr}")
        return json.loads(done.stdout)

    def add_client(self, name: str, group: str) -> None:
        """Adds a client by editing trust.toml. Seven runs of `client add` would take a quarter of the tour's time."""
        secret = new_secret()
        entry = {"uid": new_uid(), "groups": [group], "secret_hash": hash_secret(secret)}
        with (self.root / TRUST_FILE).open("a") as trust:
            trust.write("\n" + tomlkit.dumps({"clients": {name: entry}}))
        replace_file(self.secret_file(name), secret.encode(), 0o600)

    def secret_file(self, client: str) -> Path:
        return self.root / f"{client}.secret"

    def secret_of(self, client: str) -> str:
        return self.secret_file(client).read_text()

    @contextmanager
    def serving(self) -> Iterator[subprocess.Popen[bytes]]:
        """Starts the gateway, and yields its process once it is ready."""
        log = self.root / "gateway.log"
        with log.open("ab") as output, subprocess.Popen([*self.command, "serve"], stderr=output) as process:
            try:
                deadline = time.monotonic() + _TIMEOUT_SECONDS
                while not self._is_ready():
                    if process.poll() is not None or time.monotonic() > deadline:
                        raise GatewayError(f"the demo's gateway did not start:\n{log.read_text()}")
                    time.sleep(0.05)
                yield process
            finally:
                process.terminate()

    def _is_ready(self) -> bool:
        try:
            return httpx.get(f"{self.url}/readyz", trust_env=False).is_success
        except httpx.TransportError:
            return False
