"""The durable store: a checksummed journal in front of one DuckDB file. It knows rows, not their meaning."""
