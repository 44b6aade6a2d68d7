"""These refusals tell a caller that a tool server failed, or sent an unusable response."""

from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.upstream.errors import unavailable


def invalid_result(fault: str) -> Refusal:
    return Refusal(Reason.INVALID_AGENT_RESPONSE, f"The tool server's reply was refused: {fault}.", cause=fault)


def unreachable(cause: str) -> Refusal:
    return unavailable("The tool server cannot be reached, or broke off.", cause)
