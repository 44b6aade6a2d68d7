"""This module runs the local gateway's process, and implements the operator commands that need access to it."""

import resource
import shutil
import socket
import subprocess
import time
import tomllib
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import tomlkit

from conformance.client.http import has_grpcio
from conformance.errors import SetupError
from conformance.local_gateway import config_files
from conformance.mocks.keys import write_private
from conformance.mocks.listener import ReceivedRequest
from conformance.mocks.servers import MockServers
from conformance.operator_commands import Action, run_program
from conformance.protocol import jose
from conformance.protocol.json_values import Json, list_at, value_at
from conformance.target import Command

_START_SECONDS = 60
_FORBID = 'forbid (principal == Client::"{}", action, resource) when {{ {} }};\n'
_OVERFLOW = "9223372036854775807 + context.delegation_depth + 1 > 0"


def free_port() -> int:
    """Return a free port. Closing a connection to it stops the kernel from giving it to another program meanwhile."""
    with socket.create_server(("127.0.0.1", 0)) as probe, socket.create_connection(probe.getsockname()):
        probe.accept()[0].close()
        return int(probe.getsockname()[1])


def is_listening(process: subprocess.Popen[bytes], port: int) -> bool:
    """Wait until a process that has just started listens on the port, or has failed to."""
    deadline = time.monotonic() + _START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=1):
            return True
        time.sleep(0.02)
    return False


