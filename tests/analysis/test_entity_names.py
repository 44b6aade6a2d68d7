"""A name that `tool list` shows means the same in `grant` and in questions about policy."""

import pytest

from a2a_gateway.analysis.entity_names import UnknownNameError, resource_named
from a2a_gateway.revision.build import build_revision

REVISION = build_revision(
    {"policy/trust.toml": f'[tools.crm]\nuid = "{"0" * 32}"\nurl = "https://crm.example/mcp"\nprompts = true\n'}
)


@pytest.mark.parametrize(
    ("text", "entity"),
    [
        ("crm.lookup", 'Tool::"crm.lookup"'),
        ("prompt:crm.review", 'Prompt::"crm.review"'),
        ("crm.prompt:review", 'Prompt::"crm.review"'),
        ("crm.prompt:a.b:c", 'Prompt::"crm.a.b:c"'),
    ],
)
def test_a_tool_and_a_prompt_are_told_apart(text, entity):
    assert str(resource_named(REVISION, text)) == entity


def test_instructions_do_not_pass_for_a_tool():
    with pytest.raises(UnknownNameError, match="There is no agent, tool server or tool"):
        resource_named(REVISION, "crm.server:instructions")
