"""The shape of what `rpc_status` makes of a refusal."""

from typing import Annotated

import msgspec

from a2a_gateway.errors import Problem, Reason

_REASONS = msgspec.Meta(
    description="Stable, for programs to match on. The admin API gives only some of the gateway's reasons.\n\n"
    + "\n".join(f"- `{reason.name}` ({reason.http_status}): {reason.meaning}" for reason in Reason),
    extra_json_schema={"enum": [reason.name for reason in Reason]},
)


class ErrorInfo(msgspec.Struct, tag_field="@type", tag="type.googleapis.com/google.rpc.ErrorInfo"):
    reason: Annotated[str, _REASONS]
    domain: str
    metadata: dict[str, str]
    """It has the `decisionId`."""


class Problems(msgspec.Struct, tag_field="@type", tag="a2a-gateway/Problems"):
    """The mistakes in policy files, with `INVALID_POLICY`."""

    problems: list[Problem]


class RpcStatus(msgspec.Struct):
    """google.rpc.Status"""

    code: int
    """The HTTP status."""
    status: str
    """The name of a google.rpc.Code."""
    message: str
    details: list[ErrorInfo | Problems]
    """The first is always the ErrorInfo."""


class ErrorReply(msgspec.Struct):
    error: RpcStatus
