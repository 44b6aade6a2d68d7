"""Reading C2SP checkpoints and proofs, and RFC 6962's tree."""

import base64
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from conformance.kit.answer import Json
from conformance.kit.jose import encoded, is_signed_by
from conformance.outcomes import Failed

_KEY_ID_BYTES = 4


@dataclass(frozen=True)
class Checkpoint:
    origin: str
    size: int
    root: bytes


def jwk_of(verifier_key: str) -> Json:
    """From a signed note's NAME+ID+KEY. Raises ValueError."""
    return {"kty": "OKP", "crv": "Ed25519", "x": encoded(base64.b64decode(verifier_key.split("+", 2)[-1])[1:])}


def verify_checkpoint(note: str, keys: Sequence[Json]) -> Checkpoint:
    text, _, lines = note.partition("\n\n")
    try:
        origin, size, root, *_ = text.split("\n")
        checkpoint = Checkpoint(origin, int(size), base64.b64decode(root))
        signatures = [base64.b64decode(line.split()[-1])[_KEY_ID_BYTES:] for line in lines.strip().split("\n")]
        signed = f"{text}\n".encode()
    except (ValueError, IndexError):
        raise Failed("what was printed is not a signed C2SP checkpoint") from None
    if not any(is_signed_by(key, "EdDSA", signed, signature) for key in keys for signature in signatures):
        raise Failed("the checkpoint is not signed by the log's key")
    return checkpoint


def read_proof(proof: str) -> tuple[bytes, int, list[bytes], str]:
    """The record in its `extra` line, that record's index and path, and the checkpoint."""
    head, _, note = proof.partition("\n\n")
    try:
        _, extra, index, *path = head.split("\n")
        record = base64.b64decode(extra.removeprefix("extra "))
        return record, int(index.removeprefix("index ")), [base64.b64decode(each) for each in path], note
    except ValueError:
        raise Failed("what was printed is not a C2SP proof with the record in its extra line") from None


def root_of(records: Sequence[bytes]) -> bytes:
    if len(records) < 2:
        return hashlib.sha256(b"".join(b"\0" + each for each in records)).digest()
    half = _left_size(len(records))
    return _parent(root_of(records[:half]), root_of(records[half:]))


def root_by_path(record: bytes, index: int, size: int, path: Sequence[bytes]) -> bytes:
    """Empty if the path does not fit the index and the size."""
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
