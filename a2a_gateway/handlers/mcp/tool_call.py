"""The handler for the tools of upstream MCP servers, and the call that it builds."""

from collections.abc import Awaitable
from dataclasses import dataclass
from functools import partial
from typing import cast

from a2a_gateway.config.fields import NAME_PATTERN
from a2a_gateway.errors import Refusal
from a2a_gateway.gate.call import AlsoPermits
from a2a_gateway.gate.content_inspection import inspect_refusal, run_guard
from a2a_gateway.guard.inspection import ContentInspection
from a2a_gateway.handlers.mcp.request import McpRequest
from a2a_gateway.handlers.mcp.response_filter import ServerResponseFilter
from a2a_gateway.handlers.mcp.server_call import ServerCall, ServerCallParts
from a2a_gateway.handlers.mcp.tool_lookup import tool_not_found
from a2a_gateway.policy.vocabulary import CALL_TOOL, AccessRequest, tool_entity
from a2a_gateway.protocol import mcp
from a2a_gateway.revision.revision import Revision
from a2a_gateway.upstream.mcp.caller_request import ToolCaller
from a2a_gateway.upstream.mcp.client import ToolRun
from a2a_gateway.upstream.mcp.definitions import ToolDefinition


class ToolCall(ServerCall[mcp.ToolResult]):
    """One `tools/call` request for a tool of an upstream MCP server."""

    method = "tools/call"

    def access_requests_under(self, revision: Revision) -> list[AccessRequest]:
        # An unknown server's name goes to policy like any other, so that a refusal does not show which exist.
        server, run = revision.tool_servers.get(self._server_name), self._request.run
        entity = server.entity_of(self._name) if server else tool_entity(self._server_name, self._name)
        also_required = run.access_requests if run else ()
        return [AccessRequest(CALL_TOOL, entity, sent=self.content["arguments"]), *also_required]

    async def check(self, also_permits: AlsoPermits) -> None:
        """Find the tool, validate the arguments, and work out which kinds of input the tool may ask for."""
        if (server := self._server) is None:
            raise tool_not_found("no such server")
        self._watcher, definition = await self._parts.lookup.find(server, self._name)
        self._tool, arguments = cast("ToolDefinition", definition), self.content["arguments"]
        self._headers = self._mirrored_headers() if self._tool.mirrors_arguments else {}
        problem = "The arguments do not fit the tool's schema"
        require = partial(self._tool.validators["inputSchema"].require, arguments, problem)
        try:
            await run_guard(arguments, "request", require)
        except Refusal as refusal:  # The message quotes the schema as it was before the guard cleaned it.
            raise inspect_refusal(refusal, ContentInspection(server.checks)) from None
        self._decide_extras(also_permits)

    def recheck_upstream(self, revision: Revision) -> None:
        self._parts.lookup.require_still_offered(self._watcher.server, self._name, revision)

    def _mirrored_headers(self) -> dict[str, str]:
        """Return the Mcp-Param headers for the server. Raises Refusal if the caller's disagree with its arguments."""
        sent = self._request.headers
        pairs = list(mcp.mirrored(self._tool.definition["inputSchema"], self.content["arguments"]))
        for header, value in pairs:
            if header in sent and mcp.decoded(sent[header]) != value:
                raise mcp.mismatch(f"{header} does not agree with the body")
        return {header: mcp.encoded(value) for header, value in pairs if value is not None}

    def _send(self, caller: ToolCaller) -> ToolRun:
        arguments = self.content["arguments"]
        return self._watcher.client.call(caller, self._server_name, self._name, arguments, self._headers)

    def _reply(self, result: mcp.ToolResult, responses: ServerResponseFilter) -> Awaitable[mcp.ToolResult]:
        return responses.tool_result(result, self._tool)


@dataclass(frozen=True)
class ToolHandler:
    """The tool handler builds the call for a tool of an upstream MCP server."""

    _parts: ServerCallParts

    def call(self, request: McpRequest, policy_name: str, params: mcp.CallParams) -> ToolCall:
        server, _, tool = policy_name.partition(".")
        if not (NAME_PATTERN.fullmatch(server) and mcp.TOOL_NAME.fullmatch(tool)):
            raise tool_not_found("not a tool's name")
        arguments = params.arguments or {}
        return ToolCall(self._parts, request, server, tool, arguments, params.input_responses, params.request_state)
