"""This module implements A2A's HTTP+JSON binding (A2A §11)."""

import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote, unquote

import msgspec

from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.protocol import model, sse
from a2a_gateway.protocol.codec import (
    A2A_JSON,
    JSON,
    A2aHttpRequest,
    BindingCodec,
    invalid_params,
    wrong_version,
)
from a2a_gateway.protocol.decode import MalformedMessage
from a2a_gateway.protocol.error_details import UpstreamRpcError, code_in, is_error_code, message_with_reason, rpc_status
from a2a_gateway.protocol.json_mapping import Json, normalized, put
from a2a_gateway.protocol.operations import EXTENDED_CARD, OPERATIONS, VERSION, A2aOperation

_FIELD = re.compile(r"\{(\w+)\}")
_BOOLEANS = {"true": True, "false": False}
# An error without a reason, such as the Python SDK's in 0.3, is identified by its status alone.
_BY_STATUS = {
    400: Reason.INVALID_PARAMS,
    404: Reason.TASK_NOT_FOUND,
    405: Reason.UNSUPPORTED_OPERATION,
    409: Reason.TASK_NOT_CANCELABLE,
    415: Reason.CONTENT_TYPE_NOT_SUPPORTED,
    422: Reason.INVALID_PARAMS,
    500: Reason.INTERNAL_ERROR,
    501: Reason.UNSUPPORTED_OPERATION,
}


def _legacy_path(operation: A2aOperation) -> str:
    return "/v1/card" if operation is EXTENDED_CARD else f"/v1{operation.path}"


def _pattern(path: str) -> str:
    return _FIELD.sub(r"(?P<\1>[^/]+)", path.replace("message:", "message(?::|%3[Aa])"))


# A path that ends in a verb is tried first, or the verb would be read as the end of an id.
_IN_ORDER = sorted(OPERATIONS.values(), key=lambda operation: ":" not in operation.path)
_LEGACY_ROUTES = [(re.compile(_pattern(_legacy_path(operation))), operation) for operation in _IN_ORDER]
_PLAIN_ROUTES = [(re.compile(_pattern(operation.path)), operation) for operation in _IN_ORDER]
_TENANT_ROUTES = [(re.compile(_pattern("/{tenant}" + operation.path)), operation) for operation in _IN_ORDER]


