"""The choice of the call for a `tools/call` request: a store skill, a tool of an upstream server, or an agent."""

from dataclasses import dataclass

import msgspec

from a2a_gateway.gate.call import Call, CallContext
from a2a_gateway.guard.origin_label import META_KEY
from a2a_gateway.handlers.mcp.request import McpRequest
from a2a_gateway.handlers.mcp.tool_call import ToolHandler
from a2a_gateway.handlers.mcp.tool_lookup import ToolLookup, tool_not_found
from a2a_gateway.handlers.mcp_agents.call import AgentToolHandler
from a2a_gateway.handlers.mcp_tools.search_endpoint import direct_params, name_called_by
from a2a_gateway.handlers.store.caller_catalog import CatalogFactory
from a2a_gateway.handlers.store.skill_call import SkillCall, SkillRunner
from a2a_gateway.protocol import mcp, mcp_names
from a2a_gateway.skills.catalog import SKILLS


@dataclass(frozen=True)
class ToolDispatcher:
    """The tool dispatcher turns the name that a caller sent into a policy name, and builds the call for that."""

    _tools: ToolHandler
    _runner: SkillRunner
    _new_catalog: CatalogFactory
    _lookup: ToolLookup
    _agents: AgentToolHandler

    async def await_names(self, message: mcp.Message) -> None:
        """Wait for the servers' first lists after a start, if the message has a name that only they can resolve."""
        name = name_called_by(message)
        if isinstance(name, str) and mcp_names.may_have_digest(name):
            await self._lookup.await_first_lists()

    def call(self, request: McpRequest) -> Call:
        revision, principal, params = request.revision, request.principal, request.params(mcp.CallParams)
        params = direct_params(params) if request.endpoint.kind == "search" else params
        catalog = self._new_catalog(revision, principal)
        name = catalog.policy_name(params.name, request.endpoint)
        if "." not in name and (agent := catalog.agent_called(name)):
            if not request.endpoint.includes_tool(mcp_names.agent_tool_name(agent)):
                raise tool_not_found("not served at this endpoint")
            return self._agents.call(request, agent, params)
        if "." not in name:  # A forbidden tool's name with a digest gets the same answer as a name that nothing has.
            meant = request.endpoint.policy_name(name, revision, self._lookup.known_at)
            raise tool_not_found(f"policy does not permit {meant}" if meant != name else "not a tool's name")
        if not request.endpoint.includes_tool(name):
            raise tool_not_found("not served at this endpoint")
        if skill := SKILLS.get(name):
            required = request.run.access_requests if request.run else []
            skill_call = SkillToolCall(self._runner, revision, principal, skill, params.arguments or {})
            skill_call.access_requests = [*skill_call.access_requests, *required]
            skill_call.hides_confidential = request.run is not None and not request.run.item.confidential
            return skill_call
        return self._tools.call(request, name, params)


class SkillToolCall(SkillCall):
    """A store skill called as an MCP tool."""

    async def perform(self, context: CallContext) -> mcp.ToolResult:
        """Run the skill. MCP has no message id, so only an `idempotency_key` makes a retry safe."""
        result, origin = await self._runner.run(self, context, context.decision_id)
        text = msgspec.json.encode(result)
        return mcp.ToolResult(
            [mcp.TextContent(text.decode())], msgspec.json.decode(text), meta={META_KEY: origin.as_json()}
        )
