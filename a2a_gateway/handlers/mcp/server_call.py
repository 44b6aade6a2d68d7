"""The base of the calls that an upstream MCP server answers, and for which it may ask the caller for input."""

import hashlib
import secrets
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

import msgspec

from a2a_gateway._lib import clock
from a2a_gateway.errors import Refusal
from a2a_gateway.gate.call import AlsoPermits, CallContext, InspectedCall, UpstreamCall
from a2a_gateway.gate.content_inspection import check_turn, note_findings, origin_of_caller, run_guard
from a2a_gateway.guard.findings import Finding
from a2a_gateway.guard.inspection import ContentInspection
from a2a_gateway.guard.origin_label import META_KEY, without_inner_labels
from a2a_gateway.handlers.mcp.account_elicitation import CONNECT_INPUT_KEY, elicit_connection
from a2a_gateway.handlers.mcp.open_calls import OpenToolCalls, SuspendedToolCall
from a2a_gateway.handlers.mcp.request import McpRequest
from a2a_gateway.handlers.mcp.response_filter import ServerResponseFilter
from a2a_gateway.handlers.mcp.tool_lookup import ToolLookup
from a2a_gateway.identity.principal import Principal
from a2a_gateway.identity.upstream_tokens import UpstreamTokenMinter
from a2a_gateway.policy.vocabulary import ANSWER_TOOL, READ_LOG, AccessRequest
from a2a_gateway.protocol import mcp
from a2a_gateway.protocol.mcp_prompts import PromptResult
from a2a_gateway.protocol.mcp_resources import ReadResult
from a2a_gateway.state.taints import TaintTracker
from a2a_gateway.upstream.accounts.login import AccountLogins
from a2a_gateway.upstream.mcp.account_login import AccountNeeded, CallerLogin
from a2a_gateway.upstream.mcp.caller_request import ToolCaller, ToolDelivery
from a2a_gateway.upstream.mcp.client import InputRequired, LinksRequired, LogMessage, Run, ToolProgress
from a2a_gateway.upstream.mcp.definitions import RegisteredToolServer
from a2a_gateway.upstream.mcp.errors import UrlElicitationRequired
from a2a_gateway.upstream.mcp.resource_cache import ResourceCache, ResourceLinks
from a2a_gateway.upstream.mcp.tool_watcher import ToolListWatcher
from a2a_gateway.upstream.mcp.transport import ASKING_METHODS

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class ServerCallParts:
    """The parts of the gateway that every call to an upstream MCP server uses."""

    lookup: ToolLookup
    open_calls: OpenToolCalls
    tokens: UpstreamTokenMinter
    taints: TaintTracker
    marker_tag: str
    resources: ResourceCache
    accounts: AccountLogins
    note_links: Callable[[ResourceLinks], Awaitable[None]]
    """Tells the resource cache of every replica."""

    def login(self, principal: Principal, server: RegisteredToolServer, decision_id: str) -> CallerLogin:
        if server.entry.accounts:
            return self.accounts.of(principal, server)
        return lambda: self.tokens.mint_for_tools(principal, server.name, decision_id, clock.system())


