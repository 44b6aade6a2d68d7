"""Calling an agent over JSON-RPC, and checking that what comes back answers that call."""

import re
from collections.abc import AsyncGenerator, AsyncIterator, Collection
from functools import partial

import aiohttp

from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.heavy import parse_politely
from a2a_gateway.protocol import jsonrpc, model, sse
from a2a_gateway.protocol.decode import ShapeError, decode
from a2a_gateway.protocol.operations import VERSION, Operation
from a2a_gateway.upstream.admission import Route
from a2a_gateway.upstream.http import BodyTooLarge, describe, read_body

# Errors that are about the caller's request, whose text can help the caller. Any other may show the agent's insides.
_PASSED_ON = {
    reason.rpc_code: reason
    for reason in (
        Reason.INVALID_PARAMS,
        Reason.TASK_NOT_CANCELABLE,
        Reason.PUSH_NOTIFICATION_NOT_SUPPORTED,
        Reason.UNSUPPORTED_OPERATION,
        Reason.CONTENT_TYPE_NOT_SUPPORTED,
        Reason.EXTENSION_SUPPORT_REQUIRED,
    )
}
_MAX_ERROR_CHARACTERS = 1000


def task_not_found(cause: str) -> Refusal:
    """The one answer for a task that is missing and for one that is someone else's."""
    return Refusal(Reason.TASK_NOT_FOUND, "Task not found.", cause=cause)


def invalid_reply(fault: str, cause: str | None = None) -> Refusal:
    return Refusal(Reason.INVALID_AGENT_RESPONSE, f"The agent's reply was refused: {fault}.", cause=cause or fault)


class AgentClient:
    def __init__(self, session: aiohttp.ClientSession, limits: Limits) -> None:
        self._session, self._limits = session, limits

    async def call(
        self,
        route: Route,
        operation: Operation,
        request: model.Request,
        *,
        request_id: str,
        token: str,
        extensions: Collection[str],
    ) -> AsyncGenerator[model.Reply]:
        """Yields at least one reply, and more only for a stream. Close it to free the connection."""
        headers = {
            "Authorization": f"Bearer {token}",
            "Content-Type": "application/json",
            "Accept": sse.MEDIA_TYPE if operation.streams else "application/json",
            "A2A-Version": VERSION,
        }
        if declared := sorted(route.extensions.intersection(extensions)):
            headers["A2A-Extensions"] = ",".join(declared)
        body = jsonrpc.write_request(request_id, operation.name, request)
        task_id = request.message.task_id if isinstance(request, model.SendMessageRequest) else request.id
        try:
            async with self._session.post(route.url, data=body, headers=headers, allow_redirects=False) as response:
                async for content in self._contents(response, operation):
                    reply = await parse_politely(content, partial(self._read, response.status, request_id, operation))
                    task_id = _check_subject(model.payload_of(reply), task_id)
                    yield reply
        except jsonrpc.RemoteError as error:
            raise _from_agent_error(error, route) from None
        except (BodyTooLarge, sse.EventTooLarge):
            raise invalid_reply(f"it is over the limit message_bytes ({self._limits.message_bytes})") from None
        except aiohttp.SocketTimeoutError:
            silence = self._limits.upstream_silence_seconds
            message = f"The agent was silent for longer than the limit upstream_silence_seconds ({silence:g})."
            raise Refusal(Reason.UPSTREAM_TIMEOUT, message, cause="silent") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            raise _unavailable("The agent cannot be reached, or broke off.", describe(error)) from None

    async def _contents(self, response: aiohttp.ClientResponse, operation: Operation) -> AsyncIterator[bytes]:
        if not (operation.streams and response.status == 200 and response.content_type == sse.MEDIA_TYPE):
            yield await read_body(response, self._limits.message_bytes)
            return
        reader, is_empty = sse.EventReader(self._limits.message_bytes), True
        async for chunk in response.content.iter_any():
            for event in reader.feed(chunk):
                is_empty = False
                yield event
        if is_empty or reader.is_mid_event:
            raise _unavailable("The agent broke off its stream.", "the stream ended early")

    def _read(self, status: int, request_id: str, operation: Operation, content: bytes) -> model.Reply:
        # Not passed on as 401 or 403, which would tell the caller that its own token is at fault.
        if status in (401, 403):
            raise _unavailable("The agent turned the gateway away.", f"the agent answered HTTP {status}")
        try:
            result = jsonrpc.read_result(content, request_id, self._limits)
        except ShapeError as error:
            if status == 200:
                raise invalid_reply(str(error)) from None
        if status == 429 or status >= 500:
            raise _unavailable("The agent is failing or busy.", f"the agent answered HTTP {status}")
        if status != 200:
            raise invalid_reply(f"it has HTTP status {status}")
        try:
            return decode(result, operation.reply_type)
        except ShapeError as error:
            # Only the place: the rest of the error can quote the agent's text.
            place = found[0] if (found := re.search(r"\$[\w.\[\]]*(?=`$)", str(error))) else "$"
            raise invalid_reply(f"it is not a valid {operation.reply_type.__name__}, at {place}") from None


def _check_subject(event: model.Event, task_id: str) -> str:
    """Return the task that this call is about from now on."""
    is_message = isinstance(event, model.Message)
    spoken = event.status.message if isinstance(event, model.Task | model.TaskStatusUpdateEvent) else event
    if isinstance(spoken, model.Message) and spoken.role != "ROLE_AGENT":
        raise invalid_reply("it speaks in the user's role")
    named = model.task_id_of(event)
    if task_id and named != task_id and (named or not is_message):
        raise invalid_reply("it is about another task")
    return task_id or named


def _unavailable(message: str, cause: str) -> Refusal:
    return Refusal(Reason.UPSTREAM_UNAVAILABLE, message, cause=cause, retry_after=5)


def _from_agent_error(error: jsonrpc.RemoteError, route: Route) -> Refusal:
    cause = f"the agent answered error {error.code}"
    if error.code == Reason.TASK_NOT_FOUND.rpc_code:
        return task_not_found(cause)
    if error.code not in _PASSED_ON:
        return Refusal(Reason.UPSTREAM_ERROR, f"The agent failed with error {error.code}.", cause=cause)
    hosts = "|".join(map(re.escape, route.internal_hosts))
    address = rf"\w+://\S+|(?<![\w.-])\[?({hosts}|\d+\.\d+\.\d+\.\d+)\]?(:\d+)?(?![\w-])"
    message = re.sub(address, "[address]", error.message[:_MAX_ERROR_CHARACTERS], flags=re.IGNORECASE)
    return Refusal(_PASSED_ON[error.code], message or _PASSED_ON[error.code].meaning, cause=cause)
