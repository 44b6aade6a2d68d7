"""A deployment is one product on loopback under TLS, with the files that the suite needs to check it."""

import contextlib
import json
import os
import signal
import ssl
import subprocess
from pathlib import Path

import httpx
import tomlkit

from conformance.mocks.keys import write_private
from conformance.mocks.servers import MockServers
from conformance.redaction import KnownSecrets
from conformance.target import MockSettings
from tests.harness.gateway import free_port, wait_until

PROGRAMS = Path(__file__).parent / "programs"
# The suite's other agents stand for trust levels, pinned keys and delegation, which only this gateway can be told of.
AGENTS = ["echo", "tls", "relay"]
BEARER = {"bearer": {"httpAuthSecurityScheme": {"scheme": "Bearer"}}}


def _kill_with_workers(process):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


class Deployment:
    """The mocks listen only while a product registers them. During a run, the suite serves them on the same ports."""

    def __init__(self, folder, environment, stack):
        self.folder, self.environment, self._stack = folder, environment, stack
        self.port = free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.mock_table = {"ports": [free_port() for _ in range(3)], "keys": str(folder / "keys")}
        self.mocks = MockServers(MockSettings(**self.mock_table), None, KnownSecrets())
        self.ca_file, self.certificate = folder / "keys/ca.pem", folder / "server.pem"
        write_private(
            self.certificate, self.mocks.keys.ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.bytes()
        )
        tls = ssl.create_default_context(cafile=self.ca_file)
        self.http = stack.enter_context(httpx.Client(base_url=self.url, verify=tls, trust_env=False, timeout=60))

    def start(self, program, arguments, variables, ready_path):
        """The program inherits no variable, so it finds none of the user's credentials, and trusts one TLS root."""
        variables = {"HOME": str(self.folder), "SSL_CERT_FILE": str(self.ca_file)} | variables
        variables["RES_OPTIONS"] = "attempts:0"  # glibc then asks no DNS server about the suite's `.invalid` names.
        command, log = [self.environment / "bin" / program, *map(str, arguments)], self.folder / "server.log"
        with log.open("a") as output:
            process = subprocess.Popen(
                command, cwd=self.folder, env=variables, stdout=output, stderr=output, process_group=0
            )
        self._stack.callback(_kill_with_workers, process)

        def is_ready():
            assert process.poll() is None, log.read_text()
            with contextlib.suppress(httpx.TransportError):
                return self.http.get(ready_path).is_success

        wait_until(is_ready, 300)

    def start_uvicorn(self, app, variables, ready_path, *more):
        address = ["--host", "127.0.0.1", "--port", self.port, "--ssl-certfile", self.certificate]
        self.start("uvicorn", [app, *address, *more], variables, ready_path)

    def write_json(self, name, value):
        write_private(self.folder / name, json.dumps(value).encode())
        return self.folder / name

    def write_target(self, keys, **tables):
        """Write the target file. `keys` maps each client's role to its bearer credential."""
        for role, key in keys.items():
            write_private(self.folder / f"{role}.key", key.encode())
        clients = {role: {"api_key_file": f"{role}.key"} for role in keys}
        target = {"ca_file": str(self.ca_file), "allow": ["change"], "clients": clients} | tables
        (self.folder / "target.toml").write_text(tomlkit.dumps(target))
