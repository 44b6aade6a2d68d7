from functools import partial

import pytest

from tests.harness import memory as harness
from tests.harness.memory import Memory, unique


class Managed(Memory):
    """A memory as an agent sees it, and as the command line does."""

    def cli(self, *arguments):
        return self.caller.gateway.cli("memory", *arguments, "--memory", self.name)

    def entries(self, project="default"):
        entries, token = {}, ""
        while True:
            page = self.as_admin("GET", "memory/entries", project=project, page_token=token)
            for entry in page["entries"]:
                entry["provenance"].pop("imported_by", None)
                entries[entry["id"]] = entry
            if not (token := page["next_page_token"]):
                return entries


@pytest.fixture
def memory(alice):
    return Managed(alice, unique("memory"))


@pytest.fixture
def other(alice):
    return Managed(alice, unique("other"))


@pytest.fixture
def write(tmp_path):
    return partial(harness.write, tmp_path / "in")
