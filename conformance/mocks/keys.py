"""The mocks' keys are stored in a folder, because the target must keep trusting them between runs."""

import json
import os
import ssl
from pathlib import Path

import trustme

from conformance.protocol.jose import SigningKey


class KeyFolder:
    """The key folder holds the mocks' signing keys and TLS root, and creates each on first use."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._write(".gitignore", b"*\n")
        if not (folder / "ca.pem").exists():
            made = trustme.CA(organization_name="A2A conformance suite")
            self._write("ca.key", made.private_key_pem.bytes())
            self._write("ca.pem", made.cert_pem.bytes())
        self.ca = trustme.CA.from_pem((folder / "ca.pem").read_bytes(), (folder / "ca.key").read_bytes())

    def key(self, name: str, algorithm: str = "ES256") -> SigningKey:
        """Load or create a key, and write its public half to NAME.jwks.json for the target."""
        if not (path := self.folder / f"{name}.key").exists():
            self._write(path.name, SigningKey.new(algorithm).pem)
        key = SigningKey.from_pem(path.read_bytes())
        self._write(f"{name}.jwks.json", json.dumps({"keys": [key.jwk]}).encode())
        return key

    def _write(self, name: str, content: bytes) -> None:
        write_private(self.folder / name, content)


def write_private(path: Path, content: bytes) -> None:
    with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(content)


def server_tls(ca: trustme.CA, host: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ca.issue_cert(host).configure_cert(context)
    return context
