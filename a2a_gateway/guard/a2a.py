"""This module runs the guard on A2A requests and events, changing them in place, and adds the origin label.

A field that is checked here must also be gathered in `a2a_prefilter.py`, or its check will be skipped.
"""

from typing import Any

import msgspec

from a2a_gateway.guard.a2a_prefilter import (
    MetadataHolder,
    is_plain_chunk,
    is_plain_message,
    is_plain_send,
    is_plain_task,
)
from a2a_gateway.guard.inspection import ContentInspection
from a2a_gateway.guard.origin_label import EXTENSION, OriginLabel, is_reserved
from a2a_gateway.guard.parts import PartsInspector
from a2a_gateway.protocol import model

_MAX_OPEN_ARTIFACTS = 64
_PAUSED_STATES = model.TERMINAL_STATES | model.INTERRUPTED_STATES


def check_request(inspection: ContentInspection, request: model.Request) -> None:
    if isinstance(request, model.SendMessageRequest) and is_plain_send(inspection, request):
        return
    if isinstance(request, model.SendMessageRequest | model.CancelTaskRequest):
        _check_metadata(inspection, request, "")
    if webhook := model.webhook_in(request):
        inspection.check_ids([webhook.id], "/id")
    if isinstance(request, model.SendMessageRequest):
        _check_message(inspection, request.message, "/message", PartsInspector())
        if configuration := request.configuration:
            inspection.check_json(configuration.accepted_output_modes, "/configuration/acceptedOutputModes")


def label(holder: model.Event, origin: OriginLabel) -> None:
    add_label(holder, origin.as_json())


def add_label(holder: model.Event, members: dict[str, Any]) -> None:
    """Add a label that is already JSON, which many events can share."""
    holder.metadata = holder.metadata | {EXTENSION: members} if holder.metadata else {EXTENSION: members}


def label_of(holder: model.Event) -> OriginLabel | None:
    """Return the origin label of an event that has been checked, and so has no label except the gateway's."""
    written = (holder.metadata or {}).get(EXTENSION)
    return written and msgspec.convert({"signer": None, "decisionId": None} | written, OriginLabel)


