"""The task fold turns a stream's events into the one answer that a blocking send would have had (A2A §3.2.2)."""

from collections.abc import Hashable
from itertools import zip_longest

import msgspec

from a2a_gateway._lib.strict_json import JsonOverLimit, count_values
from a2a_gateway.protocol import model

_SETTLED_STATES = model.TERMINAL_STATES | model.INTERRUPTED_STATES
_UNCOUNTED_BYTES = 64 * 1024  # An answer this small needs no share of a byte budget.


def is_settled(task: model.Task) -> bool:
    """Whether a blocking send returns with the task in its present state."""
    return task.status.state in _SETTLED_STATES


def completed_from(record: model.Task, folded: model.Task) -> model.Task:
    """Return the agent's own record of a task, but with whatever the stream had more of.

    A record may be behind the stream or ahead of it. LangGraph's has no artifacts, and a status message of its own.
    """
    if is_settled(folded) and record.status.state != folded.status.state:
        return folded
    return msgspec.structs.replace(
        record,
        status=folded.status if is_settled(folded) else record.status,
        context_id=record.context_id or folded.context_id,
        artifacts=max(record.artifacts, folded.artifacts, key=_amount_of),
        history=(record.history or folded.history) if _has_answer(record) else _fuller_history(record, folded),
        metadata=record.metadata or folded.metadata,
    )


def _amount_of(artifacts: list[model.Artifact]) -> tuple[int, int]:
    return len(artifacts), sum(len(part.text or "") for artifact in artifacts for part in artifact.parts)


def _has_answer(task: model.Task) -> bool:
    return bool(task.artifacts) or any(message.role == "ROLE_AGENT" for message in task.history)


def _fuller_history(record: model.Task, folded: model.Task) -> list[model.Message]:
    """Return the history of a record that has no answer, with the agent's messages if they are all the answer is."""
    if not record.history:
        return folded.history
    if folded.artifacts or folded.status.message:
        return record.history
    return record.history + [message for message in folded.history if message.role == "ROLE_AGENT"]


