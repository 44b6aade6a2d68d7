"""`make framework-pins`, which pins the newest releases that each recipe's `pip install` line allows."""

import subprocess
import sys

from tests.interop.frameworks.recipes import HERE, TITLES, packages_of

COMPILE = "uv pip compile - --quiet --upgrade --universal --python-version 3.11 --no-annotate".split()  # noqa: SIM905

for framework in TITLES:
    output = ["--output-file", HERE / framework / "requirements.txt", "--custom-compile-command", "make framework-pins"]
    packages = "\n".join(packages_of(framework))
    subprocess.run([sys.executable, "-m", *COMPILE, *output], input=packages, text=True, check=True)
