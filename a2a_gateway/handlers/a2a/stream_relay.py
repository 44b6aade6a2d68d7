"""The relay of an agent's stream to its caller."""

import time
from typing import cast

from a2a_gateway.errors import Refusal
from a2a_gateway.gate.call import CallContext
from a2a_gateway.handlers.a2a.agent_proxy import UPSTREAM_FAILURES, AgentProxy, trim_history
from a2a_gateway.handlers.a2a.push_config_calls import PendingPushConfig
from a2a_gateway.net.byte_budget import CURRENT_CALLER
from a2a_gateway.net.time_slice import TimeSlice
from a2a_gateway.protocol import model
from a2a_gateway.protocol.chunk_template import with_text
from a2a_gateway.protocol.operations import A2aOperation
from a2a_gateway.upstream.a2a.stream_reader import AgentStreamReader, EventBatch

_BATCH_SECONDS = 0.002  # The transport pauses only between the agent's own events, and a repair can release thousands.


class StreamRelay:
    """A stream relay passes each event through the ownership check and the guard, and emits it.

    Events that arrived together are emitted together. No checked event waits for one that has yet to arrive.
    """

    def __init__(
        self, proxy: AgentProxy, request: model.Request, inline: PendingPushConfig | None, context: CallContext
    ) -> None:
        self._proxy, self._request, self._inline, self._context = proxy, request, inline, context
        self._responses, self._time_slice = proxy.response_filter(is_stream=True), TimeSlice(CURRENT_CALLER.get())
        self._checked: list[model.StreamResponse] = []

    async def perform(self, operation: A2aOperation) -> model.StreamResponse | None:
        """Emit the stream's events, and return the one that ends it, if any does. Raises Refusal."""
        proxy, decision_id = self._proxy, self._context.decision_id
        replies = proxy.unchecked_replies(operation, self._request, decision_id)
        with AgentStreamReader(replies, proxy.limits.message_bytes, proxy.caller_version) as reader:
            while batch := await self._next_batch(reader):
                self._pause_at = time.monotonic() + _BATCH_SECONDS
                try:
                    last = await (self._check_with_repeats(batch) if batch.repeats else self._check(batch.events))
                except Refusal:
                    await self._emit()
                    raise
                await self._emit()
                if last:
                    return last
        await self._emit_held_back()
        return None

    async def _next_batch(self, reader: AgentStreamReader) -> EventBatch | None:
        try:
            return await reader.next_batch()
        except Refusal as refusal:
            if refusal.quotes_upstream or refusal.reason in UPSTREAM_FAILURES:
                await self._emit_held_back()
            raise await self._proxy.checked_error(refusal, self._request, self._context.decision_id) from None

    async def _check(self, events: list[model.StreamResponse]) -> model.StreamResponse | None:
        """Check the events up to one that ends the stream, and return that one. Raises Refusal."""
        ownership, responses, decision_id = self._proxy.ownership, self._responses, self._context.decision_id
        is_renewal_due = ownership.is_renewal_due()
        for reply in events:
            if time.monotonic() >= self._pause_at:
                await self._emit()
                await self._time_slice.pause_if_spent()
                self._pause_at = time.monotonic() + _BATCH_SECONDS
            event = reply.payload
            if reply.task:
                trim_history(reply.task, self._request)
            if is_renewal_due or not ownership.pass_known(event):
                # Earlier events' locks are released before more are taken, and a refused event's rows are not
                # committed with theirs.
                await self._emit()
                await ownership.check_reply(event, self._context.changes)
            released = await responses.inspect(event, decision_id)
            if isinstance(reply, model.FinalStreamResponse):  # A 0.3 agent may end in any state.
                released += await responses.finish(decision_id)
            if released:
                self._checked += [model.StreamResponse(artifact_update=chunk) for chunk in released]
            if self._inline:
                await self._inline.confirm(model.task_id_of(event))
            if not reply.artifact_update and model.ends_stream(reply):
                return reply
            self._checked.append(reply)
        return None

    async def _check_with_repeats(self, batch: EventBatch) -> model.StreamResponse | None:
        """Check a batch. A repeat with plain text is sent as its checked chunk was, and any other is checked whole."""
        chunk, texts = cast(model.TaskArtifactUpdateEvent, batch.events[-1].artifact_update), batch.repeats
        unchecked = with_text(chunk, "")  # The checks change a chunk in place.
        if last := await self._check(batch.events):
            return last
        while True:
            count = self._responses.count_plain(chunk, texts)
            self._checked += [model.StreamResponse(artifact_update=with_text(chunk, text)) for text in texts[:count]]
            if count == len(texts):
                return None
            chunk, texts = with_text(unchecked, texts[count]), texts[count + 1 :]
            await self._check([model.StreamResponse(artifact_update=chunk)])

    async def _emit_held_back(self) -> None:
        chunks = await self._responses.finish(self._context.decision_id)
        self._checked += [model.StreamResponse(artifact_update=chunk) for chunk in chunks]
        await self._emit()

    async def _emit(self) -> None:
        if events := self._checked:
            self._checked = []
            await self._context.emit(*events)
