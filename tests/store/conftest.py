import pytest

from tests.harness.store import BareStore


@pytest.fixture
def store(tmp_path):
    return BareStore(tmp_path / "data", segment_bytes=2000, snapshots_kept=2, lock_wait_seconds=0.2)


@pytest.fixture
def crashed(store):
    """Two snapshots, a pruned journal, rows in DuckDB's file and rows in its WAL, then a crash."""
    store.write(8, snapshot=True)
    store.write(8, snapshot=True)
    store.write(8)
    store.write(6, then_crash=True)
    return store
