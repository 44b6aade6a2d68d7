"""This module completes one event from what its call knows, and restates a message or a task as updates."""

import zlib

import msgspec

from a2a_gateway.protocol import model

Update = model.TaskStatusUpdateEvent | model.TaskArtifactUpdateEvent

_WITHOUT_STATUS = (model.TaskArtifactUpdateEvent, model.Message)
_MAX_REMEMBERED = 4096  # Beyond this, content may be delivered twice, but is never left out.
_MAX_MESSAGE_ARTIFACTS = 16  # The guard follows a limited number of artifacts at once.


def complete(event: model.Event, task_id: str, context_id: str, sent: model.Message | None) -> None:
    """Give an update the ids that it leaves out, and take the caller's own message out of a status, in place.

    `sent` is the message that the event answers, if that is known.
    """
    if isinstance(event, Update):
        event.task_id, event.context_id = event.task_id or task_id, event.context_id or context_id
    if isinstance(event, _WITHOUT_STATUS):
        return
    status = event.status
    if not ((message := status.message) and message.role == "ROLE_USER"):
        return
    if isinstance(event, model.Task) and (status.state == "TASK_STATE_SUBMITTED" or is_echo(message, sent)):
        status.message = None
        if all(earlier.message_id != message.message_id for earlier in event.history):
            event.history = [*event.history, message]
    elif is_echo(message, sent) if sent else status.state == "TASK_STATE_SUBMITTED":
        status.message = None


def is_echo(message: model.Message, sent: model.Message | None) -> bool:
    """Return whether a message is the caller's own. Only text is compared, because SDKs rewrite numbers and bytes."""
    if sent is None or (message.role, message.message_id) != ("ROLE_USER", sent.message_id):
        return False
    return [part.text for part in message.parts] == [part.text for part in sent.parts]


def fits_in_artifact(message: model.Message, task_id: str, context_id: str) -> bool:
    """Return whether a message has no role or ids that the guard or the ownership check would miss in an artifact."""
    has_own_ids = message.task_id not in ("", task_id) or message.context_id not in ("", context_id)
    return not (message.role == "ROLE_USER" or has_own_ids or message.reference_task_ids)


class DeliveredContent:
    """Delivered content is a checksum of each artifact and message of a stream, to tell what a later task adds."""

    def __init__(self) -> None:
        self._artifacts: dict[int, int] = {}
        """By the hash of the artifact's id, which may be long."""
        self._labels: set[int] = set()
        self._messages: set[int] = set()

    def lacks_artifact(self, artifact_id: str) -> bool:
        return hash(artifact_id) not in self._artifacts and len(self._artifacts) < _MAX_REMEMBERED

    def note(self, event: model.Task | model.TaskStatusUpdateEvent) -> None:
        for artifact in event.artifacts if isinstance(event, model.Task) else ():
            self.note_artifact(artifact, is_appended=False)
        for message in model.messages_in(event):
            if len(self._messages) < _MAX_REMEMBERED:
                self._messages.add(_checksum(message.parts))

    def updates_for(self, task: model.Task) -> tuple[list[Update], model.TaskStatusUpdateEvent]:
        """Return the updates that say what is new in a task's artifacts and history, and the one with its status."""
        updates: list[Update] = [chunk for artifact in task.artifacts if (chunk := self._chunk_for(artifact, task))]
        status, metadata = msgspec.structs.replace(task.status), dict(task.metadata or {})
        known = {*self._messages, *self._artifacts.values(), *(_checksum(each.parts) for each in task.artifacts)}
        known.add(_checksum(status.message.parts if status.message else []))
        # What precedes the user's last message belongs to earlier turns.
        turn = max((at + 1 for at, each in enumerate(task.history) if each.role == "ROLE_USER"), default=0)
        for message in task.history[turn:]:
            if _checksum(message.parts) in known:
                metadata = (message.metadata or {}) | metadata
            elif message is task.history[-1] and not status.message and status.state != "TASK_STATE_COMPLETED":
                status.message = message
            elif fits_in_artifact(message, task.id, task.context_id):
                whole = model.Artifact(message.message_id, message.parts, "", "", message.metadata, message.extensions)
                updates.append(model.TaskArtifactUpdateEvent(task.id, task.context_id, whole, last_chunk=True))
            else:
                progress = model.TaskStatus("TASK_STATE_WORKING", message)
                updates.append(model.TaskStatusUpdateEvent(task.id, task.context_id, progress))
        return updates, model.TaskStatusUpdateEvent(task.id, task.context_id, status, metadata or None)

    def _chunk_for(self, artifact: model.Artifact, task: model.Task) -> model.TaskArtifactUpdateEvent | None:
        has_same_parts = self._artifacts.get(hash(artifact.artifact_id)) == _checksum(artifact.parts)
        if has_same_parts and _checksum_of_labels(artifact) in self._labels:
            return None
        chunk = msgspec.structs.replace(artifact, parts=[model.Part(text="")]) if has_same_parts else artifact
        return model.TaskArtifactUpdateEvent(task.id, task.context_id, chunk, append=has_same_parts, last_chunk=True)

    def note_artifact(self, artifact: model.Artifact, *, is_appended: bool) -> None:
        if (name := hash(artifact.artifact_id)) in self._artifacts or len(self._artifacts) < _MAX_REMEMBERED:
            self._artifacts[name] = _checksum(artifact.parts, self._artifacts.get(name, 0) if is_appended else 0)
        if len(self._labels) < _MAX_REMEMBERED:
            self._labels.add(_checksum_of_labels(artifact))


class MessageChunker:
    """A message chunker restates the messages in a task's stream as the chunks of artifacts.

    The official clients stop at such a message, and the guard holds text back only within an artifact.
    """

    def __init__(self) -> None:
        self._by_kind: dict[int, str] = {}
        """The artifacts' ids, by the keys of their messages' metadata, which tell an answer from reasoning."""
        self._unclosed: dict[str, None] = {}
        self._latest = ""

    def chunk(self, message: model.Message, task_id: str, context_id: str) -> model.TaskArtifactUpdateEvent:
        kind, begun = hash(frozenset(message.metadata or ())), self._by_kind.values()
        name = message.message_id if message.message_id in begun else self._by_kind.get(kind)
        if name is None and len(begun) >= _MAX_MESSAGE_ARTIFACTS:
            name = self._latest
        is_appended = name is not None
        self._latest = name = name or self._by_kind.setdefault(kind, message.message_id)
        self._unclosed[name] = None
        artifact = model.Artifact(name, message.parts, extensions=message.extensions)
        return model.TaskArtifactUpdateEvent(task_id, context_id, artifact, is_appended, metadata=message.metadata)

    def last_chunks(self, task_id: str, context_id: str) -> list[model.TaskArtifactUpdateEvent]:
        """Return a last chunk for each artifact that has been given chunks since the previous call."""
        names, self._unclosed = self._unclosed, {}
        return [
            model.TaskArtifactUpdateEvent(task_id, context_id, model.Artifact(name, [model.Part(text="")]), True, True)
            for name in names
        ]


def _checksum_of_labels(artifact: model.Artifact) -> int:
    labels = artifact.artifact_id, artifact.name, artifact.description, artifact.metadata, artifact.extensions
    return zlib.crc32(msgspec.json.encode(labels))


def _checksum(parts: list[model.Part], start: int = 0) -> int:
    """Return a checksum that is the same however the text is cut into parts."""
    for part in parts:
        start = zlib.crc32(msgspec.json.encode(part) if part.text is None else part.text.encode(), start)
    return start