class TaskFold:
    """A task fold applies one stream's events to its task, as the Python SDK's server does, within a message's limits.

    A2A does not say what an event does to a task's history or metadata, and servers differ. `is_exact` is false once
    an event has come for which they do.
    """

    task: model.Task | None = None
    is_exact = True
    overflow: JsonOverLimit | None = None
    """The limit for which the history was dropped. Some agents repeat all their text so far in every status."""
    size = _values = message_count = 0
    _sizes: dict[Hashable, tuple[int, int]] | None = None
    """The bytes and values in each member of the answer. None while the events together are too small to matter."""
    _message: model.Message | None = None
    """The latest event, if that is a message, with the parts of the messages just before it."""

    def __init__(self, max_bytes: int, max_values: int) -> None:
        self._max_bytes, self._max_values = max_bytes, max_values
        self._artifact_positions: dict[str, int] = {}

    @property
    def answer(self) -> model.Task | model.Message | None:
        return self._message or self.task

    def add(self, event: model.Event) -> None:
        """Apply the event, whose members the fold takes over. Raises JsonOverLimit."""
        if self._sizes is None:
            # Counted member by member, an answer is under twice its events' size, and a value takes at least a byte.
            self.size += len(msgspec.json.encode(event))
            if 2 * self.size > min(self._max_bytes, self._max_values, _UNCOUNTED_BYTES):
                self._begin_counting()
        if isinstance(event, model.Task):
            self._replace(event)
        elif isinstance(event, model.Message):
            self._add_message(event)
            if self.task and is_settled(self.task):
                self._move_message_to_history(self.task)
        else:
            task = self.task = self.task or model.Task(
                event.task_id, model.TaskStatus("TASK_STATE_SUBMITTED"), event.context_id
            )
            task.context_id = task.context_id or event.context_id
            # Some servers put the caller's message in a history that lacks it.
            self.is_exact &= bool(task.history)
            self._move_message_to_history(task)
            if isinstance(event, model.TaskStatusUpdateEvent):
                self._add_status(task, event)
            else:
                self._add_chunk(task, event)
        if self._sizes is not None:
            self._enforce_limits()

    def _enforce_limits(self) -> None:
        if self.task and self.task.history and (overflow := self._limit_passed()):
            self.task.history, self.overflow = [], overflow
            self._count("history", None)
        if overflow := self._limit_passed():
            raise overflow

    def _replace(self, task: model.Task) -> None:
        """Take the agent's own record of the task, but keep what it leaves out of the earlier events."""
        if self._sizes is None and not (self.task or self._message):  # There is nothing to keep or to count.
            self.task = task
            for position, artifact in enumerate(task.artifacts):
                self._artifact_positions[artifact.artifact_id] = position
            return
        earlier, self.task, self.is_exact = self.task or model.Task(task.id, task.status), task, True
        if task.history and (_has_answer(task) or not self.message_count):
            self.overflow = None
            self._count("history", task.history)
        else:
            task.history = earlier.history
            self._move_message_to_history(task)
            self.is_exact = not task.history
        self._message = None
        self._count("message", None)
        self._count("status", task.status)
        self._count_metadata(earlier.metadata, is_gone=True)
        self._count_metadata(task.metadata)
        if earlier.artifacts and not task.artifacts:
            task.artifacts, self.is_exact = earlier.artifacts, False
            return
        self._artifact_positions = {each.artifact_id: position for position, each in enumerate(task.artifacts)}
        for position, (artifact, _) in enumerate(zip_longest(task.artifacts, earlier.artifacts)):
            self._count(position, artifact)

    def _move_message_to_history(self, task: model.Task) -> None:
        if message := self._message:
            self._message, self.is_exact = None, False
            self._count("message", None)
            self._add_to_history(task, message)

    def _add_message(self, message: model.Message) -> None:
        self.message_count += 1
        self._count("message", message.parts if self._message else message, adds=True)
        if self._message:
            self._message.parts += message.parts
            self._message.task_id = self._message.task_id or message.task_id
            self._message.context_id = self._message.context_id or message.context_id
        else:
            self._message = message

    def _add_status(self, task: model.Task, event: model.TaskStatusUpdateEvent) -> None:
        self.is_exact &= not (task.status.message or event.status.message)
        if task.status.state in model.TERMINAL_STATES and event.status.state not in model.TERMINAL_STATES:
            if event.status.message:  # Progress that comes late does not undo the outcome.
                self._add_to_history(task, event.status.message)
            return
        if task.status.message:
            self._add_to_history(task, task.status.message)
        task.status, task.metadata = event.status, _merged(task.metadata, event.metadata)
        self._count("status", event.status)
        self._count_metadata(event.metadata)

    def _add_to_history(self, task: model.Task, message: model.Message) -> None:
        if not self.overflow:
            task.history.append(message)
            self._count("history", message, adds=True)

    def _add_chunk(self, task: model.Task, event: model.TaskArtifactUpdateEvent) -> None:
        chunk, end = event.artifact, len(task.artifacts)
        position = self._artifact_positions.setdefault(chunk.artifact_id, end)
        self.is_exact &= not (event.metadata or (event.append and position == end))
        if position == end or not event.append:
            task.artifacts[position : position + 1] = [chunk]
            self._count(position, chunk)
            return
        whole = task.artifacts[position]
        self.is_exact &= chunk.name in ("", whole.name) and chunk.description in ("", whole.description)
        self.is_exact &= not chunk.metadata
        known = whole.metadata or {}
        changed = {key: value for key, value in (chunk.metadata or {}).items() if (key, value) not in known.items()}
        whole.parts += chunk.parts
        whole.metadata = _merged(whole.metadata, changed)
        for added in filter(None, (chunk.parts, changed)):
            self._count(position, added, adds=True)

    def _begin_counting(self) -> None:
        self._sizes, self.size = {}, 0
        self._count("message", self._message)
        if task := self.task:
            self._count("history", task.history)
            self._count("status", task.status)
            self._count_metadata(task.metadata)
            for position, artifact in enumerate(task.artifacts):
                self._count(position, artifact)

    def _count_metadata(self, metadata: model.Metadata, *, is_gone: bool = False) -> None:
        for key, value in (metadata or {}).items():
            self._count(("metadata", key), None if is_gone else {key: value})

    def _count(self, member: Hashable, content: object, *, adds: bool = False) -> None:
        """Count `content` as the whole of one member of the answer, or as an addition to that member."""
        if self._sizes is None:
            return
        encoded = msgspec.json.encode(content) if content else b""
        size, values = len(encoded), count_values(encoded)
        old_size, old_values = self._sizes.pop(member, (0, 0))
        if adds:
            size, values = size + old_size, values + old_values
        if size:
            self._sizes[member] = size, values
        self.size += size - old_size
        self._values += values - old_values

    def _limit_passed(self) -> JsonOverLimit | None:
        for name, used, limit in (
            ("message_bytes", self.size, self._max_bytes),
            ("json_values", self._values, self._max_values),
        ):
            if used > limit:
                return JsonOverLimit(f"it is over the limit {name} ({limit})", name, limit)
        return None


def _merged(metadata: model.Metadata, update: model.Metadata) -> model.Metadata:
    """Update in place, since a copy for each event would take quadratic time."""
    if metadata and update:
        metadata.update(update)
    return metadata or update or metadata
