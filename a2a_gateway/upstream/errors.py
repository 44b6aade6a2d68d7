"""What a caller hears when an agent refuses or fails."""

import re
from collections.abc import Collection

from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.protocol.error_details import UpstreamRpcError

# Errors that are about the caller's request, whose text can help the caller. Any other may show the agent's insides.
_PASSED_ON = {
    reason.rpc_code: reason
    for reason in (
        Reason.INVALID_REQUEST,
        Reason.INVALID_PARAMS,
        Reason.TASK_NOT_CANCELABLE,
        Reason.PUSH_NOTIFICATION_NOT_SUPPORTED,
        Reason.UNSUPPORTED_OPERATION,
        Reason.CONTENT_TYPE_NOT_SUPPORTED,
        Reason.EXTENDED_AGENT_CARD_NOT_CONFIGURED,
        Reason.EXTENSION_SUPPORT_REQUIRED,
    )
}
_MAX_ERROR_CHARACTERS = 1000


def task_not_found(cause: str) -> Refusal:
    """The one answer for a task that is missing and for one that is someone else's."""
    return Refusal(Reason.TASK_NOT_FOUND, "Task not found.", cause=cause)


def invalid_reply(fault: str, cause: str | None = None) -> Refusal:
    return Refusal(Reason.INVALID_AGENT_RESPONSE, f"The agent's reply was refused: {fault}.", cause=cause or fault)


def unavailable(message: str, cause: str) -> Refusal:
    return Refusal(Reason.UPSTREAM_UNAVAILABLE, message, cause=cause, retry_after=5)


def from_agent_error(error: UpstreamRpcError, internal_hosts: Collection[str], secrets: Collection[str]) -> Refusal:
    """`secrets` are what the gateway sent along, which an error that quotes its request would give away."""
    cause = f"the agent answered error {error.code}"
    if error.code == Reason.TASK_NOT_FOUND.rpc_code:
        return task_not_found(cause)
    if error.code == Reason.METHOD_NOT_FOUND.rpc_code:
        return Refusal(Reason.UNSUPPORTED_OPERATION, "The agent does not offer this operation.", cause=cause)
    if error.code == Reason.INVALID_AGENT_RESPONSE.rpc_code:
        return invalid_reply("the agent itself found it invalid", cause)
    if error.code not in _PASSED_ON:
        return Refusal(Reason.UPSTREAM_ERROR, f"The agent failed with error {error.code}.", cause=cause)
    hosts = "|".join(map(re.escape, internal_hosts))
    address = rf"\w+://\S+|(?<![\w.-])\[?({hosts}|\d+\.\d+\.\d+\.\d+)\]?(:\d+)?(?![\w-])"

    def scrubbed(text: str) -> str:
        for secret in filter(None, secrets):
            text = text.replace(secret, "[secret]")
        # At a space, since the guard could not tell half a secret.
        text = (
            text
            if len(text) <= _MAX_ERROR_CHARACTERS
            else text[:_MAX_ERROR_CHARACTERS].rpartition(" ")[0] + " [cut short]"
        )
        return re.sub(address, "[address]", text, flags=re.IGNORECASE)

    reason = _PASSED_ON[error.code]
    violations = {scrubbed(field): scrubbed(text) for field, text in error.violations.items()}
    return Refusal(
        reason, scrubbed(error.message) or reason.meaning, cause=cause, violations=violations, quotes_upstream=True
    )
