"""This module runs the local gateway as several replicas on PostgreSQL, with nginx before them in round robin."""

import importlib.util
import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

import tomlkit

from conformance.errors import SetupError
from conformance.local_gateway.nginx import ProxiedPorts, find_nginx, launch_nginx
from conformance.local_gateway.process import LocalGateway, free_port, is_listening
from conformance.operator_commands import Action
from conformance.protocol.json_values import Json
from conformance.target import Command

_PASSWORD_VARIABLE = "PGPASSWORD"  # noqa: S105


class ReplicatedGateway(LocalGateway):
    """The replicated gateway gives each replica its own home. Admin commands use the first.

    The journal is in PostgreSQL, so the commands that break the log or damage the state act there too.
    """

    def __init__(
        self, folder: Path, program: list[str], count: int, postgres_url: str, *, default_limits: bool
    ) -> None:
        if not (find_nginx() and importlib.util.find_spec("psycopg")):
            raise SetupError("--replicas needs nginx, and the extra `postgres`")
        super().__init__(folder, program, default_limits=default_limits)
        self._homes += [folder / f"home-{number}" for number in range(2, count + 1)]
        self._listeners = [free_port() for _ in self._homes]
        self._grpc_listeners = [free_port() for _ in self._homes]
        self._postgres_url, self._proxy = postgres_url, folder / "nginx"

    @property
    def actions(self) -> dict[Command, Action]:
        # Reads still work, as they do on a full disk.
        unwritable = "ALTER TABLE gateway_frames ADD CONSTRAINT unwritable CHECK (false) NOT VALID"
        return super().actions | {
            "break_log": lambda _: self._sql(unwritable),
            "mend_log": lambda _: self._sql("ALTER TABLE gateway_frames DROP CONSTRAINT IF EXISTS unwritable"),
        }

    def _deploy(self, settings: Json) -> None:
        self._proxy.mkdir()
        for name in ("chain.pem", "key.pem"):
            (self._home / f"keys/tls-{name}").rename(self._proxy / name)
        del settings["tls"]
        settings["server"] |= {
            "public_url": f"https://127.0.0.1:{self._port}",
            "tls_proxy": True,
            "proxy_addresses": ["127.0.0.1/32"],
            "address_header": "X-Forwarded-For",
        }
        settings["store"] = {"postgres_url": self._postgres_url}
        if _PASSWORD_VARIABLE in os.environ:
            settings["store"]["postgres_password"] = {"env": _PASSWORD_VARIABLE}
        for home, port, grpc_port in zip(self._homes, self._listeners, self._grpc_listeners, strict=True):
            if home != self._home:
                shutil.copytree(self._home, home, ignore=shutil.ignore_patterns("data"))
            settings["server"]["port"] = port
            if self._grpc_port:
                settings["server"] |= {"grpc_port": grpc_port, "grpc_address": f"127.0.0.1:{self._grpc_port}"}
            (home / "gateway.toml").write_text(tomlkit.dumps(settings))
        self._cli("store", "move", "postgres")

    def _start(self) -> str:
        try:
            return super()._start()
        finally:
            # Also if only some have started, so that a check sees whatever they serve.
            if any(process.poll() is None for process in self._processes):
                self._processes.append(self._start_nginx())

    def _start_nginx(self) -> subprocess.Popen[bytes]:
        grpc = ProxiedPorts(self._grpc_port, self._grpc_listeners) if self._grpc_port else None
        nginx = launch_nginx(self._proxy, ProxiedPorts(self._port, self._listeners), grpc)
        if not is_listening(nginx, self._port):
            nginx.kill()
            raise SetupError(f"nginx did not start: {(self._proxy / 'nginx.log').read_text(errors='replace')[-1000:]}")
        return nginx

    def _logs(self) -> str:
        return "\n".join([super()._logs(), *(path.read_text(errors="replace") for path in self._proxy.glob("*.log"))])

    def _contents(self) -> str:
        return super()._contents() + self._sql("SELECT content FROM gateway_frames")

    def _damage(self) -> str:
        return super()._damage() + self._sql("UPDATE gateway_frames SET content = 'damaged'::bytea || content")

    def _restore(self) -> str:
        return super()._restore() + self._sql("UPDATE gateway_frames SET content = substring(content FROM 8)")

    def _sql(self, statement: str) -> str:
        """Run a statement, and return the bytes that it selects as text."""
        import psycopg

        try:
            with psycopg.connect(self._postgres_url, autocommit=True) as connection:
                cursor = connection.execute(statement)
                rows: list[Any] = cursor.fetchall() if cursor.description else []
        except psycopg.Error as error:
            raise SetupError(f"PostgreSQL: {str(error).splitlines()[0]}") from None
        return "\n".join(content.decode("latin-1") for (content,) in rows)
