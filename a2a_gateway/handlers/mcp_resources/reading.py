"""The call for `resources/read`."""

from collections.abc import Sequence
from urllib.parse import unquote

import msgspec

from a2a_gateway._lib.shares import let_others_run
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.gate.call import AlsoPermits, CallContext
from a2a_gateway.gate.content_inspection import run_guard
from a2a_gateway.guard.findings import Finding
from a2a_gateway.guard.inspection import ContentInspection
from a2a_gateway.guard.mcp import check_read_result
from a2a_gateway.handlers.mcp.request import McpRequest
from a2a_gateway.handlers.mcp.response_filter import ServerResponseFilter
from a2a_gateway.handlers.mcp.server_call import ServerCall
from a2a_gateway.handlers.mcp_resources.catalog import (
    LocatedResource,
    ResourceCatalog,
    located_by_name,
    resource_not_found,
)
from a2a_gateway.policy.resource_uris import uri_problem
from a2a_gateway.policy.vocabulary import READ_RESOURCE, AccessRequest
from a2a_gateway.protocol import mcp
from a2a_gateway.protocol.mcp_resources import ReadResult, ResourceParams
from a2a_gateway.revision.revision import Revision
from a2a_gateway.upstream.mcp.caller_request import ToolCaller
from a2a_gateway.upstream.mcp.client import Run
from a2a_gateway.upstream.mcp.errors import ServerError

_NOT_FOUND_CODES = (mcp.RESOURCE_NOT_FOUND_CODE, Reason.RESOURCE_NOT_FOUND.rpc_code)


class ResourceReadCall(ServerCall[ReadResult]):
    """One `resources/read` request. At `/mcp`, its server is known only once it has been inspected."""

    method = "resources/read"
    is_read_only = True

    def __init__(self, catalog: ResourceCatalog, request: McpRequest) -> None:
        self._catalog, self._mcp_request, self._params = catalog, request, request.params(ResourceParams)
        self._aim_at(located_by_name(request, self._params.uri) or LocatedResource("", self._params.uri))

    def _aim_at(self, located: LocatedResource) -> None:
        self._located, request, params = located, self._mcp_request, self._params
        answers = params.input_responses, params.request_state
        super().__init__(self._catalog.parts, request, located.server, located.uri, {"uri": located.uri}, *answers)

    def access_requests_under(self, revision: Revision) -> list[AccessRequest]:
        return [self._located.request(READ_RESOURCE, revision)]

    async def inspect(self) -> Sequence[Finding]:
        self._aim_at(await self._catalog.locate(self._mcp_request, self._params.uri))
        findings = await inspect_uri(self._mcp_request, self._located, self._parts.marker_tag)
        return list(dict.fromkeys([*findings, *await super().inspect()]))

    async def check(self, also_permits: AlsoPermits) -> None:
        self._watcher = self._catalog.watcher_for(self._revision, self._server_name, self._params.uri)
        self._decide_extras(also_permits)

    def recheck_upstream(self, revision: Revision) -> None:
        if self._catalog.watcher_for(revision, self._server_name, self._params.uri) is not self._watcher:
            raise resource_not_found(self._params.uri, "its server's entry has changed")

    async def perform(self, context: CallContext) -> object:
        self._context = context
        try:
            return await super().perform(context)
        except ServerError as error:
            if error.code not in _NOT_FOUND_CODES:
                raise
            metadata = error.metadata | {"uri": self._params.uri}
            raise Refusal(Reason.RESOURCE_NOT_FOUND, error.message, cause=error.cause, metadata=metadata) from None

    def _send(self, caller: ToolCaller) -> Run[ReadResult]:
        return self._watcher.client.request(caller, self._server_name, self.method, {"uri": self._name}, ReadResult)

    async def _reply(self, result: ReadResult, responses: ServerResponseFilter) -> mcp.Json:
        # A folder's read may return its files, each of which needs its own permission.
        permitted = [each for each in result.contents if await self._may_receive(each.uri)]
        if left_out := len(result.contents) - len(permitted):
            self._context.details["contents_left_out"] = left_out
        result.contents = permitted
        await responses.inspect(result, lambda inspection: check_read_result(inspection, result))
        label, prefix = responses.label, self._located.prefix
        contents = [msgspec.to_builtins(each) | {"uri": prefix + each.uri, "_meta": label} for each in result.contents]
        meta = (result.meta or {}) | label | ({"a2a-gateway/leftOut": left_out} if left_out else {})
        return {"contents": contents, "_meta": meta} | self._mcp_request.cache_hints

    async def _may_receive(self, uri: str) -> bool:
        if uri == self._name:
            return True
        await let_others_run()
        wanted = LocatedResource(self._server_name, uri).request(READ_RESOURCE, self._revision)
        return not uri_problem(uri) and self._revision.permits(self._context.principal, wanted)


async def inspect_uri(request: McpRequest, located: LocatedResource, marker_tag: str) -> list[Finding]:
    """Run the guard on a URI, as it was sent and as a server would decode it. Raises Refusal."""
    server = request.revision.tool_servers.get(located.server)
    inspection = ContentInspection.of_request(server.checks if server else request.revision.checks, marker_tag)
    texts = {"uri": list(dict.fromkeys((located.uri, unquote(located.uri))))}
    await run_guard(texts, "request", lambda: inspection.check_json(texts, ""), f"tools.{located.server}.guard")
    return inspection.findings
