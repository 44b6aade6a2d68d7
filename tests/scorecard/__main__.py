"""`make scorecard` runs the conformance suite on other vendors' products and on this gateway's defaults."""

import argparse
import json
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import distributions, version
from pathlib import Path

from tests.scorecard import contextforge, litellm, sdk
from tests.scorecard.deployment import Deployment
from tests.scorecard.table import faults, table

PRODUCTS = {"litellm": litellm, "contextforge": contextforge, "sdk": sdk}
GATEWAY = "gateway"


@contextmanager
def deployed(product, environments):
    """Yield the target file of a running product."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="scorecard-")))
        deployment = Deployment(folder, environments / product.ENVIRONMENT, stack)
        with ExitStack() as listening:
            deployment.mocks.listen(listening)
            product.set_up(deployment)
        yield folder / "target.toml"


def run_suite(stem, *target):
    """Write STEM.json, STEM.html and STEM.txt, and return the JSON report."""
    command = [sys.executable, "-m", "a2a_gateway", "conformance", "run", *target, "--json", "--html", f"{stem}.html"]
    with stem.with_suffix(".txt").open("w") as terminal:
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal)
    if not done.stdout:
        sys.exit(stem.with_suffix(".txt").read_text())
    stem.with_suffix(".json").write_bytes(done.stdout)
    return json.loads(done.stdout)


def check(name, environments, folder):
    """Return a product's name with its version, and its report."""
    print(f"Checking {name}…", file=sys.stderr)
    if name == GATEWAY:
        return f"This gateway {version('a2a-gateway')}", run_suite(
            folder / name, "--self", "--default-limits", "--profile", "baseline"
        )
    product = PRODUCTS[name]
    packages = (environments / product.ENVIRONMENT).glob("lib/*/site-packages")
    (installed,) = distributions(name=product.PACKAGE, path=[str(next(packages))])
    with deployed(product, environments) as target:
        return f"{product.TITLE} {installed.version}", run_suite(folder / name, "--target", target)


def main():
    parser = argparse.ArgumentParser(prog="make scorecard", description=__doc__)
    parser.add_argument("--only", action="append", choices=[GATEWAY, *PRODUCTS], help="check only this product")
    parser.add_argument("--serve", choices=PRODUCTS, help="keep this product up, and print its target file's path")
    parser.add_argument("--environments", type=Path, default=Path(".venv"))
    parser.add_argument("--reports", type=Path, default=Path("scorecard"))
    options = parser.parse_args()
    environments = options.environments.absolute()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if options.serve:
        with suppress(KeyboardInterrupt), deployed(PRODUCTS[options.serve], environments) as target:
            print(target, flush=True)
            threading.Event().wait()
        return
    options.reports.mkdir(exist_ok=True)
    reports = dict(check(name, environments, options.reports) for name in options.only or [GATEWAY, *PRODUCTS])
    print(f"{table(reports)}\n\nThe full reports are in {options.reports}/.")
    if found := [f"{product}: {fault}" for product, report in reports.items() for fault in faults(report)]:
        sys.exit("\n".join(["These runs are incomplete, so do not quote their counts.", *found]))


if __name__ == "__main__":
    main()
