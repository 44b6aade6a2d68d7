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
from a2a_gateway.gate.bans import Bans
from a2a_gateway.gate.call import AlsoPermits, Inspected, LongCall, Permit
from a2a_gateway.gate.customs import cleaned_refusal, inspected, note_findings, origin_of_caller, too_many_turns
from a2a_gateway.gate.revision import Revision
from a2a_gateway.gate.taints import Taints
from a2a_gateway.gate.tool_inputs import Inputs, Parked, RequestName
from a2a_gateway.gate.tool_outputs import ToolOutputs
from a2a_gateway.guard.findings import Finding
from a2a_gateway.guard.inspection import Inspection
from a2a_gateway.guard.origin import META_KEY, without_inner_labels
from a2a_gateway.identity.principal import Principal
from a2a_gateway.identity.upstream_tokens import UpstreamTokens
from a2a_gateway.policy.vocabulary import ANSWER_TOOL, CALL_TOOL, Demand, Entity, tool_entity
from a2a_gateway.protocol import mcp
from a2a_gateway.upstream.tools.client import Caller, Progress, Run
from a2a_gateway.upstream.tools.servers import ToolServers
from a2a_gateway.upstream.tools.transport import unreachable


@dataclass(frozen=True)
class Tools:
    """What calls of tools work with."""

    servers: ToolServers
    inputs: Inputs
    tokens: UpstreamTokens
    bans: Bans
    taints: Taints
    limits: Limits
    marker_tag: str

    def require_unlocked(self, revision: Revision, name: str) -> None:
        self.bans.require_unlocked(
            (f"tools:{name}", f"tools:{revision.tool_servers[name].entry.uid}"), "this tool server"
        )


@dataclass(frozen=True)
class ToolRequest:
    params: mcp.CallParams
    peer: mcp.Peer
    progress_token: str | int | None
    mirrored: dict[str, str]
    """The Mcp-Param headers that came with it."""
    name: RequestName


def tool_not_found(cause: str) -> Refusal:
    return Refusal(
        Reason.TOOL_NOT_FOUND, "There is no such tool, or it is withheld until an admin approves it.", cause=cause
    )


