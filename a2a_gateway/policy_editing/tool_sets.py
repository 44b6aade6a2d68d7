"""Edits to the tool sets in trust.toml."""

from collections.abc import Sequence

from a2a_gateway.admin_client import AdminClient
from a2a_gateway.config.home import Home
from a2a_gateway.errors import GatewayError
from a2a_gateway.policy_editing.policy_edit import Notify
from a2a_gateway.policy_editing.trust_edit import edit_trust
from a2a_gateway.revision.tool_sets import unoffered_tool


def add_tool_set(home: Home, name: str, tools: Sequence[str], notify: Notify, *, replace: bool) -> None:
    """Adds the set and applies the change. A running gateway is asked whether the servers offer these tools."""
    with edit_trust(home, notify) as edit:
        entry = {"tools": list(dict.fromkeys(tools))}
        if replace and name in edit.trust.tool_sets:
            edit.update("tool set", name, entry)
        else:
            edit.add("tool set", name, entry)
        edit.check()
        if edit.is_live:
            servers = AdminClient(home).call("GET", "tools")["servers"]
            offered = {it["name"]: [tool["name"] for tool in it["tools"]] for it in servers if not it["problem"]}
            if problem := unoffered_tool(tools, offered):
                raise GatewayError(f"nothing was changed: {problem}")
        edit.save()
        edit.apply()


def remove_tool_set(home: Home, name: str, notify: Notify) -> None:
    with edit_trust(home, notify) as edit:
        edit.remove("tool set", name)
        edit.save()
        notify(f"Removed tool set {name}.")
        edit.apply()
