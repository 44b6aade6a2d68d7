"""Debian 12's Python 3.11.2 matches a possessive repeat of a group wrongly."""

import ast
import re
from pathlib import Path

import a2a_gateway

POSSESSIVE_GROUP = re.compile(r"(?<!\\)\)(?:[*+?]|\{[0-9,]+\})\+")


def test_no_pattern_repeats_a_group_possessively():
    assert POSSESSIVE_GROUP.search("(?:ab)*+")
    found = [
        f"{path}:{node.lineno}"
        for path in Path(a2a_gateway.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and POSSESSIVE_GROUP.search(node.value)
    ]
    assert found == []
