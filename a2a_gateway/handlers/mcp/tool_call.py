"""A call of an upstream server's tool."""

import asyncio
import hashlib
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial

import msgspec

from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.gate.call import AlsoPermits, CallContext, InspectedCall, UpstreamCall
from a2a_gateway.gate.content_inspection import (
    inspect_refusal,
    note_findings,
    origin_of_caller,
    run_guard,
    too_many_turns,
)
from a2a_gateway.guard.findings import Finding
from a2a_gateway.guard.inspection import ContentInspection
from a2a_gateway.guard.origin import META_KEY, without_inner_labels
from a2a_gateway.handlers.mcp.open_calls import OpenToolCalls, RequestKey, SuspendedToolCall
from a2a_gateway.handlers.mcp.response_filter import ToolResponseFilter
from a2a_gateway.identity.principal import Principal
from a2a_gateway.identity.upstream_tokens import UpstreamTokenMinter
from a2a_gateway.policy.vocabulary import ANSWER_TOOL, CALL_TOOL, AccessRequest, CedarEntity, tool_entity
from a2a_gateway.protocol import mcp
from a2a_gateway.revision.revision import Revision
from a2a_gateway.state.deny_list import DenyList
from a2a_gateway.state.taints import TaintTracker
from a2a_gateway.upstream.mcp.client import ToolCaller, ToolProgress, ToolRun
from a2a_gateway.upstream.mcp.errors import unreachable
from a2a_gateway.upstream.mcp.registry import ToolServerRegistry


@dataclass(frozen=True)
class ToolHandler:
    """What calls of tools work with."""

    servers: ToolServerRegistry
    inputs: OpenToolCalls
    tokens: UpstreamTokenMinter
    deny_list: DenyList
    taints: TaintTracker
    limits: Limits
    marker_tag: str

    def require_unlocked(self, revision: Revision, name: str) -> None:
        self.deny_list.require_unlocked(
            (f"tools:{name}", f"tools:{revision.tool_servers[name].entry.uid}"), "this tool server"
        )


@dataclass(frozen=True)
class ToolCallRequest:
    params: mcp.CallParams
    peer: mcp.McpClientInfo
    progress_token: str | int | None
    mirrored: dict[str, str]
    """The Mcp-Param headers that came with it."""
    name: RequestKey


def tool_not_found(cause: str) -> Refusal:
    return Refusal(
        Reason.TOOL_NOT_FOUND, "There is no such tool, or it is withheld until an admin approves it.", cause=cause
    )


