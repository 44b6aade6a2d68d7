"""The `serverInfo` that `/mcp/SERVER` gives in place of the gateway's own."""

from a2a_gateway.guard.findings import Blocked
from a2a_gateway.guard.inspection import ContentInspection
from a2a_gateway.protocol import mcp
from a2a_gateway.upstream.mcp.tool_watcher import ToolListWatcher

_MAX_CHARACTERS = 100


def server_info_of(watcher: ToolListWatcher) -> mcp.Json | None:
    """Return the server's name, title and version, or None if they cannot be passed on as they are.

    They are not pinned, since every upgrade changes the version. So they must be short, and raise no finding.
    """
    declared = watcher.client.description.info
    info = {name: declared.get(name) for name in ("name", "version", *declared.keys() & {"title"})}
    is_plain = all(isinstance(it, str) and len(it) <= _MAX_CHARACTERS and it.isprintable() for it in info.values())
    if watcher.server.entry.untrusted or not is_plain:
        return None
    inspection = ContentInspection(watcher.server.checks, watcher.client.hosts)
    try:
        cleaned = inspection.clean_json(info)
    except Blocked:
        return None
    return info if cleaned == info and not inspection.findings else None
