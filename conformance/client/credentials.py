"""These classes hold the credentials that come from no token endpoint: API keys, certificates and fixed headers."""

import os
import ssl
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import trustme
from cryptography import x509

from conformance.errors import SetupError
from conformance.files import read_pem, read_text
from conformance.redaction import SHORTEST_SECRET, KnownSecrets
from conformance.target import ClientSettings, Role, SecretSource, Target

IDENTITY = "Conformance-Identity"
"""This header is never sent. It chooses a request's connections, and with them its client certificate."""
SHARED = "shared"
ANONYMOUS = "anonymous"
"""The connections of this identity never carry a client's credential, so none can linger on them."""
STRANGER = "stranger"
"""This identity is anonymous, and also lacks the certificate and the secret headers that all requests share."""


class FixedCredential(str):
    """A fixed credential is an API key, or the name of a client certificate. A check passes it in place of a token."""

    __slots__ = ("header",)
    header: str

    def __new__(cls, text: str, header: str) -> Self:
        credential = super().__new__(cls, text)
        credential.header = header
        return credential

    @property
    def is_certificate(self) -> bool:
        return self.header == IDENTITY

    @property
    def is_bearer(self) -> bool:
        return self.header == "Authorization: Bearer"

    @property
    def headers(self) -> dict[str, str]:
        name, _, scheme = self.header.partition(": ")
        return {name: f"{scheme} {self}".lstrip()}


@dataclass(frozen=True)
class ClientCertificate:
    """A client certificate is a chain and its key in PEM, with the function that adds them to a TLS context."""

    chain: bytes
    key: bytes
    configure: Callable[[ssl.SSLContext], None]

    @classmethod
    def read(cls, file: Path, key_file: Path | None) -> Self:
        def configure(context: ssl.SSLContext) -> None:
            context.load_cert_chain(file, key_file, password="")  # Without a password, OpenSSL would prompt for one.

        chain, key = read_pem(file, "CERTIFICATE"), read_pem(key_file or file, "PRIVATE KEY")
        try:
            configure(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
        except OSError:
            where = f"{file} and {key_file} are" if key_file else f"without certificate_key, {file} is"
            raise SetupError(f"{where} not a certificate and its unencrypted key, in PEM") from None
        return cls(chain.encode(), key.encode(), configure)

    def imitation(self) -> Self:
        """Return a certificate for the same names from an authority that nobody trusts."""
        real = x509.load_pem_x509_certificate(self.chain)
        alternatives = [each.value for each in real.extensions if isinstance(each.value, x509.SubjectAlternativeName)]
        names = [name for each in alternatives for name in each.get_values_for_type(x509.DNSName)]
        common = [str(each.value) for each in real.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)]
        leaf = trustme.CA().issue_cert(*names, common_name=common[0] if common else "conformance")
        return type(self)(leaf.cert_chain_pems[0].bytes(), leaf.private_key_pem.bytes(), leaf.configure_cert)


def read_secret(place: str, variable: str | None, file: Path | None, secrets: KnownSecrets) -> str:
    """Return the secret in a variable or a file. An error names its `place` in the target file."""
    secret = (read_text(file) if file else os.environ.get(variable or "", "")).strip()
    if file and not secret:
        raise SetupError(f"{place}: {file} is empty")
    if not (secret and secret.isprintable() and secret.isascii()):
        raise SetupError(f"{place}: its {'file' if file else 'variable'} must hold one line of ASCII")
    return secrets.keep(secret)


class TargetCredentials:
    """The target credentials are the API keys, client certificates and fixed headers that a target file names."""

    def __init__(self, target: Target, secrets: KnownSecrets) -> None:
        self._secrets = secrets
        self._plain = {name: value for name, value in target.headers.items() if isinstance(value, str)}
        sources = {name: value for name, value in target.headers.items() if isinstance(value, SecretSource)}
        self._secret = {name: self._read(f"headers.{name}", each.env, each.file) for name, each in sources.items()}
        self._certificates: dict[str, ClientCertificate] = {}
        if target.certificate:
            shared = ClientCertificate.read(target.certificate, target.certificate_key)
            self._certificates = {SHARED: shared, ANONYMOUS: shared}
        self.of = {role: found for role, client in target.clients.items() if (found := self._client(role, client))}

    @property
    def are_shared(self) -> bool:
        """Whether every request has a certificate or a secret header, whichever client it is from."""
        return bool(self._secret) or SHARED in self._certificates

    @property
    def keys(self) -> list[str]:
        return [each for each in self.of.values() if not each.is_certificate]

    def headers(self, identity: str) -> dict[str, str]:
        return self._plain | ({} if identity == STRANGER else self._secret)

    def certificate(self, identity: str) -> ClientCertificate | None:
        return self._certificates.get(identity)

    def lacks_certificate(self, identity: str) -> bool:
        """Whether clients are known by their certificates, and this identity has none of theirs."""
        first = self.of.get("first")
        return bool(first and first.is_certificate) and identity not in self.of.values()

    def imitation(self, real: FixedCredential) -> FixedCredential:
        """Return a certificate like this client's, from another authority."""
        self._certificates[name := f"imitation-of-{real}"] = self._certificates[real].imitation()
        return FixedCredential(name, IDENTITY)

    def _client(self, role: Role, client: ClientSettings) -> FixedCredential | None:
        if client.certificate:
            name = f"certificate-of-{role}"
            self._certificates[name] = ClientCertificate.read(client.certificate, client.certificate_key)
            return FixedCredential(name, IDENTITY)
        if not client.has_api_key:
            return None
        return FixedCredential(self._read(f"clients.{role}", client.api_key_env, client.api_key_file), client.header)

    def _read(self, place: str, variable: str | None, file: Path | None) -> str:
        if len(secret := read_secret(place, variable, file, self._secrets)) < SHORTEST_SECRET:
            raise SetupError(f"{place}: a secret of under {SHORTEST_SECRET} characters cannot be kept out of a report")
        self._secrets.keep(secret.split()[-1])  # A target may quote the value without its scheme.
        return secret