class ServerCall(InspectedCall, UpstreamCall, Generic[_Result]):
    """One request that is relayed to a server, with its progress and its requests for input.

    A subclass sets `_watcher` in `check`.
    """

    method: ClassVar[str]
    streams = False
    _watcher: ToolListWatcher
    _features = frozenset[str]()
    _log_level: str | None = None
    _connect_answer: mcp.Json | None = None

    def __init__(
        self,
        parts: ServerCallParts,
        request: McpRequest,
        server_name: str,
        name: str,
        arguments: mcp.Json,
        input_responses: dict[str, mcp.Json] | None = None,
        request_state: str | None = None,
    ) -> None:
        """`name` is the server's own name for the tool or the prompt, or the resource's URI."""
        self._parts, self._request, self._owner_uid = parts, request, request.principal.uid
        self._revision = revision = request.revision
        self._server_name, self._name, self.request_state = server_name, name, request_state
        self._server = revision.tool_servers.get(server_name)
        self.delivery = ToolDelivery()
        answers = dict(input_responses or {})
        # The answer to the gateway's own question reaches no server. Without it, the repeated call fits its approval.
        if answers and self._server and self._server.entry.accounts and request_state is None:
            self._connect_answer = answers.pop(CONNECT_INPUT_KEY, None)
        self.content = {"arguments": arguments, "inputResponses": answers}
        self.access_requests = self.access_requests_under(revision)

    @property
    def server_name(self) -> str:
        """The server that the call is for. It is empty for a URI that has yet to be located."""
        return self._server_name

    @abstractmethod
    def _send(self, caller: ToolCaller) -> Run[_Result]:
        """Begin the request to the server."""

    @abstractmethod
    def _reply(self, result: _Result, responses: ServerResponseFilter) -> Awaitable[object]:
        """Return the server's result as the caller receives it: inspected and labelled."""

    async def inspect(self) -> Sequence[Finding]:
        self._findings = await self._inspect(self.content)
        if (state := self.request_state) is not None:
            self.approved_earlier = self._parts.open_calls.find(state, self._owner_uid, self._call_digest).was_approved
        return self._findings

    async def _inspect(self, content: mcp.Json) -> list[Finding]:
        checks = self._server.checks if self._server else self._revision.checks
        inspection = ContentInspection.of_request(checks, self._parts.marker_tag)
        await run_guard(
            content, "request", lambda: inspection.check_json(content, ""), f"tools.{self._server_name}.guard"
        )
        return inspection.findings

    def _decide_extras(self, also_permits: AlsoPermits) -> None:
        """Work out which kinds of input the server may ask this caller for, and whether its log is passed on."""
        entry = self._watcher.server.entry
        if entry.asks:
            features, entity = self._request.peer.features, self.access_requests[0].resource
            offered = [ask for ask in entry.asks if ask in features]
            permitted = {ask for ask in offered if also_permits(AccessRequest(ANSWER_TOOL[ask], entity))}
            self._features = frozenset(each for each in features if each.partition(".")[0] in permitted)
        if self._request.log_level and entry.logging:
            log = AccessRequest(READ_LOG, self._revision.served_entity("Log", self._server_name))
            self._log_level = self._request.log_level if also_permits(log) else None

    async def perform(self, context: CallContext) -> object:
        with self._parts.open_calls.cancellable(self._owner_uid, self._request.key):
            try:
                return await self._perform(context)
            except AccountNeeded as needed:
                if self.delivery.may_have_run or self.request_state or self.method not in ASKING_METHODS:
                    raise
                self.awaits_account = True
                if asked := await elicit_connection(needed, self._request.peer, self._connect_answer):
                    return asked
            self.awaits_account = False
            return await self._perform(context)

    async def _perform(self, context: CallContext) -> object:
        """Relay the server's progress and input requests until it returns, or is suspended to wait for input."""
        server, source, parts = self._watcher.server, self.access_requests[0].resource, self._parts
        inspection = ContentInspection.of_reply(server.checks, parts.marker_tag, self._watcher.client.hosts)
        responses = ServerResponseFilter(server, source, self._features, inspection, parts.taints, context)
        run, waiting, turns = self._begin_or_resume(context)
        answers = self._given_answers(waiting) if waiting else None
        unanswered = waiting if answers is None else None  # MCP has a server ask again for what is missing.
        is_suspended = False
        try:
            while True:
                try:
                    step, answers, unanswered = unanswered or await run.asend(answers), None, None
                except Refusal as refusal:
                    raise (await responses.error(refusal) if refusal.quotes_upstream else refusal) from None
                if isinstance(step, ToolProgress):
                    if (token := self._request.progress_token) is not None:
                        await context.emit(await responses.progress(step, token))
                    continue
                if isinstance(step, LogMessage):
                    if self._log_level:  # A resumed call may no longer want or have what it began with.
                        await self._relay_log(step, context)
                    continue
                if not isinstance(step, InputRequired):
                    reply = await self._reply(step, responses)
                    if server.entry.resources and (uris := _uris_in(step)):
                        await parts.note_links(ResourceLinks.of(self._owner_uid, server.entry.uid, uris))
                    return reply
                context.details["input_turn"] = turns = turns + 1
                note_findings(context.details, check_turn(server.checks, turns))
                asks = await responses.input_requests(step)
                if not self._request.peer.is_modern:
                    for params in (ask["params"] for ask in asks.values() if ask["params"].get("mode") == "url"):
                        params.setdefault("elicitationId", secrets.token_hex(16))  # The modern revision has none.
                    if isinstance(step, LinksRequired):
                        raise UrlElicitationRequired([ask["params"] for ask in asks.values()])
                    answers = {key: await self._answer_to(ask, context) for key, ask in asks.items()}
                    continue
                # A question that has no state can be answered in the first request.
                if turns == 1 and step.request_state is None and (answers := self._given_answers(step) or None):
                    continue
                approved = context.principal.request_context.approved
                suspended = SuspendedToolCall(
                    run, self._owner_uid, self._call_digest, step, turns, approved, self.delivery
                )
                result: mcp.Json = {"resultType": "input_required", "inputRequests": asks}
                result |= {"requestState": parts.open_calls.suspend(suspended), "_meta": responses.label}
                is_suspended = True
                return result
        finally:
            if not is_suspended:
                await run.aclose()

    async def _relay_log(self, message: LogMessage, context: CallContext) -> None:
        server, parts = self._watcher.server, self._parts
        inspection = ContentInspection.of_reply(server.checks, parts.marker_tag, self._watcher.client.hosts)
        log = self._revision.served_entity("Log", server.name)
        responses = ServerResponseFilter(server, log, frozenset(), inspection, parts.taints, context)
        if notification := await responses.log_message(message):
            await context.emit(notification)

    def _begin_or_resume(self, context: CallContext) -> tuple[Run[Any], InputRequired | None, int]:
        """Return the run, the step at which it waits, and how many input requests it has made so far."""
        parts = self._parts
        if (state := self.request_state) is not None:
            suspended = parts.open_calls.resume(state, self._owner_uid, self._call_digest)
            self.delivery = suspended.delivery
            return suspended.run, suspended.step, suspended.turns
        login = parts.login(context.principal, self._watcher.server, context.decision_id)
        origin = origin_of_caller(context.principal, self._findings, context.decision_id)
        meta = {META_KEY: origin.as_json()}
        caller = ToolCaller(self._owner_uid, login, self._features, meta, self._log_level, self.delivery)
        return self._send(caller), None, 0

    def _given_answers(self, step: InputRequired) -> dict[str, mcp.Json] | None:
        """Return the request's answers to what the server asked, or None if one is missing. No other is sent on."""
        given = self.content["inputResponses"]
        if not step.input_requests.keys() <= given.keys():
            return None
        return {key: without_inner_labels(given[key]) for key in step.input_requests}

    async def _answer_to(self, ask: mcp.Json, context: CallContext) -> mcp.Json:
        """Ask a caller of an older MCP revision for input, and return its inspected answer."""
        answer = await self._parts.open_calls.ask_caller(self._owner_uid, ask, context.emit)
        note_findings(context.details, await self._inspect(answer))
        unlabelled: mcp.Json = without_inner_labels(answer)
        return unlabelled

    @property
    def _call_digest(self) -> bytes:
        call = [self._server and self._server.entry.uid, self.method, self._name, self.content["arguments"]]
        return hashlib.sha256(msgspec.json.encode(call, order="sorted")).digest()


def _uris_in(result: object) -> list[str]:
    """Return the URIs of the resources that a checked result has named to its caller."""
    if isinstance(result, ReadResult):
        return [each.uri for each in result.contents]
    blocks = result.content if isinstance(result, mcp.ToolResult) else []
    blocks = [each.content for each in result.messages] if isinstance(result, PromptResult) else blocks
    return [
        each.uri if isinstance(each, mcp.ResourceLink) else each.resource.uri
        for each in blocks
        if isinstance(each, (mcp.ResourceLink, mcp.EmbeddedResource))
    ]
