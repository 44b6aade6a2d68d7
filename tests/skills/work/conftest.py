import pytest

from tests.harness.work import Team


@pytest.fixture(scope="module")
def team(gateway):
    return Team(gateway)


@pytest.fixture
def item(team):
    return team.new_item()
