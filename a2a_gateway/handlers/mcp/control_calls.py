"""The calls for the MCP messages that carry no work: a ping, a notification, an answer and an unknown method."""

from dataclasses import dataclass

from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.gate.call import AlsoPermits, CallContext
from a2a_gateway.handlers.mcp.open_calls import OpenToolCalls
from a2a_gateway.handlers.mcp.request import McpProtocolCall, McpRequest
from a2a_gateway.protocol import mcp


@dataclass(repr=False)
class PingCall(McpProtocolCall):
    """A `ping` request."""

    _request: McpRequest

    async def perform(self, context: CallContext) -> mcp.Json:
        context.details["method"] = self._request.message.method
        return {}


@dataclass(repr=False)  # An answer to a tool may contain a secret.
class OneWayCall(McpProtocolCall):
    """A message that gets no response: a notification, or the answer to a tool's request for input."""

    _open_calls: OpenToolCalls
    _request: McpRequest

    async def perform(self, context: CallContext) -> None:
        request, message = self._request, self._request.message
        if message.method is None:
            self._open_calls.answer(context.principal.uid, message)
        if message.method == "notifications/cancelled" and not request.peer.is_modern:
            cancelled = str((message.params or {}).get("requestId"))
            self._open_calls.cancel(context.principal.uid, (request.session, cancelled))


class UnknownMethodCall(McpProtocolCall):
    """A request for a method that the gateway does not serve in the caller's revision."""

    async def check(self, also_permits: AlsoPermits) -> None:
        raise Refusal(Reason.METHOD_NOT_FOUND, "The gateway does not serve this method of MCP.")

    async def perform(self, context: CallContext) -> None:
        """Do nothing, since `check` has refused the call."""
