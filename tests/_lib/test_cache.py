from hypothesis import given
from hypothesis import strategies as st

from a2a_gateway._lib.cache import LruCache


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 20)), max_size=200))
def test_it_keeps_the_keys_last_used_and_at_most_as_many_again(steps):
    recent, values, used = LruCache(4), {}, []
    for number, (puts, key) in enumerate(steps):
        if puts:
            values[key] = recent.put(key, number)
        elif (found := recent.get(key)) is None:
            assert key not in list(dict.fromkeys(reversed(used)))[:4]
            continue
        else:
            assert found == values[key]
        used.append(key)
        assert len(recent) <= 8
