import resource
import sys

import pytest

from tests.abuse.capped import Capped

collect_ignore_glob = [] if sys.platform == "linux" else ["test_*.py"]  # They read /proc.


@pytest.fixture(scope="session")
def default_gateway(tmp_path_factory):
    with Capped(tmp_path_factory.mktemp("capped")) as gateway:
        gateway.user, gateway.bystander = gateway.add_user("--rate", "0"), gateway.add_user()
        yield gateway.start()


@pytest.fixture
def capped(default_gateway):
    """It has the default limits. After each test it must still serve, and have failed in nothing."""
    with default_gateway.sockets:
        yield default_gateway
    assert default_gateway.bystander.skill("records.put", collection="still", key="here", value=1)
    assert "Traceback" not in default_gateway.log


@pytest.fixture
def many_files():
    """For both ends of thousands of streams, so that the mock agent never runs out. Returns the hard limit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < 8448:
        pytest.skip("needs a hard limit of 8,448 open files")
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 8448), hard))
    yield hard
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
