"""The calls for `prompts/list` and `prompts/get`."""

from dataclasses import dataclass

import msgspec

from a2a_gateway._lib.text import quoted
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.gate.call import AlsoPermits, CallContext
from a2a_gateway.guard.mcp_prompts import check_prompt_result
from a2a_gateway.handlers.mcp.paging import cursor_of, page_by_name
from a2a_gateway.handlers.mcp.request import McpProtocolCall, McpRequest
from a2a_gateway.handlers.mcp.response_filter import ServerResponseFilter
from a2a_gateway.handlers.mcp.server_call import ServerCall, ServerCallParts
from a2a_gateway.handlers.mcp.tool_lookup import ToolLookup, prompt_not_found
from a2a_gateway.handlers.mcp_prompts.lookup import PromptLookup
from a2a_gateway.policy.vocabulary import GET_PROMPT, AccessRequest
from a2a_gateway.protocol import mcp
from a2a_gateway.protocol.mcp_prompts import GetPromptParams, PromptResult
from a2a_gateway.revision.revision import Revision
from a2a_gateway.upstream.mcp.caller_request import ToolCaller
from a2a_gateway.upstream.mcp.client import Run
from a2a_gateway.upstream.mcp.definitions import PROMPT, RegisteredToolServer
from a2a_gateway.upstream.mcp.tool_watcher import ToolListWatcher


@dataclass(repr=False)
class PromptListCall(McpProtocolCall):
    """A request for one page of an endpoint's prompts. A cursor is the last name on the previous page."""

    _tools: ToolLookup
    _request: McpRequest

    is_read_only = True

    async def perform(self, context: CallContext) -> mcp.Json:
        request, context.details["method"] = self._request, "prompts/list"
        prompts = PromptLookup(self._tools, request).visible(cursor_of(request), afresh=True)
        return await page_by_name(request, "prompts", prompts)


class PromptGetCall(ServerCall[PromptResult]):
    """One `prompts/get` request."""

    method = "prompts/get"

    def __init__(self, parts: ServerCallParts, request: McpRequest) -> None:
        params = request.params(GetPromptParams)
        server, name = PromptLookup(parts.lookup, request).resolve(params.name)
        sent = params.arguments or {}, params.input_responses, params.request_state
        super().__init__(parts, request, server, name, *sent)

    def access_requests_under(self, revision: Revision) -> list[AccessRequest]:
        return [AccessRequest(GET_PROMPT, revision.served_entity("Prompt", self._server_name, self._name))]

    async def check(self, also_permits: AlsoPermits) -> None:
        self._watcher = await watcher_with_prompt(self._parts.lookup, self._server, self._name)
        prompt = self._watcher.prompts[self._name]
        for argument in prompt.shown.get("arguments", ()):
            if argument.get("required") and argument["name"] not in self.content["arguments"]:
                message = f"The prompt needs the argument {quoted(argument['name'])}."
                raise Refusal(Reason.INVALID_PARAMS, message, cause="a required argument is missing")
        self._decide_extras(also_permits)

    def recheck_upstream(self, revision: Revision) -> None:
        self._parts.lookup.require_still_offered(self._watcher.server, PROMPT + self._name, revision)

    def _send(self, caller: ToolCaller) -> Run[PromptResult]:
        params = {"name": self._name, "arguments": self.content["arguments"]}
        return self._watcher.client.request(caller, self._server_name, self.method, params, PromptResult)

    async def _reply(self, result: PromptResult, responses: ServerResponseFilter) -> mcp.Json:
        await responses.inspect(result, lambda inspection: check_prompt_result(inspection, result))
        for message in result.messages:
            message.content = mcp.block_for_revision(message.content, self._request.peer.version)
        result.meta = (result.meta or {}) | responses.label
        reply: mcp.Json = msgspec.to_builtins(result)
        return reply


async def watcher_with_prompt(tools: ToolLookup, server: RegisteredToolServer | None, name: str) -> ToolListWatcher:
    """Return the watcher of a server that serves this prompt now. Raises Refusal."""
    if server is None or not server.entry.prompts:
        raise prompt_not_found("its server's entry lacks prompts = true" if server else "no such server")
    watcher, _ = await tools.find(server, PROMPT + name)
    return watcher
