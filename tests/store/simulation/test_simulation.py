"""A short round of the simulation, and proof that it can fail. `make simulate` runs a long one."""

import subprocess
import sys
from pathlib import Path

import pytest


def simulate(*arguments):
    command = [sys.executable, "-m", "tests.store.simulation", "--jobs", "1", *map(str, arguments)]
    return subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True, check=False)


def test_no_acknowledged_write_is_lost_in_a_short_round():
    done = simulate("--faults", 150)
    assert done.returncode == 0, done.stdout + done.stderr
    stages = {line.split()[0] for line in done.stdout.splitlines()}
    assert stages >= {"journal", "apply", "index", "recovery"}


@pytest.mark.parametrize(
    ("mutation", "finding"), [("journal-not-synced", "lost"), ("purge-skips-index", "purged value")]
)
def test_a_store_with_a_mistake_is_caught(mutation, finding):
    done = simulate("--faults", 1000, "--mutation", mutation)
    assert (done.returncode, done.stdout.startswith("FAILED: --episode")) == (1, True), done.stdout + done.stderr
    assert finding in done.stdout
