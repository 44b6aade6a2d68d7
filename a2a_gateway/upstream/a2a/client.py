"""The agent client calls an agent in its own binding and version, and checks that responses belong to the call."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, closing
from typing import TYPE_CHECKING

import msgspec

from a2a_gateway.config.limits import Limits
from a2a_gateway.config.outbound_proxy import OutboundProxy
from a2a_gateway.net.http import HttpClient
from a2a_gateway.protocol import model
from a2a_gateway.protocol.bindings import GRPC
from a2a_gateway.protocol.error_details import UpstreamRpcError
from a2a_gateway.protocol.operations import VERSION, A2aOperation
from a2a_gateway.protocol.repair.events import complete
from a2a_gateway.telemetry.upstream_observation import UpstreamObservation
from a2a_gateway.upstream.a2a.card_watcher import AgentTarget
from a2a_gateway.upstream.a2a.http_transport import HttpAgentTransport
from a2a_gateway.upstream.a2a.stream_reader import read_as_sent, read_stream
from a2a_gateway.upstream.a2a.transport import A2aExtensions, AgentTransport, OutboundAgentCall
from a2a_gateway.upstream.credentials import CredentialError
from a2a_gateway.upstream.errors import from_agent_error, invalid_reply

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

    async def call(
        self,
        target: AgentTarget,
        operation: A2aOperation,
        request: model.Request,
        *,
        request_id: str,
        token: str,
        extensions: A2aExtensions,
        caller_version: str = VERSION,
        seconds_until_end: Callable[[], float] | None = None,
    ) -> AsyncGenerator[model.Reply]:
        """Yield one reply, or one for each event of a stream. Close the generator to free the connection.

        A stream has the form that clients of `caller_version` can read. With `seconds_until_end` it keeps the agent's
        form, and the reader says before each event how long a pause would mean the end, or 0 if none would.
        """
        route, webhook = target.route, model.webhook_in(request)
        request, secrets = msgspec.structs.replace(request, tenant=route.tenant), [webhook.token] if webhook else []
        call = OutboundAgentCall(target, operation, request, request_id, token, extensions, secrets)
        transport = self._transport(call)
        with UpstreamObservation(("agent", route.agent.name), operation.name) as observation, target.health:
            try:
                replies = _about_one_task(transport, observation, call)
                if seconds_until_end:
                    replies = read_as_sent(replies, lambda: transport.is_idle(), seconds_until_end)
                elif operation.streams:
                    replies = read_stream(
                        replies, call, lambda: transport.is_idle(), self._limits.message_bytes, caller_version
                    )
                async with aclosing(replies):
                    async for reply in replies:
                        yield reply
            except UpstreamRpcError as error:
                raise from_agent_error(error, route.internal_hosts, secrets) from None
            except CredentialError as error:
                raise call.not_sent("The gateway cannot authenticate to the agent.", str(error)) from None

    def _transport(self, call: OutboundAgentCall) -> AgentTransport:
        if call.target.route.wire.binding != GRPC:
            return HttpAgentTransport(self._session, self._limits, call)
        # These need the extra `grpc`, without which the agent would have no route.
        from a2a_gateway.net.grpc_channels import GrpcChannelPool
        from a2a_gateway.upstream.a2a.grpc_transport import GrpcAgentTransport

        self._channels = self._channels or GrpcChannelPool(self._limits, self._proxy)
        return GrpcAgentTransport(self._channels, self._limits, call)


async def _about_one_task(
    transport: AgentTransport, observation: UpstreamObservation, call: OutboundAgentCall
) -> AsyncGenerator[model.Reply]:
    """Check that each event is about the call's task, and complete it. Skip a stream's keep-alives."""
    task_id, sent = model.task_named_by(call.request), model.message_in(call.request)
    context_id, event, has_skipped = sent.context_id if sent else "", None, False
    with closing(transport):
        while (reply := await transport.next(observation)) is not None:
            if isinstance(reply, model.Task | model.SendMessageResponse):
                event = model.payload_of(reply)
                task_id, context_id = check_subject(event, task_id), event.context_id or context_id
                complete(event, task_id, context_id, sent)
            elif call.operation.streams:
                has_skipped = True
                continue
            yield reply
    if has_skipped and event is None:
        raise invalid_reply("it has no task, message or update")


def check_subject(event: model.Event, task_id: str) -> str:
    """Refuse an event that is about another task than the call's. Return the call's task id from now on."""
    named = model.task_id_of(event)
    if task_id and named not in (task_id, ""):
        raise invalid_reply(f"it is about another task, by its `{'id' if isinstance(event, model.Task) else 'taskId'}`")
    if not (task_id or named or isinstance(event, model.Message)):
        raise invalid_reply("it is an update without a `taskId`, and no task is known yet")
    return task_id or named
