"""Public and private keys, read from JWKS, JWK or PEM. Each key is tied to the algorithms that fit it."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from cryptography import x509
from cryptography.exceptions import InternalError, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature
from joserfc.errors import JoseError
from joserfc.jwk import ECKey, OKPKey, RSAKey
from joserfc.jws import JWSRegistry

from a2a_gateway._lib import strict_json
from a2a_gateway._lib.text import decode_text, quoted
from a2a_gateway.errors import GatewayError
from a2a_gateway.jose.pem import PemBlock, read_blocks

KeyMaterial = ECKey | RSAKey | OKPKey

PURPOSE_MEMBER = "a2a_gateway_purpose"
_MIN_RSA_BITS = 2048  # RFC 7518 §3.3
# A key signs with its first algorithm. "EdDSA" is the name that the A2A SDKs understand.
_ALGORITHMS = {
    "P-256": ("ES256",),
    "P-384": ("ES384",),
    "P-521": ("ES512",),
    "RSA": ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512"),
    "Ed25519": ("EdDSA", "Ed25519"),
}
ALGORITHMS = tuple(name for names in _ALGORITHMS.values() for name in names)
_SUPPORTED = "use an EC P-256, P-384 or P-521 key, an RSA key or an Ed25519 key"
_KEY_CLASSES: dict[str, type[KeyMaterial]] = {"EC": ECKey, "RSA": RSAKey, "OKP": OKPKey}
_PUBLIC_MEMBERS = ("kty", "crv", "x", "y", "n", "e")
_PRIVATE_MEMBERS = ("d", "p", "q", "dp", "dq", "qi")
_MAX_UNTRUSTED_CHARACTERS = {"n": 684, "e": 6}  # 4096 bits and 32, in base64.
_SVID_USE = "jwt-svid"
_MAX_SKIPPED_KEYS_NAMED = 5  # A warning stays short, however many keys a set has.


class KeyFormatError(GatewayError):
    """A key cannot be read, or is not one that the gateway accepts."""


class _UnusableKey(KeyFormatError):
    """A well-formed key that cannot verify signatures here. A key set may contain one beside usable keys."""


class _KeyForAnotherUse(_UnusableKey):
    """A key that its owner did not publish for signatures, such as an encryption key."""


@dataclass(frozen=True)
class PublicKey:
    """A key that verifies signatures. A key without a `kid`, as from PEM, is tried for any signature."""

    kid: str | None
    algorithms: tuple[str, ...]
    thumbprint: str
    _material: KeyMaterial = field(repr=False, compare=False)
    expires_at: float | None = None
    """The expiry from a certificate or a JWK's `exp`. The caller checks it, since this package has no clock."""
    purpose: str | None = None
    """What the key is for, if it comes from the gateway's own JWKS."""

    @property
    def names(self) -> tuple[str, ...]:
        """The ids by which a lock can name this key."""
        return (self.thumbprint,) if self.kid in (None, self.thumbprint) else (self.thumbprint, str(self.kid))

    def as_jwk(self) -> dict[str, Any]:
        exported = self._material.as_dict(private=False)
        jwk: dict[str, Any] = {name: exported[name] for name in _PUBLIC_MEMBERS if name in exported}
        if self.kid is not None:
            jwk["kid"] = self.kid
        if len(self.algorithms) == 1:
            jwk["alg"] = self.algorithms[0]
        return jwk | {"use": "sig"}


@dataclass(frozen=True)
class PrivateKey:
    """A key that signs."""

    kid: str
    algorithm: str
    public: PublicKey
    _material: KeyMaterial = field(repr=False, compare=False)

    @cached_property
    def sign(self) -> Callable[[bytes], bytes]:
        """The function that signs a message, and returns the signature in the form that JWS uses."""
        model = JWSRegistry.algorithms[self.algorithm]
        if not (isinstance(self._material, ECKey) and (native := self._material.private_key)):
            return partial(model.sign, key=self._material)
        # Every call's upstream token is signed, and joserfc would prepare the key again for each.
        scheme, size = ec.ECDSA(model.hash_alg()), (native.key_size + 7) // 8  # type: ignore[attr-defined]

        def sign(message: bytes) -> bytes:
            r, s = decode_dss_signature(native.sign(message, scheme))
            return r.to_bytes(size) + s.to_bytes(size)  # RFC 7518 §3.4

        return sign


