"""The types that document the body of a refusal. `rpc_status` builds the real body."""

from typing import Annotated

import msgspec
from msgspec import Meta

from a2a_gateway.errors import Problem, Reason

_REASONS = Meta(
    description="Stable, for programs to match on. The admin API gives only some of the gateway's reasons.\n\n"
    + "\n".join(f"- `{reason.name}` ({reason.http_status}): {reason.meaning}" for reason in Reason),
    extra_json_schema={"enum": [reason.name for reason in Reason]},
)


class ErrorInfo(msgspec.Struct, tag_field="@type", tag="type.googleapis.com/google.rpc.ErrorInfo"):
    """The reason for a refusal, as a google.rpc.ErrorInfo."""

    reason: Annotated[str, _REASONS]
    domain: str
    metadata: Annotated[dict[str, str], Meta(description="It contains the `decisionId`.")]


class Problems(msgspec.Struct, tag_field="@type", tag="a2a-gateway/Problems"):
    """The mistakes in policy files, with `INVALID_POLICY`."""

    problems: list[Problem]


class RpcStatus(msgspec.Struct):
    """A refusal or a failure, as a google.rpc.Status."""

    code: Annotated[int, Meta(description="The HTTP status.")]
    status: Annotated[str, Meta(description="The name of a google.rpc.Code.")]
    message: str
    details: Annotated[list[ErrorInfo | Problems], Meta(description="The first is always the ErrorInfo.")]


class ErrorReply(msgspec.Struct):
    """The body of every response that is not a success."""

    error: RpcStatus
