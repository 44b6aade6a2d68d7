"""This module writes and reads the parts of an A2A error that are the same in every binding."""

from dataclasses import asdict
from typing import Any

from a2a_gateway.errors import GATEWAY_RPC_CODE, Reason, Refusal

_ERROR_INFO = "type.googleapis.com/google.rpc.ErrorInfo"
_BAD_REQUEST = "type.googleapis.com/google.rpc.BadRequest"
_MAX_VIOLATIONS = 20

# google.rpc.Code (A2A §5.4).
_PRECONDITIONS = frozenset({-32002, -32003, -32004, -32007, -32008, -32009})
_BY_HTTP_STATUS = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    405: "UNIMPLEMENTED",
    408: "DEADLINE_EXCEEDED",
    409: "ABORTED",
    413: "RESOURCE_EXHAUSTED",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    503: "UNAVAILABLE",
}


class UpstreamRpcError(Exception):
    """An upstream RPC error is a well-formed error response. Its `code` is JSON-RPC's, whatever the binding."""

    def __init__(self, code: int, message: Any, details: Any = None) -> None:
        super().__init__(code)
        self.code, self.message = code, message if isinstance(message, str) else ""
        listed = _detail(details, _BAD_REQUEST).get("fieldViolations")
        self.violations = {
            str(violation.get("field", "")): str(violation.get("description", ""))
            for violation in (listed[:_MAX_VIOLATIONS] if isinstance(listed, list) else [])
            if isinstance(violation, dict)
        }


def is_error_code(value: Any) -> bool:
    return type(value) is int and abs(value) < 2**31


def code_in(details: Any) -> int | None:
    reason = Reason.__members__.get(str(_detail(details, _ERROR_INFO).get("reason")))
    return reason.rpc_code if reason else None


def details_of(refusal: Refusal, decision_id: str | None) -> list[dict[str, Any]]:
    info = {
        "@type": _ERROR_INFO,
        "reason": refusal.reason.name,
        "domain": "a2a-gateway" if refusal.reason.rpc_code == GATEWAY_RPC_CODE else "a2a-protocol.org",
        "metadata": refusal.metadata | ({"decisionId": decision_id} if decision_id else {}),
    }
    details: list[dict[str, Any]] = [info]
    if refusal.violations:
        violations = [{"field": field, "description": text} for field, text in refusal.violations.items()]
        details.append({"@type": _BAD_REQUEST, "fieldViolations": violations})
    if refusal.problems:
        details.append({"@type": "a2a-gateway/Problems", "problems": list(map(asdict, refusal.problems))})
    return details


def status_name(reason: Reason) -> str:
    """Return the name of a reason's google.rpc.Code."""
    if reason.rpc_code in _PRECONDITIONS:
        return "FAILED_PRECONDITION"
    return _BY_HTTP_STATUS.get(reason.http_status, "INVALID_ARGUMENT")


def rpc_status(refusal: Refusal, decision_id: str | None) -> dict[str, Any]:
    """Return a refusal as the google.rpc.Status that HTTP+JSON uses (A2A §11.6)."""
    return {
        "code": refusal.reason.http_status,
        "status": status_name(refusal.reason),
        "message": refusal.message,
        "details": details_of(refusal, decision_id),
    }


def message_with_reason(refusal: Refusal) -> str:
    """Prefix a gateway error's message with its reason, as the SDKs show only the message for an unknown code."""
    is_ours = refusal.reason.rpc_code == GATEWAY_RPC_CODE
    return f"{refusal.reason.name}: {refusal.message}" if is_ours else refusal.message


def _detail(details: Any, type_url: str) -> dict[str, Any]:
    listed = details if isinstance(details, list) else []
    return next((detail for detail in listed if isinstance(detail, dict) and detail.get("@type") == type_url), {})
