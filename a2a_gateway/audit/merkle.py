"""The Merkle tree of RFC 6962 §2.1, over SHA-256."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

HASH_BYTES = 32
# The hash of each run of this many leaves is stored, so that a proof reads at most two runs of them.
TILE_LEAVES = 256


def leaf_hash(leaf: bytes) -> bytes:
    return hashlib.sha256(b"\x00" + leaf).digest()


def _node_hash(left: bytes, right: bytes) -> bytes:
    return hashlib.sha256(b"\x01" + left + right).digest()


@dataclass
class MerkleFrontier:
    """A frontier is the roots of a tree's complete subtrees, largest first, which is all that appending needs."""

    size: int = 0
    peaks: list[bytes] = field(default_factory=list)

    @classmethod
    def of_tiles(cls, tiles: Iterable[bytes]) -> "MerkleFrontier":
        above = cls()
        for tile in tiles:
            above.append(tile)
        return cls(above.size * TILE_LEAVES, above.peaks)

    def append(self, node: bytes) -> bytes | None:
        """Add a leaf's hash, and return the hash of the tile that it completes, if it completes one."""
        self.size += 1
        tile, width = None, 2
        while self.size % width == 0:
            node = _node_hash(self.peaks.pop(), node)
            tile = node if width == TILE_LEAVES else tile
            width *= 2
        self.peaks.append(node)
        return tile

    @property
    def root(self) -> bytes:
        if not self.peaks:
            return hashlib.sha256().digest()
        root = self.peaks[-1]
        for peak in reversed(self.peaks[:-1]):
            root = _node_hash(peak, root)
        return root


def root_of(hashes: Iterable[bytes]) -> bytes:
    frontier = MerkleFrontier()
    for node in hashes:
        frontier.append(node)
    return frontier.root


def inclusion_path(node_at: Callable[[int], bytes], nodes: range, index: int) -> list[bytes]:
    """Return the siblings on the way up from node `index`, in the tree over `nodes` (§2.1.1)."""
    if len(nodes) <= 1:
        return []
    left, right = nodes[: _split(len(nodes))], nodes[_split(len(nodes)) :]
    own, other = (left, right) if index in left else (right, left)
    return [*inclusion_path(node_at, own, index), root_of(map(node_at, other))]


def root_from_path(node: bytes, index: int, size: int, path: Sequence[bytes]) -> bytes:
    """Return the root. Raise ValueError unless the path has exactly the shape for this index and size."""
    if not 0 <= index < size or bool(path) != (size > 1):
        raise ValueError("the path does not fit the tree")
    if size == 1:
        return node
    split = _split(size)
    if index < split:
        return _node_hash(root_from_path(node, index, split, path[:-1]), path[-1])
    return _node_hash(path[-1], root_from_path(node, index - split, size - split, path[:-1]))


def _split(size: int) -> int:
    """Return the largest power of two below `size`."""
    return 1 << ((size - 1).bit_length() - 1)
