"""The handler for the tools of upstream MCP servers, and the call that it builds."""

import hashlib
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial

import msgspec

from a2a_gateway.config.fields import NAME_PATTERN
from a2a_gateway.errors import Refusal
from a2a_gateway.gate.call import AlsoPermits, CallContext, InspectedCall, UpstreamCall
from a2a_gateway.gate.content_inspection import check_turn, inspect_refusal, note_findings, origin_of_caller, run_guard
from a2a_gateway.guard.findings import Finding
from a2a_gateway.guard.inspection import ContentInspection
from a2a_gateway.guard.origin_label import META_KEY, without_inner_labels
from a2a_gateway.handlers.mcp.open_calls import OpenToolCalls, RequestKey, SuspendedToolCall
from a2a_gateway.handlers.mcp.response_filter import ToolResponseFilter
from a2a_gateway.handlers.mcp.tool_lookup import ToolLookup, tool_not_found
from a2a_gateway.identity.principal import Principal
from a2a_gateway.identity.upstream_tokens import UpstreamTokenMinter
from a2a_gateway.policy.vocabulary import ANSWER_TOOL, CALL_TOOL, AccessRequest, tool_entity
from a2a_gateway.protocol import mcp
from a2a_gateway.revision.revision import Revision
from a2a_gateway.state.taints import TaintTracker
from a2a_gateway.upstream.mcp.client import ToolCaller, ToolProgress, ToolRun


@dataclass(frozen=True)
class ToolCallRequest:
    """A parsed MCP `tools/call` request."""

    params: mcp.CallParams
    peer: mcp.McpClientFeatures
    progress_token: str | int | None
    mirrored: dict[str, str]
    """The request's Mcp-Param headers, which must agree with its arguments."""
    key: RequestKey


