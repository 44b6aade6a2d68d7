"""The three tools of `/mcp/_search`. Each is another name for a call that `/mcp` takes, and has no right of its own."""

from collections.abc import Collection

import msgspec

from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.handlers.store.skill_tools import listed_skill_tool
from a2a_gateway.protocol import mcp
from a2a_gateway.skills import tool_search

CALL = "call"
_SKILLS = {"search": tool_search.search.name, "describe": tool_search.describe.name}
_DESCRIPTIONS = {
    "search": "Find the tools, store skills and agents that you may use, by words in their names and descriptions. "
    "No other is listed here, so search before you conclude that something cannot be done.",
    "describe": "Get a match's full description. The schema of its arguments is under invocation.mcp.inputSchema.",
    CALL: "Call a tool, skill or agent that search found, and get its result. Read its schema with describe first.",
}
_CALL_SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "description": "The match's `tool`."},
        "arguments": {"type": "object", "additionalProperties": True, "description": "As its schema says."},
    },
    "required": ["name"],
}


class _CallArguments(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    arguments: mcp.Json | None = None


def search_tools(permitted_skills: Collection[str]) -> list[mcp.Json]:
    """Return the endpoint's definitions for a caller who may use these skills."""
    tools = [
        {member: listed_skill_tool(skill)[member] for member in ("inputSchema", "annotations")} | {"name": name}
        for name, skill in _SKILLS.items()
        if skill in permitted_skills
    ]
    tools.append({"name": CALL, "inputSchema": _CALL_SCHEMA})
    return [tool | {"description": _DESCRIPTIONS[tool["name"]]} for tool in tools]


def direct_params(params: mcp.CallParams) -> mcp.CallParams:
    """Return the params of the direct call that these stand for, with any answers to a tool. Raises Refusal."""
    if params.name != CALL:
        return msgspec.structs.replace(params, name=_SKILLS.get(params.name, params.name))
    try:
        inner = msgspec.convert(params.arguments or {}, _CallArguments)
    except msgspec.ValidationError as error:
        usage = 'Send {"name": TOOL, "arguments": {...}}.'
        raise Refusal(Reason.INVALID_PARAMS, f"Invalid arguments for call: {str(error)[:300]}. {usage}") from None
    if inner.name in _DESCRIPTIONS:
        raise Refusal(Reason.INVALID_PARAMS, f"Use {inner.name} directly, and not through call.")
    return msgspec.structs.replace(params, name=inner.name, arguments=inner.arguments)


def name_called_by(message: mcp.Message) -> object:
    """Return the name in a message that is not yet validated, or else the name that it passes to `call`."""
    params = message.params or {}
    arguments = params.get("arguments")
    return arguments.get("name") if params.get("name") == CALL and isinstance(arguments, dict) else params.get("name")
