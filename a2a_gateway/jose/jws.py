"""JWS (RFC 7515), verified against pinned keys only. `jku`, `jwk`, `x5u` and `x5c` are never read."""

from binascii import a2b_base64, b2a_base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import msgspec
from joserfc.errors import JoseError
from joserfc.jws import JWSRegistry

from a2a_gateway._lib import strict_json
from a2a_gateway._lib.text import quoted
from a2a_gateway.jose.keys import ALGORITHMS, PrivateKey, PublicKey

CLOCK_SKEW_SECONDS = 30  # The leeway for times that another machine wrote into a JWT.
MAX_JWT_CHARACTERS = 16 * 1024  # Room for a header that carries a certificate chain.
_URL_SAFE, _STANDARD = bytes.maketrans(b"+/", b"-_"), bytes.maketrans(b"-_", b"+/")


Members = Mapping[str, Any]
"""A JOSE header, or a JWT's claims."""


class SignatureError(ValueError):
    """A signature or a JWT is malformed, or no trusted key made it."""


@dataclass(frozen=True)
class UnverifiedSignature:
    """A well-formed signature with the pinned keys that could have made it. Nothing is verified yet."""

    header: Members
    _protected: bytes
    _value: bytes
    _candidates: Sequence[PublicKey]

    def signer_of(self, encoded_payload: bytes) -> PublicKey | None:
        message, algorithm = self._protected + b"." + encoded_payload, self.header["alg"]
        return next((key for key in self._candidates if is_signed_by(message, self._value, key, algorithm)), None)


def read_signature(protected: str, signature: str, keys: Sequence[PublicKey]) -> UnverifiedSignature:
    header = unverified_header(protected)
    algorithm, kid = header.get("alg"), header.get("kid")
    if not isinstance(algorithm, str):
        raise SignatureError('its protected header has no "alg"')
    if algorithm not in ALGORITHMS:
        raise SignatureError(f"its algorithm {quoted(algorithm, 16)} is not one of {', '.join(ALGORITHMS)}")
    if "crit" in header or "b64" in header:
        raise SignatureError('it uses a JWS extension ("crit" or "b64"), and none is supported')
    if kid is not None and not isinstance(kid, str):
        raise SignatureError('its "kid" is not a string')
    named = [key for key in keys if kid is None or key.kid is None or key.kid == kid]
    if not named:
        pinned = ", ".join(quoted(key.kid or "") for key in keys) or "none"
        raise SignatureError(f"its key {quoted(kid or '')} is not among the trusted keys ({pinned})")
    candidates = [key for key in named if algorithm in key.algorithms]
    if not candidates:
        raise SignatureError(f"it uses {algorithm}, but the trusted key is for {named[0].algorithms[0]}")
    return UnverifiedSignature(header, protected.encode(), _decode(signature, "signature"), candidates)


def sign_detached(payload: bytes, key: PrivateKey, typ: str) -> tuple[str, str]:
    """Return the encoded protected header and signature."""
    protected = _header_naming(key.kid, key.algorithm, typ)
    return protected.decode(), encode_segment(key.sign(protected + b"." + encode_segment(payload))).decode()


def sign_jwt(claims: Members, key: PrivateKey, typ: str, key_header: Members | None = None) -> str:
    """Return the signed JWT. `key_header`, if given, replaces the header's `kid`."""
    if key_header is None:
        protected = _header_naming(key.kid, key.algorithm, typ)
    else:
        protected = encode_segment(msgspec.json.encode({"alg": key.algorithm, "typ": typ, **key_header}))
    message = protected + b"." + encode_segment(msgspec.json.encode(claims))
    return (message + b"." + encode_segment(key.sign(message))).decode()


def verify_jwt(token: str, keys: Sequence[PublicKey]) -> tuple[Members, dict[str, Any], PublicKey]:
    """Return the header, claims and signer of a JWT that one of `keys` signed. No claim is checked here."""
    protected, payload, encoded_signature = _split(token)
    signature = read_signature(protected, encoded_signature, keys)
    if (signer := signature.signer_of(payload.encode())) is None:
        raise SignatureError("its signature does not verify")
    return signature.header, _decode_object(payload, "payload"), signer


def verify_claims(token: str, key: PublicKey, algorithm: str) -> dict[str, Any]:
    """Return the claims of a JWT that `key` signed, if `read_signature` has accepted this very header before."""
    protected, payload, signature = _split(token)
    if not is_signed_by(f"{protected}.{payload}".encode(), _decode(signature, "signature"), key, algorithm):
        raise SignatureError("its signature does not verify")
    return _decode_object(payload, "payload")


def unverified_header(protected: str) -> dict[str, Any]:
    return _decode_object(protected, "protected header")


def unverified_jwt_header(token: str) -> dict[str, Any]:
    return unverified_header(_split(token)[0])


def unverified_claims(token: str) -> dict[str, Any]:
    return _decode_object(_split(token)[1], "payload")


def sign_bytes(message: bytes, key: PrivateKey) -> bytes:
    """Sign raw bytes, for signatures outside JOSE such as those on audit checkpoints."""
    return key.sign(message)


def is_signed_by(message: bytes, signature: bytes, key: PublicKey, algorithm: str) -> bool:
    if algorithm not in key.algorithms:
        return False
    try:
        return JWSRegistry.algorithms[algorithm].verify(message, signature, key._material)
    except (JoseError, ValueError):
        return False


def encode_segment(content: bytes) -> bytes:
    """Return base64url without padding."""
    return b2a_base64(content).translate(_URL_SAFE, b"=\n")


@lru_cache(maxsize=64)
def _header_naming(kid: str, algorithm: str, typ: str) -> bytes:
    return encode_segment(msgspec.json.encode({"alg": algorithm, "typ": typ, "kid": kid}))


def _split(token: str) -> list[str]:
    if len(token) > MAX_JWT_CHARACTERS or token.count(".") != 2 or not token.isascii():
        raise SignatureError("it is not a JWT")
    return token.split(".")


def _decode(segment: str, what: str) -> bytes:
    """Decode a segment. It must be the one spelling of its bytes, so that no token has a second form."""
    try:
        content = a2b_base64((encoded := segment.encode("ascii")).translate(_STANDARD) + b"==")
        if encode_segment(content) == encoded:
            return content
    except ValueError:
        pass
    raise SignatureError(f"its {what} is not base64url")


def _decode_object(segment: str, what: str) -> dict[str, Any]:
    try:
        value = strict_json.loads(_decode(segment, what))
    except strict_json.JsonError:
        value = None
    if not isinstance(value, dict):
        raise SignatureError(f"its {what} is not a JSON object with distinct keys")
    return value
