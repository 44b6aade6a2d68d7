"""A bridge from MCP over stdio to a gateway's MCP endpoint, for programs that can start a server but not use OAuth."""

import asyncio
import threading
from contextlib import suppress
from typing import BinaryIO

import httpx
import msgspec

from a2a_gateway.client.auth import LoginError
from a2a_gateway.errors import Reason
from a2a_gateway.protocol import mcp, sse

_MAX_EVENT_BYTES = 256 * 2**20  # The gateway enforces the real limit.
_FIRST_PAUSE_SECONDS, _MAX_PAUSE_SECONDS = 1, 60


class McpStdioBridge:
    """The bridge posts each JSON-RPC line from stdin to the gateway, and writes the responses to stdout."""

    def __init__(self, http: httpx.AsyncClient, url: str, out: BinaryIO) -> None:
        self._http, self._url, self._out = http, url, out
        self._session: dict[str, str] = {}
        self._calls: dict[object, asyncio.Task[None]] = {}
        self._listening: set[asyncio.Task[None]] = set()

    async def run(self, lines: BinaryIO) -> None:
        """Forward messages until the input ends and every request has its response."""
        loop, inbox = asyncio.get_running_loop(), asyncio.Queue[bytes]()

        def read() -> None:
            for line in lines:
                loop.call_soon_threadsafe(inbox.put_nowait, line)
            loop.call_soon_threadsafe(inbox.put_nowait, b"")

        threading.Thread(target=read, daemon=True).start()
        async with asyncio.TaskGroup() as tasks:
            while line := await inbox.get():
                try:
                    message = msgspec.json.decode(line, type=mcp.Message)
                except (msgspec.DecodeError, UnicodeError, RecursionError):
                    if line.strip():
                        self._fail(None, "That line is not one JSON-RPC 2.0 message.", -32700)
                    continue
                if message.method == "notifications/cancelled":
                    if call := self._calls.get(str((message.params or {}).get("requestId"))):
                        call.cancel()  # Over HTTP, closing the request is what cancels it.
                elif message.method == "initialize":
                    await self._forward(message, line)  # Later messages need the headers of its response.
                    self._stop_listening()
                    self._listening.add(tasks.create_task(self._listen_to_session()))
                else:
                    task = tasks.create_task(self._forward(message, line))
                    if message.method and message.id is not None:
                        self._calls[key := str(message.id)] = task
                        task.add_done_callback(lambda _, key=key: self._calls.pop(key, None))  # type: ignore[misc]
                    if message.method == "subscriptions/listen":
                        self._listening.add(task)
                        task.add_done_callback(self._listening.discard)
            self._stop_listening()

    def _stop_listening(self) -> None:
        while self._listening:
            self._listening.pop().cancel()

    async def _listen_to_session(self) -> None:
        """Relay the session's notifications. The stream is opened again whenever it ends, as it does with its token."""
        pause, headers = _FIRST_PAUSE_SECONDS, self._session | {"Accept": sse.MEDIA_TYPE}
        while mcp.SESSION_HEADER in headers:
            with suppress(LoginError, httpx.HTTPError, msgspec.DecodeError):
                async with self._http.stream("GET", self._url, headers=headers) as response:
                    if response.status_code == httpx.codes.METHOD_NOT_ALLOWED:
                        return
                    if response.is_success:
                        pause, reader = _FIRST_PAUSE_SECONDS, sse.SseReader(_MAX_EVENT_BYTES)
                        async for chunk in response.aiter_bytes():
                            for event in reader.feed(chunk):
                                self._relay(event, None)
            await asyncio.sleep(pause)
            pause = min(2 * pause, _MAX_PAUSE_SECONDS)

    async def _forward(self, message: mcp.Message, line: bytes) -> None:
        version, request_id = message.meta.get(mcp.VERSION_KEY), message.id if message.method else None
        headers = {"Content-Type": "application/json", "Accept": f"application/json, {sse.MEDIA_TYPE}"}
        if isinstance(version, str):
            headers |= {mcp.VERSION_HEADER: mcp.encoded(version)} | mcp.routing_headers(message)
        else:
            headers |= self._session
        fault = "The gateway's answer ended early."
        try:
            async with self._http.stream("POST", self._url, content=line, headers=headers) as response:
                if response.headers.get("content-type", "").startswith(sse.MEDIA_TYPE):
                    reader = sse.SseReader(_MAX_EVENT_BYTES)
                    async for chunk in response.aiter_bytes():
                        for event in reader.feed(chunk):
                            if self._relay(event, request_id).method is None:
                                return
                elif content := await response.aread():
                    fault = f"The gateway answered HTTP {response.status_code}, and not in MCP."
                    reply = self._relay(content, request_id)
                    if message.method == "initialize" and reply.result:
                        version, session = reply.result.get("protocolVersion"), response.headers.get(mcp.SESSION_HEADER)
                        named = {mcp.VERSION_HEADER: version, mcp.SESSION_HEADER: session}
                        self._session = {name: str(value) for name, value in named.items() if value}
                    return
        except LoginError as error:
            fault = f"The gateway gave no token: {error}"
        except httpx.HTTPError as error:
            fault = f"The gateway at {self._url} cannot be reached: {str(error) or type(error).__name__}"
        except (msgspec.DecodeError, UnicodeError):
            pass
        if request_id is not None:
            self._fail(request_id, fault)

    def _relay(self, content: bytes, request_id: str | int | None) -> mcp.Message:
        """Write one message to the program. A response gets the request's id, which an early refusal lacks."""
        message = msgspec.json.decode(content, type=mcp.Message)
        if message.method is None:
            message.id = request_id
        if message.method or request_id is not None:
            self._write(message)
        return message

    def _fail(self, request_id: str | int | None, text: str, code: int = Reason.INTERNAL_ERROR.rpc_code) -> None:
        self._write({"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": text}})

    def _write(self, message: object) -> None:
        self._out.write(msgspec.json.encode(message) + b"\n")
        self._out.flush()
