"""This module defines A2A 1.0's messages. A test checks their fields against the SDK's protobuf descriptors."""

import binascii
import re
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

import msgspec
from msgspec import UNSET, Meta, UnsetType

MAX_ID_CHARACTERS = 512  # Ids are stored and indexed.
DEFAULT_PAGE_SIZE = 50  # A2A §3.1.4

Id = Annotated[str, Meta(min_length=1, max_length=MAX_ID_CHARACTERS)]
OptionalId = Annotated[str, Meta(max_length=MAX_ID_CHARACTERS)]
PartLabel = Annotated[str, Meta(max_length=1024)]  # The guard keeps it for as long as its artifact may continue.
HistoryLength = Annotated[int, Meta(ge=0, lt=2**31)]
Metadata = dict[str, Any] | None

Timestamp = str  # Kept as text, because datetime would drop nanoseconds.

# The values are in the order of their protobuf numbers, in which UNSPECIFIED is 0.
Role = Literal["ROLE_USER", "ROLE_AGENT"]
TaskState = Literal[
    "TASK_STATE_UNSPECIFIED",
    "TASK_STATE_SUBMITTED",
    "TASK_STATE_WORKING",
    "TASK_STATE_COMPLETED",
    "TASK_STATE_FAILED",
    "TASK_STATE_CANCELED",
    "TASK_STATE_INPUT_REQUIRED",
    "TASK_STATE_REJECTED",
    "TASK_STATE_AUTH_REQUIRED",
]
TERMINAL_STATES = frozenset({"TASK_STATE_COMPLETED", "TASK_STATE_FAILED", "TASK_STATE_CANCELED", "TASK_STATE_REJECTED"})
INTERRUPTED_STATES = frozenset({"TASK_STATE_INPUT_REQUIRED", "TASK_STATE_AUTH_REQUIRED"})
EVENTS_BY_KIND = {
    "task": "task",
    "message": "message",
    "status-update": "statusUpdate",
    "artifact-update": "artifactUpdate",
}
_IN_UTC = re.compile(r"[\d-]{10}T[\d:]{8}(\.\d{1,9})?Z")
_FRACTION = re.compile(r"[.,](\d{1,9})")
_MOMENT = msgspec.json.Decoder(Annotated[datetime, Meta(tz=True)])
_TO_STANDARD_BASE64 = str.maketrans("-_", "+/")


def standard_base64(text: str) -> str:
    """Return padded standard base64. ProtoJSON allows either alphabet, with or without padding."""
    unpadded = text.rstrip("=").translate(_TO_STANDARD_BASE64)
    return unpadded + "=" * (-len(unpadded) % 4)


def seconds_of(timestamp: Timestamp) -> float:
    try:
        return float(_MOMENT.decode(msgspec.json.encode(timestamp)).timestamp())
    except msgspec.ValidationError:
        raise ValueError("Expected an RFC 3339 timestamp with a time zone") from None


def in_utc(timestamp: str) -> Timestamp:
    """Return an ISO 8601 time in the form that ends in Z (A2A §5.6.1), with its fraction. Raises ValueError."""
    try:
        moment = datetime.fromisoformat(timestamp)
        moment = moment.astimezone(UTC) if moment.tzinfo else moment
    except (ValueError, OverflowError):
        raise ValueError("Expected an ISO 8601 timestamp") from None
    fraction = f".{found[1]}" if (found := _FRACTION.search(timestamp)) else ""
    return f"{moment.replace(tzinfo=None).isoformat(timespec='seconds')}{fraction}Z"


class Model(msgspec.Struct, rename="camel", omit_defaults=True):
    """Model is the base of the A2A messages: its JSON has camel-case keys, and omits defaults."""


class Part(Model):
    """A part is one piece of a message or artifact: text, bytes, a file's URL, or JSON data."""

    text: str | None = None
    raw: str | None = None
    url: str | None = None
    data: Any | UnsetType = UNSET  # Unlike in the other fields, null is a value here.
    metadata: Metadata = None
    filename: PartLabel = ""
    media_type: PartLabel = ""

    def __post_init__(self) -> None:
        if (self.text, self.raw, self.url).count(None) + (self.data is UNSET) != 3:
            raise ValueError("Expected exactly one of text, raw, url, data")
        if self.raw:
            try:
                binascii.a2b_base64(standard_base64(self.raw), strict_mode=True)
            except ValueError:
                raise ValueError("Expected base64 in raw") from None


Parts = Annotated[list[Part], Meta(min_length=1)]


