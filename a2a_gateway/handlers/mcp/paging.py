"""The pages of the lists that an MCP endpoint serves."""

from collections.abc import AsyncIterator

import msgspec

from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.handlers.mcp.request import McpRequest
from a2a_gateway.protocol import mcp

PAGE_ITEMS, PAGE_BYTES = 1000, 768 * 1024


def cursor_of(request: McpRequest) -> str:
    """Return the request's cursor, which is empty for the first page. Raises Refusal."""
    if not isinstance(cursor := (request.message.params or {}).get("cursor") or "", str):
        raise Refusal(Reason.INVALID_PARAMS, "The cursor is not one that this list gave.")
    return cursor


async def page_by_name(request: McpRequest, member: str, items: AsyncIterator[mcp.Json]) -> mcp.Json:
    """Return as many of the items as fit a page. The next page's cursor is the last name on this one."""
    taken: list[mcp.Json] = []
    page, room = {member: taken} | request.cache_hints, PAGE_BYTES
    async for item in items:
        if len(taken) == PAGE_ITEMS or room <= 0:
            return page | {"nextCursor": taken[-1]["name"]}
        taken.append(item)
        room -= len(msgspec.json.encode(item))
    return page