class TaskEventInspector:
    """A task event inspector checks all that an agent sends about one task, in order.

    With `hold_back`, it delays the end of an artifact's chunk while that may be the start of a finding. Otherwise, a
    finding that began in an earlier event is reported in the event that completes it.
    """

    def __init__(self, *, hold_back: bool) -> None:
        self._hold_back, self._status = hold_back, PartsInspector()
        self._open: dict[str, tuple[PartsInspector, str, str]] = {}
        """Each artifact that may continue, with the ids of its task and its context."""

    def check(self, inspection: ContentInspection, event: model.Event) -> list[model.TaskArtifactUpdateEvent]:
        """Check an event in place. Return events with held-back content, which must be delivered before it."""
        if isinstance(event, model.TaskArtifactUpdateEvent):
            return self._check_chunk(inspection, event)
        goes_on = isinstance(event, model.TaskStatusUpdateEvent) and event.status.state not in _PAUSED_STATES
        released = self.finish(inspection) if self._open and not goes_on else []
        if not isinstance(event, model.Message):
            self._check_task(inspection, event)
        elif not is_plain_message(inspection, event):
            _check_from_agent(inspection, event, "", PartsInspector())
        return released

    def skip_plain(self, chunk: model.TaskArtifactUpdateEvent, texts: list[str]) -> int:
        """Take the texts of a chunk's repeats for as long as `check` would leave them as they are. Returns how many.

        The chunk must be the last event that was checked, and have had no finding.
        """
        opened = self._open.get(chunk.artifact.artifact_id)
        return opened[0].skip_plain(texts) if opened and chunk.append and len(chunk.artifact.parts) == 1 else 0

    def finish(self, inspection: ContentInspection) -> list[model.TaskArtifactUpdateEvent]:
        """Return events with all the content that is still held back."""
        return [event for name in self._open for event in self._release(inspection, name)]

    def _check_task(self, inspection: ContentInspection, event: model.Task | model.TaskStatusUpdateEvent) -> None:
        # A subscriber gets an artifact's beginning here and its end in chunks, so each artifact is begun.
        if (behind := self._status.behind) is not None and is_plain_task(inspection, event, behind):
            if event.status.message:
                self._status.skip(event.status.message.parts)
            if isinstance(event, model.Task):
                for artifact in event.artifacts:
                    self._begin(event.id, event.context_id, artifact.artifact_id).skip(artifact.parts)
            return
        inspection.check_ids([model.task_id_of(event), event.context_id], "")
        _check_metadata(inspection, event, "")
        if event.status.message:
            _check_from_agent(inspection, event.status.message, "/status/message", self._status)
        if isinstance(event, model.Task):
            for number, message in enumerate(event.history):
                _check_message(inspection, message, f"/history/{number}", PartsInspector())
            for number, artifact in enumerate(event.artifacts):
                _check_artifact(inspection, artifact, where := f"/artifacts/{number}")
                inspector = self._begin(event.id, event.context_id, artifact.artifact_id)
                artifact.parts = inspector.feed(inspection, artifact.parts, f"{where}/parts")

    def _check_chunk(
        self, inspection: ContentInspection, event: model.TaskArtifactUpdateEvent
    ) -> list[model.TaskArtifactUpdateEvent]:
        artifact, released = event.artifact, []
        name, hold_back = artifact.artifact_id, self._hold_back and not event.last_chunk
        is_appended = name in self._open and event.append
        behind = self._open[name][0].behind if is_appended else ""
        is_plain = behind is not None and is_plain_chunk(inspection, event, behind, hold_back)
        if not is_plain:
            inspection.check_ids([event.task_id, event.context_id], "")
            _check_metadata(inspection, event, "")
            _check_artifact(inspection, artifact, "/artifact")
        if is_appended:
            inspector = self._open[name][0]
        else:
            if name in self._open:
                released = self._release(inspection, name)
            elif len(self._open) >= _MAX_OPEN_ARTIFACTS:
                released = self._release(inspection, oldest := next(iter(self._open)))
                del self._open[oldest]
            inspector = self._begin(event.task_id, event.context_id, name)
        if is_plain:
            inspector.skip(artifact.parts)
        else:
            artifact.parts = inspector.feed(
                inspection, artifact.parts, "/artifact/parts", hold_back=hold_back, continues=event.append
            )
            event.append = _appends(inspector) and event.append
        return released

    def _begin(self, task_id: str, context_id: str, name: str) -> PartsInspector:
        inspector = PartsInspector()
        if name in self._open or len(self._open) < _MAX_OPEN_ARTIFACTS:
            self._open[name] = inspector, task_id, context_id
        return inspector

    def _release(self, inspection: ContentInspection, name: str) -> list[model.TaskArtifactUpdateEvent]:
        inspector, task_id, context_id = self._open[name]
        if inspector.behind is not None:
            return []
        parts = inspector.flush(inspection, "/artifact/parts")
        artifact = model.Artifact(name, parts)
        return [model.TaskArtifactUpdateEvent(task_id, context_id, artifact, _appends(inspector))] if parts else []


def _appends(inspector: PartsInspector) -> bool:
    """Return False if a file has just been withheld.

    Its chunk then replaces the artifact, to remove the file's start.
    """
    is_retracted, inspector.is_retracted = inspector.is_retracted, False
    return not is_retracted


def _check_from_agent(
    inspection: ContentInspection, message: model.Message, where: str, inspector: PartsInspector
) -> None:
    if message.role != "ROLE_AGENT" and inspection.note("role", "user_role", f"{where}/role"):
        message.role = "ROLE_AGENT"
    _check_message(inspection, message, where, inspector)


def _check_message(
    inspection: ContentInspection, message: model.Message, where: str, inspector: PartsInspector
) -> None:
    names = [message.message_id, message.task_id, message.context_id, *message.reference_task_ids]
    inspection.check_ids(names, where)
    _check_metadata(inspection, message, where)
    message.extensions = _extensions(inspection, message.extensions, where)
    # In a history, the user's messages have the agent's input types, not its output types.
    declared = inspection.media_types
    inspection.media_types = () if message.role == "ROLE_USER" and where.startswith("/history") else declared
    message.parts = inspector.feed(inspection, message.parts, f"{where}/parts")
    inspection.media_types = declared


def _check_artifact(inspection: ContentInspection, artifact: model.Artifact, where: str) -> None:
    inspection.check_ids([artifact.artifact_id], where)
    _check_metadata(inspection, artifact, where)
    artifact.name = inspection.clean_json(artifact.name, f"{where}/name")
    artifact.description = inspection.clean_json(artifact.description, f"{where}/description")
    artifact.extensions = _extensions(inspection, artifact.extensions, where)


def _check_metadata(inspection: ContentInspection, holder: MetadataHolder, where: str) -> None:
    if holder.metadata:
        holder.metadata = inspection.check_metadata(holder.metadata, f"{where}/metadata")


def _extensions(inspection: ContentInspection, uris: list[str], where: str) -> list[str]:
    if uris:
        inspection.check_ids(uris, f"{where}/extensions")
    return [uri for uri in uris if not is_reserved(uri)]
