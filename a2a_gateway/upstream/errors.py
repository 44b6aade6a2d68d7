"""These refusals tell a caller that an upstream refused or failed, without revealing its internals."""

import re
from collections.abc import Collection
from functools import partial

from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.protocol.error_details import UpstreamRpcError

# The text of these errors is about the caller's request, and can help it. Any other may reveal the agent's internals.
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


class NotSent(Refusal):
    """This refusal is for a request that no upstream has acted on, so that a retry is safe."""

    def __init__(self, message: str, cause: str) -> None:
        super().__init__(Reason.UPSTREAM_UNAVAILABLE, message, cause=cause, retry_after=5)


def task_not_found(cause: str) -> Refusal:
    """Return the one refusal that is used both for a missing task and for another caller's task."""
    return Refusal(Reason.TASK_NOT_FOUND, "Task not found.", cause=cause)


def invalid_reply(fault: str, cause: str | None = None) -> Refusal:
    return Refusal(Reason.INVALID_AGENT_RESPONSE, f"The agent's reply was refused: {fault}.", cause=cause or fault)


def unavailable(message: str, cause: str) -> Refusal:
    return Refusal(Reason.UPSTREAM_UNAVAILABLE, message, cause=cause, retry_after=5)


def timed_out(upstream: str, seconds: float) -> Refusal:
    message = f"The {upstream} was silent for longer than the limit upstream_silence_seconds ({seconds:g})."
    return Refusal(Reason.UPSTREAM_TIMEOUT, message, cause="silent")


def from_agent_error(error: UpstreamRpcError, internal_hosts: Collection[str], secrets: Collection[str]) -> Refusal:
    """Translate an upstream's error into a refusal, with its addresses and the `secrets` removed from the text.

    `secrets` are the credentials that the gateway sent, which an error that quotes its request would reveal.
    """
    cause = f"the agent answered error {error.code}"
    if error.code == Reason.TASK_NOT_FOUND.rpc_code:
        return task_not_found(cause)
    if error.code == Reason.METHOD_NOT_FOUND.rpc_code:
        return Refusal(Reason.UNSUPPORTED_OPERATION, "The agent does not offer this operation.", cause=cause)
    if error.code == Reason.INVALID_AGENT_RESPONSE.rpc_code:
        return invalid_reply("the agent itself found it invalid", cause)
    if error.code not in _PASSED_ON:
        return Refusal(Reason.UPSTREAM_ERROR, f"The agent failed with error {error.code}.", cause=cause)
    reason, clean = _PASSED_ON[error.code], partial(scrubbed, internal_hosts=internal_hosts, secrets=secrets)
    violations = {clean(field): clean(text) for field, text in error.violations.items()}
    message = clean(error.message) or reason.meaning
    return Refusal(reason, message, cause=cause, violations=violations, quotes_upstream=True)


def scrubbed(text: str, internal_hosts: Collection[str], secrets: Collection[str]) -> str:
    """Return an upstream's error text at a bounded length, and without addresses or the `secrets`."""
    for secret in filter(None, secrets):
        text = text.replace(secret, "[secret]")
    # The cut is at a space, because the guard could not recognise half a secret.
    if len(text) > _MAX_ERROR_CHARACTERS:
        text = text[:_MAX_ERROR_CHARACTERS].rpartition(" ")[0] + " [cut short]"
    hosts = "|".join(map(re.escape, internal_hosts))
    address = rf"\w+://\S+|(?<![\w.-])\[?({hosts}|\d+\.\d+\.\d+\.\d+)\]?(:\d+)?(?![\w-])"
    return re.sub(address, "[address]", text, flags=re.IGNORECASE)
