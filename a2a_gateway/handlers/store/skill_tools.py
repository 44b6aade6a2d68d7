"""The store's skills as MCP tools, under the names that editors accept."""

import re
from functools import cache
from typing import Any

from a2a_gateway.guard.origin_label import GATEWAY_ORIGIN, META_KEY
from a2a_gateway.protocol import mcp
from a2a_gateway.protocol.mcp_names import listed_name
from a2a_gateway.skills.catalog import SKILLS
from a2a_gateway.skills.listed_schemas import listed_input, listed_output

_SKILL_NAME = re.compile(rf"\b({'|'.join(map(re.escape, SKILLS))})\b")


@cache
def skill_tool(name: str) -> mcp.Json:
    """Return a skill's definition. Its descriptions name other skills as a model sees them listed."""
    tool: mcp.Json = _with_listed_names(SKILLS[name].as_tool)
    return tool | {"_meta": {META_KEY: GATEWAY_ORIGIN.as_json()}}


@cache
def listed_skill_tool(name: str) -> mcp.Json:
    """Return a skill's definition for `tools/list`, with the short forms of its schemas."""
    tool = skill_tool(name)
    schemas = {"inputSchema": listed_input(tool["inputSchema"]), "outputSchema": listed_output(tool["outputSchema"])}
    return tool | schemas


def _with_listed_names(value: Any, key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _with_listed_names(member, name) for name, member in value.items()}
    if isinstance(value, list):
        return [_with_listed_names(item) for item in value]
    return _SKILL_NAME.sub(lambda found: listed_name(found[0]), value) if key == "description" else value
