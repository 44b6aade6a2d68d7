"""Runs the `MEASURES` of measures.py, then those of each file here whose name ends in _measures.py."""

import argparse
import importlib
import resource
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import uvloop

from tests.benchmarks.proxy.contestants import Firm, baseline_in, litellm_in, pass_through_in, upstream_in
from tests.benchmarks.proxy.measures import Field
from tests.benchmarks.proxy.report import Targets

_MODULES = ["measures", *sorted(path.stem for path in Path(__file__).parent.glob("*_measures.py"))]
MEASURES = {
    measure.__name__: measure
    for module in _MODULES
    for measure in importlib.import_module(f"{__package__}.{module}").MEASURES
}


def main():
    parser = argparse.ArgumentParser(description="It exits with 1 if a target is missed.")
    parser.add_argument("measures", nargs="*", help=f"of {', '.join(MEASURES)}; by default, all")
    parser.add_argument("--litellm", type=Path, default=".venv/litellm", help="the virtual environment that has it")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=1.5, help="of one contestant in one round")
    given = parser.parse_args()
    if unknown := set(given.measures) - MEASURES.keys():
        parser.error(f"there is no measure {min(unknown)}")
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        folder, targets = Path(name), Targets()
        upstream = stack.enter_context(upstream_in(folder)).start()

        def new_firm(name, clients=10, rules=10):
            with ThreadPoolExecutor(1) as thread:  # The command line runs an event loop of its own.
                return thread.submit(Firm, folder / name, upstream, clients, rules).result()

        new_baseline, new_upstream = partial(baseline_in, folder, upstream), partial(upstream_in, folder)
        new_litellm = partial(litellm_in, folder, upstream, given.litellm)
        new_pass_through = partial(pass_through_in, folder, upstream)
        servers = new_firm, new_baseline, new_pass_through, new_litellm, new_upstream
        field = Field(stack, *servers, given.rounds, given.seconds, targets)
        for measure in given.measures or MEASURES:
            began = time.monotonic()
            uvloop.run(MEASURES[measure](field))
            print(f"({measure} took {time.monotonic() - began:.0f} s)", flush=True)
    sys.exit(not targets.print())


main()
