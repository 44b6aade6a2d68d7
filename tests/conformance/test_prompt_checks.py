"""The checks of prompts do not count against a target that serves none."""

import shlex
import sys

from tests.harness.conformance import conformance

WITHOUT_PROMPTS = (
    'case "$*" in *"tool add"*) exec "$0" -m a2a_gateway "$@" --no-prompts;; esac; exec "$0" -m a2a_gateway "$@"'
)


def test_the_checks_are_absent_for_a_target_without_prompts():
    program = shlex.join(["sh", "-c", WITHOUT_PROMPTS, sys.executable])
    ran = conformance("run", "--self", "--json", "--program", program, "--only", "MCP-02,MCP-21,MCP-22,MCP-24")
    assert (ran.code, ran.having("pass"), ran.having("absent")) == (0, ["MCP-02"], ["MCP-21", "MCP-22", "MCP-24"])
