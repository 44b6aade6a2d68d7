"""Client TLS certificates, which are identified by their thumbprints (RFC 8705 §3.1)."""

import base64
import re
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import unquote

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from joserfc.util import urlsafe_b64encode

from a2a_gateway._lib.text import decode_text, is_blank
from a2a_gateway.jose.keys import KeyFormatError
from a2a_gateway.jose.pem import read_blocks

_PEM = re.compile(r"-----BEGIN[ +]CERTIFICATE-----([^-]*+)-----END[ +]CERTIFICATE-----")


@dataclass(frozen=True)
class ClientCertificate:
    """A client's TLS certificate, reduced to its thumbprint and its validity period."""

    thumbprint: str
    not_before: float
    not_after: float

    def is_current(self, now: float) -> bool:
        return self.not_before <= now <= self.not_after


def certificate_from_der(der: bytes) -> ClientCertificate:
    try:
        parsed = x509.load_der_x509_certificate(der)
        period = parsed.not_valid_before_utc.timestamp(), parsed.not_valid_after_utc.timestamp()
    except (ValueError, x509.InvalidVersion):
        raise KeyFormatError("it is not an X.509 certificate") from None
    return ClientCertificate(urlsafe_b64encode(parsed.fingerprint(hashes.SHA256())).decode(), *period)


def certificate_from_file(content: bytes) -> ClientCertificate:
    """Read the first certificate of a PEM chain, or a DER certificate as Windows exports it."""
    if is_blank(content):
        raise KeyFormatError("it is empty")
    with suppress(KeyFormatError):
        return certificate_from_der(content)
    try:
        text = decode_text(content)
        return certificate_from_text(next((pem.body for pem in read_blocks(text) if pem.label == "CERTIFICATE"), text))
    except ValueError as error:
        raise KeyFormatError(str(error)) from None


def certificate_from_text(text: str) -> ClientCertificate:
    """Read the first certificate in a proxy's header: PEM, URL-escaped PEM, base64, or RFC 9440's :base64:."""
    text = unquote(text)
    body = found[1] if (found := _PEM.search(text)) else text.partition(",")[0].strip().strip(":")
    try:
        return certificate_from_der(base64.b64decode("".join(body.split()), validate=True))
    except ValueError:
        raise KeyFormatError("it is not an X.509 certificate in PEM") from None
