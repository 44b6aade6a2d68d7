"""The call for `tools/list`."""

from dataclasses import dataclass

import msgspec

from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.gate.call import CallContext
from a2a_gateway.handlers.mcp.request import McpProtocolCall, McpRequest
from a2a_gateway.handlers.mcp_tools.search_endpoint import search_tools
from a2a_gateway.handlers.store.caller_catalog import CatalogFactory
from a2a_gateway.protocol import mcp
from a2a_gateway.revision.permitted_skills import permitted_skills

_PAGE_TOOLS, _PAGE_BYTES = 1000, 768 * 1024


@dataclass(repr=False)
class ToolListCall(McpProtocolCall):
    """A request for one page of an endpoint's tools. A cursor is the last name on the previous page."""

    _new_catalog: CatalogFactory
    _request: McpRequest

    is_read_only = True

    async def perform(self, context: CallContext) -> mcp.Json:
        request, context.details["method"] = self._request, "tools/list"
        if not isinstance(cursor := (request.message.params or {}).get("cursor") or "", str):
            raise Refusal(Reason.INVALID_PARAMS, "The cursor is not one that this list gave.")
        if request.endpoint.kind == "search":
            skills = await permitted_skills(request.revision, context.principal)
            return {"tools": search_tools(skills)} | request.cache_hints
        tools: list[mcp.Json] = []
        page, room = {"tools": tools} | request.cache_hints, _PAGE_BYTES
        async for tool in self._new_catalog(request.revision, context.principal).tools_after(cursor, request.endpoint):
            if tools and (len(tools) == _PAGE_TOOLS or room <= 0):
                return page | {"nextCursor": tools[-1]["name"]}
            # Before the modern revision, a structured result had to be an object.
            fits = request.peer.is_modern or tool.get("outputSchema", {}).get("type") == "object"
            tools.append(tool if fits else {name: member for name, member in tool.items() if name != "outputSchema"})
            room -= len(msgspec.json.encode(tool))
        return page