class Message(Model):
    """A message is one turn from the user or the agent."""

    message_id: Id
    role: Role
    parts: Parts
    context_id: OptionalId = ""
    task_id: OptionalId = ""
    metadata: Metadata = None
    extensions: list[str] = []
    reference_task_ids: list[Id] = []


class Artifact(Model):
    """An artifact is an output of a task."""

    artifact_id: Id
    parts: list[Part] = msgspec.field(default_factory=lambda: [])
    """The parts. A chunk that only marks the end has none; with this factory, the empty list is still written."""
    name: str = ""
    description: str = ""
    metadata: Metadata = None
    extensions: list[str] = []


class TaskStatus(Model):
    """A task status is a task's state, with the agent's latest message about it."""

    state: TaskState
    message: Message | None = None
    timestamp: Timestamp | None = None

    def __post_init__(self) -> None:
        if self.timestamp is not None:
            seconds_of(self.timestamp)
            if not _IN_UTC.fullmatch(self.timestamp):
                self.timestamp = in_utc(self.timestamp)


class Task(Model):
    """A task is a unit of an agent's work, with its status, artifacts and message history."""

    id: Id
    status: TaskStatus
    context_id: OptionalId = ""
    artifacts: list[Artifact] = []
    history: list[Message] = []
    metadata: Metadata = None


class TaskStatusUpdateEvent(Model):
    """A task status update event reports a task's new status."""

    task_id: OptionalId  # The agent client fills in the ids that an agent leaves empty.
    context_id: OptionalId
    status: TaskStatus
    metadata: Metadata = None


class TaskArtifactUpdateEvent(Model):
    """A task artifact update event carries a new artifact, or a chunk to append to one."""

    task_id: OptionalId
    context_id: OptionalId
    artifact: Artifact
    append: bool = False
    last_chunk: bool = False
    metadata: Metadata = None


class AuthenticationInfo(Model):
    """Authentication info is the HTTP scheme and credentials with which to post to a webhook."""

    scheme: str = ""
    credentials: str = ""


class TaskPushNotificationConfig(Model):
    """A task push notification config is a webhook that receives a task's events."""

    url: Annotated[str, Meta(min_length=1)]
    id: OptionalId = ""
    task_id: OptionalId = ""
    token: str = ""
    authentication: AuthenticationInfo | None = None
    tenant: str = ""


class SendMessageConfiguration(Model):
    """A send message configuration has a caller's options for one sent message."""

    accepted_output_modes: list[str] = []
    task_push_notification_config: TaskPushNotificationConfig | None = None
    history_length: HistoryLength | None = None
    return_immediately: bool = False


class SendMessageRequest(Model):
    """This is the request of SendMessage and SendStreamingMessage."""

    message: Message
    configuration: SendMessageConfiguration | None = None
    metadata: Metadata = None
    tenant: str = ""


class GetTaskRequest(Model):
    """This is the request of GetTask."""

    id: Id
    history_length: HistoryLength | None = None
    tenant: str = ""


class CancelTaskRequest(Model):
    """This is the request of CancelTask."""

    id: Id
    metadata: Metadata = None
    tenant: str = ""


class SubscribeToTaskRequest(Model):
    """This is the request of SubscribeToTask."""

    id: Id
    tenant: str = ""


class ListTasksRequest(Model):
    """This is the request of ListTasks, with its filters and paging."""

    context_id: OptionalId = ""
    status: TaskState = "TASK_STATE_UNSPECIFIED"
    page_size: Annotated[int, Meta(ge=1, le=100)] | None = None
    page_token: str = ""
    history_length: HistoryLength | None = None
    status_timestamp_after: Timestamp | None = None
    include_artifacts: bool = False
    tenant: str = ""

    def __post_init__(self) -> None:
        if self.status_timestamp_after is not None:
            seconds_of(self.status_timestamp_after)


class ListTasksResponse(Model):
    """This is the response to ListTasks: one page of tasks."""

    tasks: list[Task]
    next_page_token: str
    page_size: int
    total_size: int


class GetTaskPushNotificationConfigRequest(Model):
    """This is the request of GetTaskPushNotificationConfig."""

    task_id: Id
    id: OptionalId = ""  # Optional in 0.3.
    tenant: str = ""


class DeleteTaskPushNotificationConfigRequest(Model):
    """This is the request of DeleteTaskPushNotificationConfig."""

    task_id: Id
    id: Id
    tenant: str = ""


class ListTaskPushNotificationConfigsRequest(Model):
    """This is the request of ListTaskPushNotificationConfigs."""

    task_id: Id
    page_size: Annotated[int, Meta(ge=0, lt=2**31)] = 0
    page_token: str = ""
    tenant: str = ""