class KeySet(list[PublicKey]):
    """The usable keys of a file or a JWKS, with the reasons for which its other keys were skipped."""

    def __init__(self, keys: Iterable[PublicKey] = (), skipped: Iterable[tuple[str, KeyFormatError]] = ()) -> None:
        super().__init__(keys)
        self.skipped = list(skipped)

    def warnings(self, *, only_faults: bool = False) -> list[str]:
        """Describe the skipped keys. A key that was published for another use is not a fault."""
        found = [each for each in self.skipped if not (only_faults and isinstance(each[1], _KeyForAnotherUse))]
        named = [f"{name} is skipped: {error}" for name, error in found[:_MAX_SKIPPED_KEYS_NAMED]]
        return named + ([f"{len(found) - len(named)} more keys are skipped"] if len(found) > len(named) else [])


def load_key_set(content: bytes | str) -> KeySet:
    """Read keys that another party publishes. A damaged key is skipped, and the others work (RFC 7517 §5)."""
    found = _read(content, skip=KeyFormatError)
    return KeySet(map(_public_half, found), found.skipped)


def load_public_keys(content: bytes | str) -> list[PublicKey]:
    """Read a JWKS, a JWK, or PEM keys and certificates. Of a private key, only the public half is kept."""
    return [_public_half(key) for key in _read(content)]


def load_untrusted_key(jwk: Any) -> PublicKey:
    """Read a JWK that a caller sent. Only its public members are used, so the caller cannot choose its id."""
    if not isinstance(jwk, dict) or any(name in jwk for name in (*_PRIVATE_MEMBERS, "k")):
        raise KeyFormatError("it is not a public JWK")
    if any(len(str(jwk.get(name, ""))) > most for name, most in _MAX_UNTRUSTED_CHARACTERS.items()):
        raise KeyFormatError("verifying with it would be slow")
    return _from_jwk({name: jwk[name] for name in _PUBLIC_MEMBERS if name in jwk})


def keys_for(purpose: str, keys: Iterable[PublicKey]) -> list[PublicKey]:
    """Return the keys for one purpose. The gateway's JWKS has all of them, and a leaked key must not serve another."""
    return [key for key in keys if key.purpose in (None, purpose)]


def contains_private_key(content: bytes | str) -> bool:
    text = decode_text(content)
    return "PRIVATE KEY-----" in text or re.search(r"""["'][dk]["']\s*:""", text) is not None


def load_private_key(content: bytes | str, *, kid: str | None = None, algorithm: str | None = None) -> PrivateKey:
    """Read the one private key of a JWKS, JWK or PEM. Its id defaults to its RFC 7638 thumbprint."""
    keys = [key for key in _read(content) if key._material.is_private]
    if len(keys) > 1 and kid is not None:
        keys = [key for key in keys if key.kid == kid]
        if not keys:
            raise KeyFormatError(f"none of its private keys has the kid {quoted(kid)}")
    if not keys:
        raise KeyFormatError("it holds only public keys, and signing needs a private one")
    if len(keys) > 1:
        raise KeyFormatError(f"it holds {len(keys)} private keys; choose one by its kid")
    key = keys[0]
    if algorithm is not None and algorithm not in key.algorithms:
        raise KeyFormatError(f"this key signs with {' or '.join(key.algorithms)}, not {quoted(algorithm)}")
    kid = kid or key.kid or key.thumbprint
    public = _public_half(PublicKey(kid, key.algorithms, key.thumbprint, key._material))
    return PrivateKey(kid, algorithm or key.algorithms[0], public, key._material)


def generate_pem(curve: str = "P-256") -> bytes:
    key = OKPKey.generate_key("Ed25519") if curve == "Ed25519" else ECKey.generate_key(curve)
    return key.as_pem(private=True)


def _public_half(key: PublicKey) -> PublicKey:
    return replace(_from_jwk(key.as_jwk()), expires_at=key.expires_at) if key._material.is_private else key


