"""Runs the store through seeded faults, and says whether it kept everything that it acknowledged."""

import argparse
import multiprocessing
import os
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from tests.store.simulation.episode import EPISODE_FAULTS, run_episode
from tests.store.simulation.mutations import MUTATIONS

_EPISODES_PER_SEED = 100_000


def show(faults):
    stages, kinds = (sorted({pair[side] for pair in faults}) for side in (0, 1))
    print(" " * 20 + "".join(f"  {kind}" for kind in kinds))
    for stage in stages:
        print(f"{stage:20}" + "".join(f"{faults[stage, kind] or '':>{len(kind) + 2}}" for kind in kinds))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--episode", type=int, help="Run only this one again, with the store's log.")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--mutation", choices=MUTATIONS, default="none", help="Break the store, to see it caught.")
    parser.add_argument("--keep-going", action="store_true", help="Do not stop at the first failure.")
    options = parser.parse_args()

    first, is_repeat = options.seed * _EPISODES_PER_SEED, options.episode is not None
    seeds = [options.episode] if is_repeat else range(first, first - options.faults // -EPISODE_FAULTS)
    faults, commits, failures, began = Counter(), 0, 0, time.monotonic()
    os.environ["PYTHONHASHSEED"] = "0"  # For the workers, so that the order of a set is part of the seed too.
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        run = partial(run_episode, mutation=options.mutation, is_verbose=is_repeat)
        for counted, committed, failure in pool.map(run, seeds):
            faults, commits, failures = faults + counted, commits + committed, failures + bool(failure)
            if failure:
                print(failure, flush=True)
                if not options.keep_going:
                    pool.shutdown(cancel_futures=True)
                    break
    show(faults)
    took = time.monotonic() - began
    print(f"{faults.total()} faults, {commits} acknowledged commits, {failures} failures, in {took:.0f} s")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