class ToolCall(Inspected, LongCall):
    streams = False

    def __init__(self, tools: Tools, revision: Revision, principal: Principal, request: ToolRequest) -> None:
        self._tools, self._revision, self._owner_uid, self._request = tools, revision, principal.uid, request
        self._server_name, _, self._name = request.params.name.partition(".")
        self._server = revision.tool_servers.get(self._server_name)
        self.content = {
            "arguments": request.params.arguments or {},
            "inputResponses": request.params.input_responses or {},
        }
        self.demands = self.demands_under(revision)

    def demands_under(self, revision: Revision) -> list[Demand]:
        return [Demand(CALL_TOOL, self._entity(revision))]

    async def inspect(self) -> Sequence[Finding]:
        self._findings = await self._inspect(self.content)
        if (state := self._request.params.request_state) is not None:
            self.approved_earlier = self._tools.inputs.find(state, self._owner_uid, self._call_digest).was_approved
        return self._findings

    async def _inspect(self, content: mcp.Json) -> list[Finding]:
        checks = self._server.checks if self._server else self._revision.checks
        inspection = Inspection.of_request(checks, self._tools.marker_tag)
        await inspected(content, "request", lambda: inspection.whole(content, ""), f"tools.{self._server_name}.guard")
        return inspection.findings

    async def check(self, also_permits: AlsoPermits) -> None:
        tools, server, request = self._tools, self._server, self._request
        if server is None:
            raise tool_not_found("no such server")
        tools.require_unlocked(self._revision, server.name)
        watch = await tools.servers.for_calling(server, self._name)
        if watch is None or (watch.problem and self._name not in watch.available):
            raise unreachable((watch.problem if watch else None) or "its entry has just changed")
        if self._name not in watch.available:
            raise tool_not_found("not offered, or not approved")
        self._watch, self._tool = watch, watch.available[self._name]
        schema, arguments = self._tool.definition["inputSchema"], self.content["arguments"]
        for header, value in mcp.mirrored(schema, request.params.arguments):
            if header in request.mirrored and mcp.decoded(request.mirrored[header]) != value:
                raise mcp.mismatch(f"{header} does not agree with the body")
        require = partial(
            self._tool.validators["inputSchema"].require, arguments, "The arguments do not fit the tool's schema"
        )
        try:
            await inspected(arguments, "request", require)
        except Refusal as refusal:  # It quotes the schema as that was before the guard saw it.
            raise cleaned_refusal(refusal, Inspection(server.checks)) from None
        offered = [ask for ask in server.entry.asks if ask in request.peer.features]
        permitted = {ask for ask in offered if also_permits(Demand(ANSWER_TOOL[ask], self.demands[0].resource))}
        self._features = frozenset(each for each in request.peer.features if each.partition(".")[0] in permitted)

    def check_again(self, revision: Revision) -> None:
        server, watch = revision.tool_servers.get(self._server_name), self._tools.servers.watches.get(self._server_name)
        if server is None or watch is None or server.entry.uid != self._watch.server.entry.uid:
            raise tool_not_found("its server was removed")
        self._tools.require_unlocked(revision, server.name)
        if not watch.problem and self._name not in watch.available:
            raise tool_not_found("it was withdrawn or changed")

    async def perform(self, permit: Permit) -> mcp.ToolResult | mcp.Json:
        async with self._tools.inputs.cancellable(self._owner_uid, self._request.name):
            return await self._perform(permit)

    async def _perform(self, permit: Permit) -> mcp.ToolResult | mcp.Json:
        outputs = ToolOutputs(
            self._watch, self._tool, self._features, self._tools.taints, self._tools.marker_tag, permit
        )
        run, answers, turns = self._begin_or_resume(permit)
        async with AsyncExitStack() as cleanup:
            cleanup.push_async_callback(run.aclose)
            while True:
                try:
                    step, answers = await run.asend(answers), None
                except Refusal as refusal:
                    raise (await outputs.error(refusal) if refusal.quotes_upstream else refusal) from None
                if isinstance(step, mcp.ToolResult):
                    return await outputs.result(step)
                if isinstance(step, Progress):
                    if (token := self._request.progress_token) is not None:
                        await permit.emit(await outputs.progress(step, token))
                    continue
                self._count_turn(turns := turns + 1, permit)
                asks = await outputs.asks(step)
                if not self._request.peer.is_modern:
                    answers = {key: await self._answer_to(ask, permit) for key, ask in asks.items()}
                    continue
                parked = Parked(
                    run, self._owner_uid, self._call_digest, frozenset(asks), turns, permit.principal.situation.approved
                )
                state = self._tools.inputs.park(parked)
                cleanup.pop_all()
                return {
                    "resultType": "input_required",
                    "inputRequests": asks,
                    "requestState": state,
                    "_meta": outputs.label,
                }

    def _begin_or_resume(self, permit: Permit) -> tuple[Run, dict[str, mcp.Json] | None, int]:
        arguments, answers = self.content["arguments"], self.content["inputResponses"]
        if (state := self._request.params.request_state) is not None:
            if answers.keys() != self._tools.inputs.find(state, self._owner_uid, self._call_digest).asked:
                raise Refusal(
                    Reason.INVALID_REQUEST_STATE, "inputResponses must answer each of the inputRequests, and no other."
                )
            parked = self._tools.inputs.find(state, self._owner_uid, self._call_digest, and_take=True)
            return parked.run, without_inner_labels(answers), parked.turns

        def mint() -> str:
            return self._tools.tokens.mint_for_tools(
                permit.principal, self._server_name, permit.decision_id, time.time()
            )

        pairs = mcp.mirrored(self._tool.definition["inputSchema"], arguments)
        headers = {header: mcp.encoded(value) for header, value in pairs if value is not None}
        origin = origin_of_caller(permit.principal, self._findings, permit.decision_id)
        caller = Caller(self._owner_uid, mint, self._features, {META_KEY: origin.as_json()})
        return self._watch.client.call(caller, self._server_name, self._name, arguments, headers), None, 0

    def _count_turn(self, turn: int, permit: Permit) -> None:
        permit.details["input_turn"], checks = turn, self._watch.server.checks
        if checks.turns != "off" and turn > checks.input_turns:
            note_findings(permit.details, [too_many_turns(checks)])

    async def _answer_to(self, ask: mcp.Json, permit: Permit) -> mcp.Json:
        with self._tools.inputs.awaiting(self._owner_uid) as (request_id, answered):
            await permit.emit(mcp.Message("2.0", request_id, ask["method"], ask["params"]))
            await asyncio.wait([answered], timeout=self._tools.limits.input_seconds)
        if not answered.done() or (answer := answered.result().result) is None:
            raise Refusal(
                Reason.INPUT_NOT_ALLOWED, "The tool asked for input, and the caller gave none.", cause="no answer"
            )
        note_findings(permit.details, await self._inspect(answer))
        unlabelled: mcp.Json = without_inner_labels(answer)
        return unlabelled

    @property
    def _call_digest(self) -> bytes:
        call = [self._server and self._server.entry.uid, self._name, self.content["arguments"]]
        return hashlib.sha256(msgspec.json.encode(call, order="sorted")).digest()

    def _entity(self, revision: Revision) -> Entity:
        """A name that no server has is put to policy like any other, so a refusal does not show which exist."""
        server = revision.tool_servers.get(self._server_name)
        return server.entity_of(self._name) if server else tool_entity(self._server_name, self._name)
