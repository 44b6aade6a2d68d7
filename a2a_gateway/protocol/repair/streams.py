"""This module gives an agent's stream one of the two forms of A2A §3.1.2: one message, or a task and its updates."""

import msgspec

from a2a_gateway.protocol import model
from a2a_gateway.protocol.chunk_template import with_text
from a2a_gateway.protocol.decode import MalformedMessage
from a2a_gateway.protocol.repair.events import DeliveredContent, MessageChunker, Update, fits_in_artifact, is_echo

# How long a stream may stay open and silent after an event that should be its last, before it counts as ended.
SECONDS_AFTER_OUTCOME = 1.0
SECONDS_AFTER_DOUBTFUL_END = 30.0  # The event may be a first chunk, and a model may call a tool before the second.

_OBJECT_BYTES = 256  # What a small message or part takes in memory, beyond its JSON.
_MAX_STATUSES_AFTER_END = 16  # Each is merged with the held one, which takes time in the size of both.

_PAUSED_STATES = model.TERMINAL_STATES | model.INTERRUPTED_STATES
_WORKING: model.TaskState = "TASK_STATE_WORKING"

_WithStatus = model.Task | model.TaskStatusUpdateEvent


def seconds_after_messages(first: model.Message, count: int) -> float | None:
    """Return for how long a stream of only messages may be silent before it counts as ended, or None if it may not.

    A second message, or a task's id, shows that the agent's work may go on, so only the agent can end such a stream.
    """
    return SECONDS_AFTER_DOUBTFUL_END if count == 1 and not first.task_id else None


