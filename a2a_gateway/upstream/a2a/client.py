"""The agent client calls an agent in its own binding and version, and checks that responses belong to the call."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

import aiohttp
import msgspec

from a2a_gateway.config.limits import Limits
from a2a_gateway.protocol import model
from a2a_gateway.protocol.error_details import UpstreamRpcError
from a2a_gateway.protocol.operations import A2aOperation
from a2a_gateway.telemetry.upstream_observation import UpstreamObservation
from a2a_gateway.upstream.a2a.card_watcher import AgentTarget
from a2a_gateway.upstream.a2a.http_transport import HttpAgentTransport
from a2a_gateway.upstream.a2a.transport import A2aExtensions, AgentTransport, OutboundAgentCall, broke_off
from a2a_gateway.upstream.credentials import CredentialError
from a2a_gateway.upstream.errors import from_agent_error, invalid_reply, unavailable


class AgentClient:
    """The agent client sends A2A requests to upstream agents, and turns their failures into refusals."""

    def __init__(self, session: aiohttp.ClientSession, limits: Limits) -> None:
        self._session, self._limits = session, limits

    async def call(
        self,
        target: AgentTarget,
        operation: A2aOperation,
        request: model.Request,
        *,
        request_id: str,
        token: str,
        extensions: A2aExtensions,
        as_sent: bool = False,
    ) -> AsyncGenerator[model.Reply]:
        """Yield one reply, or one for each event of a stream. Close the generator to free the connection.

        With `as_sent`, a stream may end in any state, as a response to a send may have any.
        """
        route, task_id, webhook = target.route, model.task_named_by(request), model.webhook_in(request)
        request, secrets = msgspec.structs.replace(request, tenant=route.tenant), [webhook.token] if webhook else []
        call = OutboundAgentCall(target, operation, request, request_id, token, extensions, secrets)
        transport, is_interrupted = self._transport(call), False
        with UpstreamObservation(("agent", route.agent.name), operation.name) as observation:
            try:
                async with aclosing(transport.replies(observation)) as replies:
                    async for reply in replies:
                        if isinstance(reply, model.Task | model.SendMessageResponse):
                            task_id = check_subject(event := model.payload_of(reply), task_id)
                            if status := model.status_of(event):
                                is_interrupted = status.state in model.INTERRUPTED_STATES
                        yield reply
                # The consumer stops at a stream's final event, so reaching this line means that none came.
                if operation.streams and not (is_interrupted or as_sent):
                    raise broke_off()
            except UpstreamRpcError as error:
                raise from_agent_error(error, route.internal_hosts, secrets) from None
            except CredentialError as error:
                raise unavailable("The gateway cannot authenticate to the agent.", str(error)) from None

    def _transport(self, call: OutboundAgentCall) -> AgentTransport:
        return HttpAgentTransport(self._session, self._limits, call)


def check_subject(event: model.Event, task_id: str) -> str:
    """Refuse an event that is about another task than the call's. Return the call's task id from now on."""
    is_message = isinstance(event, model.Message)
    named = model.task_id_of(event)
    if task_id and named != task_id and (named or not is_message):
        raise invalid_reply("it is about another task")
    return task_id or named
