"""A2A's JSON-RPC envelope (§9), in both directions."""

from typing import Any

import msgspec

from a2a_gateway import strict_json
from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import GATEWAY_RPC_CODE, Reason, Refusal, over_limit
from a2a_gateway.protocol.decode import ShapeError, decode
from a2a_gateway.protocol.model import MAX_ID_CHARACTERS, Request
from a2a_gateway.protocol.operations import Operation

RequestId = str | int | float

# JSON-RPC errors travel under HTTP 200, but for those that proxies and HTTP clients must act on.
_HTTP_LEVEL_STATUSES = frozenset({401, 403, 405, 408, 413, 415, 429, 503})
_HTTP_LEVEL_REASONS = frozenset({Reason.NOT_FOUND, Reason.AGENT_NOT_FOUND})


class RemoteError(Exception):
    """The other side answered with a well-formed JSON-RPC error."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(code)
        self.code, self.message = code, message


def read_envelope(body: bytes, limits: Limits) -> tuple[RequestId, dict[str, Any]]:
    """The id comes first, so that any later refusal can be addressed to it."""
    try:
        envelope = strict_json.loads(body, limits.json_depth, limits.json_values)
    except strict_json.JsonOverLimit as error:
        raise over_limit("The request", error.limit_name, error.limit) from None
    except strict_json.JsonError as error:
        raise Refusal(Reason.PARSE_ERROR, f"The body is not valid JSON: {error}.") from None
    if isinstance(envelope, list):
        raise Refusal(Reason.INVALID_REQUEST, "Batches are not supported; send one request at a time.")
    if not isinstance(envelope, dict):
        raise Refusal(Reason.INVALID_REQUEST, "The body must be a JSON-RPC request object.")
    request_id: Any = envelope.get("id")
    if type(request_id) not in (str, int, float) or len(str(request_id)) > MAX_ID_CHARACTERS:
        raise Refusal(Reason.INVALID_REQUEST, 'The request needs an "id": a short string or a number.')
    return request_id, envelope


def read_method(envelope: dict[str, Any]) -> str:
    method = envelope.get("method")
    if envelope.get("jsonrpc") != "2.0" or not isinstance(method, str):
        raise Refusal(Reason.INVALID_REQUEST, 'The request needs "jsonrpc": "2.0" and a "method" string.')
    return method


def read_params(envelope: dict[str, Any], operation: Operation) -> Request:
    try:
        return decode(envelope.get("params", {}), operation.request_type)
    except ShapeError as error:
        raise Refusal(Reason.INVALID_PARAMS, f"Invalid params for {operation.name}: {error}") from None


def write_request(request_id: RequestId, method: str, params: Request) -> bytes:
    return msgspec.json.encode({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params})


def write_result(request_id: RequestId | None, result: object) -> bytes:
    return msgspec.json.encode({"jsonrpc": "2.0", "id": request_id, "result": result})


def write_error(request_id: RequestId | None, refusal: Refusal, decision_id: str) -> bytes:
    code = refusal.reason.rpc_code
    # The SDKs show only the message of an error whose code they don't know.
    message = f"{refusal.reason.name}: {refusal.message}" if code == GATEWAY_RPC_CODE else refusal.message
    error = {"code": code, "message": message, "data": [error_info(refusal, decision_id)]}
    return msgspec.json.encode({"jsonrpc": "2.0", "id": request_id, "error": error})


def error_info(refusal: Refusal, decision_id: str | None) -> dict[str, Any]:
    return {
        "@type": "type.googleapis.com/google.rpc.ErrorInfo",
        "reason": refusal.reason.name,
        "domain": "a2a-gateway" if refusal.reason.rpc_code == GATEWAY_RPC_CODE else "a2a-protocol.org",
        "metadata": refusal.metadata | ({"decisionId": decision_id} if decision_id else {}),
    }


def http_status(reason: Reason) -> int:
    is_http_level = reason.http_status in _HTTP_LEVEL_STATUSES or reason in _HTTP_LEVEL_REASONS
    return reason.http_status if is_http_level else 200


def read_result(body: bytes, request_id: RequestId, limits: Limits) -> Any:
    """The unchecked result of a response. Raises RemoteError, or ShapeError with none of the sender's text."""
    try:
        envelope = strict_json.loads(body, limits.json_depth, limits.json_values)
    except strict_json.JsonOverLimit as excess:
        raise ShapeError(f"it is over the limit {excess.limit_name} ({excess.limit})") from None
    except strict_json.JsonError:
        raise ShapeError("it is not valid JSON with distinct keys") from None
    if not isinstance(envelope, dict) or envelope.get("jsonrpc") != "2.0":
        raise ShapeError("it is not a JSON-RPC 2.0 response")
    result, error = envelope.get("result"), envelope.get("error")
    if (result is None) == (error is None):
        raise ShapeError('it must have one of "result" and "error"')
    if envelope.get("id") != request_id and (error is None or envelope.get("id") is not None):
        raise ShapeError("it answers another request")
    if error is None:
        return result
    if not isinstance(error, dict) or type(error.get("code")) is not int or abs(error["code"]) >= 2**31:
        raise ShapeError("its error has no integer code")
    raise RemoteError(error["code"], message if isinstance(message := error.get("message"), str) else "")
