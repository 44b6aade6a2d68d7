"""Tool calls that their caller may yet answer or cancel. None outlives the process."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

from a2a_gateway._lib import clock
from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.protocol import mcp
from a2a_gateway.upstream.mcp.client import ToolRun

RequestKey = tuple[str, str]
"""The session that a request came in, if any, and its id."""


@dataclass(frozen=True)
class SuspendedToolCall:
    """A modern caller comes back for it with a new request. The server's own state never leaves the gateway."""

    run: ToolRun
    owner_uid: str
    call: bytes
    """A digest of the server, the tool and the arguments."""
    asked: frozenset[str]
    turns: int
    was_approved: bool


class OpenToolCalls:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._suspended: dict[str, tuple[SuspendedToolCall, float]] = {}
        self._awaited: dict[str, tuple[str, asyncio.Future[mcp.Message]]] = {}
        self._running: dict[tuple[str, RequestKey], asyncio.Timeout] = {}

    def suspend(self, suspended: SuspendedToolCall) -> str:
        most = self._limits.open_inputs
        if sum(each.owner_uid == suspended.owner_uid for each, _ in self._suspended.values()) >= most:
            raise Refusal(
                Reason.RATE_LIMITED,
                f"This caller is over the limit open_inputs ({most}).",
                cause="over open_inputs",
                retry_after=20,
            )
        self._suspended[state := secrets.token_urlsafe(24)] = suspended, clock.now() + self._limits.input_seconds
        return state

    def find(self, state: str, owner_uid: str, call: bytes, *, and_take: bool = False) -> SuspendedToolCall:
        suspended, until = self._suspended.get(state, (None, 0))
        if suspended is None or clock.now() >= until or (suspended.owner_uid, suspended.call) != (owner_uid, call):
            message = "The requestState has expired or been used, or is not this call's. Call the tool afresh."
            raise Refusal(Reason.INVALID_REQUEST_STATE, message, cause="not a state of this call")
        if and_take:
            del self._suspended[state]
        return suspended

    @contextmanager
    def awaiting(self, owner_uid: str) -> Iterator[tuple[str, asyncio.Future[mcp.Message]]]:
        """A caller of an earlier revision is asked on its stream, and posts the answer under the id."""
        request_id, answer = secrets.token_hex(16), asyncio.get_running_loop().create_future()
        self._awaited[request_id] = owner_uid, answer
        try:
            yield request_id, answer
        finally:
            del self._awaited[request_id]

    def answer(self, owner_uid: str, message: mcp.Message) -> None:
        asked_of, answer = self._awaited.get(str(message.id), (None, None))
        if answer is None or asked_of != owner_uid or answer.done():
            raise Refusal(Reason.INVALID_REQUEST, "No request with this id is waiting for an answer.")
        answer.set_result(message)

    @asynccontextmanager
    async def cancellable(self, owner_uid: str, name: RequestKey) -> AsyncIterator[None]:
        """Before the modern revision, a caller cancels by a notification, and not by leaving."""
        try:
            async with (deadline := asyncio.timeout(None)):
                self._running[owner_uid, name] = deadline
                yield
        except TimeoutError:
            if not deadline.expired():
                raise
            raise Refusal(Reason.CANCELLED, "The caller cancelled this call.") from None
        finally:
            if self._running.get((owner_uid, name)) is deadline:
                del self._running[owner_uid, name]

    def cancel(self, owner_uid: str, name: RequestKey) -> None:
        if deadline := self._running.pop((owner_uid, name), None):
            deadline.reschedule(0)

    async def drop_expired(self, now: float | None = None) -> None:
        over = [state for state, (_, until) in self._suspended.items() if until <= (now or clock.now())]
        for suspended in [self._suspended.pop(state)[0] for state in over]:
            await suspended.run.aclose()
