"""`init --keep-policy` makes a home of a git clone, and of nothing else."""

import shutil

import pytest


@pytest.fixture
def clone(stopped, tmp_path):
    """The gateway's folder with only what git would have, and its private keys in `tmp_path / "keys"`."""
    shutil.rmtree(stopped.home / "data")
    (tmp_path / "keys").mkdir()
    for key in [*stopped.home.glob("keys/*.pem"), *stopped.home.glob("keys/*.key")]:
        key.rename(tmp_path / "keys" / key.name)
    return stopped


def files_of(gateway):
    return {path: path.read_bytes() for path in gateway.home.rglob("*") if path.is_file()}


@pytest.mark.parametrize("brings_admin_key", [True, False])
def test_a_clone_becomes_a_gateway_that_its_admin_can_run(clone, tmp_path, brings_admin_key):
    if brings_admin_key:
        shutil.copy(tmp_path / "keys/admin.pem", clone.home / "keys")
    before = files_of(clone)
    assert "pass --keep-policy" in clone.cli("init").err
    assert clone.cli("init", "--keep-policy").code == 0
    changed = [path.name for path, content in before.items() if path.read_bytes() != content]
    assert changed == ([] if brings_admin_key else ["trust.toml"])
    assert clone.start().cli("audit", "verify").code == 0


def test_a_home_that_lost_its_store_and_a_broken_policy_are_refused_untouched(clone, tmp_path):
    shutil.copy(tmp_path / "keys/audit.pem", clone.home / "keys")
    (clone.home / "policy/broken.cedar").write_text("permit (")
    before = files_of(clone)
    assert "from a backup" in clone.cli("init", "--keep-policy").err
    before.pop(key := clone.home / "keys/audit.pem")
    key.unlink()
    assert ("broken.cedar" in clone.cli("init", "--keep-policy").err, files_of(clone)) == (True, before)
