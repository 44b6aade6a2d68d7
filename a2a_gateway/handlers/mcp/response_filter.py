"""Validation, inspection and labelling of all that an MCP server sends to its caller."""

from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec

from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.gate.call import CallContext
from a2a_gateway.gate.content_inspection import inspect_refusal, note_findings, run_guard
from a2a_gateway.guard.inspection import ContentInspection, taints
from a2a_gateway.guard.mcp import check_result, checked_ask
from a2a_gateway.guard.origin_label import META_KEY, without_inner_labels
from a2a_gateway.guard.text_scanner import TextScanner
from a2a_gateway.policy.vocabulary import CedarEntity
from a2a_gateway.protocol import mcp
from a2a_gateway.state.taints import TaintTracker
from a2a_gateway.upstream.mcp.client import InputRequest, InputRequired, LogMessage, ToolProgress
from a2a_gateway.upstream.mcp.definitions import RegisteredToolServer, ToolDefinition
from a2a_gateway.upstream.mcp.errors import invalid_result


class ServerResponseFilter(msgspec.Struct, eq=False):
    """The filter for one server call's output. It validates, inspects and labels it, and taints the caller."""

    _server: RegisteredToolServer
    _source: CedarEntity
    """The tool, prompt or resource that the output comes from."""
    _features: frozenset[str]
    """The kinds of input that the server may ask this caller for."""
    _inspection: ContentInspection
    _taints: TaintTracker
    _context: CallContext
    _progress: TextScanner | None = None
    """The scanner that reads the progress messages as one text."""

    @property
    def label(self) -> mcp.Json:
        """The `_meta` that says where the output comes from."""
        origin = self._server.origin_of(self._source, self._inspection.findings, self._context.decision_id)
        return {META_KEY: origin.as_json()}

    async def inspect(self, result: object, check: Callable[[ContentInspection], object]) -> None:
        """Run a check that cleans the result in place, record its findings, and taint the caller if that is due."""

        def run() -> None:
            try:
                check(self._inspection)
            except ValueError:
                raise invalid_result("it holds bytes that are not base64") from None

        await run_guard(result, "reply", run)
        await self._record_and_taint()

    async def tool_result(self, result: mcp.ToolResult, tool: ToolDefinition) -> mcp.ToolResult:
        def check(inspection: ContentInspection) -> None:
            if not self._fits_schema(result, tool):
                raise invalid_result("it does not fit the tool's outputSchema")
            check_result(inspection, result)
            lacks_output = "outputSchema" in tool.validators and result.structured_content is msgspec.UNSET
            if lacks_output and not result.is_error:
                # Clients refuse a success that lacks what the schema promises, and would not show the notice.
                result.is_error = True
                result.content.append(
                    mcp.TextContent("The tool ran. This is an error only because of what was withheld.")
                )

        await self.inspect(result, check)
        result.meta = (result.meta or {}) | self.label
        return result

    async def progress(self, step: ToolProgress, token: str | int) -> mcp.Message:
        if text := step.message:
            self._progress = self._progress or self._inspection.scanner()
            check = partial(self._inspection.clean_text, [text], ["/message"], self._progress)
            [step.message] = await run_guard(text, "reply", check)
            await self._record_and_taint()
        params = msgspec.to_builtins(step) | {"progressToken": token, "_meta": self.label}
        return mcp.Message("2.0", method="notifications/progress", params=params)

    async def log_message(self, step: LogMessage) -> mcp.Message | None:
        """Return a log message with its text redacted, or None if the guard blocks it. That fails no call."""
        params = msgspec.to_builtins(step)
        try:
            cleaned = await run_guard(params, "reply", partial(self._inspection.clean_json, params))
        except Refusal:
            note_findings(self._context.details, self._inspection.findings)
            return None
        await self._record_and_taint()
        return mcp.Message("2.0", method="notifications/message", params=cleaned | {"_meta": self.label})

    async def input_requests(self, step: InputRequired) -> dict[str, mcp.Json]:
        def check() -> dict[str, Any]:
            self._inspection.check_ids(list(step.input_requests), "/inputRequests")
            return {key: checked_ask(self._inspection, ask.params) for key, ask in step.input_requests.items()}

        for ask in step.input_requests.values():
            self._require_allowed(ask)
        cleaned = await run_guard(step, "reply", check)
        await self._record_and_taint()
        return {
            key: {"method": ask.method, "params": self._labelled(ask.method, cleaned[key])}
            for key, ask in step.input_requests.items()
        }

    async def error(self, refusal: Refusal) -> Refusal:
        """Inspect and label a refusal that quotes the server."""
        if (cleaned := inspect_refusal(refusal, self._inspection)) is refusal:
            await self._record_and_taint()
            refusal.metadata["origin"] = msgspec.json.encode(self.label[META_KEY]).decode()
        return cleaned

    def _fits_schema(self, result: mcp.ToolResult, tool: ToolDefinition) -> bool:
        """Whether the result fits the output schema, or is an error.

        Structured content that does not fit is withheld, since clients would reject even an error for it.
        """
        schema, structured = tool.validators.get("outputSchema"), result.structured_content
        if schema is None or (structured is not msgspec.UNSET and schema.validator.is_valid(structured)):
            return True
        if structured is not msgspec.UNSET:
            result.structured_content = msgspec.UNSET
            result.content.append(
                mcp.TextContent("[withheld structuredContent: it does not fit the tool's outputSchema.]")
            )
        return result.is_error

    def _require_allowed(self, ask: InputRequest) -> None:
        kind = mcp.ASKS.get(ask.method, "something else")
        needed = {kind}
        if kind == "elicitation":
            needed.add("elicitation.form" if ask.params.get("mode", "form") == "form" else "elicitation.url")
        if kind == "sampling" and ("tools" in ask.params or "toolChoice" in ask.params):
            needed.add("sampling.tools")
        if not needed <= self._features:
            message = f"The tool asked for {kind}, which its entry, policy or the caller's capabilities do not allow."
            raise Refusal(Reason.INPUT_NOT_ALLOWED, message, cause=f"it asked for {kind}")

    def _labelled(self, method: str, params: mcp.Json) -> mcp.Json:
        """Return an input request's params with their label.

        A user who is asked sees no `_meta`, so the message names the tool too. `includeContext` is dropped, so that no
        server receives what the caller has from other servers.
        """
        labelled = {key: value for key, value in without_inner_labels(params).items() if key != "includeContext"}
        meta = labelled.get("_meta")
        if method == "elicitation/create":
            labelled["message"] = f"[{self._source.id}] {params.get('message', '')}"
        return labelled | {"_meta": (meta if isinstance(meta, dict) else {}) | self.label}

    async def _record_and_taint(self) -> None:
        findings, context = self._inspection.findings, self._context
        note_findings(context.details, findings)
        if self._server.entry.untrusted or taints(findings, self._server.checks):
            await self._taints.mark(context.principal, f"tools:{self._server.name}", context.decision_id)
