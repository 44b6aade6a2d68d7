"""The MCP client sends callers' requests to one tool server, and listens for the server's notifications."""

import asyncio
import secrets
from collections.abc import AsyncGenerator, Collection
from contextlib import AbstractAsyncContextManager, aclosing, nullcontext, suppress
from typing import Any, TypeVar

import msgspec

from a2a_gateway.config.limits import Limits
from a2a_gateway.config.trust import ToolServerEntry
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.protocol import mcp
from a2a_gateway.protocol.mcp import Json, Message
from a2a_gateway.telemetry.upstream_observation import UpstreamObservation
from a2a_gateway.upstream.errors import timed_out
from a2a_gateway.upstream.health import UpstreamHealth
from a2a_gateway.upstream.mcp.account_login import AccountLogin
from a2a_gateway.upstream.mcp.caller_request import CallerRequest, ToolCaller, lower_log_level
from a2a_gateway.upstream.mcp.connection import McpConnection
from a2a_gateway.upstream.mcp.errors import (
    URL_ELICITATION_REQUIRED,
    McpSessionRejected,
    ServerError,
    invalid_result,
    unreachable,
)
from a2a_gateway.upstream.mcp.listener import ACKNOWLEDGED, NotificationListener, notification_filter
from a2a_gateway.upstream.mcp.results import with_known_members
from a2a_gateway.upstream.mcp.transport import (
    McpSendOptions,
    McpSession,
    McpTransport,
    ServerDescription,
)

T = TypeVar("T")

_MAX_PAGES = 1000
_METHOD_NOT_FOUND = -32601


class ToolProgress(msgspec.Struct, omit_defaults=True):
    """Tool progress is the content of an MCP progress notification."""

    progress: float
    total: float | None = None
    message: str | None = None


class LogMessage(msgspec.Struct, omit_defaults=True):
    """A log message is the content of an MCP `notifications/message`."""

    level: str
    data: Any
    logger: str | None = None


class InputRequest(msgspec.Struct):
    """An input request is a tool's request for sampling, elicitation or roots."""

    method: str
    params: Json = {}


class InputRequired(msgspec.Struct, rename="camel"):
    """Input required is a step of a tool call at which the tool waits for responses to its input requests."""

    input_requests: dict[str, InputRequest] = {}
    request_state: str | None = None


class LinksRequired(InputRequired):
    """Links required is the last step of a request that works only after the user has visited some web pages."""


Run = AsyncGenerator[ToolProgress | LogMessage | InputRequired | T, dict[str, Json] | None]
"""The steps of one request, ending with its result. After each `InputRequired`, send it the responses."""
ToolRun = Run[mcp.ToolResult]


