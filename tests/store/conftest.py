import shutil

import pytest

from tests.harness.store import BareStore

SETTINGS = {"segment_bytes": 2000, "snapshots_kept": 2, "lock_wait_seconds": 0.2}


@pytest.fixture
def store(tmp_path):
    return BareStore(tmp_path / "data", **SETTINGS)


@pytest.fixture(scope="session")
def crashed_once(tmp_path_factory):
    """Two snapshots, a pruned journal, rows in DuckDB's file and rows in its WAL, then a crash."""
    store = BareStore(tmp_path_factory.mktemp("crashed") / "data", **SETTINGS)
    store.write(8, snapshot=True)
    store.write(8, snapshot=True)
    store.write(8)
    store.write(6, then_crash=True)
    return store


@pytest.fixture
def crashed(crashed_once, tmp_path):
    store = BareStore(shutil.copytree(crashed_once.data, tmp_path / "data"), **SETTINGS)
    store.written = crashed_once.written
    return store
