"""DPoP proofs (RFC 9449): making them, verifying them, and the server's nonces."""

import hashlib
import hmac
import re
import secrets
from collections.abc import Callable, Sequence
from typing import Annotated
from urllib.parse import unquote, urlsplit

import msgspec

from a2a_gateway._lib.cache import LruCache, cache_key
from a2a_gateway.config.urls import checked_url, origin
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.jose.jws import (
    SignatureError,
    encode_segment,
    read_signature,
    sign_jwt,
    unverified_jwt_header,
    verify_claims,
)
from a2a_gateway.jose.keys import KeyFormatError, PrivateKey, PublicKey, load_untrusted_key

NONCE_HEADER = "DPoP-Nonce"
_TYPE = "dpop+jwt"
_NONCE_SECONDS = 300
_NONCE = re.compile(r"([0-9]{1,12})_(-?[0-9]{1,12})_[0-9a-f]{32}")
_STEP_BACK_SECONDS = 2


class _ProofHeader(msgspec.Struct, frozen=True):
    """A well-formed header of a proof. A client's proofs all have the same one."""

    key: PublicKey
    algorithm: str
    has_proof_type: bool


_headers: LruCache[bytes, _ProofHeader] = LruCache(4096)


class _ProofClaims(msgspec.Struct):
    jti: Annotated[str, msgspec.Meta(min_length=1, max_length=256)]
    htm: str
    htu: str
    iat: Annotated[float, msgspec.Meta(ge=0, le=2**53)]
    ath: str | None = None
    nonce: str | None = None


class DpopProof(msgspec.Struct, frozen=True):
    """A DPoP proof whose signature and claims are verified. Its nonce and `jti` are not checked yet."""

    jkt: str
    jti: str
    nonce: str | None
    good_until: float


def verify_proof(proofs: Sequence[str], method: str, url: str, token: str | None, now: float, window: int) -> DpopProof:
    """Verify a request's DPoP header (§4.3). The caller checks the nonce and replay, which need state.

    `window` is how many seconds the proof's `iat` may differ from `now`.
    """
    if len(proofs) != 1:
        raise invalid_proof("Send one DPoP header.")
    try:
        header = _header_of(proofs[0])
        claims = msgspec.convert(verify_claims(proofs[0], header.key, header.algorithm), _ProofClaims)
    except (SignatureError, KeyFormatError):
        raise invalid_proof("The DPoP proof is not a JWT signed by the public key in its header.") from None
    except msgspec.ValidationError:
        raise invalid_proof("The DPoP proof needs a jti, htm, htu and iat.") from None
    if not header.has_proof_type:
        raise invalid_proof(f"The DPoP proof's typ must be {_TYPE}.")
    if claims.htm != method or not _matches_url(claims.htu, url):
        raise invalid_proof("The DPoP proof is for another method or URL. Its htu starts with the public URL.")
    if abs(claims.iat - now) > window:
        raise invalid_proof(f"The DPoP proof's iat is further from now than the limit proof_seconds ({window}).")
    if token is not None and claims.ath != _hash_of(token):
        raise invalid_proof("The DPoP proof's ath is not the hash of the access token.")
    return DpopProof(header.key.thumbprint, claims.jti, claims.nonce, claims.iat + window)


def make_proof(key: PrivateKey, method: str, url: str, token: str | None, nonce: str | None, now: float) -> str:
    claims = {"jti": secrets.token_hex(16), "htm": method, "htu": url.partition("?")[0], "iat": int(now)}
    optional = {name: value for name, value in (("ath", token and _hash_of(token)), ("nonce", nonce)) if value}
    return sign_jwt(claims | optional, key, _TYPE, {"jwk": key.public.as_jwk()})


class DpopNonces:
    """The server's nonces. Each is valid in its period and the next, on every replica that has the secret.

    No nonce outlives the secret, so no proof does, and used proofs need not be kept on disk.
    """

    def __init__(self, secret: Callable[[], bytes]) -> None:
        self._secret = secret

    def current(self, now: float, ahead: float) -> str:
        """Return the nonce. `ahead` is the lead of the gateway's clock, `now`, over the one that times proofs."""
        return self._nonce(int(now // _NONCE_SECONDS), round(ahead))

    def require(self, proof: DpopProof, now: float, ahead: float) -> float:
        """Return until when, by the gateway's clock, the proof must be remembered as used. Raises Refusal.

        A step back of the system's clock ends the nonces, since it could make a forgotten proof valid again.
        """
        if stated := _NONCE.fullmatch(proof.nonce or ""):
            period, first_ahead = int(stated[1]), int(stated[2])
            ends_at, most_ahead = (period + 2) * _NONCE_SECONDS, first_ahead + _STEP_BACK_SECONDS
            is_ours = hmac.compare_digest(stated[0], self._nonce(period, first_ahead))
            if is_ours and now < ends_at and ahead < most_ahead:
                return min(proof.good_until + most_ahead, ends_at)
        message = f"Put the value of the {NONCE_HEADER} header into a new proof, as its nonce."
        raise Refusal(Reason.NONCE_REQUIRED, message, cause="its proof has no current nonce")

    def _nonce(self, period: int, ahead: int) -> str:
        stated = f"{period}_{ahead}"
        return f"{stated}_{hmac.digest(self._secret(), f'nonce {stated}'.encode(), 'sha256')[:16].hex()}"


def invalid_proof(message: str) -> Refusal:
    return Refusal(Reason.INVALID_PROOF, message, cause=message)


def _header_of(proof: str) -> _ProofHeader:
    """Return a proof's header. It is cached, since importing a key costs as much as verifying with it."""
    protected = proof.partition(".")[0]
    if known := _headers.get(name := cache_key(protected.encode(errors="surrogatepass"))):
        return known
    key = load_untrusted_key(unverified_jwt_header(proof).get("jwk"))
    header = read_signature(protected, "", [key]).header
    return _headers.put(name, _ProofHeader(key, header["alg"], header.get("typ") == _TYPE))


def _matches_url(claimed: str, url: str) -> bool:
    return claimed == url or _normalised(claimed) == (_normalised(url) or url)


def _hash_of(token: str) -> str:
    return encode_segment(hashlib.sha256(token.encode()).digest()).decode()


def _normalised(url: str) -> str | None:
    """Normalise a URL as in RFC 3986 §6.2.2 and §6.2.3, without its query. Return None if it is not valid."""

    def plain(escape: re.Match[str]) -> str:
        character = unquote(escape[0])
        return character if re.fullmatch(r"[A-Za-z0-9._~-]", character) else escape[0].upper()

    try:
        base = checked_url(re.split("[?#]", url)[0])
    except ValueError:
        return None
    return origin(base) + re.sub("%[0-9A-Fa-f]{2}", plain, urlsplit(base).path or "/")
