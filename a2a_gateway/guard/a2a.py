"""A2A's requests and events, which are checked in place."""

import msgspec

from a2a_gateway.guard.inspection import ContentInspection
from a2a_gateway.guard.metadata import checked_metadata
from a2a_gateway.guard.origin import EXTENSION, OriginLabel, is_reserved
from a2a_gateway.guard.parts import PartsInspector
from a2a_gateway.protocol import model

_MOST_OPEN_ARTIFACTS = 64

_Holder = model.Event | model.Artifact | model.SendMessageRequest | model.CancelTaskRequest


def check_request(inspection: ContentInspection, request: model.Request) -> None:
    if isinstance(request, model.SendMessageRequest | model.CancelTaskRequest):
        _check_metadata(inspection, request, "")
    if webhook := model.webhook_in(request):
        inspection.identifiers([webhook.id], "/id")
    if isinstance(request, model.SendMessageRequest):
        _check_message(inspection, request.message, "/message", PartsInspector())
        if configuration := request.configuration:
            inspection.whole(configuration.accepted_output_modes, "/configuration/acceptedOutputModes")


def label(holder: model.Event, origin: OriginLabel) -> None:
    holder.metadata = (holder.metadata or {}) | {EXTENSION: origin.as_json()}


def label_of(holder: model.Event) -> OriginLabel | None:
    """Only of what has been checked, and so has no label but the gateway's."""
    written = (holder.metadata or {}).get(EXTENSION)
    return written and msgspec.convert({"signer": None, "decisionId": None} | written, OriginLabel)


class TaskEventInspector:
    """All that an agent says about one task, in order.

    Only an artifact's chunks can be held back, and only with `holds`. Otherwise what began in an earlier event
    is found in the one that completes it.
    """

    def __init__(self, *, holds: bool) -> None:
        self._holds, self._status = holds, PartsInspector()
        self._open: dict[str, tuple[PartsInspector, model.TaskArtifactUpdateEvent]] = {}

    def check(self, inspection: ContentInspection, event: model.Event) -> list[model.TaskArtifactUpdateEvent]:
        """Returns what was held back and must go before it."""
        status = model.status_of(event)
        pauses = status is not None and status.state in model.TERMINAL_STATES | model.INTERRUPTED_STATES
        released = self.finish(inspection) if pauses or isinstance(event, model.Task | model.Message) else []
        if isinstance(event, model.Message):
            _check_spoken(inspection, event, "", PartsInspector())
            return released
        inspection.identifiers([model.task_id_of(event), event.context_id], "")
        _check_metadata(inspection, event, "")
        if status and status.message:
            _check_spoken(inspection, status.message, "/status/message", self._status)
        if isinstance(event, model.Task):
            for number, message in enumerate(event.history):
                _check_message(inspection, message, f"/history/{number}", PartsInspector())
            for number, artifact in enumerate(event.artifacts):
                _check_artifact(inspection, artifact, where := f"/artifacts/{number}")
                # A subscriber gets an artifact's beginning here, and its end in chunks.
                flow = self._begin(event.id, event.context_id, artifact.artifact_id)
                artifact.parts = flow.take(inspection, artifact.parts, f"{where}/parts")
        if isinstance(event, model.TaskArtifactUpdateEvent):
            released += self._check_chunk(inspection, event)
        return released

    def finish(self, inspection: ContentInspection) -> list[model.TaskArtifactUpdateEvent]:
        return [event for name in self._open for event in self._release(inspection, name)]

    def _check_chunk(
        self, inspection: ContentInspection, event: model.TaskArtifactUpdateEvent
    ) -> list[model.TaskArtifactUpdateEvent]:
        artifact, released = event.artifact, []
        _check_artifact(inspection, artifact, "/artifact")
        name = artifact.artifact_id
        if name not in self._open and len(self._open) >= _MOST_OPEN_ARTIFACTS:
            released += self._release(inspection, oldest := next(iter(self._open)))
            del self._open[oldest]
        if name in self._open and not event.append:
            released += self._release(inspection, name)
        flow = (
            self._open[name][0]
            if name in self._open and event.append
            else self._begin(event.task_id, event.context_id, name)
        )
        holds = self._holds and not event.last_chunk
        artifact.parts = flow.take(inspection, artifact.parts, "/artifact/parts", holds=holds, goes_on=event.append)
        event.append = _appends(flow) and event.append
        return released

    def _begin(self, task_id: str, context_id: str, name: str) -> PartsInspector:
        flow = PartsInspector()
        if name in self._open or len(self._open) < _MOST_OPEN_ARTIFACTS:
            self._open[name] = flow, model.TaskArtifactUpdateEvent(task_id, context_id, model.Artifact(name))
        return flow

    def _release(self, inspection: ContentInspection, name: str) -> list[model.TaskArtifactUpdateEvent]:
        flow, like = self._open[name]
        parts = flow.rest(inspection, "/artifact/parts")
        artifact = model.Artifact(name, parts)
        return [model.TaskArtifactUpdateEvent(like.task_id, like.context_id, artifact, _appends(flow))] if parts else []


def _appends(flow: PartsInspector) -> bool:
    """A chunk that withholds a file replaces the artifact, so that the receiver is not left with the file's start."""
    is_retracted, flow.is_retracted = flow.is_retracted, False
    return not is_retracted


def _check_spoken(inspection: ContentInspection, message: model.Message, where: str, flow: PartsInspector) -> None:
    if message.role != "ROLE_AGENT" and inspection.note("role", "user_role", f"{where}/role"):
        message.role = "ROLE_AGENT"
    _check_message(inspection, message, where, flow)


def _check_message(inspection: ContentInspection, message: model.Message, where: str, flow: PartsInspector) -> None:
    names = [message.message_id, message.task_id, message.context_id, *message.reference_task_ids]
    inspection.identifiers(names, where)
    _check_metadata(inspection, message, where)
    message.extensions = _extensions(inspection, message.extensions, where)
    # In a history, the user's turns are of the types that the agent takes, not those that it gives.
    declared = inspection.media_types
    inspection.media_types = () if message.role == "ROLE_USER" and where.startswith("/history") else declared
    message.parts = flow.take(inspection, message.parts, f"{where}/parts")
    inspection.media_types = declared


def _check_artifact(inspection: ContentInspection, artifact: model.Artifact, where: str) -> None:
    inspection.identifiers([artifact.artifact_id], where)
    _check_metadata(inspection, artifact, where)
    artifact.name = inspection.value(artifact.name, f"{where}/name")
    artifact.description = inspection.value(artifact.description, f"{where}/description")
    artifact.extensions = _extensions(inspection, artifact.extensions, where)


def _check_metadata(inspection: ContentInspection, holder: _Holder, where: str) -> None:
    if holder.metadata:
        holder.metadata = checked_metadata(inspection, holder.metadata, f"{where}/metadata")


def _extensions(inspection: ContentInspection, uris: list[str], where: str) -> list[str]:
    if uris:
        inspection.identifiers(uris, f"{where}/extensions")
    return [uri for uri in uris if not is_reserved(uri)]
