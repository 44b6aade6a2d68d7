"""How long a target runs, and the guard against hangs. `make fuzz` sets FUZZ_EXAMPLES and FUZZ_SEED."""

import contextlib
import functools
import inspect
import os
import signal
from collections import Counter

import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

HANG_SECONDS = 10  # Of CPU time, so a busy machine makes no difference.
ACCEPTED, REFUSED = "accepted", "refused"


@contextlib.contextmanager
def hang_guard():
    previous = signal.signal(signal.SIGVTALRM, lambda *_: pytest.fail(f"no end after {HANG_SECONDS} s of CPU time"))
    signal.setitimer(signal.ITIMER_VIRTUAL, HANG_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def fuzzed(quick_examples):
    """Make a test of a target, which takes a `Random` and fixtures, and returns ACCEPTED or REFUSED.

    Both must occur: a target whose inputs all stop at the first check tests nothing behind it.
    """
    examples = max(quick_examples, int(os.environ.get("FUZZ_EXAMPLES", 0)))

    def as_test(target):
        @functools.wraps(target)
        def test(**fixtures):
            outcomes = Counter()

            @seed(int(os.environ.get("FUZZ_SEED", 1)))
            @settings(max_examples=examples, phases=[Phase.generate], suppress_health_check=[HealthCheck.too_slow])
            @given(st.randoms(use_true_random=True))
            def run(random):
                with hang_guard():
                    outcomes[target(random, **fixtures)] += 1

            run()
            print(dict(outcomes))
            assert set(outcomes) == {ACCEPTED, REFUSED}

        test.__signature__ = inspect.Signature(list(inspect.signature(target).parameters.values())[1:])
        return test

    return as_test