def _read(content: bytes | str, skip: type[KeyFormatError] = _UnusableKey) -> KeySet:
    try:
        text = decode_text(content).strip()
    except ValueError as error:
        raise KeyFormatError(f"{error} (a DER or PKCS #12 key must be converted to PEM)") from None
    if not text:
        raise KeyFormatError("it is empty")
    if not text.startswith(("{", "[")):
        return KeySet(_read_pem(text))
    try:
        document = strict_json.loads(text)
    except strict_json.JsonError as error:
        raise KeyFormatError(f"it is not valid JSON: {error}") from None
    members = document.get("keys", [document]) if isinstance(document, dict) else document
    if not isinstance(members, list) or not members:
        raise KeyFormatError('its "keys" must be a list with at least one key')
    return _read_jwks(members, skip)


def _read_jwks(members: list[Any], skip: type[KeyFormatError]) -> KeySet:
    # In a SPIFFE bundle, only the keys that are marked for JWT-SVIDs may verify one (JWT-SVID §6.2).
    is_bundle = any(isinstance(each, dict) and each.get("use") in (_SVID_USE, "x509-svid") for each in members)
    keys: dict[PublicKey, int] = {}
    skipped: list[tuple[str, KeyFormatError]] = []
    for number, member in enumerate(members, 1):
        kid = member.get("kid") if isinstance(member, dict) else None
        name = f"key {number}" + (f" ({quoted(kid)})" if isinstance(kid, str) else "")
        try:
            key = _from_jwk(member, _SVID_USE if is_bundle else "sig")
        except skip as error:
            skipped.append((name, error))
            continue
        # A private key equals its public half, and must not be dropped as its copy.
        if key in keys and not key._material.is_private:
            skipped.append((name, KeyFormatError(f"it repeats key {keys[key]}")))
        else:
            keys.pop(key, None)
            keys[key] = number
    if not keys:
        raise KeyFormatError(str(skipped[0][1]))
    return KeySet(keys, skipped)


def _read_pem(text: str) -> list[PublicKey]:
    try:
        blocks = [block for block in read_blocks(text) if block.label != "EC PARAMETERS"]
    except ValueError as error:
        raise KeyFormatError(str(error)) from None
    if not blocks:
        raise KeyFormatError("it is not a JWKS, a JWK, or PEM with whole BEGIN and END lines")
    # In a chain, the certificates after the first are its issuers, whose keys nobody meant to pin.
    issuers = set([number for number, block in enumerate(blocks) if block.label == "CERTIFICATE"][1:])
    return [_from_pem(block) for number, block in enumerate(blocks) if number not in issuers]


def _from_pem(block: PemBlock) -> PublicKey:
    if block.is_encrypted:
        raise KeyFormatError("the key is encrypted; decrypt it with: openssl pkey -in FILE -out PLAIN.pem")
    label, pem = block.label, block.encode()
    native: Any
    expires_at = None
    try:
        if label == "CERTIFICATE":
            certificate = x509.load_pem_x509_certificate(pem)
            native, expires_at = certificate.public_key(), certificate.not_valid_after_utc.timestamp()
        elif "PRIVATE" in label:
            native = serialization.load_pem_private_key(pem, password=None)
        else:
            native = serialization.load_pem_public_key(pem)
    except (ValueError, TypeError, UnsupportedAlgorithm, InternalError, x509.InvalidVersion):
        raise KeyFormatError(f"its {label} block is damaged or of an unknown kind") from None
    return replace(_from_native(native, native.public_key() if "PRIVATE" in label else native), expires_at=expires_at)


def _from_native(native: Any, public: Any) -> PublicKey:
    if isinstance(public, ec.EllipticCurvePublicKey) and public.curve.name in ("secp256r1", "secp384r1", "secp521r1"):
        return _with_algorithms(ECKey(native, native))
    if isinstance(public, ed25519.Ed25519PublicKey):
        return _with_algorithms(OKPKey(native, native))
    if isinstance(public, rsa.RSAPublicKey):
        return _with_algorithms(RSAKey(native, native))
    raise KeyFormatError(f"this kind of key is not supported; {_SUPPORTED}")


