"""The definition of an agent's tool, built from the card that the guard has checked."""

from collections.abc import Collection

from a2a_gateway.guard.origin_label import META_KEY
from a2a_gateway.handlers.mcp_agents.arguments import DEFAULT_WAIT_SECONDS
from a2a_gateway.protocol import mcp
from a2a_gateway.protocol.mcp_names import agent_tool_name
from a2a_gateway.upstream.a2a.admission import AgentRoute

_LONGEST_DESCRIPTION = 1024  # Some model APIs refuse a longer one.
_TEXT = {"type": "string"}
_FILE = {"type": "object", "properties": dict.fromkeys(("filename", "media_type", "text", "base64", "url"), _TEXT)}
_PROPERTIES: mcp.Json = {
    "message": _TEXT | {"description": "What to say to the agent."},
    "data": {"type": "object", "additionalProperties": True, "description": "JSON to send with it, or in its place."},
    "files": {"type": "array", "items": _FILE, "description": "Each has one of text, base64 and url."},
    "task_id": _TEXT | {"description": "From an earlier result: the task to answer, get or cancel."},
    "context_id": _TEXT | {"description": "From an earlier result: the conversation to continue."},
    "wait_seconds": {"type": "number", "default": DEFAULT_WAIT_SECONDS, "description": "For an unfinished task."},
}
_ACTIONS = {
    "send": "send the message",
    "get": "get a task's answer",
    "cancel": "cancel a task",
    "list": "list your tasks, as after a call that timed out",
}


def agent_tool(route: AgentRoute, actions: Collection[str]) -> mcp.Json:
    """Return the definition for a caller who may perform these actions."""
    agent, offered = route.agent, [action for action in _ACTIONS if action in actions]
    choices = "; ".join(_ACTIONS[action] for action in offered)
    action = _TEXT | {"enum": offered, "default": "send", "description": f"{choices.capitalize()}."}
    properties = _PROPERTIES | {"action": action} | ({"page_token": _TEXT} if "list" in offered else {})
    schema: mcp.Json = {"type": "object", "properties": properties | _extension_properties(route)}
    if any(route.extensions.values()):
        schema["required"] = ["extensions"]
    return {
        "name": agent_tool_name(agent.name),
        "description": _bounded(f"Ask the agent {agent.name}. {agent_description(route)}"),
        "inputSchema": schema,
        "_meta": {META_KEY: agent.origin(route.card.kid, route.findings, None).as_json()},
    }


def agent_description(route: AgentRoute) -> str:
    """Return what the card says of the agent and of each skill."""
    skills = (
        f"{each.get('name', '')}: {each.get('description', '')} {' '.join(each.get('tags', []))}"
        for each in route.shown.get("skills", [])
    )
    return "\n".join([route.shown.get("description", ""), *skills])


def _extension_properties(route: AgentRoute) -> mcp.Json:
    """An extension changes what a message means, so the caller asks for it, and never the gateway."""
    declared = sorted(route.capabilities.get("extensions", []), key=lambda each: not each.get("required"))
    lines = [
        f"{each.get('uri', '')}{' (required)' if each.get('required') else ''}: {each.get('description', '')}"
        for each in declared
    ]
    described = _bounded("\n".join(["The URIs of the A2A extensions to use:", *lines]))
    properties = {
        "extensions": {"type": "array", "items": _TEXT, "description": described},
        "metadata": {"type": "object", "additionalProperties": True, "description": "What those extensions need."},
    }
    return properties if declared else {}


def _bounded(text: str) -> str:
    return text if len(text) <= _LONGEST_DESCRIPTION else f"{text[: _LONGEST_DESCRIPTION - 1]}…"
