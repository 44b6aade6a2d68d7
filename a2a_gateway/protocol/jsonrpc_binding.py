"""This module implements A2A's JSON-RPC binding (A2A §9)."""

from typing import Any

import msgspec

from a2a_gateway._lib.text import did_you_mean, quoted
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.protocol import model, sse
from a2a_gateway.protocol.codec import A2aHttpRequest, BindingCodec, wrong_version
from a2a_gateway.protocol.decode import MalformedMessage
from a2a_gateway.protocol.error_details import UpstreamRpcError, details_of, is_error_code, message_with_reason
from a2a_gateway.protocol.operations import OPERATIONS, VERSION, A2aOperation

# JSON-RPC errors have HTTP status 200, except for those that proxies and HTTP clients must act on.
_HTTP_LEVEL_STATUSES = frozenset({401, 403, 405, 408, 413, 415, 429, 503})
_HTTP_LEVEL_REASONS = frozenset({Reason.NOT_FOUND, Reason.AGENT_NOT_FOUND})
_LEGACY_METHODS = {operation.legacy_method: operation for operation in OPERATIONS.values()}


def http_status(reason: Reason) -> int:
    is_http_level = reason.http_status in _HTTP_LEVEL_STATUSES or reason in _HTTP_LEVEL_REASONS
    return reason.http_status if is_http_level else 200


class JsonRpcCodec(BindingCodec):
    """The JSON-RPC codec reads and writes one A2A call in the JSON-RPC binding."""

    BINDING = "JSONRPC"

    _id: str | int | float | None = None

    def read_request(self, call: A2aHttpRequest) -> tuple[A2aOperation, model.Request]:
        envelope = self._request_json(call.body)
        if isinstance(envelope, list):
            raise Refusal(Reason.INVALID_REQUEST, "Batches are not supported; send one request at a time.")
        if not isinstance(envelope, dict):
            raise Refusal(Reason.INVALID_REQUEST, "The body must be a JSON-RPC request object.")
        request_id, method = envelope.get("id"), envelope.get("method")
        if type(request_id) not in (str, int, float) or len(str(request_id)) > model.MAX_ID_CHARACTERS:
            raise Refusal(Reason.INVALID_REQUEST, 'The request needs an "id": a short string or a number.')
        self._id = request_id  # This is set first, so that any later refusal carries the id.
        if envelope.get("jsonrpc") != "2.0" or not isinstance(method, str):
            raise Refusal(Reason.INVALID_REQUEST, 'The request needs "jsonrpc": "2.0" and a "method" string.')
        self._require_known_version()
        operation, params = self._operation_named(method), envelope.get("params")
        return operation, self._request_from(operation, {} if params is None else params)

    def write_reply(self, operation: A2aOperation, reply: model.Reply) -> bytes:
        result = self.dialect.write_reply(operation, reply)
        return msgspec.json.encode({"jsonrpc": "2.0", "id": self._id, "result": result})

    def write_refusal(self, refusal: Refusal, decision_id: str) -> tuple[int, bytes]:
        code, data = refusal.reason.rpc_code, details_of(refusal, decision_id)
        error = {"code": code, "message": message_with_reason(refusal), "data": data}
        return http_status(refusal.reason), msgspec.json.encode({"jsonrpc": "2.0", "id": self._id, "error": error})

    def write_refusal_event(self, body: bytes) -> bytes:
        return sse.write_event(body)

    def write_request(self, operation: A2aOperation, request: model.Request, request_id: str) -> A2aHttpRequest:
        self._id, method = request_id, operation.legacy_method if self.is_legacy else operation.name
        params = self.dialect.write_request(request) if self.dialect.requests else request
        envelope = {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}
        return A2aHttpRequest("POST", body=msgspec.json.encode(envelope))

    def read_result(self, operation: A2aOperation, status: int, body: bytes) -> Any:
        envelope = self._result_json(operation, body)
        if not isinstance(envelope, dict) or (envelope.get("jsonrpc") != "2.0" and not 200 <= status < 300):
            raise MalformedMessage("it is not a JSON-RPC 2.0 response")
        # The HTTP exchange ties a response to its request, so only an id that contradicts that is refused.
        if envelope.get("id") not in (self._id, None, ""):
            raise MalformedMessage("its `id` is that of another request")
        if error := envelope.get("error"):
            error = error if isinstance(error, dict) else {}
            code = error["code"] if is_error_code(error.get("code")) else Reason.INTERNAL_ERROR.rpc_code
            raise UpstreamRpcError(code, error.get("message"), error.get("data"))
        if envelope.get("result") is not None or (operation.reply_type is model.Empty and "id" in envelope):
            return envelope.get("result")
        if operation.streams and envelope.keys() <= {"jsonrpc", "id", "result", "error"}:
            return {}
        raise MalformedMessage("it has neither `result` nor `error`")

    def _operation_named(self, method: str) -> A2aOperation:
        known = _LEGACY_METHODS if self.is_legacy else OPERATIONS
        if method in known:
            return known[method]
        if method in OPERATIONS:
            raise wrong_version(f'{method} needs "A2A-Version: {VERSION}"')
        hint = f" It is A2A 0.3's name for {_LEGACY_METHODS[method].name}." if method in _LEGACY_METHODS else ""
        message = f"{quoted(method)} is not a method.{hint or did_you_mean(method, known)}"
        raise Refusal(Reason.METHOD_NOT_FOUND, message)