class StreamRepair:
    """A stream repair takes one stream's events as the agent sends them, and returns those that the caller is to get.

    Clients stop reading at an event that ends a stream, so that event is held until the agent's stream really ends.
    """

    def __init__(self, request: model.Request, max_held_bytes: int, *, for_legacy_caller: bool) -> None:
        self._sent = model.message_in(request)
        self._task_id, self._context_id = model.task_named_by(request), self._sent.context_id if self._sent else ""
        self._is_new_task, self._for_legacy_caller = not self._task_id, for_legacy_caller
        self._max_held_bytes = max_held_bytes
        self.held_bytes = 0
        """At least the size of the events that are held, apart from the latest, which the transport accounts for."""
        self._uncounted: model.Event | None = None
        self._repeated_endings = 0
        self._delivered, self._chunker = DeliveredContent(), MessageChunker()
        self._state: model.TaskState | None = None
        """The state that the caller was last told, or None before the first event."""
        self._opening_messages: list[model.Message] = []
        self._ending: _WithStatus | None = None
        self._message_count, self._ends_with_message = 0, False
        self._ready: list[model.StreamResponse] = []

    @property
    def seconds_until_end(self) -> float | None:
        """For how long the agent may now be silent before its stream counts as ended, or None if more must come."""
        if self._ending:
            is_doubtful = self._ending.status.state in ("TASK_STATE_SUBMITTED", _WORKING)
            return SECONDS_AFTER_DOUBTFUL_END if is_doubtful else SECONDS_AFTER_OUTCOME
        if not self._opening_messages or is_echo(self._opening_messages[0], self._sent):
            return None
        return seconds_after_messages(self._opening_messages[0], len(self._opening_messages))

    @property
    def has_told_of_failure(self) -> bool:
        """Whether the held event says that the task did not succeed, so that an error after it adds nothing."""
        state = self._ending and self._ending.status.state
        return state in model.TERMINAL_STATES and state != "TASK_STATE_COMPLETED"

    def feed(self, response: model.StreamResponse) -> list[model.StreamResponse]:
        """Take a completed event, and return those that can be delivered now. Raises MalformedMessage."""
        if (chunk := response.artifact_update) and self._state and not self._ending:  # It is in its place.
            self._context_id = chunk.context_id or self._context_id
            self._ends_with_message, self.held_bytes = False, 0
            self._note_chunk(chunk)
            return [response]
        event = response.payload
        self._task_id, self._context_id = model.task_id_of(event) or self._task_id, event.context_id or self._context_id
        self._count_held()
        if isinstance(event, model.Message) and self._state is None and not self._ending:
            self._opening_messages.append(event)
            self._uncounted = event
            return []
        if isinstance(self._ending, model.Task):  # A task must precede its updates, so only its status stays held.
            task = self._ending
            self._ending = model.TaskStatusUpdateEvent(task.id, task.context_id, task.status)
            self._deliver(msgspec.structs.replace(task, status=model.TaskStatus(_WORKING)))
        if self._opening_messages:
            self._deliver_opening_messages()
        self._ends_with_message = isinstance(event, model.Message)
        if isinstance(event, model.Message):
            self._take_message(event)
        elif isinstance(event, model.TaskArtifactUpdateEvent):
            self._deliver(event)
        else:
            self._take_status(event, is_final=isinstance(response, model.FinalStreamResponse))
        return self._taken()

    def feed_repeats(self, chunk: model.TaskArtifactUpdateEvent, texts: list[str]) -> None:
        """Take note of events that repeat the last one, an appended chunk, with other texts. They need no repair."""
        self._note_chunk(with_text(chunk, "".join(texts)))

    def finish(self) -> tuple[list[model.StreamResponse], bool]:
        """Return the remaining events once the agent's stream has ended, and whether its answer is complete."""
        if self._opening_messages:
            return [model.StreamResponse(message=self._joined_messages())], True
        if self._state and not self._ending and self._ends_with_message and self._message_count == 1:
            self._ending = self._update(model.TaskStatus(self._state))  # The official client takes this for the end.
        if self._ending:
            self._deliver(self._ending, is_last=True)
        return self._taken(), bool(self._ending) or self._state in model.INTERRUPTED_STATES

    def break_off(self) -> list[model.StreamResponse]:
        """Return the events that name a task which the caller has not been told of, once the stream has failed.

        They give the task its owner. None of them ends a stream, so the caller also reads the error after them.
        """
        if self._state is None and self._is_new_task and self._task_id:
            self._deliver(self._update(model.TaskStatus(_WORKING)))
        return self._taken()

    def _count_held(self) -> None:
        """Count the previous event if it is still held. A well-formed stream has no event after such a one."""
        if not (self._ending or self._opening_messages):
            self.held_bytes = 0
        elif event := self._uncounted:
            objects = 1 + len(event.parts) if isinstance(event, model.Message) else 1
            self.held_bytes += len(msgspec.json.encode(event)) + objects * _OBJECT_BYTES
        self._uncounted = None
        if self.held_bytes > self._max_held_bytes:
            limit = f"message_bytes ({self._max_held_bytes})"
            raise MalformedMessage(f"Expected at most {limit} of messages without a task, or of last statuses")

    def _joined_messages(self) -> model.Message:
        messages = [each for each in self._opening_messages if not is_echo(each, self._sent)] or self._opening_messages
        if len(messages) == 1:
            return messages[0]
        if len({each.context_id for each in messages} - {""}) > 1:
            raise MalformedMessage("Expected one context in all messages - at `$.message.contextId`")
        return model.Message(
            messages[0].message_id,
            "ROLE_USER" if any(each.role == "ROLE_USER" for each in messages) else "ROLE_AGENT",
            [part for each in messages for part in each.parts],
            max(each.context_id for each in messages),
            max(each.task_id for each in messages),
            {key: value for each in messages for key, value in (each.metadata or {}).items()} or None,
            list({uri: None for each in messages for uri in each.extensions}),
            list({name: None for each in messages for name in each.reference_task_ids}),
        )

    def _deliver_opening_messages(self) -> None:
        messages, self._opening_messages = self._opening_messages, []
        for message in messages:
            self._take_message(message)

    def _take_message(self, message: model.Message) -> None:
        if is_echo(message, self._sent):
            self._ends_with_message = False
            return
        self._message_count += 1
        if fits_in_artifact(message, self._task_id, self._context_id):
            self._deliver(self._chunker.chunk(message, self._task_id, self._context_id))
        else:
            self._deliver(self._update(model.TaskStatus(self._state or _WORKING, message)))

    def _take_status(self, event: _WithStatus, *, is_final: bool) -> None:
        held = self._ending
        has_outcome = held is not None and held.status.state in model.TERMINAL_STATES
        # The 0.3 Python client raises at a later task, and any client would lose the artifacts made of messages to it.
        if isinstance(event, model.Task) and (held or self._message_count or (self._for_legacy_caller and self._state)):
            is_final = held is not None and held.status.state == event.status.state
            if held:
                self._delivered.note(held)
            self._close_chunks()
            updates, event = self._delivered.updates_for(event)
            for update in updates:
                self._deliver(update)
        ends = is_final or event.status.state in model.TERMINAL_STATES
        self._repeated_endings += held is not None and held.status.state in _PAUSED_STATES
        if self._repeated_endings > _MAX_STATUSES_AFTER_END:
            raise MalformedMessage(f"Expected at most {_MAX_STATUSES_AFTER_END} statuses after the last one")
        if held and ends and held.status.state == event.status.state and held.status.state in _PAUSED_STATES:
            event.metadata = (held.metadata or {}) | (event.metadata or {}) or None
            event.status.timestamp = event.status.timestamp or held.status.timestamp
            event.status.message = event.status.message or held.status.message
            if held.status.message not in (None, event.status.message):
                self._deliver_as_progress(held)
        elif has_outcome and event.status.state not in model.TERMINAL_STATES:
            self._deliver_as_progress(event)
            return
        elif held:
            self._deliver_as_progress(held)
            self.held_bytes = 0
        self._ending = self._uncounted = event if ends else None
        if not ends:
            self._deliver(event)

    def _deliver_as_progress(self, event: _WithStatus) -> None:
        """Deliver a status at which a client would stop reading as one at which it does not."""
        status = event.status
        if status.state in _PAUSED_STATES:
            status = msgspec.structs.replace(status, state=_WORKING)
        self._deliver(msgspec.structs.replace(event, status=status))

    def _deliver(self, event: model.Task | Update, *, is_last: bool = False) -> None:
        if self._state is None:
            self._state = _WORKING
            # Only 1.0 requires a task first, and Agno's 0.3 client takes any task for the end of the stream.
            if self._is_new_task and not self._for_legacy_caller and not isinstance(event, model.Task):
                task = model.Task(event.task_id, model.TaskStatus("TASK_STATE_SUBMITTED"), event.context_id)
                self._ready.append(model.StreamResponse(task=task))
        if isinstance(event, model.TaskArtifactUpdateEvent):
            self._note_chunk(event)
            self._ready.append(model.StreamResponse(artifact_update=event))
        else:
            self._state = event.status.state
            if is_last or self._state in _PAUSED_STATES:
                self._close_chunks()
            kind = (
                model.FinalStreamResponse
                if is_last and self._state not in model.TERMINAL_STATES
                else model.StreamResponse
            )
            self._ready.append(kind(task=event) if isinstance(event, model.Task) else kind(status_update=event))
            self._delivered.note(event)

    def _note_chunk(self, chunk: model.TaskArtifactUpdateEvent) -> None:
        if chunk.append and self._is_new_task and self._delivered.lacks_artifact(chunk.artifact.artifact_id):
            chunk.append = False  # Clients drop a chunk that appends to nothing.
        self._delivered.note_artifact(chunk.artifact, is_appended=chunk.append)

    def _close_chunks(self) -> None:
        for chunk in self._chunker.last_chunks(self._task_id, self._context_id):
            self._deliver(chunk)

    def _update(self, status: model.TaskStatus) -> model.TaskStatusUpdateEvent:
        return model.TaskStatusUpdateEvent(self._task_id, self._context_id, status)

    def _taken(self) -> list[model.StreamResponse]:
        ready, self._ready = self._ready, []
        return ready