class ListTaskPushNotificationConfigsResponse(Model, omit_defaults=False):
    """This is the response to ListTaskPushNotificationConfigs: one page of configs."""

    configs: list[TaskPushNotificationConfig] = []
    next_page_token: str = ""


class GetExtendedAgentCardRequest(Model):
    """This is the request of GetExtendedAgentCard."""

    tenant: str = ""


Event = Task | Message | TaskStatusUpdateEvent | TaskArtifactUpdateEvent


class SendMessageResponse(Model):
    """This is the response to SendMessage: either a task or a message."""

    task: Task | None = None
    message: Message | None = None

    def __post_init__(self) -> None:
        if len(list(filter(None, msgspec.structs.astuple(self)))) != 1:
            raise ValueError(f"Expected exactly one of {', '.join(self.__struct_fields__)}")

    @property
    def payload(self) -> Event:
        return self.task or self.message  # type: ignore[return-value]


class StreamResponse(SendMessageResponse):
    """A stream response is one event of a stream or push notification: a task, a message or an update."""

    status_update: TaskStatusUpdateEvent | None = None
    artifact_update: TaskArtifactUpdateEvent | None = None

    @property
    def payload(self) -> Event:
        return self.artifact_update or self.status_update or self.task or self.message  # type: ignore[return-value]


class FinalStreamResponse(StreamResponse):
    """A final stream response is an event that a 0.3 agent marked `final`, which it may do in any state."""


class Card(msgspec.Struct):
    """A card is an Agent Card as it was sent. A typed model would lose members that its signature covers."""

    content: dict[str, Any]


class Empty(msgspec.Struct):
    """Empty is the reply of an operation that returns nothing."""


Request = (
    SendMessageRequest
    | GetTaskRequest
    | ListTasksRequest
    | CancelTaskRequest
    | SubscribeToTaskRequest
    | TaskPushNotificationConfig
    | GetTaskPushNotificationConfigRequest
    | ListTaskPushNotificationConfigsRequest
    | DeleteTaskPushNotificationConfigRequest
    | GetExtendedAgentCardRequest
)
Reply = (
    Task
    | SendMessageResponse
    | ListTasksResponse
    | TaskPushNotificationConfig
    | ListTaskPushNotificationConfigsResponse
    | Card
    | Empty
)
FIELD_NAMES = frozenset({"jsonrpc", "result", "error", "kind", "file", "final"}).union(
    StreamResponse.__struct_encode_fields__, *(struct.__struct_encode_fields__ for struct in Model.__subclasses__())
)
"""The protocol's own keys, which an error may name without quoting the sender."""
_WITH_STATUS = (Task, TaskStatusUpdateEvent)
_WITH_TASK_AS_ID = (GetTaskRequest, CancelTaskRequest, SubscribeToTaskRequest)


def payload_of(reply: Task | SendMessageResponse) -> Event:
    return reply if isinstance(reply, Task) else reply.payload


def status_of(event: Event) -> TaskStatus | None:
    return event.status if isinstance(event, _WITH_STATUS) else None


def ends_stream(reply: SendMessageResponse) -> bool:
    status = status_of(reply.payload)
    return bool(isinstance(reply, FinalStreamResponse) or reply.message or (status and status.state in TERMINAL_STATES))


def task_named_by(request: Request) -> str:
    """Return the id of the task that a request acts on, or "" if there is none yet."""
    if isinstance(request, SendMessageRequest):
        return request.message.task_id
    if isinstance(request, _WITH_TASK_AS_ID):
        return request.id
    return "" if isinstance(request, ListTasksRequest | GetExtendedAgentCardRequest) else request.task_id


def message_in(request: Request) -> Message | None:
    return request.message if isinstance(request, SendMessageRequest) else None


def webhook_in(request: Request) -> TaskPushNotificationConfig | None:
    if isinstance(request, SendMessageRequest):
        return request.configuration.task_push_notification_config if request.configuration else None
    return request if isinstance(request, TaskPushNotificationConfig) else None


def history_length_of(request: Request) -> int | None:
    holder = request.configuration if isinstance(request, SendMessageRequest) else request
    return getattr(holder, "history_length", None)


def messages_in(event: Event) -> list[Message]:
    if isinstance(event, Message):
        return [event]
    if isinstance(event, TaskArtifactUpdateEvent):
        return []
    history = event.history if isinstance(event, Task) else []
    return [*history, event.status.message] if event.status.message else history


def task_id_of(event: Event) -> str:
    return event.id if isinstance(event, Task) else event.task_id
