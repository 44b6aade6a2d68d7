from functools import partial

import pytest

from tests.harness import memory as harness


@pytest.fixture
def write(tmp_path):
    return partial(harness.write, tmp_path / "in")