class ToolCall(InspectedCall, UpstreamCall):
    streams = False

    def __init__(self, tools: ToolHandler, revision: Revision, principal: Principal, request: ToolCallRequest) -> None:
        self._tools, self._revision, self._owner_uid, self._request = tools, revision, principal.uid, request
        self._server_name, _, self._name = request.params.name.partition(".")
        self._server = revision.tool_servers.get(self._server_name)
        self.content = {
            "arguments": request.params.arguments or {},
            "inputResponses": request.params.input_responses or {},
        }
        self.access_requests = self.access_requests_under(revision)

    def access_requests_under(self, revision: Revision) -> list[AccessRequest]:
        return [AccessRequest(CALL_TOOL, self._entity(revision))]

    async def inspect(self) -> Sequence[Finding]:
        self._findings = await self._inspect(self.content)
        if (state := self._request.params.request_state) is not None:
            self.approved_earlier = self._tools.inputs.find(state, self._owner_uid, self._call_digest).was_approved
        return self._findings

    async def _inspect(self, content: mcp.Json) -> list[Finding]:
        checks = self._server.checks if self._server else self._revision.checks
        inspection = ContentInspection.of_request(checks, self._tools.marker_tag)
        await run_guard(content, "request", lambda: inspection.whole(content, ""), f"tools.{self._server_name}.guard")
        return inspection.findings

    async def check(self, also_permits: AlsoPermits) -> None:
        tools, server, request = self._tools, self._server, self._request
        if server is None:
            raise tool_not_found("no such server")
        tools.require_unlocked(self._revision, server.name)
        watcher = await tools.servers.for_calling(server, self._name)
        if watcher is None or (watcher.problem and self._name not in watcher.available):
            raise unreachable((watcher.problem if watcher else None) or "its entry has just changed")
        if self._name not in watcher.available:
            raise tool_not_found("not offered, or not approved")
        self._watcher, self._tool = watcher, watcher.available[self._name]
        schema, arguments = self._tool.definition["inputSchema"], self.content["arguments"]
        for header, value in mcp.mirrored(schema, request.params.arguments):
            if header in request.mirrored and mcp.decoded(request.mirrored[header]) != value:
                raise mcp.mismatch(f"{header} does not agree with the body")
        require = partial(
            self._tool.validators["inputSchema"].require, arguments, "The arguments do not fit the tool's schema"
        )
        try:
            await run_guard(arguments, "request", require)
        except Refusal as refusal:  # It quotes the schema as that was before the guard saw it.
            raise inspect_refusal(refusal, ContentInspection(server.checks)) from None
        offered = [ask for ask in server.entry.asks if ask in request.peer.features]
        permitted = {
            ask for ask in offered if also_permits(AccessRequest(ANSWER_TOOL[ask], self.access_requests[0].resource))
        }
        self._features = frozenset(each for each in request.peer.features if each.partition(".")[0] in permitted)

    def recheck_upstream(self, revision: Revision) -> None:
        server, watcher = (
            revision.tool_servers.get(self._server_name),
            self._tools.servers.watchers.get(self._server_name),
        )
        if server is None or watcher is None or server.entry.uid != self._watcher.server.entry.uid:
            raise tool_not_found("its server was removed")
        self._tools.require_unlocked(revision, server.name)
        if not watcher.problem and self._name not in watcher.available:
            raise tool_not_found("it was withdrawn or changed")

    async def perform(self, context: CallContext) -> mcp.ToolResult | mcp.Json:
        async with self._tools.inputs.cancellable(self._owner_uid, self._request.name):
            return await self._perform(context)

    async def _perform(self, context: CallContext) -> mcp.ToolResult | mcp.Json:
        outputs = ToolResponseFilter(
            self._watcher, self._tool, self._features, self._tools.taints, self._tools.marker_tag, context
        )
        run, answers, turns = self._begin_or_resume(context)
        async with AsyncExitStack() as cleanup:
            cleanup.push_async_callback(run.aclose)
            while True:
                try:
                    step, answers = await run.asend(answers), None
                except Refusal as refusal:
                    raise (await outputs.error(refusal) if refusal.quotes_upstream else refusal) from None
                if isinstance(step, mcp.ToolResult):
                    return await outputs.result(step)
                if isinstance(step, ToolProgress):
                    if (token := self._request.progress_token) is not None:
                        await context.emit(await outputs.progress(step, token))
                    continue
                self._count_turn(turns := turns + 1, context)
                asks = await outputs.asks(step)
                if not self._request.peer.is_modern:
                    answers = {key: await self._answer_to(ask, context) for key, ask in asks.items()}
                    continue
                suspended = SuspendedToolCall(
                    run,
                    self._owner_uid,
                    self._call_digest,
                    frozenset(asks),
                    turns,
                    context.principal.request_context.approved,
                )
                state = self._tools.inputs.suspend(suspended)
                cleanup.pop_all()
                return {
                    "resultType": "input_required",
                    "inputRequests": asks,
                    "requestState": state,
                    "_meta": outputs.label,
                }

    def _begin_or_resume(self, context: CallContext) -> tuple[ToolRun, dict[str, mcp.Json] | None, int]:
        arguments, answers = self.content["arguments"], self.content["inputResponses"]
        if (state := self._request.params.request_state) is not None:
            if answers.keys() != self._tools.inputs.find(state, self._owner_uid, self._call_digest).asked:
                raise Refusal(
                    Reason.INVALID_REQUEST_STATE, "inputResponses must answer each of the inputRequests, and no other."
                )
            suspended = self._tools.inputs.find(state, self._owner_uid, self._call_digest, and_take=True)
            return suspended.run, without_inner_labels(answers), suspended.turns

        def mint() -> str:
            return self._tools.tokens.mint_for_tools(
                context.principal, self._server_name, context.decision_id, time.time()
            )

        pairs = mcp.mirrored(self._tool.definition["inputSchema"], arguments)
        headers = {header: mcp.encoded(value) for header, value in pairs if value is not None}
        origin = origin_of_caller(context.principal, self._findings, context.decision_id)
        caller = ToolCaller(self._owner_uid, mint, self._features, {META_KEY: origin.as_json()})
        return self._watcher.client.call(caller, self._server_name, self._name, arguments, headers), None, 0

    def _count_turn(self, turn: int, context: CallContext) -> None:
        context.details["input_turn"], checks = turn, self._watcher.server.checks
        if checks.turns != "off" and turn > checks.input_turns:
            note_findings(context.details, [too_many_turns(checks)])

    async def _answer_to(self, ask: mcp.Json, context: CallContext) -> mcp.Json:
        with self._tools.inputs.awaiting(self._owner_uid) as (request_id, answered):
            await context.emit(mcp.Message("2.0", request_id, ask["method"], ask["params"]))
            await asyncio.wait([answered], timeout=self._tools.limits.input_seconds)
        if not answered.done() or (answer := answered.result().result) is None:
            raise Refusal(
                Reason.INPUT_NOT_ALLOWED, "The tool asked for input, and the caller gave none.", cause="no answer"
            )
        note_findings(context.details, await self._inspect(answer))
        unlabelled: mcp.Json = without_inner_labels(answer)
        return unlabelled

    @property
    def _call_digest(self) -> bytes:
        call = [self._server and self._server.entry.uid, self._name, self.content["arguments"]]
        return hashlib.sha256(msgspec.json.encode(call, order="sorted")).digest()

    def _entity(self, revision: Revision) -> CedarEntity:
        """A name that no server has is put to policy like any other, so a refusal does not show which exist."""
        server = revision.tool_servers.get(self._server_name)
        return server.entity_of(self._name) if server else tool_entity(self._server_name, self._name)
