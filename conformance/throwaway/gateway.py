"""The throw-away gateway's process, and the operator's commands that need it."""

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

import tomlkit

from conformance.kit import jose
from conformance.kit.answer import dig, list_at
from conformance.mocks.keys import write_private
from conformance.mocks.listener import Arrival
from conformance.mocks.stage import Stage
from conformance.operator_commands import Action, run_program
from conformance.outcomes import SetupError
from conformance.target import Command
from conformance.throwaway import files

_START_SECONDS = 60
_FORBID = 'forbid (principal == Client::"{}", action, resource) when {{ {} }};\n'
_OVERFLOW = "9223372036854775807 + context.delegation_depth + 1 > 0"


def _free_port() -> int:
    """Closing a connection to it keeps the kernel from handing it to another program meanwhile."""
    with socket.create_server(("127.0.0.1", 0)) as probe, socket.create_connection(probe.getsockname()):
        probe.accept()[0].close()
        return int(probe.getsockname()[1])


class Throwaway:
    def __init__(self, folder: Path, program: list[str]) -> None:
        self._home, self._log = folder / "home", folder / "gateway.log"
        self._command = [*program, "-C", str(self._home)]
        self._port, *mock_ports = (_free_port() for _ in range(4))
        self._process: subprocess.Popen[bytes] | None = None
        self.target_file = folder / "target.toml"
        self.target_file.write_text(tomlkit.dumps(files.target(self._port, mock_ports, self._command)))

    def set_up(self, stage: Stage, stack: ExitStack, *, strict: bool) -> None:
        home = self._home
        self._cli("init")
        certificate = stage.keys.ca.issue_cert("127.0.0.1")
        write_private(home / "keys/tls-key.pem", certificate.private_key_pem.bytes())
        (home / "keys/tls-chain.pem").write_bytes(certificate.cert_chain_pems[0].bytes())
        (home / "gateway.toml").write_text(tomlkit.dumps(files.settings(self._port, strict=strict)))
        trust = home / "policy/trust.toml"
        trust.write_text(f"{trust.read_text()}\n{tomlkit.dumps(files.trust(stage, home))}")
        shutil.copy(Path(__file__).with_name("rules.cedar"), home / "policy/conformance.cedar")
        tools, web = stage.tools["tools"], stage.tools["web"]
        self._cli("tool", "add", tools.name, tools.url, "--ask", "elicitation")
        self._cli("tool", "add", web.name, web.url, "--untrusted")
        document = tomllib.loads(trust.read_text())
        document["tools"][tools.name]["sensitive"] = ["send"]
        trust.write_text(tomlkit.dumps(document))
        stack.callback(self._kill)
        self._start()

    def guard(self, stage: Stage, key_set: object) -> None:
        """Make the agent `guarded` do what the manual asks of any agent behind the gateway."""
        agent = stage.agents["guarded"]

        def admits(arrival: Arrival) -> bool:
            (header, claims), (signed, _, signature) = jose.unverified(arrival.token), arrival.token.rpartition(".")
            keys = [key for key in list_at(key_set, "keys") if dig(key, "kid") == header.get("kid")]
            is_signed = any(
                jose.is_signed_by(key, key["alg"], signed.encode(), jose.decoded(signature)) for key in keys
            )
            return is_signed and claims["aud"] == f"urn:a2a-gateway:agent:{agent.name}" and claims["exp"] > jose.now()

        agent.admits = admits

    @property
    def actions(self) -> dict[Command, Action]:
        data, saved = self._home / "data", self._home / "data.saved"
        actions: dict[Command, Action] = {
            "logs": lambda _: self._log.read_text(errors="replace"),
            "files": lambda _: self._contents(data),
            "deny": partial(self._forbid, "true"),
            "permit": partial(self._forbid, "false"),
            "break_policy": partial(self._forbid, _OVERFLOW),
            "mend_policy": partial(self._forbid, "false"),
            "kill": lambda _: self._kill(),
            "start": lambda _: self._start(),
            "damage_state": lambda _: self._damage(data, saved),
            "mend_state": lambda _: self._put_back(data, saved),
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

    def _start(self) -> str:
        with self._log.open("ab") as log:
            process = self._process = subprocess.Popen(  # noqa: S603
                [*self._command, "serve"], stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=self._home.parent
            )
        deadline = time.monotonic() + _START_SECONDS
        while process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError), socket.create_connection(("127.0.0.1", self._port), timeout=1):
                return ""
            time.sleep(0.02)
        raise SetupError(f"the gateway did not start: {self._log.read_text(errors='replace')[-1000:]}")

    def _kill(self) -> str:
        if self._process:
            self._process.kill()
            self._process.wait()
        return ""

    def _limit_files(self, most_bytes: int | None) -> str:
        """To the gateway, it is a full disk."""
        if self._process:
            _, hard = resource.prlimit(self._process.pid, resource.RLIMIT_FSIZE)
            resource.prlimit(self._process.pid, resource.RLIMIT_FSIZE, (most_bytes or hard, hard))
        return ""

    def _contents(self, data: Path) -> str:
        contents = []
        for path in filter(Path.is_file, data.rglob("*")):
            with suppress(FileNotFoundError):  # The gateway is running, and may have replaced it.
                contents.append(path.read_bytes().decode("latin-1"))
        return "\n".join(contents)

    def _damage(self, data: Path, saved: Path) -> str:
        shutil.copytree(data, saved)
        for path in (*data.glob("store.duckdb*"), *data.glob("journal/*"), *data.glob("snapshots/*")):
            path.write_bytes(b"damaged")
        return ""

    def _put_back(self, data: Path, saved: Path) -> str:
        shutil.rmtree(data)
        saved.rename(data)
        return ""
