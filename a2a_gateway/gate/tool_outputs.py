"""What a tool says to its caller, from its schema and the guard to the label."""

from typing import Any

import msgspec

from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.gate.call import Permit
from a2a_gateway.gate.customs import cleaned_refusal, inspected, note_findings
from a2a_gateway.gate.taints import Taints
from a2a_gateway.guard.inspection import Inspection, taints
from a2a_gateway.guard.mcp import check_result
from a2a_gateway.guard.origin import META_KEY, without_inner_labels
from a2a_gateway.protocol import mcp
from a2a_gateway.upstream.tools.client import Ask, Asks, Progress
from a2a_gateway.upstream.tools.definitions import Tool
from a2a_gateway.upstream.tools.transport import invalid_result
from a2a_gateway.upstream.tools.watch import ToolWatch


class ToolOutputs:
    def __init__(self, watch: ToolWatch, tool: Tool, features: frozenset[str], marks: Taints, permit: Permit) -> None:
        self._server, self._tool, self._features = watch.server, tool, features
        self._taints, self._permit = marks, permit
        self._inspection = Inspection(watch.server.checks, watch.client.hosts)
        self._progress = self._inspection.scanner()

    @property
    def label(self) -> mcp.Json:
        origin = self._server.origin(self._tool.name, self._inspection.findings, self._permit.decision_id)
        return {META_KEY: origin.as_json()}

    async def result(self, result: mcp.ToolResult) -> mcp.ToolResult:
        def check() -> None:
            if not self._fits(result):
                raise invalid_result("it does not fit the tool's outputSchema")
            structured = result.structured_content
            try:
                check_result(self._inspection, result)
            except ValueError:
                raise invalid_result("it holds bytes that are not base64") from None
            if result.structured_content is not structured and not self._fits(result):
                message = "The tool ran, but once the guard had cleaned its result, that did not fit its outputSchema."
                raise Refusal(Reason.CONTENT_BLOCKED, message, cause="cleaned, it does not fit the outputSchema")

        await inspected(result, "reply", check)
        await self._handing_over()
        result.meta = (result.meta or {}) | self.label
        return result

    async def progress(self, step: Progress, token: str | int) -> mcp.Message:
        if text := step.message:
            [step.message] = await inspected(
                text, "reply", lambda: self._inspection.text([text], ["/message"], self._progress)
            )
            await self._handing_over()
        params = msgspec.to_builtins(step) | {"progressToken": token, "_meta": self.label}
        return mcp.Message("2.0", method="notifications/progress", params=params)

    async def asks(self, step: Asks) -> dict[str, mcp.Json]:
        def check() -> dict[str, Any]:
            self._inspection.identifiers(list(step.input_requests), "/inputRequests")
            return {
                key: self._inspection.value(ask.params, "/inputRequests/*/params")
                for key, ask in step.input_requests.items()
            }

        for ask in step.input_requests.values():
            self._require_allowed(ask)
        cleaned = await inspected(step, "reply", check)
        await self._handing_over()
        return {
            key: {"method": ask.method, "params": self._labelled(ask.method, cleaned[key])}
            for key, ask in step.input_requests.items()
        }

    async def error(self, refusal: Refusal) -> Refusal:
        if (cleaned := cleaned_refusal(refusal, self._inspection)) is refusal:
            await self._handing_over()
            refusal.metadata["origin"] = msgspec.json.encode(self.label[META_KEY]).decode()
        return cleaned

    def _fits(self, result: mcp.ToolResult) -> bool:
        """An error does, once structured content that does not fit is dropped from it."""
        schema, structured = self._tool.validators.get("outputSchema"), result.structured_content
        if schema is None or (structured is not msgspec.UNSET and schema.validator.is_valid(structured)):
            return True
        result.structured_content = msgspec.UNSET
        return result.is_error

    def _require_allowed(self, ask: Ask) -> None:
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
        """A person who is asked sees no `_meta`. And no server gets the context that the caller has from others."""
        labelled = {key: value for key, value in without_inner_labels(params).items() if key != "includeContext"}
        meta = labelled.get("_meta")
        if method == "elicitation/create":
            labelled["message"] = f"[{self._server.name}.{self._tool.name}] {params.get('message', '')}"
        return labelled | {"_meta": (meta if isinstance(meta, dict) else {}) | self.label}

    async def _handing_over(self) -> None:
        findings, permit = self._inspection.findings, self._permit
        note_findings(permit.details, findings)
        if self._server.entry.untrusted or taints(findings, self._server.checks):
            await self._taints.mark(permit.principal, f"tools:{self._server.name}", permit.decision_id)