class McpClient:
    """The MCP client lists and calls the tools of one server, and sends it any other request."""

    is_dormant = False

    def __init__(self, entry: ToolServerEntry, transport: McpTransport, limits: Limits) -> None:
        self._entry, self.transport, self._limits = entry, transport, limits
        self.connection = McpConnection(entry, transport, limits)
        self.hosts, self.health = self.connection.hosts, UpstreamHealth()
        self.task_tools: frozenset[str] = frozenset()
        """The listed tools that the server runs only as tasks of MCP 2025-11-25."""

    @property
    def version(self) -> str | None:
        return self.connection.version

    @property
    def description(self) -> ServerDescription:
        """What the server said about itself last."""
        return self.connection.description

    @property
    def keeps_state(self) -> bool:
        """Whether a caller's requests may depend on its earlier ones, through a session or a process."""
        return self.connection.gives_session_ids

    def kept_running(self) -> AbstractAsyncContextManager[object]:
        return nullcontext()

    def is_dormant_for(self, uid: str) -> bool:
        return False

    async def describe(self, caller: ToolCaller) -> ServerDescription:
        """Return what the server says about itself now, or said when the caller's session began."""
        session = await self.connection.session(caller.uid, caller.login)
        if session.version == mcp.MODERN:
            self.connection.description = ServerDescription.of(await self.result_of(caller, "server/discover", {}))
            return self.description
        if not (session.id or session.message_url or self.transport.is_shared):
            self.connection.drop(caller.uid, session)  # Without a session to lose, a server changes unnoticed.
            session = await self.connection.session(caller.uid, caller.login)
        return session.description

    async def list_tools(self, caller: ToolCaller) -> list[Any]:
        try:
            tools = await self.list_all(caller, "tools/list", "tools")
        except Refusal:
            self.connection.version = None  # The server may have been replaced by one of another revision.
            raise
        has_tasks = self.version != mcp.MODERN and "tasks" in self.description.capabilities
        self.task_tools = frozenset(str(tool.get("name")) for tool in tools if has_tasks and _needs_a_task(tool))
        return tools

    async def list_all(self, caller: ToolCaller, method: str, member: str) -> list[Any]:
        """Return the unchecked items of all pages of a list, which each page has under `member`."""
        items: list[Any] = []
        cursors: list[Any] = []
        size = 0
        for _ in range(_MAX_PAGES):
            page = await self.result_of(caller, method, {"cursor": cursors[-1]} if cursors else {})
            if not isinstance(page.get(member), list):
                raise invalid_result(f"it is not a list of {member}")
            if cursors[-1:] == [""] and page[member] == items[: len(page[member])]:
                return items  # The server meant "no more pages", and took the empty cursor for the first page.
            items.extend(page[member])
            size += len(msgspec.json.encode(page))
            if len(items) > self._limits.tools or size > self._limits.message_bytes:
                raise invalid_result(f"its {member} are over the limit tools or message_bytes")
            cursor = page.get("nextCursor")
            # Only the modern revision says that an empty cursor is a cursor. Older servers end a list with it.
            if cursor is None or (not cursor and self.version != mcp.MODERN):
                return items
            cursors.append(cursor)
        raise invalid_result(f"its list of {member} does not end")

    async def result_of(self, caller: ToolCaller, method: str, params: Json) -> Json:
        """Return the unchecked result of a request that has no steps before it."""
        async with aclosing(CallerRequest(self.connection, caller, method, params)) as request:
            while (message := await request.next()).method:
                pass
        return message.result or {}

    def call(self, caller: ToolCaller, server: str, name: str, arguments: Json, headers: dict[str, str]) -> ToolRun:
        params = call_params(name, arguments, self.task_tools)
        return self.request(caller, server, "tools/call", params, mcp.ToolResult, headers)

    async def request(
        self,
        caller: ToolCaller,
        server: str,
        method: str,
        params: Json,
        kind: type[T],
        headers: dict[str, str] | None = None,
    ) -> Run[T]:
        """Send a request for a caller, and yield its steps. The result is converted to `kind`. Raises Refusal."""
        sent = method, params
        while True:
            try:
                with UpstreamObservation(("tool_server", server), method) as observation, self.health:
                    request = CallerRequest(self.connection, caller, *sent, headers or {}, observation.carrier)
                    try:
                        while (message := await request.next()).method:
                            observation.note_response()
                            if message.id is not None:
                                ask = InputRequest(message.method, message.params or {})
                                await request.answer(message, ((yield InputRequired({"1": ask})) or {})["1"])
                            elif notification := _notification_for(caller, message):
                                yield notification
                    finally:
                        await request.aclose()
            except ServerError as error:
                if links := _links_in(error):
                    yield links
                    # Accepting a link only opens it, so the server would refuse the request again.
                    text = "The server needs the user to finish at the link that it gave. Then call it again."
                    raise Refusal(Reason.UPSTREAM_ERROR, text, cause=error.cause) from None
                raise
            result = message.result or {}
            if "task" in sent[1] and isinstance(task := result.get("task"), dict):
                sent = "tasks/result", {"taskId": task.get("taskId")}
            elif (result_type := result.get("resultType") or "complete") == "complete":
                yield _converted(with_known_members(result) if method == "tools/call" else result, kind, method)
                return
            elif result_type == "input_required":
                answers = yield (step := _converted(result, InputRequired, method))
                given = {"inputResponses": answers or None, "requestState": step.request_state}
                sent = method, params | {key: value for key, value in given.items() if value is not None}
            else:
                raise invalid_result("it is a kind of result that the gateway does not pass on")

    async def listen(
        self, caller: ToolCaller, lists: Collection[str] = (), uris: Collection[str] = ()
    ) -> AsyncGenerator[Message]:
        """Yield an acknowledgment with what the server will send, and then the server's unchecked notifications.

        `lists` are those of tools, prompts and resources whose changes are wanted, and `uris` are the resources to
        subscribe to. The generator returns if the server has nothing more to send, and raises Refusal if it is lost.
        """
        # A shared program's log message may be about another caller's call.
        listener = NotificationListener(lists, uris, lambda level: caller.wants(level) and not self._entry.shared)
        if (await self.connection.session(caller.uid, caller.login)).version != mcp.MODERN:
            with suppress(ServerError):
                await self.result_of(caller, "ping", {})  # This replaces a session that the server has lost.
        session = await self.connection.session(caller.uid, caller.login)
        listen = self._listen_by_request if session.version == mcp.MODERN else self._listen_in_session
        try:
            async with aclosing(listen(caller, session, listener, lists, uris)) as messages:
                async for message in messages:
                    if isinstance(caller.login, AccountLogin):
                        if (await caller.login.token()).connection_id != session.connection_id:
                            raise unreachable("the person has connected another account")
                        yield await caller.login.without_secrets(message)
                    else:
                        yield message
        except McpSessionRejected:
            self.connection.note_rejection(caller.uid, session)
            raise unreachable("it has lost the session") from None

    async def close(self) -> None:
        await self.transport.close()

    async def _listen_by_request(
        self,
        caller: ToolCaller,
        session: McpSession,
        listener: NotificationListener,
        lists: Collection[str],
        uris: Collection[str],
    ) -> AsyncGenerator[Message]:
        options = McpSendOptions(session, caller.login, may_be_silent=True)
        params = {"notifications": notification_filter(lists, uris)}
        async with aclosing(self.connection.request("subscriptions/listen", params, options)) as request:
            try:
                async with asyncio.timeout(self._limits.upstream_silence_seconds):
                    first = await request.next()
            except TimeoutError:
                raise timed_out("tool server", self._limits.upstream_silence_seconds) from None
            except ServerError as error:
                if error.code != _METHOD_NOT_FOUND:
                    raise
                first = Message("2.0", result={})
            honoured = (first.params or {}).get("notifications") if first.method == ACKNOWLEDGED else None
            yield _acknowledgment(honoured if isinstance(honoured, dict) else {})
            if not honoured:
                return
            while (message := await request.next()).method:
                if message.method == "notifications/cancelled":
                    return
                if wanted := listener.selected(message):
                    yield wanted

    async def _listen_in_session(
        self,
        caller: ToolCaller,
        session: McpSession,
        listener: NotificationListener,
        lists: Collection[str],
        uris: Collection[str],
    ) -> AsyncGenerator[Message]:
        options, declared, counted, subscribed = (
            McpSendOptions(session, caller.login),
            session.description.capabilities,
            [],
            [],
        )
        async with self.transport.listening(listener, options) as can_hear:
            try:
                await lower_log_level(self.connection, caller, session)
                for uri in uris if can_hear and declared.get("resources", {}).get("subscribe") else ():
                    session.subscriptions[uri] = session.subscriptions.get(uri, 0) + 1
                    counted.append(uri)
                    with suppress(ServerError):
                        await self.connection.result("resources/subscribe", {"uri": uri}, options)
                        subscribed.append(uri)
                # Some servers announce changes that they have not declared, so the listener takes those too.
                changing = [name for name in lists if can_hear and declared.get(name, {}).get("listChanged")]
                yield _acknowledgment(notification_filter(changing, subscribed))
                while can_hear:
                    yield await listener.next()
            finally:
                for uri in counted:
                    session.subscriptions[uri] -= 1
                    if not session.subscriptions[uri]:
                        del session.subscriptions[uri]
                        ending = Message("2.0", secrets.token_hex(8), "resources/unsubscribe", {"uri": uri})
                        self.transport.post_later(ending, options)


