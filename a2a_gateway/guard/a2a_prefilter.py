"""The A2A prefilter gathers all the text of a request or an event, so that one search can show it to be plain.

Each function here returns True only if the checks of `a2a.py` would find nothing. Like them, it removes any origin
label that the sender wrote. What needs more than a search, such as a file, is gathered as NOT_PLAIN.
"""

from msgspec import UNSET

from a2a_gateway.guard.findings import SEPARATOR
from a2a_gateway.guard.inspection import ContentInspection
from a2a_gateway.guard.origin_label import is_reserved, without_labels
from a2a_gateway.guard.parts import PROSE_TYPES
from a2a_gateway.guard.prefilter import MAX_CHARACTERS, NOT_PLAIN, text_of
from a2a_gateway.protocol import model

_JSON = "application/json"
_MAX_PARTS = 64  # This bounds the work that is lost on a message which turns out too long.

MetadataHolder = model.Event | model.Artifact | model.Part | model.SendMessageRequest | model.CancelTaskRequest


def is_plain_send(inspection: ContentInspection, request: model.SendMessageRequest) -> bool:
    texts: list[str] = []
    if request.metadata:
        _add_metadata(texts, request)
    if configuration := request.configuration:
        texts += configuration.accepted_output_modes
        if webhook := configuration.task_push_notification_config:
            texts.append(webhook.id)
    _add_message(texts, inspection, request.message, "")
    return inspection.is_plain(SEPARATOR.join(texts))


def is_plain_message(inspection: ContentInspection, message: model.Message) -> bool:
    """Judge a message that an agent sends in place of a task."""
    texts: list[str] = []
    _add_message(texts, inspection, message, "")
    return message.role == "ROLE_AGENT" and inspection.is_plain(SEPARATOR.join(texts))


def is_plain_task(inspection: ContentInspection, event: model.Task | model.TaskStatusUpdateEvent, behind: str) -> bool:
    """Judge a task or an update of its status. `behind` is the text that the status's message continues."""
    if isinstance(event, model.Task):
        texts = [event.id, event.context_id]
        for earlier in event.history:
            _add_message(texts, inspection, earlier, "")
        for artifact in event.artifacts:
            _add_artifact(texts, inspection, artifact, "")
    else:
        texts = [event.task_id, event.context_id]
    if event.metadata:
        _add_metadata(texts, event)
    if message := event.status.message:
        if message.role != "ROLE_AGENT":
            return False
        _add_message(texts, inspection, message, behind)
    return inspection.is_plain(SEPARATOR.join(texts))


def is_plain_chunk(
    inspection: ContentInspection, event: model.TaskArtifactUpdateEvent, behind: str, hold_back: bool
) -> bool:
    """Judge an artifact's chunk, which continues the text `behind`."""
    texts = [event.task_id, event.context_id]
    if event.metadata:
        _add_metadata(texts, event)
    _add_artifact(texts, inspection, event.artifact, behind)
    return inspection.is_plain(SEPARATOR.join(texts), hold_back)


def _add_message(texts: list[str], inspection: ContentInspection, message: model.Message, behind: str) -> None:
    texts += message.message_id, message.task_id, message.context_id, *message.reference_task_ids
    _add_content(texts, inspection, message, behind)


def _add_artifact(texts: list[str], inspection: ContentInspection, artifact: model.Artifact, behind: str) -> None:
    texts += artifact.artifact_id, artifact.name, artifact.description
    _add_content(texts, inspection, artifact, behind)


def _add_content(
    texts: list[str], inspection: ContentInspection, holder: model.Message | model.Artifact, prose: str
) -> None:
    """Add the metadata, extensions and parts. The final prose comes last, since only a text's end is held back."""
    if holder.metadata:
        _add_metadata(texts, holder)
    if holder.extensions:
        texts += [NOT_PLAIN if is_reserved(uri) else uri for uri in holder.extensions]
    if len(holder.parts) > _MAX_PARTS:
        texts.append(NOT_PLAIN)
        return
    for part in holder.parts:
        if part.metadata:
            _add_metadata(texts, part)
        if part.text is not None and part.media_type in PROSE_TYPES and not part.filename:
            prose += part.text if len(part.text) <= MAX_CHARACTERS else NOT_PLAIN
        else:
            texts += prose, text_of(part.data) if _is_ordinary_data(inspection, part) else NOT_PLAIN
            prose = ""
    texts.append(prose)


def _add_metadata(texts: list[str], holder: MetadataHolder) -> None:
    holder.metadata = without_labels(holder.metadata)
    if holder.metadata:
        texts.append(text_of(holder.metadata))


def _is_ordinary_data(inspection: ContentInspection, part: model.Part) -> bool:
    """Return whether a part is data with no name or type that a file check could object to."""
    if part.data is UNSET or part.filename:
        return False
    return not part.media_type or (part.media_type == _JSON and _JSON in (inspection.media_types or (_JSON,)))
