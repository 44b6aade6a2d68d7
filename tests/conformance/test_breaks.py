"""Each check can fail: it is run against a copy of the gateway's source in which its control is broken.

An entry in breaks/*.toml has the `edits`, and under `fails` each check that must fail with a part of its reason.
`witness` is a check that must still pass, which shows that the gateway is not merely dead.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from conformance.catalog import all_checks
from tests.harness.conformance import conformance

ROOT = Path(__file__).parents[2]
BREAKS = {
    f"{path.stem}/{name}": entry
    for path in sorted(Path(__file__).with_name("breaks").glob("*.toml"))
    for name, entry in tomllib.loads(path.read_text()).items()
}
CHOSEN = [name for name, entry in BREAKS.items() if entry.get("sample") or os.environ.get("BREAKS") == "all"]


def edited_files(entry):
    files = {}
    for edit in entry["edits"]:
        text = files.get(edit["file"]) or (ROOT / "a2a_gateway" / edit["file"]).read_text()
        assert text.count(edit["old"]) == 1, f"{edit['file']} must have this once: {edit['old']}"
        files[edit["file"]] = text.replace(edit["old"], edit["new"])
    return files


def test_every_check_has_a_break():
    assert {check for entry in BREAKS.values() for check in entry["fails"]} == {check.id for check in all_checks()}


def test_every_break_still_fits_the_source(tmp_path):
    """Each break's old text occurs once, and the edited file parses and uses no undefined name."""
    for name, entry in BREAKS.items():
        for file, text in edited_files(entry).items():
            (path := tmp_path / name / file).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
    command = [sys.executable, "-m", "ruff", "check", "--isolated", "--no-cache", "--target-version=py311"]
    checked = subprocess.run([*command, "--select=F821", tmp_path], capture_output=True, text=True, check=False)
    assert checked.returncode == 0, checked.stdout + checked.stderr


@pytest.mark.parametrize("name", CHOSEN)
def test_a_broken_control_fails_its_checks(name, tmp_path):
    entry = BREAKS[name]
    for folder in ("a2a_gateway", "policy"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    for file, text in edited_files(entry).items():
        (tmp_path / "a2a_gateway" / file).write_text(text)
    program = shlex.join(["env", f"PYTHONPATH={tmp_path}", sys.executable, "-P", "-m", "a2a_gateway"])
    witness = entry.get("witness", "PRO-11")
    ran = conformance("run", "--self", "--json", "--program", program, "--only", ",".join([*entry["fails"], witness]))
    found = {check_id: (check["outcome"], check["reason"]) for check_id, check in ran.checks.items()}
    assert (ran.code, found[witness]) == (1, ("pass", "")), found
    for check_id, reason in entry["fails"].items():
        assert (found[check_id][0], reason in found[check_id][1]) == ("fail", True), (check_id, found[check_id])
