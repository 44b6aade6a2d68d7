"""These functions make and read keys and JWS with PyJWT's algorithms. A check can set any header member."""

import base64
import hashlib
import hmac
import json
import ssl
import time
from contextlib import suppress
from typing import Any, Self

import rfc8785
import trustme
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from jwt import PyJWK, PyJWTError
from jwt.algorithms import get_default_algorithms
from jwt.utils import base64url_decode, base64url_encode

from conformance.protocol.json_values import Json, object_at, parse_json

_ALGORITHMS = get_default_algorithms() | {"Ed25519": get_default_algorithms()["EdDSA"]}
_KINDS = {ec.EllipticCurvePrivateKey: "ES256", rsa.RSAPrivateKey: "RS256", ed25519.Ed25519PrivateKey: "EdDSA"}
PRIVATE_MEMBERS = ("d", "p", "q", "dp", "dq", "qi", "k")


def base64url(content: bytes | Json) -> str:
    return base64url_encode(content if isinstance(content, bytes) else json.dumps(content).encode()).decode()


def from_base64url(text: str) -> bytes:
    try:
        return base64url_decode(text)
    except ValueError:
        return b""


def s256(text: str) -> str:
    """Return the SHA-256 hash in base64url, as PKCE and DPoP use it."""
    return base64url(hashlib.sha256(text.encode()).digest())


def now() -> int:
    return int(time.time())


def without_none(members: Json) -> Json:
    return {name: value for name, value in members.items() if value is not None}


def unverified(token: str) -> tuple[Json, Json]:
    """Return a JWT's header and claims without verifying it. Both are empty for an opaque token."""
    header, claims, *_ = token.split(".") if token.count(".") == 2 else ("", "")
    return object_at(parse_json(from_base64url(header))), object_at(parse_json(from_base64url(claims)))


def unsigned(header: Json, payload: Json | bytes) -> str:
    """Return a compact JWS with an empty signature."""
    return f"{base64url(header)}.{base64url(payload)}."


def with_hmac(header: Json, payload: Json | bytes, secret: bytes) -> str:
    start = unsigned(header | {"alg": "HS256"}, payload)
    return start + base64url(hmac.digest(secret, start[:-1].encode(), "sha256"))


def public_forms(jwk: Json) -> dict[str, bytes]:
    """Return each encoding in which a careless verifier might use a public key as an HMAC secret."""
    forms = {"JWK": json.dumps(jwk).encode()}
    with suppress(PyJWTError, AttributeError, ValueError, TypeError):  # The JWK is not a public key.
        forms["PEM"] = PyJWK(jwk).key.public_bytes(
            serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
        )
    return forms


def is_signed_by(jwk: Json, algorithm: str, signed: bytes, signature: bytes) -> bool:
    if algorithm not in _ALGORITHMS or algorithm.startswith(("HS", "none")) or not isinstance(jwk, dict):
        return False
    try:
        key = _ALGORITHMS[algorithm].from_jwk({name: jwk[name] for name in jwk if name not in PRIVATE_MEMBERS})
        return _ALGORITHMS[algorithm].verify(signed, key, signature)
    except (PyJWTError, ValueError, TypeError, KeyError):
        return False


class SigningKey:
    """A signing key is a private key with its algorithm and public JWK."""

    def __init__(self, private: Any) -> None:
        self.private = private
        self.algorithm = next(name for kind, name in _KINDS.items() if isinstance(private, kind))
        members = _ALGORITHMS[self.algorithm].to_jwk(private.public_key(), as_dict=True)
        self.bare_jwk: Json = {name: value for name, value in members.items() if name != "key_ops"}
        self.kid = s256(rfc8785.dumps(self.bare_jwk).decode())
        """The key id is the key's RFC 7638 thumbprint."""
        self.jwk: Json = self.bare_jwk | {"kid": self.kid, "alg": self.algorithm, "use": "sig"}

    @classmethod
    def new(cls, algorithm: str = "ES256") -> Self:
        return cls(
            rsa.generate_private_key(65537, 2048) if algorithm == "RS256" else ec.generate_private_key(ec.SECP256R1())
        )

    @classmethod
    def from_pem(cls, pem: bytes) -> Self:
        return cls(serialization.load_pem_private_key(pem, None))

    @property
    def pem(self) -> bytes:
        encoding, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
        return bytes(self.private.private_bytes(encoding, form, serialization.NoEncryption()))

    @property
    def private_jwk(self) -> Json:
        return dict(_ALGORITHMS[self.algorithm].to_jwk(self.private, as_dict=True))

    def sign(self, payload: Json | bytes, header: Json | None = None, *, using: str | None = None) -> str:
        """Return a compact JWS, without the members that are None.

        `using` is the algorithm that really signs, whatever the header says.
        """
        members = without_none({"alg": using or self.algorithm, "kid": self.kid} | (header or {}))
        start = unsigned(members, without_none(payload) if isinstance(payload, dict) else payload)
        return start + base64url(_ALGORITHMS[using or self.algorithm].sign(start[:-1].encode(), self.private))


def certified_key() -> tuple[SigningKey, list[str]]:
    """Return a new key, and an `x5c` chain with a self-signed certificate for it."""
    made = trustme.CA()
    certificate = ssl.PEM_cert_to_DER_cert(made.cert_pem.bytes().decode())
    return SigningKey.from_pem(made.private_key_pem.bytes()), [base64.b64encode(certificate).decode()]
