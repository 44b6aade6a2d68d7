"""The gateway's files, which no program may read or change."""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import a2a_gateway
from a2a_gateway.config.home import SETTINGS_FILE
from a2a_gateway.config.settings import TlsSettings
from a2a_gateway.config.trust import UpstreamEntry
from a2a_gateway.config.trust_callers import IssuerEntry
from a2a_gateway.upstream.mcp.sandbox.access import children, is_within, real

OWN_FOLDERS = "sandboxes"
"""In the home. Each program's writable folder is below it."""


@dataclass(frozen=True)
class CredentialFiles:
    """The files that gateway.toml and trust.toml name, absolute or relative to the home."""

    secrets: frozenset[str] = frozenset()
    certificates: frozenset[str] = frozenset()

    @classmethod
    def of(cls, tls: TlsSettings | None, upstreams: Iterable[UpstreamEntry], issuers: Iterable[IssuerEntry]) -> Self:
        secrets: list[str | None] = [tls.key_file] if tls else []
        certificates = [tls.cert_file, tls.client_ca_file] if tls else []
        for entry in upstreams:
            secrets += [entry.key_file or entry.cert_file, *(login.file for login in entry.secrets)]
            certificates += [entry.cert_file, entry.ca_file]
        for issuer in issuers:
            secrets.append(issuer.sign_in.file if issuer.sign_in else None)
            certificates.append(issuer.ca_file)
        return cls(frozenset(filter(None, secrets)), frozenset(filter(None, certificates)))

    def beyond(self, earlier: "CredentialFiles") -> frozenset[str]:
        return (self.secrets - earlier.secrets) | (self.certificates - earlier.certificates)


def private_paths(home: Path, named: CredentialFiles) -> Iterator[Path]:
    yield from (home / name for name in (SETTINGS_FILE, OWN_FOLDERS, *named.secrets))
    # What is in these may be a link to elsewhere, such as to a mounted secret or to another disk.
    for name in ("keys", "policy", "data"):
        yield home / name
        yield from _links_below(home / name, set())
    # The history of a repository that tracks the home has a copy of policy/.
    yield from (path for folder in (home, *home.parents) if (path := folder / ".git") in children(folder))


def code_paths() -> Iterator[Path]:
    """What the gateway runs, and each place where a new file would be imported at its next start."""
    installations = [Path(sys.prefix), Path(sys.base_prefix)]
    yield from (*installations, Path(sys.executable), Path(a2a_gateway.__file__).parent)
    if program := getattr(sys.modules["__main__"], "__file__", None):
        yield Path(program).absolute()
    for folder in (Path(each).absolute() for each in sys.path):
        if folder.name.endswith(("-packages", ".zip")) or is_within(real(folder), installations):
            yield folder
        else:  # Such as the working folder under `python -m`, where not everything is code.
            yield from (folder / a2a_gateway.__name__, folder / "__pycache__")
            yield from filter(_is_importable, children(folder))


def _is_importable(path: Path) -> bool:
    return path.suffix in (".py", ".pyc", ".so") or path / "__init__.py" in children(path)


def _links_below(folder: Path, seen: set[Path]) -> Iterator[Path]:
    if (paths := children(folder)) and real(folder) not in seen:
        seen.add(real(folder))
        for path in paths:
            if path.is_symlink():
                yield path
            yield from _links_below(path, seen)
