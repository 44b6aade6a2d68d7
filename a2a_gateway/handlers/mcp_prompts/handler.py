"""The prompt handler builds the calls for prompts and completion, and adds their part to the handshake."""

from dataclasses import dataclass

from a2a_gateway._lib.shares import let_others_run
from a2a_gateway.gate.call import Call, CallContext
from a2a_gateway.handlers.mcp.handshake import McpOffer
from a2a_gateway.handlers.mcp.request import McpRequest
from a2a_gateway.handlers.mcp.server_call import ServerCallParts
from a2a_gateway.handlers.mcp.server_info import server_info_of
from a2a_gateway.handlers.mcp_prompts.calls import PromptGetCall, PromptListCall
from a2a_gateway.handlers.mcp_prompts.completion import PromptCompletionCall
from a2a_gateway.handlers.mcp_prompts.instructions import attributed
from a2a_gateway.handlers.mcp_prompts.lookup import PromptLookup
from a2a_gateway.handlers.mcp_prompts.template_completion import TemplateCompletionCall
from a2a_gateway.handlers.mcp_resources.catalog import ResourceCatalog, may_have_resources
from a2a_gateway.policy.vocabulary import CALL_TOOL, READ_RESOURCE, AccessRequest
from a2a_gateway.protocol.mcp_prompts import CompleteParams, PromptReference
from a2a_gateway.upstream.mcp.tool_watcher import ToolListWatcher

_DECISIONS_PER_TURN = 16


@dataclass(frozen=True)
class PromptHandler:
    """The handler for servers' prompts and instructions, and for completion."""

    _parts: ServerCallParts
    _resources: ResourceCatalog

    def listing(self, request: McpRequest) -> Call:
        return PromptListCall(self._parts.lookup, request)

    def get(self, request: McpRequest) -> Call:
        return PromptGetCall(self._parts, request)

    def complete(self, request: McpRequest) -> Call:
        if isinstance(ref := request.params(CompleteParams).ref, PromptReference):
            return PromptCompletionCall(self._parts, request, ref.name)
        return TemplateCompletionCall(self._resources, request, ref.uri)

    async def offer(self, offer: McpOffer, request: McpRequest, context: CallContext) -> None:
        """Add the capabilities, and the instructions of the servers that this caller may use."""
        endpoint, instructions = request.endpoint, {}
        if endpoint.kind == "search":
            return
        for watcher in await self._parts.lookup.watchers_in_service(request.revision, endpoint):
            entry, name, declared = watcher.server.entry, watcher.server.name, watcher.client.description.capabilities
            # A server that is down may have prompts later, and a client reads the capabilities only once.
            has_prompts = entry.prompts and ("prompts" in declared or bool(watcher.problem))
            has_templates = entry.resources and "completions" in declared
            if not (has_prompts or has_templates or watcher.instructions or endpoint.server == name):
                continue
            is_usable = await self._may_use(request, watcher)
            if endpoint.includes_server(name) and (is_usable or endpoint.kind == "all"):
                for capability in ["prompts"] * has_prompts + ["completions"] * (has_prompts or has_templates):
                    offer.capabilities.setdefault(capability, {})
            if is_usable and endpoint.server:
                offer.server_info = server_info_of(watcher) or offer.server_info
            if is_usable and (approved := watcher.instructions):
                instructions[name] = approved.shown["text"]
        if instructions:
            context.details["instructions"] = sorted(instructions)
        if endpoint.server and instructions:
            offer.instructions = list(instructions.values())
        else:
            offer.instructions += attributed(list(instructions.items()))

    async def _may_use(self, request: McpRequest, watcher: ToolListWatcher) -> bool:
        """Return whether the caller may use any of the server's tools, prompts or resources at this endpoint."""
        endpoint, revision, server = request.endpoint, request.revision, watcher.server
        served = (name for name in watcher.available if endpoint.includes_tool(f"{server.name}.{name}"))
        classes = {revision.policy.tool_equivalence.of(each): each for each in map(server.entity_of, served)}
        for number, tool in enumerate(classes.values(), 1):
            if not number % _DECISIONS_PER_TURN:
                await let_others_run()
            if revision.permits_if_approved(request.principal, AccessRequest(CALL_TOOL, tool)):
                return True
        if not endpoint.includes_server(server.name):
            return False
        prompts = PromptLookup(self._parts.lookup, request)
        for number, name in enumerate(list(watcher.prompts), 1):
            if not number % _DECISIONS_PER_TURN:
                await let_others_run()
            if prompts.may_get(server.name, name):
                return True
        has_resources = server.entry.resources and may_have_resources(watcher)
        return has_resources and await self._resources.may_use_any(request, server.name, READ_RESOURCE)
