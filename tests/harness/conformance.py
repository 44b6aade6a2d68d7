"""This module runs the `conformance` command for tests."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass


@dataclass
class CommandResult:
    """A command result is the exit code and output of one `conformance` command."""

    code: int
    out: str
    err: str

    @property
    def checks(self):
        assert self.out, self.err
        return {check["id"]: check for check in json.loads(self.out)["checks"]}

    def having(self, outcome):
        return [check_id for check_id, check in self.checks.items() if check["outcome"] == outcome]


def conformance(*arguments, cwd=None, **environment):
    """Run the command in a new process, because it starts a pytest session of its own."""
    command = [sys.executable, "-m", "a2a_gateway", "conformance", *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True, timeout=600)
    return CommandResult(done.returncode, done.stdout, done.stderr)
