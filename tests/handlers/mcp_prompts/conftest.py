import pytest

from tests.harness.prompts import USERS_MAY_USE_SERVERS, ScriptedPrompts


@pytest.fixture(scope="module", autouse=True)
def users_may_use_servers(gateway):
    gateway.apply_rules(USERS_MAY_USE_SERVERS, "servers")
    yield
    gateway.apply_rules("", "servers")


@pytest.fixture
def server():
    with ScriptedPrompts() as running:
        yield running
