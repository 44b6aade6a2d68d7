"""The store keeps rows durably, with a checksummed journal in front of one DuckDB file.

A row goes from the writer to the journal, then through the applier into DuckDB, then to the key index. The store does
not know what rows mean: each package declares its own tables. Start reading at store.py.
"""