class LocalGateway:
    """The local gateway is a gateway process with a new home, which `--self` starts and checks."""

    def __init__(self, folder: Path, program: list[str], *, default_limits: bool) -> None:
        self._default_limits = default_limits
        self._home, self._log = folder / "home", folder / "gateway.log"
        self._program, self._command = program, [*program, "-C", str(self._home)]
        self._port, *mock_ports = (free_port() for _ in range(4))
        self._grpc_port = free_port() if has_grpcio() else None
        self._homes, self._listeners = [self._home], [self._port]
        self._processes: list[subprocess.Popen[bytes]] = []
        self.target_file = folder / "target.toml"
        target = config_files.target(
            self._port, self._grpc_port, mock_ports, self._command, default_limits=default_limits
        )
        self.target_file.write_text(tomlkit.dumps(target))

    def set_up(self, mocks: MockServers, stack: ExitStack, *, strict: bool) -> None:
        """Create the home, register the mocks and start the process. Closing `stack` kills the process."""
        home = self._home
        self._cli("init")
        certificate = mocks.keys.ca.issue_cert("127.0.0.1")
        write_private(home / "keys/tls-key.pem", certificate.private_key_pem.bytes())
        (home / "keys/tls-chain.pem").write_bytes(certificate.cert_chain_pems[0].bytes())
        settings = config_files.settings(
            self._port, self._grpc_port, mocks, strict=strict, default_limits=self._default_limits
        )
        (home / "gateway.toml").write_text(tomlkit.dumps(settings))
        trust = home / "policy/trust.toml"
        tables = config_files.trust(mocks, home, default_limits=self._default_limits)
        trust.write_text(f"{trust.read_text()}\n{tomlkit.dumps(tables)}")
        shutil.copy(Path(__file__).with_name("rules.cedar"), home / "policy/conformance.cedar")
        tools, untrusted = mocks.tools["tools"], mocks.tools["web"]
        self._cli("tool", "add", tools.name, tools.url, "--ask", "elicitation")
        self._cli("tool", "add", untrusted.name, untrusted.url, "--untrusted", "--no-resources")
        declared = ("read:path=path", "refund:amount=integer", "fetch:url=url_host", "mail:to=mail_domain")
        ruled = mocks.tools["ruled"]
        self._cli("tool", "add", ruled.name, ruled.url, *(f"--argument={each}" for each in declared))
        document = tomllib.loads(trust.read_text())
        document["tools"][tools.name]["sensitive"] = ["send"]
        document["tools"][mocks.accounts.name] = config_files.account_server(mocks)
        trust.write_text(tomlkit.dumps(document))
        self._deploy(settings)
        stack.callback(self._kill)
        self._start()

    def require_gateway_token(self, mocks: MockServers, key_set: object) -> None:
        """Make the mock agent `guarded` verify the gateway's token, as the manual asks of every upstream agent."""
        agent = mocks.agents["guarded"]

        def admits(request: ReceivedRequest) -> bool:
            (header, claims), (signed, _, signature) = jose.unverified(request.token), request.token.rpartition(".")
            keys = [key for key in list_at(key_set, "keys") if value_at(key, "kid") == header.get("kid")]
            is_signed = any(
                jose.is_signed_by(key, key["alg"], signed.encode(), jose.from_base64url(signature)) for key in keys
            )
            return is_signed and claims["aud"] == f"urn:a2a-gateway:agent:{agent.name}" and claims["exp"] > jose.now()

        agent.admits = admits

    @property
    def actions(self) -> dict[Command, Action]:
        """The operator commands that are functions here, and so are missing from the target file."""
        actions: dict[Command, Action] = {
            "logs": lambda _: self._logs(),
            "files": lambda _: self._contents(),
            "deny": partial(self._forbid, "true"),
            "permit": partial(self._forbid, "false"),
            "break_policy": partial(self._forbid, _OVERFLOW),
            "mend_policy": partial(self._forbid, "false"),
            "kill": lambda _: self._kill(),
            "start": lambda _: self._start(),
            "damage_state": lambda _: self._damage(),
            "mend_state": lambda _: self._restore(),
        }
        if hasattr(resource, "prlimit"):
            actions["break_log"] = lambda _: self._limit_files(1)
            actions["mend_log"] = lambda _: self._limit_files(None)
        return actions

    def _cli(self, *arguments: str) -> str:
        return run_program([*self._command, *arguments], self._home.parent, {})

    def _forbid(self, condition: str, values: Mapping[str, str]) -> str:
        (self._home / "policy/changed.cedar").write_text(_FORBID.format(values["client"], condition))
        return self._cli("policy", "apply")

    def _deploy(self, settings: Json) -> None:
        """Make the finished home ready to run. One process needs nothing more."""

    def _start(self) -> str:
        with self._log.open("ab") as log:
            options: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self._processes = [
                subprocess.Popen([*self._program, "-C", str(home), "serve"], cwd=home.parent, **options)  # noqa: S603
                for home in self._homes
            ]
        if False in list(map(is_listening, self._processes, self._listeners)):
            raise SetupError(f"the gateway did not start: {self._log.read_text(errors='replace')[-1000:]}")
        return ""

    def _kill(self) -> str:
        for process in self._processes:
            process.kill()
        for process in self._processes:
            process.wait()
        return ""

    def _limit_files(self, most_bytes: int | None) -> str:
        """Limit the size of the files that the gateway can write, which simulates a full disk."""
        for process in self._processes:
            _, hard = resource.prlimit(process.pid, resource.RLIMIT_FSIZE)
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (most_bytes or hard, hard))
        return ""

    def _logs(self) -> str:
        return self._log.read_text(errors="replace")

    def _contents(self) -> str:
        contents = []
        for path in (path for home in self._homes for path in (home / "data").rglob("*") if path.is_file()):
            with suppress(FileNotFoundError):  # The gateway is running, and may have replaced the file.
                contents.append(path.read_bytes().decode("latin-1"))
        return "\n".join(contents)

    def _damage(self) -> str:
        for data in (home / "data" for home in self._homes):
            shutil.copytree(data, data.with_suffix(".saved"))
            for path in (*data.glob("store.duckdb*"), *data.glob("journal/*"), *data.glob("snapshots/*")):
                path.write_bytes(b"damaged")
        return ""

    def _restore(self) -> str:
        for data in (home / "data" for home in self._homes):
            shutil.rmtree(data)
            data.with_suffix(".saved").rename(data)
        return ""
