"""The checks of prompts and resources do not count against a target that serves none."""

import shlex
import sys

from tests.harness.conformance import conformance

WITHOUT_PROMPTS = (
    'case "$*" in *"tool add"*) set -- "$@" --no-prompts --no-resources;; esac; exec "$0" -m a2a_gateway "$@"'
)


def test_the_checks_are_absent_for_a_target_without_prompts_or_resources():
    program = shlex.join(["sh", "-c", WITHOUT_PROMPTS, sys.executable])
    absent = ["MCP-11", "MCP-12", "MCP-13", "MCP-14", "MCP-21", "MCP-22", "MCP-24"]
    ran = conformance("run", "--self", "--json", "--program", program, "--only", ",".join(["MCP-02", *absent]))
    assert (ran.code, ran.having("pass"), ran.having("absent")) == (0, ["MCP-02"], absent)