@dataclass(repr=False)  # The arguments may contain a secret.
class ToolCall(InspectedCall, UpstreamCall):
    """One `tools/call` request for a tool of an upstream MCP server."""

    _lookup: ToolLookup
    _open_calls: OpenToolCalls
    _tokens: UpstreamTokenMinter
    _taints: TaintTracker
    _marker_tag: str
    _revision: Revision
    _owner_uid: str
    _request: ToolCallRequest

    streams = False

    def __post_init__(self) -> None:
        params = self._request.params
        self._server_name, _, self._name = params.name.partition(".")
        self._server = self._revision.tool_servers.get(self._server_name)
        self.content = {"arguments": params.arguments or {}, "inputResponses": params.input_responses or {}}
        self.access_requests = self.access_requests_under(self._revision)

    def access_requests_under(self, revision: Revision) -> list[AccessRequest]:
        # An unknown server's name goes to policy like any other, so that a refusal does not show which exist.
        server = revision.tool_servers.get(self._server_name)
        entity = server.entity_of(self._name) if server else tool_entity(self._server_name, self._name)
        return [AccessRequest(CALL_TOOL, entity)]

    async def inspect(self) -> Sequence[Finding]:
        self._findings = await self._inspect(self.content)
        if (state := self._request.params.request_state) is not None:
            self.approved_earlier = self._open_calls.find(state, self._owner_uid, self._call_digest).was_approved
        return self._findings

    async def _inspect(self, content: mcp.Json) -> list[Finding]:
        checks = self._server.checks if self._server else self._revision.checks
        inspection = ContentInspection.of_request(checks, self._marker_tag)
        await run_guard(
            content, "request", lambda: inspection.check_json(content, ""), f"tools.{self._server_name}.guard"
        )
        return inspection.findings

    async def check(self, also_permits: AlsoPermits) -> None:
        """Find the tool, validate the arguments, and work out which kinds of input the tool may ask for."""
        if (server := self._server) is None:
            raise tool_not_found("no such server")
        self._watcher, request = await self._lookup.watcher_for(server, self._name), self._request
        self._tool = self._watcher.available[self._name]
        schema, arguments = self._tool.definition["inputSchema"], self.content["arguments"]
        for header, value in mcp.mirrored(schema, request.params.arguments):
            if header in request.mirrored and mcp.decoded(request.mirrored[header]) != value:
                raise mcp.mismatch(f"{header} does not agree with the body")
        problem = "The arguments do not fit the tool's schema"
        require = partial(self._tool.validators["inputSchema"].require, arguments, problem)
        try:
            await run_guard(arguments, "request", require)
        except Refusal as refusal:  # The message quotes the schema as it was before the guard cleaned it.
            raise inspect_refusal(refusal, ContentInspection(server.checks)) from None
        offered = [ask for ask in server.entry.asks if ask in request.peer.features]
        entity = self.access_requests[0].resource
        permitted = {ask for ask in offered if also_permits(AccessRequest(ANSWER_TOOL[ask], entity))}
        self._features = frozenset(each for each in request.peer.features if each.partition(".")[0] in permitted)

    def recheck_upstream(self, revision: Revision) -> None:
        self._lookup.require_still_offered(self._watcher.server, self._name, revision)

    async def perform(self, context: CallContext) -> mcp.ToolResult | mcp.Json:
        async with self._open_calls.cancellable(self._owner_uid, self._request.key):
            return await self._perform(context)

    async def _perform(self, context: CallContext) -> mcp.ToolResult | mcp.Json:
        """Relay the tool's progress and input requests until it returns, or is suspended to wait for input."""
        server, hosts = self._watcher.server, self._watcher.client.hosts
        inspection = ContentInspection.of_reply(server.checks, self._marker_tag, hosts)
        responses = ToolResponseFilter(server, self._tool, self._features, inspection, self._taints, context)
        run, answers, turns = self._begin_or_resume(context)
        async with AsyncExitStack() as cleanup:
            cleanup.push_async_callback(run.aclose)
            while True:
                try:
                    step, answers = await run.asend(answers), None
                except Refusal as refusal:
                    raise (await responses.error(refusal) if refusal.quotes_upstream else refusal) from None
                if isinstance(step, mcp.ToolResult):
                    return await responses.result(step)
                if isinstance(step, ToolProgress):
                    if (token := self._request.progress_token) is not None:
                        await context.emit(await responses.progress(step, token))
                    continue
                context.details["input_turn"] = turns = turns + 1
                note_findings(context.details, check_turn(server.checks, turns))
                asks = await responses.input_requests(step)
                if not self._request.peer.is_modern:
                    answers = {key: await self._answer_to(ask, context) for key, ask in asks.items()}
                    continue
                approved = context.principal.request_context.approved
                suspended = SuspendedToolCall(run, self._owner_uid, self._call_digest, frozenset(asks), turns, approved)
                result: mcp.Json = {"resultType": "input_required", "inputRequests": asks}
                result |= {"requestState": self._open_calls.suspend(suspended), "_meta": responses.label}
                cleanup.pop_all()
                return result

    def _begin_or_resume(self, context: CallContext) -> tuple[ToolRun, dict[str, mcp.Json] | None, int]:
        """Return the run, the answers to send it, and how many input requests it has made so far."""
        arguments, answers = self.content["arguments"], self.content["inputResponses"]
        if (state := self._request.params.request_state) is not None:
            suspended = self._open_calls.resume(state, self._owner_uid, self._call_digest, answers.keys())
            return suspended.run, without_inner_labels(answers), suspended.turns

        def mint() -> str:
            return self._tokens.mint_for_tools(context.principal, self._server_name, context.decision_id, time.time())

        pairs = mcp.mirrored(self._tool.definition["inputSchema"], arguments)
        headers = {header: mcp.encoded(value) for header, value in pairs if value is not None}
        origin = origin_of_caller(context.principal, self._findings, context.decision_id)
        caller = ToolCaller(self._owner_uid, mint, self._features, {META_KEY: origin.as_json()})
        return self._watcher.client.call(caller, self._server_name, self._name, arguments, headers), None, 0

    async def _answer_to(self, ask: mcp.Json, context: CallContext) -> mcp.Json:
        """Ask a caller of an older MCP revision for input, and return its inspected answer."""
        answer = await self._open_calls.ask_caller(self._owner_uid, ask, context.emit)
        note_findings(context.details, await self._inspect(answer))
        unlabelled: mcp.Json = without_inner_labels(answer)
        return unlabelled

    @property
    def _call_digest(self) -> bytes:
        call = [self._server and self._server.entry.uid, self._name, self.content["arguments"]]
        return hashlib.sha256(msgspec.json.encode(call, order="sorted")).digest()


@dataclass(frozen=True)
class ToolHandler:
    """The tool handler builds the call for a tool of an upstream MCP server."""

    _lookup: ToolLookup
    _open_calls: OpenToolCalls
    _tokens: UpstreamTokenMinter
    _taints: TaintTracker
    _marker_tag: str

    def call(self, revision: Revision, principal: Principal, request: ToolCallRequest) -> ToolCall:
        server, _, tool = request.params.name.partition(".")
        if not (NAME_PATTERN.fullmatch(server) and mcp.TOOL_NAME.fullmatch(tool)):
            raise tool_not_found("not a tool's name")
        parts = self._lookup, self._open_calls, self._tokens, self._taints, self._marker_tag
        return ToolCall(*parts, revision, principal.uid, request)
