"""The handler for subscriptions, log levels and notification streams."""

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from a2a_gateway.gate.call import Call
from a2a_gateway.handlers.mcp.request import McpRequest, checked_log_level
from a2a_gateway.handlers.mcp_notifications.calls import (
    ListenCall,
    SessionChangeCall,
    SessionEndCall,
    SessionStreamCall,
    SubscribeCall,
)
from a2a_gateway.handlers.mcp_notifications.offer import offer_notifications
from a2a_gateway.handlers.mcp_notifications.stream import StreamParts
from a2a_gateway.protocol import mcp

_UNSET_LEVEL = "info"  # Before the modern revision, a server logs to a client that has set no level.


class NotificationHandler:
    """The notification handler builds the calls that open streams and change sessions."""

    def __init__(self, parts: StreamParts) -> None:
        self._sessions = parts.sessions
        self.offer = partial(offer_notifications, parts.catalog)
        self.listen: Callable[[McpRequest], Call] = partial(ListenCall, parts)
        self.subscribe: Callable[[McpRequest], Call] = partial(SubscribeCall, parts)
        self.change_session: Callable[[McpRequest], Call] = partial(SessionChangeCall, parts.sessions)
        self.open_stream: Callable[[McpRequest], Call] = partial(SessionStreamCall, parts)
        self.end_session: Callable[[McpRequest], Call] = partial(SessionEndCall, parts.sessions)

    def in_session(self, request: McpRequest) -> McpRequest:
        """Return the request with its log level. Raises Refusal if that is no level, or if its session has ended."""
        if request.peer.is_modern:
            level = request.message.meta.get(mcp.LOG_LEVEL_KEY)
            return request if level is None else replace(request, log_level=checked_log_level(level))
        session = None if request.message.method == "initialize" else self._sessions.find(request)
        return replace(request, log_level=(session and session.log_level) or _UNSET_LEVEL)
