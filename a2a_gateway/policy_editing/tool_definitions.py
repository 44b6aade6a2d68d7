"""Edits to the files in policy/ that keep tool servers' approved definitions."""

from collections.abc import Mapping
from typing import Any

import msgspec

from a2a_gateway.admin_client import AdminClient
from a2a_gateway.config.home import Home
from a2a_gateway.config.trust import FIRST_DIGEST_KEYS
from a2a_gateway.errors import GatewayError
from a2a_gateway.policy_editing.policy_edit import Notify
from a2a_gateway.policy_editing.trust_edit import edit_trust
from a2a_gateway.upstream.mcp.definitions_file import definitions_path, format_definitions, parse_definitions


def export_definitions(home: Home, server: str, notify: Notify) -> None:
    """Writes a server's approved definitions to its file, which alone decides from then on."""
    path = definitions_path(server)
    with edit_trust(home, notify) as edit:
        edit.require("tool", server)
        if edit.on_disk.get(path) != edit.base.get(path):
            raise GatewayError(f"nothing was changed: {path} has edits that are not applied. Apply or undo them first")
        approved = AdminClient(home).call("GET", "tools/approved", params={"server": server})["definitions"]
        edit.files[path] = edit.on_disk[path] = text = format_definitions(_encoded(approved))
        edit.update("tool", server, {"definitions_in_policy": True} | dict.fromkeys(FIRST_DIGEST_KEYS.values()))
        edit.save()
        notify(f"Wrote {path}. Definitions: {len(approved)}.")
        for name, member in msgspec.json.decode(text).items():
            if isinstance(member, str):
                notify(f"The file has only the digest of {name}, since the guard finds a secret in it.")
        edit.apply()


def approve_in_file(home: Home, server: str, definitions: Mapping[str, Any], notify: Notify) -> None:
    """Adds definitions to a server's file, and applies that. Other edits of the file stay a draft."""
    path = definitions_path(server)
    with edit_trust(home, notify) as edit:
        edit.require_readable(path)
        if path not in edit.files or path not in edit.on_disk:
            raise GatewayError(f"nothing was approved: {path} is missing. Restore it from git")
        for files in (edit.files, edit.on_disk):
            files[path] = format_definitions(parse_definitions(path, files[path]) | _encoded(definitions))
        edit.save()
        notify(f"Wrote {path}.")
        edit.apply()


def _encoded(definitions: Mapping[str, Any]) -> dict[str, bytes]:
    return {name: msgspec.json.encode(each, order="sorted") for name, each in definitions.items()}
