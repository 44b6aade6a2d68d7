import itertools
import random
import re

import pytest

from a2a_gateway.protocol.mcp_names import has_digest, listed_name, may_have_digest, server_part
from a2a_gateway.skills.catalog import SKILLS

SERVERS = ["a", "a_b", "a__b", "a_", "a-", "a-b", "records_get", "s" * 32, "s" * 33, "s" * 63 + "x", "s" * 64]
TOOLS = ["b", "_b", "b_c", "b__c", "b.c", "b/c", "b..c", "c", "_", "t" * 61, "t" * 62, "t" * 127 + "x", "t" * 128]


def test_every_listed_name_fits_and_no_two_are_equal():
    # Each name is also tried as a server's and as a tool's own, which is how one would try to take it over.
    servers = {*SERVERS, *map(server_part, SERVERS)}
    first = [listed_name(f"{server}.{tool}") for server, tool in itertools.product(SERVERS, TOOLS)]
    tools = {*TOOLS, *first, *(name.partition("__")[2] for name in first)}
    names = [*(f"{server}.{tool}" for server, tool in itertools.product(servers, tools)), *SKILLS]
    listed = [listed_name(name) for name in names]
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in listed)
    assert len(set(listed)) == len(names)


@pytest.mark.parametrize(
    ("policy_name", "listed"),
    [
        ("crm.lookup", "crm__lookup"),
        ("memory.declare_gap", "memory__declare_gap"),
        ("a_b.c__d", "a_b__c__d"),
        ("a." + "t" * 61, "a__" + "t" * 61),
        ("files.dir/list", "files__dir_list-OAHKQS23RDIC"),
        ("a__b.c", "a-b-MPS4DRCV2AOV__c"),
    ],
)
def test_a_listed_name_never_changes(policy_name, listed):
    assert listed_name(policy_name) == listed


def test_a_name_is_taken_for_one_without_a_digest_only_if_neither_part_has_one():
    chooser, pieces = random.Random(27), ["a", "_", "__", "-", "-ABCDEFGH2345", "-ABCDEFGH234", "7"]
    names = ["".join(chooser.choices(pieces, k=chooser.randint(1, 6))) for _ in range(5000)]
    with_digest = [name for name in names if any(map(has_digest, name.split("__", 1)))]
    assert with_digest
    assert all(map(may_have_digest, with_digest))
    assert not may_have_digest("crm__look-up")
