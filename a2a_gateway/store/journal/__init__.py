"""The journal: the append-only files that make a write durable."""
