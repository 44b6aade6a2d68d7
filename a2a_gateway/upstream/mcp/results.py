"""This module reads a tool's result, so that a part which the gateway does not know loses nothing else."""

from typing import Any, get_args

import msgspec

from a2a_gateway.protocol import mcp

UNKNOWN_KEY = "unknownMembers"
"""The key in a result's `_meta` for the members that MCP does not define. Each is under its JSON pointer."""


def _members_of(kind: type[msgspec.Struct]) -> frozenset[str]:
    return frozenset(field.encode_name for field in msgspec.structs.fields(kind))


_OF_RESULT = _members_of(mcp.ToolResult) | {"resultType"}
_OF_BLOCK = {kind.__struct_config__.tag: _members_of(kind) | {"type"} for kind in get_args(mcp.Block)}
_OF_RESOURCE = _members_of(mcp.ResourceContents)


def with_known_members(result: mcp.Json) -> mcp.Json:
    """Return a result in the form that every client reads.

    An unknown member could make a client act, so it moves to `_meta`, where the guard checks it. The guard cannot check
    a content block of an unknown type, so a notice takes its place.
    """
    unknown: mcp.Json = {}
    kept = _known(result, _OF_RESULT, "", unknown)
    if isinstance(blocks := kept.get("content"), list):
        kept["content"] = [_block(each, f"/content/{number}", unknown) for number, each in enumerate(blocks)]
    if unknown and isinstance(meta := kept.get("_meta", {}), dict):
        kept["_meta"] = meta | {UNKNOWN_KEY: dict(sorted(unknown.items()))}
    return kept


def _block(given: Any, where: str, unknown: mcp.Json) -> Any:
    if not (isinstance(given, dict) and isinstance(kind := given.get("type"), str)):
        return given
    if kind not in _OF_BLOCK:
        return {"type": "text", "text": "[withheld content: its type is not one that MCP defines.]"}
    kept = _known(given, _OF_BLOCK[kind], where, unknown)
    if isinstance(kept.get("resource"), dict):
        kept["resource"] = _known(kept["resource"], _OF_RESOURCE, f"{where}/resource", unknown)
    return kept


def _known(value: mcp.Json, names: frozenset[str], where: str, unknown: mcp.Json) -> mcp.Json:
    """Return a copy with only the members that have these names, and put the others in `unknown`."""
    if names.issuperset(value) and None not in value.values():
        return dict(value)
    for name in value.keys() - names:
        if value[name] is not None:
            unknown[f"{where}/{name.replace('~', '~0').replace('/', '~1')}"] = value[name]
    # Go and Java write null for an absent member.
    return {k: v for k, v in value.items() if k in names and (v is not None or k == "structuredContent")}
