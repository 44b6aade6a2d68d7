"""An MCP request as the call of any method receives it, and the base of the calls that concern no one tool."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

import msgspec

from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.gate.call import AlsoPermits
from a2a_gateway.handlers.mcp.endpoint import McpEndpoint
from a2a_gateway.handlers.mcp.open_calls import RequestKey
from a2a_gateway.identity.principal import Principal
from a2a_gateway.policy.vocabulary import GET_AGENT_CARD, STORE, AccessRequest
from a2a_gateway.protocol import mcp
from a2a_gateway.revision.revision import Revision
from a2a_gateway.skills.work.runs import RunState
from a2a_gateway.upstream.mcp.caller_request import LOG_LEVELS

_Params = TypeVar("_Params")
UNCACHED = {"cacheScope": "private", "ttlMs": 0}
"""The caching hints of every list, which depends on the caller and can lose an entry at any moment."""


class MalformedParams(Refusal):
    """The refusal of params that do not fit their method. The fault is the client's, and not its model's."""


class McpRequest(msgspec.Struct, frozen=True):
    """One parsed MCP message, with its caller and the endpoint that it was sent to."""

    message: mcp.Message
    peer: mcp.McpClientFeatures
    headers: Mapping[str, str]
    """The request's `Mcp-` headers, by their names in lower case."""
    endpoint: McpEndpoint
    revision: Revision
    principal: Principal
    decision_id: str
    log_level: str | None = None
    """The lowest level of a server's log messages that the caller wants during this request."""
    run: RunState | None = None
    """The run whose endpoint the message was sent to."""

    def __repr__(self) -> str:
        return f"<McpRequest {self.decision_id}>"  # The message may contain a secret.

    def params(self, shape: type[_Params]) -> _Params:
        """Return the message's params as this type. Raises Refusal."""
        try:
            return msgspec.convert(self.message.params or {}, shape)
        except msgspec.ValidationError as error:
            text = f"Invalid params for {self.message.method}: {str(error)[:300]}"
            raise MalformedParams(Reason.INVALID_PARAMS, text) from None

    @property
    def session(self) -> str:
        return self.headers.get(mcp.SESSION_HEADER, "")

    @property
    def key(self) -> RequestKey:
        return self.headers.get(mcp.SESSION_HEADER, ""), str(self.message.id)

    @property
    def progress_token(self) -> str | int | None:
        token = self.message.meta.get("progressToken")
        return token if type(token) in (str, int) else None

    @property
    def cache_hints(self) -> mcp.Json:
        return dict(UNCACHED) if self.peer.is_modern else {}


def checked_log_level(level: object) -> str:
    if not (isinstance(level, str) and level in LOG_LEVELS):
        raise MalformedParams(Reason.INVALID_PARAMS, f"The log level is not one of {', '.join(LOG_LEVELS)}.")
    return level


class McpProtocolCall:
    """The base of a call that concerns no one tool, such as the handshake or a list.

    It needs the permission to read the gateway's own card, as the list of agents does.
    """

    content: object = None
    streams = False
    is_read_only = False
    access_requests: Sequence[AccessRequest] = (AccessRequest(GET_AGENT_CARD, STORE),)

    async def check(self, also_permits: AlsoPermits) -> None:
        """Refuse nothing beyond what policy does."""
