"""The manual's pre-commit hook, run by git."""

import os
import subprocess

from tests.harness.markers import SECRET
from tests.test_manual import ENVIRONMENT, block


def test_the_hook_refuses_a_staged_secret_and_passes_a_home(stopped):
    def git(*arguments):
        environment = os.environ | ENVIRONMENT | {"GIT_CONFIG_GLOBAL": os.devnull}
        who = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        return subprocess.run(
            ["git", *who, *arguments], cwd=stopped.home, env=environment, capture_output=True, text=True
        )

    stopped.add_client()
    git("init")
    (hook := stopped.home / ".git/hooks/pre-commit").write_text(
        block("docs/content.md#keeping-secrets-out-of-git", "sh")
    )
    hook.chmod(0o755)
    (notes := stopped.home / "my nôtes.md").write_text("# Notes\n\n![badge](https://other.example/a.svg)\n")
    git("add", "policy", notes.name)
    assert git("commit", "-m", "Add the policy").returncode == 0
    assert git("commit", "--allow-empty", "-m", "Add nothing").returncode == 0

    notes.write_text(f"# Notes\n\n- The token is {SECRET}.\n")
    git("add", notes.name)
    notes.write_text("# Notes\n")
    refused = git("commit", "-m", "Add a note")
    [row] = [line for line in refused.stderr.splitlines() if "github_token" in line]
    assert (refused.returncode, notes.name in row, row.endswith("line 3"), SECRET in refused.stderr) == (
        1,
        True,
        True,
        False,
    )
    git("add", notes.name)
    assert git("commit", "-m", "Add a note").returncode == 0

    others = ["policy/trust.toml.bak", "NOTES.MD", "notes.markdown"]
    for name in others:
        (stopped.home / name).write_text(SECRET)
    git("add", *others)
    refused = git("commit", "-m", "Add others")
    assert (refused.returncode, [name for name in others if name in refused.stderr]) == (1, others)
