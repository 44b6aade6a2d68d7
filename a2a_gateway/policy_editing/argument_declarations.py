"""Adding and removing the declarations of a tool's arguments in trust.toml."""

from collections.abc import Mapping
from typing import Any

from a2a_gateway._lib.text import did_you_mean, quoted
from a2a_gateway.config.trust import TRUST_FILE
from a2a_gateway.errors import GatewayError
from a2a_gateway.policy_editing.toml_text import entries_in, with_inner_changes
from a2a_gateway.policy_editing.trust_edit import TrustEdit


def change_declarations(
    edit: TrustEdit, server: str, tool: str, changes: Mapping[str, Mapping[str, Any] | None]
) -> None:
    """Sets the declarations of some of a tool's arguments. One whose value is None is removed."""
    edit.require("tool", server)
    edit.require_readable(TRUST_FILE)
    declared = edit.trust.tools[server].arguments.get(tool, {})
    for argument in (name for name, entry in changes.items() if entry is None and name not in declared):
        fault = f"nothing was changed: {quoted(f'{server}.{tool}')} declares no argument {quoted(argument)}."
        raise GatewayError((fault + did_you_mean(argument, declared)).rstrip("."))
    for files in (edit.files, edit.on_disk):
        if server in entries_in(files[TRUST_FILE], "tools"):
            files[TRUST_FILE] = with_inner_changes(files[TRUST_FILE], ("tools", server, "arguments", tool), changes)