def call_params(name: str, arguments: Json, task_tools: Collection[str]) -> Json:
    params = {"name": name, "arguments": arguments}
    return params | {"task": {}} if name in task_tools else params


def _needs_a_task(tool: Any) -> bool:
    execution = tool.get("execution") if isinstance(tool, dict) else None
    return isinstance(execution, dict) and execution.get("taskSupport") == "required"


def _acknowledgment(notifications: Json) -> Message:
    return Message("2.0", method=ACKNOWLEDGED, params={"notifications": notifications})


def _links_in(error: ServerError) -> LinksRequired | None:
    has_links = error.code == URL_ELICITATION_REQUIRED and isinstance(error.data, dict)
    listed = error.data.get("elicitations") if has_links else None
    links = [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []
    asks = (InputRequest("elicitation/create", each | {"mode": "url"}) for each in links)
    return LinksRequired({str(number): ask for number, ask in enumerate(asks, 1)}) if links else None


def _notification_for(caller: ToolCaller, message: Message) -> ToolProgress | LogMessage | None:
    with suppress(msgspec.ValidationError):
        if message.method == "notifications/progress":
            return msgspec.convert(message.params, ToolProgress)
        if message.method == "notifications/message":
            logged = msgspec.convert(message.params, LogMessage)
            return logged if caller.wants(logged.level) else None
    return None


def _converted(result: Json, kind: type[T], method: str) -> T:
    try:
        return msgspec.convert(result, kind)
    except msgspec.ValidationError:
        raise invalid_result(
            "it is not a tool's result" if method == "tools/call" else f"it is not a result of {method}"
        ) from None
