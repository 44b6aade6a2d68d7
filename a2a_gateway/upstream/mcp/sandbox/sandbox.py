"""This module works out what a tool server's process may reach, and builds its launch spec."""

import hashlib
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from a2a_gateway._lib.text import printable
from a2a_gateway.config.trust import ToolServerEntry
from a2a_gateway.errors import GatewayError
from a2a_gateway.upstream.mcp.sandbox import landlock, seatbelt
from a2a_gateway.upstream.mcp.sandbox.access import FileAccess, children, is_within, links_to, real
from a2a_gateway.upstream.mcp.sandbox.default_paths import (
    DEVICES,
    SYSTEM_PATHS,
    import_folders,
    own_paths,
    system_secrets,
)
from a2a_gateway.upstream.mcp.sandbox.launcher import LaunchSpec
from a2a_gateway.upstream.mcp.sandbox.protected_files import (
    OWN_FOLDERS,
    ProtectedSecretFiles,
    code_paths,
    private_paths,
)

_PATH = "/usr/local/bin:/usr/bin:/bin"
# The name is short, because programs make Unix sockets in TMPDIR, and such a path has at most 104 bytes.
_FOLDER_NAME_DIGITS = 20


class SandboxError(GatewayError):
    """A sandbox error says why a program cannot run in a sandbox, and how to fix that."""

    def __init__(self, found: str, fix: str) -> None:
        super().__init__(f"{found}; {fix}")
        self.found, self.fix = found, fix


@dataclass
class ProcessSandbox:
    """The process sandbox confines the stdio tool servers of one home. Its methods read the disk."""

    home: Path
    named: ProtectedSecretFiles

    def check(self, entry: ToolServerEntry) -> None:
        """Raise SandboxError if the entry's sandbox is not available, or would expose the gateway's files."""
        if not entry.sandbox:
            return
        if lack := _lack():
            way_out = "to let it read the gateway's keys instead, pass --no-sandbox, or set sandbox = false"
            raise SandboxError(f"it has no sandbox: {lack[0]}", f"{lack[1]}; {way_out}")
        hidden, read_only = self._protected()
        for path in (*entry.sha256, *entry.allow, *entry.allow_read):
            if is_within(real(path), hidden) or (path in entry.allow and is_within(real(path), read_only)):
                found = f"{printable(path)} is among the gateway's own files, which the sandbox protects"
                raise SandboxError(found, "keep the program's files elsewhere")

    def prepare(self, name: str, entry: ToolServerEntry, user: str) -> tuple[LaunchSpec, FileAccess | None]:
        """Create the user's writable folder, and return the launch spec and access. Raises SandboxError or OSError."""
        self.check(entry)
        folder = self._make_folder(name, entry, user)
        env = {"PATH": _PATH, "HOME": str(folder), "TMPDIR": str(folder)} | entry.env
        env |= {name: os.environ[name] for name in entry.pass_env}
        spec = LaunchSpec(command=entry.command or [], folder=entry.folder, env=env, landlock=None)
        if not entry.sandbox:
            return spec, None
        access = self._access(entry, env, folder)
        if sys.platform == "darwin":
            spec["command"] = seatbelt.command_for(access, spec["command"])
        else:
            spec["landlock"] = landlock.rules_for(access)
        return spec, access

    def lets_read(self, entry: ToolServerEntry, path: Path) -> bool:
        """Return whether the entry's sandbox allows reading a path, which must not be a protected one."""
        if not (entry.command and entry.sandbox):
            return False
        return self._access(entry, {"PATH": _PATH} | entry.env, self.home / OWN_FOLDERS).reaches(path)

    def folder_of(self, name: str, entry: ToolServerEntry, user: str) -> Path:
        """Return a user's writable folder. It depends on the uid, so a new server with an old name finds nothing."""
        digest = hashlib.sha256(f"{entry.uid} {user}".encode()).hexdigest()
        return real(self.home / OWN_FOLDERS) / name / digest[:_FOLDER_NAME_DIGITS]

    def _make_folder(self, name: str, entry: ToolServerEntry, user: str) -> Path:
        folder = self.folder_of(name, entry, user)
        for each in (folder.parents[1], folder.parent, folder):
            each.mkdir(0o700, exist_ok=True)
        (folder.parents[1] / ".gitignore").write_text("*\n")
        return folder

    def _protected(self) -> tuple[set[Path], set[Path]]:
        """Return the hidden paths and the read-only paths. Each link on the way to either is read-only too."""
        home = real(self.home)
        private = list(private_paths(home, self.named))
        fixed = [*code_paths(), *(home / name for name in self.named.certificates)]
        links = {link for path in (self.home.absolute(), *private, *fixed) for link in links_to(path)}
        return set(map(real, private)), set(map(real, fixed)) | links

    def _access(self, entry: ToolServerEntry, env: Mapping[str, str], own_folder: Path) -> FileAccess:
        hidden, read_only = self._protected()
        allowed = set(map(real, (*entry.allow, *entry.allow_read)))
        own = set(_unless_too_wide(map(real, own_paths(entry, env))))
        hidden |= {path for path in system_secrets(real("/etc")) if not is_within(path, allowed | own)}
        imported_from = {path for path in import_folders(entry) if not is_within(path, hidden) and path != path.parent}
        return FileAccess(
            readable=frozenset({*map(real, (*SYSTEM_PATHS, *DEVICES)), *own, *allowed}),
            writable=frozenset(map(real, (*DEVICES, *entry.allow))),
            imported_from=frozenset(imported_from),
            hidden=frozenset(hidden),
            read_only=frozenset(read_only),
            own_folder=own_folder,
        )


def _lack() -> tuple[str, str] | None:
    if sys.platform == "darwin":
        return seatbelt.lack()
    return landlock.lack() if sys.platform == "linux" else ("there is none for this system", "use Linux or macOS")


def _unless_too_wide(paths: Iterable[Path]) -> Iterator[Path]:
    """Narrow or drop wide paths, so that a program added from `~` or `/` does not get ~/.ssh or the whole disk."""
    user_home = real(os.path.expanduser("~"))  # noqa: PTH111
    for path in paths:
        if path == user_home and path != path.parent:
            yield from (each for each in children(path) if not (each.name.startswith(".") or each.is_symlink()))
        elif path not in (user_home, *user_home.parents):
            yield path
