"""Edits to the tables inside an entry, however an admin has laid them out."""

import tomllib

import pytest

from a2a_gateway.policy_editing.toml_text import with_changes, with_inner_changes, without_entry

OTHERS = "\n# kept\n[clients.b]\nuid = 2\n\n[tools.c]\nuid = 3\n"


@pytest.mark.parametrize(
    "text",
    [
        f'[tools.a]\nuid = 1\narguments = {{ read = {{ path = "path" }} }}\n{OTHERS}',
        f'[tools.a]\nuid = 1\n[tools.a.arguments.read]\npath = "path"\n{OTHERS}',
        f'[tools.a]\nuid = 1\n{OTHERS}[tools.a.arguments]\nread.path = "path"\n',
    ],
)
def test_declarations_are_added_and_removed_and_go_with_their_entry(text):
    edited = text
    for tool, changes in (("x.y", {"a.b": "string"}), ("read", {"n": "integer"}), ("x.y", {"c": "path", "a.b": None})):
        edited = with_inner_changes(edited, ("tools", "a", "arguments", tool), changes)
    declared = {"read": {"path": "path", "n": "integer"}, "x.y": {"c": "path"}}
    entry = tomllib.loads(with_changes(edited, "tools", "a", {"uid": 4, "shared": True}))["tools"]["a"]
    assert entry == {"uid": 4, "shared": True, "arguments": declared}
    assert (tomllib.loads(without_entry(edited, "tools", "a")), "# kept" in edited) == (tomllib.loads(OTHERS), True)
    for tool, changes in (("x.y", {"c": None}), ("read", {"n": None})):
        edited = with_inner_changes(edited, ("tools", "a", "arguments", tool), changes)
    assert tomllib.loads(edited) == tomllib.loads(text)
