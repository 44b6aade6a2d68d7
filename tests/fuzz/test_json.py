import json

import msgspec

from a2a_gateway._lib import strict_json
from tests.fuzz.mutation import mangled, mutated
from tests.fuzz.running import ACCEPTED, REFUSED, fuzzed
from tests.fuzz.samples import MESSAGE

PIECES = [b"\\ud800", b"\\udc00", b"\\\\", b'\\"', b"NaN", b"1e999", b"-0", b'"role": 1, ', b"[" * 2000]


def depth_of(value):
    members = value.values() if isinstance(value, dict) else value
    return 1 + max(map(depth_of, members), default=0) if isinstance(value, dict | list) else 0


def values_in(value):
    members = value.values() if isinstance(value, dict) else value
    return sum(1 + values_in(each) for each in members) if isinstance(value, dict | list) else 0


@fuzzed(200)
def test_what_is_accepted_is_within_the_limits_and_the_same_to_another_parser(random):
    content = json.dumps(mutated(random, MESSAGE)).encode()
    content = mangled(random, content, PIECES) if random.randrange(2) else content
    if not random.randrange(8):
        content = content.replace(b"{", random.choice([b'{"role": 1, ', b'{"\\u0061": 1, ', b'{"new": 1, ']))
    max_depth, max_values = random.choice([4, 5, 6, 64]), random.choice([24, 26, 28, 1000])
    try:
        value = strict_json.loads(content, max_depth, max_values)
    except strict_json.JsonError:
        return REFUSED
    assert depth_of(value) <= max_depth
    assert values_in(value) <= max_values
    assert msgspec.json.decode(content.removeprefix(b"\xef\xbb\xbf")) == value
    objects = []
    json.loads(content, object_pairs_hook=objects.append)
    assert all(len(dict(pairs)) == len(pairs) for pairs in objects)
    return ACCEPTED
