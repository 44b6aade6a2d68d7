"""The agent client calls an agent in its own binding and version."""

from typing import TYPE_CHECKING

import msgspec

from a2a_gateway.config.limits import Limits
from a2a_gateway.config.outbound_proxy import OutboundProxy
from a2a_gateway.net.http import HttpClient
from a2a_gateway.protocol import model
from a2a_gateway.protocol.bindings import GRPC
from a2a_gateway.protocol.operations import A2aOperation
from a2a_gateway.upstream.a2a.card_watcher import AgentTarget
from a2a_gateway.upstream.a2a.http_transport import HttpAgentTransport
from a2a_gateway.upstream.a2a.replies import AgentReplies
from a2a_gateway.upstream.a2a.transport import A2aExtensions, AgentTransport, OutboundAgentCall

if TYPE_CHECKING:
    from a2a_gateway.net.grpc_channels import GrpcChannelPool


class AgentClient:
    """The agent client sends A2A requests to upstream agents, and turns their failures into refusals."""

    def __init__(self, session: HttpClient, limits: Limits, proxy: OutboundProxy | None) -> None:
        self._session, self._limits, self._proxy = session, limits, proxy
        self._channels: GrpcChannelPool | None = None

    async def close(self) -> None:
        if self._channels:
            await self._channels.close()

    def call(
        self,
        target: AgentTarget,
        operation: A2aOperation,
        request: model.Request,
        *,
        request_id: str,
        token: str,
        extensions: A2aExtensions,
    ) -> AgentReplies:
        """Return the replies to a request, which their first read sends. Raises Refusal if it cannot be encoded."""
        route, webhook = target.route, model.webhook_in(request)
        request, secrets = msgspec.structs.replace(request, tenant=route.tenant), [webhook.token] if webhook else []
        call = OutboundAgentCall(target, operation, request, request_id, token, extensions, secrets)
        return AgentReplies(self._transport(call), call)

    def _transport(self, call: OutboundAgentCall) -> AgentTransport:
        if call.target.route.wire.binding != GRPC:
            return HttpAgentTransport(self._session, self._limits, call)
        # These need the extra `grpc`, without which the agent would have no route.
        from a2a_gateway.net.grpc_channels import GrpcChannelPool
        from a2a_gateway.upstream.a2a.grpc_transport import GrpcAgentTransport

        self._channels = self._channels or GrpcChannelPool(self._limits, self._proxy)
        return GrpcAgentTransport(self._channels, self._limits, call)
