import pytest

from tests.harness.memory import Memory, unique, user


@pytest.fixture
def memory(alice):
    return Memory(alice, unique("memory"))


@pytest.fixture
def stranger(gateway, memory):
    """The same memory, for a caller that may become tainted."""
    return memory.of(user(gateway))
