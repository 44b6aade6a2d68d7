"""A parsed A2A request, and the checks that its agent can serve it."""

from collections.abc import Mapping
from typing import Any

import msgspec

from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.protocol import model
from a2a_gateway.protocol.bindings import A2aWireFormat
from a2a_gateway.protocol.jsonrpc_binding import JsonRpcCodec
from a2a_gateway.protocol.operations import CONFIG_OPERATIONS, EXTENDED_CARD, LEGACY_VERSION, A2aOperation
from a2a_gateway.upstream.a2a.transport import A2aExtensions


class A2aRequest(msgspec.Struct, frozen=True):
    """A parsed A2A request, from any binding and protocol version."""

    operation: A2aOperation
    params: model.Request
    version: str
    extensions: A2aExtensions


def require_representable(request: model.Request, wire: A2aWireFormat, legacy_rest: str | None) -> None:
    """Refuse a request with data that the agent's A2A 0.3 has no field for, which would be dropped in silence."""
    if wire.version != LEGACY_VERSION:
        return
    is_proto, lost = wire.binding != JsonRpcCodec.BINDING, None
    if isinstance(request, model.SendMessageRequest):
        if any(part.filename and part.raw is None and part.url is None for part in request.message.parts):
            lost = "the filename of a text or data part; send the file's bytes in raw"
        if is_proto and request.message.reference_task_ids:
            lost = "referenceTaskIds"
        if is_proto and not legacy_rest and any(part.raw for part in request.message.parts):
            lost = 'a file until an admin sets legacy_rest = "python-sdk" or "proto" in its entry'
    elif is_proto and isinstance(request, model.CancelTaskRequest) and request.metadata:
        lost = "the metadata of CancelTask"
    if lost:
        raise Refusal(Reason.UNSUPPORTED_OPERATION, f"This agent speaks {wire}, which cannot carry {lost}.")


def require_supported(request: A2aRequest, capabilities: Mapping[str, Any]) -> None:
    """Refuse a request that needs a capability which the agent lacks (A2A §3.3.4), or that has the wrong role."""
    operation, params = request.operation, request.params
    # With another role, a caller could plant turns in a task's history that look like the agent's own.
    if isinstance(params, model.SendMessageRequest) and params.message.role != "ROLE_USER":
        raise Refusal(Reason.INVALID_PARAMS, 'A caller\'s message has the role "ROLE_USER", or "user" in 0.3.')
    if operation.streams and not capabilities.get("streaming"):
        raise Refusal(Reason.UNSUPPORTED_OPERATION, "This agent does not stream; use SendMessage and GetTask.")
    if (operation in CONFIG_OPERATIONS or model.webhook_in(params)) and not capabilities.get("pushNotifications"):
        raise Refusal(Reason.PUSH_NOTIFICATION_NOT_SUPPORTED, "This agent does not send push notifications.")
    if operation is EXTENDED_CARD:
        if not capabilities.get("extendedAgentCard"):
            raise Refusal(Reason.UNSUPPORTED_OPERATION, "This agent has no extended card.")
        return
    if not (declared := capabilities.get("extensions")):
        return
    required = {each.get("uri", "") for each in declared if each.get("required")}
    if missing := sorted(required - request.extensions.requested - {""}):
        message = f"This agent requires extensions that A2A-Extensions does not name: {', '.join(missing)}"
        raise Refusal(Reason.EXTENSION_SUPPORT_REQUIRED, message)
