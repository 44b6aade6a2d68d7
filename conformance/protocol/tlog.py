"""These functions read C2SP checkpoints and inclusion proofs, and compute the roots of RFC 6962 Merkle trees."""

import base64
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from conformance.errors import CheckFailed, FeatureAbsent
from conformance.protocol.jose import base64url, is_signed_by
from conformance.protocol.json_values import Json

_KEY_ID_BYTES = 4


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint is a log's signed statement of its size and root hash."""

    origin: str
    size: int
    root: bytes


def jwk_of(verifier_key: str) -> Json:
    """Convert a signed note's verifier key, NAME+ID+KEY, to a JWK. Raise ValueError if it is malformed."""
    return {"kty": "OKP", "crv": "Ed25519", "x": base64url(base64.b64decode(verifier_key.split("+", 2)[-1])[1:])}


def verify_checkpoint(note: str, keys: Sequence[Json]) -> Checkpoint:
    text, _, lines = note.partition("\n\n")
    try:
        origin, size, root, *_ = text.split("\n")
        checkpoint = Checkpoint(origin, int(size), base64.b64decode(root))
        signatures = [base64.b64decode(line.split()[-1])[_KEY_ID_BYTES:] for line in lines.strip().split("\n")]
        signed = f"{text}\n".encode()
    except (ValueError, IndexError):
        raise FeatureAbsent("what was printed is not a signed C2SP checkpoint") from None
    if not any(is_signed_by(key, "EdDSA", signed, signature) for key in keys for signature in signatures):
        raise CheckFailed("the checkpoint is not signed by the log's key")
    return checkpoint


def read_proof(proof: str) -> tuple[bytes, int, list[bytes], str]:
    """Return the record in a proof's `extra` line, the record's index and path, and the signed checkpoint."""
    head, _, note = proof.partition("\n\n")
    try:
        _, extra, index, *path = head.split("\n")
        record = base64.b64decode(extra.removeprefix("extra "))
        return record, int(index.removeprefix("index ")), [base64.b64decode(each) for each in path], note
    except ValueError:
        raise FeatureAbsent("what was printed is not a C2SP proof with the record in its extra line") from None


def root_of(records: Sequence[bytes]) -> bytes:
    if len(records) < 2:
        return hashlib.sha256(b"".join(b"\0" + each for each in records)).digest()
    half = _left_size(len(records))
    return _parent(root_of(records[:half]), root_of(records[half:]))


def root_by_path(record: bytes, index: int, size: int, path: Sequence[bytes]) -> bytes:
    """Return the root that an inclusion path leads to, or empty bytes if the path does not fit the index and size."""
    if size == 1 or not path:
        return root_of([record]) if (index, size, len(path)) == (0, 1, 0) else b""
    half = _left_size(size)
    if index < half:
        return (left := root_by_path(record, index, half, path[:-1])) and _parent(left, path[-1])
    return (right := root_by_path(record, index - half, size - half, path[:-1])) and _parent(path[-1], right)


def _left_size(size: int) -> int:
    return 1 << ((size - 1).bit_length() - 1)


def _parent(left: bytes, right: bytes) -> bytes:
    return hashlib.sha256(b"\1" + left + right).digest()
