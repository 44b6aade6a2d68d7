"""JWS (RFC 7515) against pinned keys only. `jku`, `jwk`, `x5u` and `x5c` are never looked at."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
from joserfc.errors import JoseError
from joserfc.jws import JWSRegistry
from joserfc.util import urlsafe_b64decode, urlsafe_b64encode

from a2a_gateway._lib import strict_json
from a2a_gateway._lib.text import quoted
from a2a_gateway.jose.keys import ALGORITHMS, PrivateKey, PublicKey

MAX_JWT_CHARACTERS = 16 * 1024  # Room for a header that carries a certificate chain.


class SignatureError(ValueError):
    pass


@dataclass(frozen=True)
class UnverifiedSignature:
    """A well-formed signature with the pinned keys that could have made it. Nothing is verified yet."""

    header: Mapping[str, Any]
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


def sign_detached(
    payload: bytes, key: PrivateKey, typ: str, naming: Mapping[str, Any] | None = None
) -> tuple[str, str]:
    """The encoded protected header and the encoded signature. `naming` takes the place of the key's `kid`."""
    header = {"alg": key.algorithm, "typ": typ, **({"kid": key.kid} if naming is None else naming)}
    protected = urlsafe_b64encode(msgspec.json.encode(header))
    signature = sign_bytes(protected + b"." + urlsafe_b64encode(payload), key)
    return protected.decode(), urlsafe_b64encode(signature).decode()


def sign_jwt(claims: Mapping[str, Any], key: PrivateKey, typ: str, naming: Mapping[str, Any] | None = None) -> str:
    payload = msgspec.json.encode(claims)
    protected, signature = sign_detached(payload, key, typ, naming)
    return f"{protected}.{urlsafe_b64encode(payload).decode()}.{signature}"


def verify_jwt(token: str, keys: Sequence[PublicKey]) -> tuple[Mapping[str, Any], dict[str, Any], PublicKey]:
    """The header, claims and signer of a JWT that one of `keys` signed. No claim is checked here."""
    protected, payload, encoded_signature = _split(token)
    signature = read_signature(protected, encoded_signature, keys)
    if (signer := signature.signer_of(payload.encode())) is None:
        raise SignatureError("its signature does not verify")
    return signature.header, _decode_object(payload, "payload"), signer


def unverified_header(protected: str) -> dict[str, Any]:
    return _decode_object(protected, "protected header")


def unverified_jwt_header(token: str) -> dict[str, Any]:
    return unverified_header(_split(token)[0])


def unverified_claims(token: str) -> dict[str, Any]:
    return _decode_object(_split(token)[1], "payload")


def sign_bytes(message: bytes, key: PrivateKey) -> bytes:
    """For signatures outside JOSE, such as those on audit checkpoints."""
    return JWSRegistry.algorithms[key.algorithm].sign(message, key._material)


def is_signed_by(message: bytes, signature: bytes, key: PublicKey, algorithm: str) -> bool:
    try:
        return algorithm in key.algorithms and JWSRegistry.algorithms[algorithm].verify(
            message, signature, key._material
        )
    except (JoseError, ValueError):
        return False


def _split(token: str) -> list[str]:
    if len(token) > MAX_JWT_CHARACTERS or token.count(".") != 2 or not token.isascii():
        raise SignatureError("it is not a JWT")
    return token.split(".")


def _decode(segment: str, what: str) -> bytes:
    try:
        return urlsafe_b64decode(segment.encode("ascii"))
    except ValueError:
        raise SignatureError(f"its {what} is not base64url") from None


def _decode_object(segment: str, what: str) -> dict[str, Any]:
    try:
        value = strict_json.loads(_decode(segment, what))
    except strict_json.JsonError:
        value = None
    if not isinstance(value, dict):
        raise SignatureError(f"its {what} is not a JSON object with distinct keys")
    return value
