import contextlib
import functools

import pytest

from tests.harness.gateway import Gateway
from tests.interop.frameworks.recipes import Project, section_of
from tests.test_manual import block


@pytest.fixture(scope="session")
def default_gateway(tmp_path_factory):
    with Gateway(tmp_path_factory.mktemp("home")) as gateway:
        yield gateway.start()
        assert "Traceback" not in gateway.log


@pytest.fixture(scope="session")
def sales_bot(default_gateway):
    return default_gateway.add_client("--group", "sales", name="sales-bot")


@pytest.fixture(scope="session")
def project_of(default_gateway, sales_bot, tmp_path_factory):
    """A function that gives a framework's running agent, and starts it at the first use."""

    @functools.cache
    def started(framework):
        project = Project(framework, framework.replace("_", "-"), default_gateway, tmp_path_factory.mktemp(framework))
        return stack.enter_context(project.served(block(section_of(framework), "sh")))

    with contextlib.ExitStack() as stack:
        yield started
