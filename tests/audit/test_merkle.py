import hashlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from a2a_gateway.audit.merkle import TILE_LEAVES, MerkleFrontier, inclusion_path, leaf_hash, root_from_path, root_of
from a2a_gateway.audit.signed_notes import AuditCheckpoint, CheckpointError, sign_checkpoint, verify_checkpoint
from a2a_gateway.jose.keys import generate_pem, load_private_key

LEAVES = [str(number).encode() for number in range(2 * TILE_LEAVES + 9)]
HASHES = list(map(leaf_hash, LEAVES))


def tree_hash(leaves):
    """RFC 6962 §2.1, as it is defined there."""
    if len(leaves) <= 1:
        return hashlib.sha256(b"\x00" + leaves[0] if leaves else b"").digest()
    split = max(2**power for power in range(20) if 2**power < len(leaves))
    return hashlib.sha256(b"\x01" + tree_hash(leaves[:split]) + tree_hash(leaves[split:])).digest()


def test_the_root_and_the_tiles_are_the_rfcs_at_every_size():
    frontier, tiles = MerkleFrontier(), []
    for size, node in enumerate(HASHES):
        assert frontier.root == tree_hash(LEAVES[:size])
        tiles.append(frontier.append(node))
    assert list(filter(None, tiles)) == [tree_hash(LEAVES[:TILE_LEAVES]), tree_hash(LEAVES[TILE_LEAVES:-9])]


@given(st.integers(1, 70), st.data())
def test_a_path_proves_its_own_leaf_at_its_own_index_only(size, data):
    index, other = data.draw(st.integers(0, size - 1)), data.draw(st.integers(-1, size))
    path, root = inclusion_path(HASHES.__getitem__, range(size), index), root_of(HASHES[:size])
    assert root_from_path(HASHES[index], index, size, path) == root
    assert root_from_path(HASHES[size], index, size, path) != root
    with pytest.raises(ValueError, match="does not fit"):
        root_from_path(HASHES[index], index, size, [root, *path])
    try:
        assert (root_from_path(HASHES[index], other, size, path) == root) == (other == index)
    except ValueError:
        assert other != index


def test_a_checkpoint_verifies_under_its_key_alone_whoever_else_signed_it():
    key, stranger = (load_private_key(generate_pem("Ed25519")) for _ in range(2))
    checkpoint = AuditCheckpoint("a2a-gateway/abc", 12, HASHES[0])
    note, forged = sign_checkpoint(checkpoint, key), sign_checkpoint(checkpoint, stranger)
    cosigned = forged + note.rpartition("\n\n")[2]
    assert verify_checkpoint(cosigned.replace("\n", "\r\n").rstrip(), [key.public]) == checkpoint
    for bad, complaint in ((forged, "not signed by"), (note.replace("\n12\n", "\n11\n"), "changed"), ("", "not a")):
        with pytest.raises(CheckpointError, match=complaint):
            verify_checkpoint(bad, [key.public])
