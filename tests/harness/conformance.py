"""This module runs the `conformance` command for tests."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import dataclass

from conformance.catalog import all_checks
from conformance.interrupts import InterruptHandler
from conformance.results import Report
from conformance.run_setup import RunOptions, open_run
from conformance.runner import CheckRunner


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

    @property
    def causes(self):
        return {cause["id"]: cause["severity"] for cause in json.loads(self.out)["causes"]}

    def having(self, outcome):
        return [check_id for check_id, check in self.checks.items() if check["outcome"] == outcome]


def conformance(*arguments, cwd=None, **environment):
    """Run the command in a new process, because it starts a pytest session of its own."""
    command = [sys.executable, "-m", "a2a_gateway", "conformance", *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True, timeout=600)
    return CommandResult(done.returncode, done.stdout, done.stderr)


class CheckedReport(Report):
    """A checked report is a report that can list its checks by outcome."""

    def having(self, outcome):
        return [result.check.id for result in self.results if result.outcome == outcome]


def checked(folder, text, chosen, after_each=lambda _: None, **options):
    """Run the chosen checks or areas in this process, which is much quicker, against the target file `text`."""
    (file := folder / "target.toml").write_text(text)
    with ExitStack() as stack:
        run = open_run(RunOptions(target_file=file, **options), stack, InterruptHandler(), strict=False)
        runner = CheckRunner(run, report := CheckedReport("", "", ""), {}, after_each, runs_strict_checks=False)
        for check in all_checks():
            if {check.id, check.id[:3]} & set(chosen.split()):
                runner.run_check(check)
    return report
