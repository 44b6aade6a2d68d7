"""A2A 1.0's messages. A test holds their fields equal to the SDK's protobuf descriptors."""

import binascii
from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec
from msgspec import UNSET, Meta, UnsetType

MAX_ID_CHARACTERS = 512  # Ids are stored and indexed.
DEFAULT_PAGE_SIZE = 50  # A2A §3.1.4

Id = Annotated[str, Meta(min_length=1, max_length=MAX_ID_CHARACTERS)]
OptionalId = Annotated[str, Meta(max_length=MAX_ID_CHARACTERS)]
PartLabel = Annotated[str, Meta(max_length=1024)]  # The guard keeps one for as long as its artifact may go on.
HistoryLength = Annotated[int, Meta(ge=0, lt=2**31)]
Metadata = dict[str, Any] | None

Timestamp = str  # Kept as text, because datetime would drop nanoseconds.

# In the order of their protobuf numbers, of which UNSPECIFIED is 0.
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
_MOMENT = msgspec.json.Decoder(Annotated[datetime, Meta(tz=True)])
_TO_STANDARD_BASE64 = str.maketrans("-_", "+/")


def standard_base64(text: str) -> str:
    """ProtoJSON allows either alphabet, with or without padding."""
    unpadded = text.rstrip("=").translate(_TO_STANDARD_BASE64)
    return unpadded + "=" * (-len(unpadded) % 4)


def seconds_of(timestamp: Timestamp) -> float:
    try:
        return float(_MOMENT.decode(msgspec.json.encode(timestamp)).timestamp())
    except msgspec.ValidationError:
        raise ValueError("Expected an RFC 3339 timestamp with a time zone") from None


class Model(msgspec.Struct, rename="camel", omit_defaults=True):
    pass


class Part(Model):
    text: str | None = None
    raw: str | None = None
    url: str | None = None
    data: Any | UnsetType = UNSET  # Unlike the others, null is a value here.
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
    message_id: Id
    role: Role
    parts: Parts
    context_id: OptionalId = ""
    task_id: OptionalId = ""
    metadata: Metadata = None
    extensions: list[str] = []
    reference_task_ids: list[Id] = []


class Artifact(Model):
    artifact_id: Id
    parts: list[Part] = msgspec.field(default_factory=lambda: [])
    """None in a chunk that only says it is the last. With this factory it is written even then."""
    name: str = ""
    description: str = ""
    metadata: Metadata = None
    extensions: list[str] = []


class TaskStatus(Model):
    state: TaskState
    message: Message | None = None
    timestamp: Timestamp | None = None

    def __post_init__(self) -> None:
        if self.timestamp is not None:
            seconds_of(self.timestamp)


class Task(Model):
    id: Id
    status: TaskStatus
    context_id: OptionalId = ""
    artifacts: list[Artifact] = []
    history: list[Message] = []
    metadata: Metadata = None


class TaskStatusUpdateEvent(Model):
    task_id: Id
    context_id: Id
    status: TaskStatus
    metadata: Metadata = None


class TaskArtifactUpdateEvent(Model):
    task_id: Id
    context_id: Id
    artifact: Artifact
    append: bool = False
    last_chunk: bool = False
    metadata: Metadata = None


class AuthenticationInfo(Model):
    scheme: str = ""
    credentials: str = ""


class TaskPushNotificationConfig(Model):
    url: Annotated[str, Meta(min_length=1)]
    id: OptionalId = ""
    task_id: OptionalId = ""
    token: str = ""
    authentication: AuthenticationInfo | None = None
    tenant: str = ""


class SendMessageConfiguration(Model):
    accepted_output_modes: list[str] = []
    task_push_notification_config: TaskPushNotificationConfig | None = None
    history_length: HistoryLength | None = None
    return_immediately: bool = False


class SendMessageRequest(Model):
    message: Message
    configuration: SendMessageConfiguration | None = None
    metadata: Metadata = None
    tenant: str = ""


class GetTaskRequest(Model):
    id: Id
    history_length: HistoryLength | None = None
    tenant: str = ""


class CancelTaskRequest(Model):
    id: Id
    metadata: Metadata = None
    tenant: str = ""


class SubscribeToTaskRequest(Model):
    id: Id
    tenant: str = ""


class ListTasksRequest(Model):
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
    tasks: list[Task]
    next_page_token: str
    page_size: int
    total_size: int


class GetTaskPushNotificationConfigRequest(Model):
    task_id: Id
    id: OptionalId = ""  # Optional in 0.3.
    tenant: str = ""


class DeleteTaskPushNotificationConfigRequest(Model):
    task_id: Id
    id: Id
    tenant: str = ""


class ListTaskPushNotificationConfigsRequest(Model):
    task_id: Id
    page_size: Annotated[int, Meta(ge=0, lt=2**31)] = 0
    page_token: str = ""
    tenant: str = ""


class ListTaskPushNotificationConfigsResponse(Model, omit_defaults=False):
    configs: list[TaskPushNotificationConfig] = []
    next_page_token: str = ""


class GetExtendedAgentCardRequest(Model):
    tenant: str = ""


Event = Task | Message | TaskStatusUpdateEvent | TaskArtifactUpdateEvent


class SendMessageResponse(Model):
    task: Task | None = None
    message: Message | None = None

    def __post_init__(self) -> None:
        if len(list(filter(None, msgspec.structs.astuple(self)))) != 1:
            raise ValueError(f"Expected exactly one of {', '.join(self.__struct_fields__)}")

    @property
    def payload(self) -> Event:
        return next(filter(None, msgspec.structs.astuple(self)))  # type: ignore[no-any-return]


class StreamResponse(SendMessageResponse):
    status_update: TaskStatusUpdateEvent | None = None
    artifact_update: TaskArtifactUpdateEvent | None = None


class FinalStreamResponse(StreamResponse):
    """An event that a 0.3 agent marked `final`, which it may do in any state."""


class Card(msgspec.Struct):
    """An Agent Card as it was sent: a model of it would lose what its signature covers."""

    content: dict[str, Any]


class Empty(msgspec.Struct):
    pass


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


def payload_of(reply: Task | SendMessageResponse) -> Event:
    return reply if isinstance(reply, Task) else reply.payload


def status_of(event: Event) -> TaskStatus | None:
    return event.status if isinstance(event, Task | TaskStatusUpdateEvent) else None


def ends_stream(reply: SendMessageResponse) -> bool:
    status = status_of(reply.payload)
    return bool(isinstance(reply, FinalStreamResponse) or reply.message or (status and status.state in TERMINAL_STATES))


def task_named_by(request: Request) -> str:
    """The task that a request acts on, if there is one yet."""
    if isinstance(request, SendMessageRequest):
        return request.message.task_id
    if isinstance(request, GetTaskRequest | CancelTaskRequest | SubscribeToTaskRequest):
        return request.id
    return "" if isinstance(request, ListTasksRequest | GetExtendedAgentCardRequest) else request.task_id


def webhook_in(request: Request) -> TaskPushNotificationConfig | None:
    if isinstance(request, SendMessageRequest) and request.configuration:
        return request.configuration.task_push_notification_config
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