def _from_jwk(jwk: Any, use: str = "sig") -> PublicKey:
    if not isinstance(jwk, dict) or not isinstance(jwk.get("kty"), str):
        raise KeyFormatError('it is not a JWKS or a JWK: a key has no "kty"')
    if not all(isinstance(jwk.get(name, ""), str) for name in ("kid", "alg", "crv", "use")):
        raise KeyFormatError('a key\'s "kid", "alg", "crv" and "use" must be strings')
    operations = jwk.get("key_ops", ["verify"])
    if isinstance(operations, str):
        raise _UnusableKey('the key\'s "key_ops" is not a list; if PowerShell wrote it, use ConvertTo-Json -Depth 100')
    if not (isinstance(operations, list) and ("verify" in operations or "sign" in operations)):
        raise _KeyForAnotherUse('the key\'s "key_ops" says that it is not for signatures')
    if jwk.get("use", "sig") != use:
        wanted = "JWT-SVIDs" if use == _SVID_USE else "signatures"
        raise _KeyForAnotherUse(f'the key\'s "use" says that it is not for {wanted}')
    if "x5c" in jwk and not ("n" in jwk or "x" in jwk):
        raise KeyFormatError('the key has only a certificate ("x5c"), and lacks its own public members')
    family = "RSA" if jwk["kty"] == "RSA" else jwk.get("crv")
    if jwk["kty"] not in _KEY_CLASSES or family not in _ALGORITHMS:
        kind = " with the curve ".join(quoted(jwk[name]) for name in ("kty", "crv") if name in jwk)
        raise _UnusableKey(f"keys of type {kind} are not supported; {_SUPPORTED}")
    if "alg" in jwk and jwk["alg"] not in _ALGORITHMS[family]:
        fitting = " or ".join(_ALGORITHMS[family])
        raise _UnusableKey(f"the key names the algorithm {quoted(jwk['alg'])}; it can be used with {fitting}")
    purpose = str(jwk[PURPOSE_MEMBER]) if PURPOSE_MEMBER in jwk else None
    members = {name: jwk[name] for name in _PUBLIC_MEMBERS + _PRIVATE_MEMBERS if name in jwk}
    key_class = _KEY_CLASSES[jwk["kty"]]
    try:
        # Not `import_key`, which only warns of a short RSA key.
        key_class.validate_dict_key(members)
        material = key_class(key_class.binding.import_from_dict(members), members)
    except (JoseError, ValueError, TypeError, KeyError):
        raise KeyFormatError(f"its {family} key is incomplete or damaged") from None
    # An Ed25519 key is built from "d" alone, so nothing else would notice an "x" that is another key's.
    if isinstance(material, OKPKey) and material.is_private and not _halves_match(material):
        raise KeyFormatError('its Ed25519 key is damaged: "x" is not the public half of "d"')
    return replace(_with_algorithms(material, jwk.get("kid"), jwk.get("alg")), expires_at=_expiry(jwk), purpose=purpose)


def _halves_match(key: OKPKey) -> bool:
    return OKPKey(key.public_key, key.public_key).thumbprint() == key.thumbprint()


def _expiry(jwk: dict[str, Any]) -> float | None:
    expires_at = jwk.get("exp")
    if expires_at is not None and not (type(expires_at) in (int, float) and 0 <= expires_at < 2**53):
        raise KeyFormatError('a key\'s "exp" must be a number of seconds since 1970')
    return expires_at


def _with_algorithms(material: KeyMaterial, kid: str | None = None, algorithm: str | None = None) -> PublicKey:
    if not isinstance(material, RSAKey):
        return PublicKey(kid, _ALGORITHMS[material.curve_name], material.thumbprint(), material)
    if (bits := material.public_key.key_size) < _MIN_RSA_BITS:
        raise _UnusableKey(f"the RSA key has {bits} bits; at least {_MIN_RSA_BITS} are needed")
    return PublicKey(kid, (algorithm,) if algorithm else _ALGORITHMS["RSA"], material.thumbprint(), material)