class RestCodec(BindingCodec):
    """The REST codec reads and writes one A2A call in the HTTP+JSON binding."""

    BINDING = "HTTP+JSON"

    _names_a_task = False

    @property
    def media_type(self) -> str:
        return JSON if self.is_legacy else A2A_JSON

    def read_request(self, call: A2aHttpRequest) -> tuple[A2aOperation, model.Request]:
        self._require_known_version()
        operation, from_path = self._route(call)
        try:
            value = self._request_json(call.body or b"{}") if call.method == "POST" else _from_query(call.query)
        except MalformedMessage as error:
            raise invalid_params(operation, error) from None
        return operation, self._request_from(operation, value, from_path)

    def write_reply(self, operation: A2aOperation, reply: model.Reply) -> bytes:
        return msgspec.json.encode(self.dialect.write_reply(operation, reply))

    def write_refusal(self, refusal: Refusal, decision_id: str) -> tuple[int, bytes]:
        body: Json = {"error": rpc_status(refusal, decision_id)}
        if self.is_legacy:  # The SDKs' 0.3 clients each read one of these members.
            name = refusal.reason.name.title().replace("_", "").removesuffix("Error") + "Error"
            body |= {"code": refusal.reason.rpc_code, "type": name, "message": message_with_reason(refusal)}
        return refusal.reason.http_status, msgspec.json.encode(body)

    def write_refusal_event(self, body: bytes) -> bytes:
        return b"event: error\n" + sse.write_event(body)

    def write_request(self, operation: A2aOperation, request: model.Request, request_id: str) -> A2aHttpRequest:
        members, self._names_a_task = msgspec.to_builtins(request), bool(model.task_named_by(request))
        tenant = "/{tenant}" if members.get("tenant") else ""
        template = _legacy_path(operation) if self.is_legacy else tenant + operation.path
        path = _FIELD.sub(lambda found: _segment(members.get(found[1], "")), template)
        # 0.3 subscribes by GET alone.
        verb, value = operation.verbs[-1 if self.is_legacy else 0], self.dialect.write_request(request)
        if verb == "POST":
            return A2aHttpRequest(verb, path, body=msgspec.json.encode(value))
        elsewhere = {"name", "tenant", *_FIELD.findall(template)}
        query = [(name, _as_text(member)) for name, member in value.items() if name not in elsewhere]
        return A2aHttpRequest(verb, path, query)

    def read_result(self, operation: A2aOperation, status: int, body: bytes) -> Any:
        is_success = 200 <= status < 300
        is_empty = is_success and operation.reply_type is model.Empty and not body
        value = {} if is_empty else self._result_json(operation, body)
        if not isinstance(value, dict):
            raise MalformedMessage("it is not a JSON object")
        error = value["error"] if isinstance(value.get("error"), dict) else None
        has_code = is_error_code(value.get("code")) and value["code"] < 0
        if is_success and not (operation.streams and (error or has_code)):  # A stream's error is an event.
            return value
        details = (error or {}).get("details")
        if code := code_in(details) or (value["code"] if has_code else None):
            raise UpstreamRpcError(code, (error or value).get("message"), details)
        reason = Reason.INTERNAL_ERROR if is_success else _BY_STATUS.get(status)
        if reason and (reason is not Reason.TASK_NOT_FOUND or self._names_a_task):
            raise UpstreamRpcError(reason.rpc_code, (error or value).get("message"), details)
        raise MalformedMessage(f"it has HTTP status {status}")

    def _route(self, call: A2aHttpRequest) -> tuple[A2aOperation, Json]:
        # A client may join a card's URL, which ends in a slash, with a path that begins with one.
        path = call.path[1:] if call.path.startswith("//") else call.path
        for routes in [_LEGACY_ROUTES] if self.is_legacy else [_PLAIN_ROUTES, _TENANT_ROUTES]:
            matches = [(found, each) for pattern, each in routes if (found := pattern.fullmatch(path))]
            matches = [(found, each) for found, each in matches if each.path == matches[0][1].path]
            for found, operation in matches:
                if call.method in operation.verbs:
                    return operation, {name: _unescaped(text) for name, text in found.groupdict().items()}
            if verbs := [verb for _, operation in matches for verb in operation.verbs]:
                metadata = {"allow": ", ".join(verbs)}
                raise Refusal(Reason.HTTP_METHOD_NOT_ALLOWED, f"Use {verbs[0]} here.", metadata=metadata)
        if self.is_legacy and any(pattern.fullmatch(path) for pattern, _ in _PLAIN_ROUTES + _TENANT_ROUTES):
            raise wrong_version(f'This path needs "A2A-Version: {VERSION}"')
        raise Refusal(Reason.NOT_FOUND, "Nothing is served at this path.")


def _from_query(query: Sequence[tuple[str, str]]) -> Json:
    members: Json = {}
    for name, text in query:
        put(members, name, text)
    members = {name: text for name, text in normalized(members).items() if text}
    if "includeArtifacts" in members:
        members["includeArtifacts"] = _BOOLEANS.get(members["includeArtifacts"].lower(), members["includeArtifacts"])
    return members


def _unescaped(segment: str) -> str:
    try:
        return unquote(segment, errors="strict")
    except UnicodeDecodeError:
        raise Refusal(Reason.INVALID_PARAMS, "The path is not percent-encoded UTF-8.") from None


def _segment(identifier: str) -> str:
    """Percent-encode an id as one path segment. An id of only dots is encoded too, or it would climb the path."""
    return quote(identifier, safe="") if identifier.strip(".") else identifier.replace(".", "%2E")


def _as_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
