"""Checkpoints and proofs are written as text, in the C2SP formats for transparency logs.

A checkpoint is a c2sp.org/tlog-checkpoint in a c2sp.org/signed-note, and a proof is a c2sp.org/tlog-proof.
"""

import base64
import hashlib
import re
from collections.abc import Sequence
from typing import NamedTuple

from joserfc.util import urlsafe_b64decode

from a2a_gateway.audit.merkle import leaf_hash, root_from_path
from a2a_gateway.errors import GatewayError
from a2a_gateway.jose.jws import is_signed_by, sign_bytes
from a2a_gateway.jose.keys import PrivateKey, PublicKey

_ED25519 = b"\x01"
_HASH = "[A-Za-z0-9+/]{43}="
_NUMBER = "0|[1-9][0-9]{0,17}"
_NOTE = re.compile(rf"(([^\s+]+)\n({_NUMBER})\n({_HASH})\n(?:.+\n)*)\n((?:\u2014 \S+ \S+\n)+)")
_PROOF_HEADER = "c2sp.org/tlog-proof@v1"
_PROOF = re.compile(rf"{re.escape(_PROOF_HEADER)}\nextra (\S+)\nindex ({_NUMBER})\n((?:{_HASH}\n){{0,64}})\n((?s:.+))")


class CheckpointError(GatewayError):
    """A checkpoint or proof is malformed, or does not verify."""


class AuditCheckpoint(NamedTuple):
    """A checkpoint states the size and the Merkle root of one epoch's audit log."""

    origin: str
    size: int
    root: bytes


def origin_of(epoch: str) -> str:
    return f"a2a-gateway/{epoch}"


def sign_checkpoint(checkpoint: AuditCheckpoint, key: PrivateKey) -> str:
    text = f"{checkpoint.origin}\n{checkpoint.size}\n{_encode(checkpoint.root)}\n"
    signature = _key_id(checkpoint.origin, key.public) + sign_bytes(text.encode(), key)
    return f"{text}\n\u2014 {checkpoint.origin} {_encode(signature)}\n"


def verify_checkpoint(note: str, keys: Sequence[PublicKey]) -> AuditCheckpoint:
    """Return the checkpoint, or raise CheckpointError. Signatures by unknown keys, such as a witness's, are ignored."""
    if (found := _NOTE.fullmatch(_tidy(note))) is None:
        hint = "" if "\u2014" in note else ": its dash (U+2014) is missing, or a code page has garbled it"
        raise CheckpointError(f"it is not a signed checkpoint{hint}")
    text, origin, size, root, lines = found.groups()
    for _, name, encoded in map(str.split, lines.splitlines()):
        signature = _decode(encoded)
        for key in keys:
            if "EdDSA" in key.algorithms and (name, signature[:4]) == (origin, _key_id(origin, key)):
                if not is_signed_by(text.encode(), signature[4:], key, "EdDSA"):
                    raise CheckpointError("the checkpoint was changed after it was signed")
                return AuditCheckpoint(origin, int(size), _decode(root))
    raise CheckpointError("the checkpoint is not signed by the audit key")


def verifier_key(origin: str, key: PublicKey) -> str:
    """Return the key in the form that other tools for transparency logs take."""
    return f"{origin}+{_key_id(origin, key).hex()}+{_encode(_ED25519 + _raw(key))}"


def write_proof(leaf: bytes, index: int, path: Sequence[bytes], note: str) -> str:
    lines = [_PROOF_HEADER, f"extra {_encode(leaf)}", f"index {index}", *map(_encode, path)]
    return "\n".join(lines) + "\n\n" + note


def verify_proof(proof: str, keys: Sequence[PublicKey]) -> tuple[bytes, int, AuditCheckpoint]:
    """Return the record that the proof carries, its index, and the signed checkpoint that covers it."""
    if (found := _PROOF.fullmatch(_tidy(proof))) is None:
        raise CheckpointError("it is not a proof from `audit prove`")
    leaf, index, checkpoint = _decode(found[1]), int(found[2]), verify_checkpoint(found[4], keys)
    try:
        root = root_from_path(leaf_hash(leaf), index, checkpoint.size, list(map(_decode, found[3].split())))
    except ValueError:
        root = None
    if root != checkpoint.root:
        raise CheckpointError("the record is not in the log that the checkpoint describes")
    return leaf, index, checkpoint


def _tidy(text: str) -> str:
    """Undo what saving or pasting does to line ends. The signature decides whether that was the only change."""
    return "\n".join(line.strip() for line in text.strip().splitlines()) + "\n"


def _raw(key: PublicKey) -> bytes:
    return urlsafe_b64decode(key.as_jwk()["x"].encode())


def _key_id(name: str, key: PublicKey) -> bytes:
    return hashlib.sha256(name.encode() + b"\n" + _ED25519 + _raw(key)).digest()[:4]


def _encode(content: bytes) -> str:
    return base64.b64encode(content).decode()


def _decode(text: str) -> bytes:
    try:
        return base64.b64decode(text, validate=True)
    except ValueError:
        raise CheckpointError("a part of it is not base64") from None
