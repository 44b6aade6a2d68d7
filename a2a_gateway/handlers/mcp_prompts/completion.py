"""The calls for `completion/complete`, which suggests values for a prompt's argument or a template's variable."""

from typing import ClassVar

import msgspec

from a2a_gateway.errors import Reason
from a2a_gateway.gate.call import AlsoPermits, CallContext
from a2a_gateway.guard.mcp_prompts import check_completion
from a2a_gateway.handlers.mcp.request import McpRequest
from a2a_gateway.handlers.mcp.response_filter import ServerResponseFilter
from a2a_gateway.handlers.mcp.server_call import ServerCall, ServerCallParts
from a2a_gateway.handlers.mcp_prompts.calls import watcher_with_prompt
from a2a_gateway.handlers.mcp_prompts.lookup import PromptLookup
from a2a_gateway.policy.vocabulary import COMPLETE_PROMPT, GET_PROMPT, AccessRequest, CedarAction
from a2a_gateway.protocol import mcp
from a2a_gateway.protocol.mcp_prompts import (
    MAX_COMPLETIONS,
    CompleteParams,
    CompleteResult,
    Completion,
    PromptReference,
    TemplateReference,
)
from a2a_gateway.revision.revision import Revision, refusal_of
from a2a_gateway.upstream.mcp.caller_request import ToolCaller
from a2a_gateway.upstream.mcp.client import Run
from a2a_gateway.upstream.mcp.definitions import PROMPT
from a2a_gateway.upstream.mcp.errors import ServerError


class CompletionCall(ServerCall[CompleteResult]):
    """The base of a completion. Its caller must also be permitted to use what it completes."""

    method = "completion/complete"
    is_read_only = True
    action: ClassVar[CedarAction]
    completes: ClassVar[CedarAction]

    def __init__(
        self, parts: ServerCallParts, request: McpRequest, server: str, ref: PromptReference | TemplateReference
    ) -> None:
        """`ref` has the server's own name for the prompt or the template."""
        self._mcp_request = request
        self._params = msgspec.structs.replace(request.params(CompleteParams), ref=ref)
        name = ref.name if isinstance(ref, PromptReference) else ref.uri
        sent = msgspec.to_builtins(self._params)
        super().__init__(parts, request, server, name, sent)

    def access_requests_under(self, revision: Revision) -> list[AccessRequest]:
        entity = revision.served_entity(self.action.resource_type, self._server_name, self._name)
        return [AccessRequest(self.action, entity)]

    async def check(self, also_permits: AlsoPermits) -> None:
        # This is no access request of the call, or each keystroke would ask for the approval that the use needs.
        use, principal = AccessRequest(self.completes, self.access_requests[0].resource), self._mcp_request.principal
        if not self._revision.permits_if_approved(principal, use):
            raise refusal_of(use, self._revision.decide(principal, use))

    async def perform(self, context: CallContext) -> object:
        try:
            return await super().perform(context)
        except ServerError as error:
            if error.code != Reason.METHOD_NOT_FOUND.rpc_code:
                raise
            return {"completion": {"values": []}}  # The gateway offers completion, though this server has none.

    def _send(self, caller: ToolCaller) -> Run[CompleteResult]:
        params = self.content["arguments"]
        return self._watcher.client.request(caller, self._server_name, self.method, params, CompleteResult)

    async def _keep_permitted(self, completion: Completion) -> None:
        """Leave out the values that policy keeps from the caller. It has no say in those of a prompt's argument."""

    async def _reply(self, result: CompleteResult, responses: ServerResponseFilter) -> mcp.Json:
        completion = result.completion
        if len(completion.values) > MAX_COMPLETIONS:
            completion.values, completion.has_more = completion.values[:MAX_COMPLETIONS], True
        await self._keep_permitted(completion)
        await responses.inspect(result, lambda inspection: check_completion(inspection, completion))
        return {"completion": msgspec.to_builtins(completion), "_meta": responses.label}


class PromptCompletionCall(CompletionCall):
    """A completion of an approved prompt's argument."""

    action, completes = COMPLETE_PROMPT, GET_PROMPT

    def __init__(self, parts: ServerCallParts, request: McpRequest, sent: str) -> None:
        server, name = PromptLookup(parts.lookup, request).resolve(sent)
        super().__init__(parts, request, server, PromptReference(name))

    async def check(self, also_permits: AlsoPermits) -> None:
        await super().check(also_permits)
        self._watcher = await watcher_with_prompt(self._parts.lookup, self._server, self._name)

    def recheck_upstream(self, revision: Revision) -> None:
        self._parts.lookup.require_still_offered(self._watcher.server, PROMPT + self._name, revision)
