"""The key index is a SQLite file in data/keys/ that finds a key's rows without a DuckDB query.

It is derived from DuckDB, and is built again if it is missing, damaged or another database's. SQLite has no checksums,
and a wrong "not found" would give away a task, so everything that is read from it is checked here.
"""
