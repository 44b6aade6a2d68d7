"""A git checkout for `work capture` to read."""

import os
import subprocess

from tests.harness.gateway import cli
from tests.harness.memory import write

CODE = "one\ntwo\nthree\nfour\n"


class Checkout:
    def __init__(self, root):
        self.root = root
        root.mkdir()
        self.git("init", "--initial-branch=main")

    def git(self, *arguments, check=True, **options):
        command = ["git", "-C", self.root, "-c", "user.name=A", "-c", "user.email=a@example.com", *arguments]
        return subprocess.run(command, check=check, capture_output=True, **options).stdout.decode().strip()

    def commit(self, files, subject="Begin"):
        write(self.root, files)
        self.git("add", "--all")
        self.git("commit", "-m", subject)

    def dry_run(self, *arguments, at="."):
        return cli("work", "capture", "item", "--dry-run", "--checkout", self.root / at, *arguments)

    def files(self):
        return {path: path.read_bytes() for path in self.root.rglob("*") if path.is_file()}


def new_checkout(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    made = Checkout(tmp_path / "my chéckout")
    made.commit({"src/tax.py": CODE, ".gitignore": "*.log\n"})
    return made


def reasons_in(captured):
    return dict(each.partition(" (digest")[0].split(": ") for each in captured["not_captured"])
