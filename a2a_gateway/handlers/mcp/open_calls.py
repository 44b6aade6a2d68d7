"""Tool calls that their caller can still answer or cancel. They hold live connections, so a restart ends them."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, cast

import msgspec

from a2a_gateway._lib import clock
from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.protocol import mcp
from a2a_gateway.store.channels import ReplicaChannels
from a2a_gateway.upstream.mcp.caller_request import ToolDelivery
from a2a_gateway.upstream.mcp.client import InputRequired, Run

RequestKey = tuple[str, str]
"""The id of a request's MCP session, if it has one, and the request's own id."""
_MAX_ID_CHARACTERS = 1024  # A longer id is not sent to every replica.


def replica_named_in(issued_id: str) -> str:
    """Return the replica that gave out a `requestState` or the id of an input request, if it is one."""
    return issued_id.rpartition(".")[2]


@dataclass(frozen=True)
class SuspendedToolCall:
    """A tool call that waits for its caller to return with input, in the modern MCP revision.

    The caller gets a random `requestState`. The server's own state never leaves the gateway.
    """

    run: Run[Any]
    owner_uid: str
    call: bytes
    """A digest of the server, the method, the name and the arguments."""
    step: InputRequired
    """The step at which the run waits."""
    turns: int
    was_approved: bool
    delivery: ToolDelivery


class _CancellableBlock(msgspec.Struct, eq=False):
    """A context manager that turns its caller's cancellation into a refusal, and lets any other cancellation pass."""

    _running: dict[tuple[str, RequestKey], "_CancellableBlock"]
    _call: tuple[str, RequestKey]
    _task: asyncio.Task[object]
    _earlier_cancellations: int = 0
    _was_cancelled: bool = False

    def __enter__(self) -> None:
        self._running[self._call], self._earlier_cancellations = self, self._task.cancelling()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._running.get(self._call) is self:
            del self._running[self._call]
        is_only_cause = self._was_cancelled and self._task.uncancel() <= self._earlier_cancellations
        if is_only_cause and kind is asyncio.CancelledError:
            raise Refusal(Reason.CANCELLED, "The caller cancelled this call.") from None

    def cancel(self) -> None:
        self._was_cancelled = self._task.cancel()


class OpenToolCalls:
    """The tool calls that are running, suspended or waiting for an answer, each bound to its caller."""

    def __init__(self, limits: Limits, channels: ReplicaChannels) -> None:
        self._limits, self._replica = limits, channels.replicas.id
        self._cancel_everywhere = channels.on_every_replica("cancellations", tuple[str, RequestKey], self._cancel_here)
        self._suspended: dict[str, tuple[SuspendedToolCall, float]] = {}
        self._awaited: dict[str, tuple[str, asyncio.Future[mcp.Message]]] = {}
        self._running: dict[tuple[str, RequestKey], _CancellableBlock] = {}

    def suspend(self, suspended: SuspendedToolCall) -> str:
        """Keep the call, and return the `requestState` that resumes it. Raises Refusal."""
        limit = self._limits.open_inputs
        if sum(each.owner_uid == suspended.owner_uid for each, _ in self._suspended.values()) >= limit:
            message = f"This caller is over the limit open_inputs ({limit})."
            raise Refusal(Reason.RATE_LIMITED, message, cause="over open_inputs", retry_after=20)
        self._suspended[state := self._new_id()] = suspended, clock.now() + self._limits.input_seconds
        return state

    def find(self, state: str, owner_uid: str, call: bytes) -> SuspendedToolCall:
        """Return the suspended call, if the `requestState` is current and belongs to this caller and call."""
        suspended, until = self._suspended.get(state, (None, 0))
        if suspended is None or clock.now() >= until or (suspended.owner_uid, suspended.call) != (owner_uid, call):
            message = "The requestState has expired or been used, or is not this call's. Call the tool afresh."
            raise Refusal(Reason.INVALID_REQUEST_STATE, message, cause="not a state of this call")
        return suspended

    def resume(self, state: str, owner_uid: str, call: bytes) -> SuspendedToolCall:
        """Use up the `requestState`, and return its call. Raises Refusal."""
        self.find(state, owner_uid, call)
        return self._suspended.pop(state)[0]

    async def ask_caller(self, owner_uid: str, ask: mcp.Json, emit: Callable[[object], Awaitable[None]]) -> mcp.Json:
        """Send an input request on the stream of a caller of an older MCP revision, and wait for its answer."""
        request_id, answered = self._new_id(), asyncio.Future[mcp.Message]()
        self._awaited[request_id] = owner_uid, answered
        try:
            await emit(mcp.Message("2.0", request_id, ask["method"], ask["params"]))
            await asyncio.wait([answered], timeout=self._limits.input_seconds)
        finally:
            del self._awaited[request_id]
        if not answered.done() or (answer := answered.result().result) is None:
            message = "The tool asked for input, and the caller gave none."
            raise Refusal(Reason.INPUT_NOT_ALLOWED, message, cause="no answer")
        return answer

    def answer(self, owner_uid: str, message: mcp.Message) -> None:
        """Pass a caller's answer to the `ask_caller` that waits for it. Raises Refusal."""
        asked_of, answer = self._awaited.get(str(message.id), (None, None))
        if answer is None or asked_of != owner_uid or answer.done():
            raise Refusal(Reason.INVALID_REQUEST, "No request with this id is waiting for an answer.")
        answer.set_result(message)

    def cancellable(self, owner_uid: str, key: RequestKey) -> _CancellableBlock:
        """Let `cancel` end the block. In older MCP revisions a caller cancels by notification, not by disconnecting."""
        return _CancellableBlock(self._running, (owner_uid, key), cast("asyncio.Task[object]", asyncio.current_task()))

    async def cancel(self, owner_uid: str, key: RequestKey) -> None:
        if (owner_uid, key) in self._running:
            self._cancel_here((owner_uid, key))
        elif len(key[1]) <= _MAX_ID_CHARACTERS:
            await self._cancel_everywhere((owner_uid, key))

    def _cancel_here(self, call: tuple[str, RequestKey]) -> None:
        if block := self._running.pop(call, None):
            block.cancel()

    def _new_id(self) -> str:
        return f"{secrets.token_urlsafe(24)}.{self._replica}"

    async def drop_expired(self, now: float | None = None) -> None:
        over = [state for state, (_, until) in self._suspended.items() if until <= (now or clock.now())]
        for suspended in [self._suspended.pop(state)[0] for state in over]:
            await suspended.run.aclose()
