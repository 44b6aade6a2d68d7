"""The audit log records who asked for what, and what came of it. A signed Merkle tree makes changes to it evident."""
