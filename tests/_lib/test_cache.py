from hypothesis import given
from hypothesis import strategies as st

from a2a_gateway._lib.cache import LruCache


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 20)), max_size=200))
def test_it_keeps_exactly_the_keys_last_used(steps):
    cache, values, used = LruCache(4), {}, []
    for number, (puts, key) in enumerate(steps):
        is_recent = key in list(dict.fromkeys(reversed(used)))[:4]
        if puts:
            values[key] = cache.put(key, number)
        else:
            assert cache.get(key) == (values[key] if is_recent else None)
        used += [key] if puts or is_recent else []
