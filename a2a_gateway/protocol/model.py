"""A2A 1.0's messages. A test holds their fields equal to the SDK's protobuf descriptors."""

import binascii
from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec
from msgspec import UNSET, Meta, UnsetType

MAX_ID_CHARACTERS = 512  # Ids are stored and indexed.

Id = Annotated[str, Meta(min_length=1, max_length=MAX_ID_CHARACTERS)]
OptionalId = Annotated[str, Meta(max_length=MAX_ID_CHARACTERS)]
HistoryLength = Annotated[int, Meta(ge=0, lt=2**31)]
Metadata = dict[str, Any] | None

# In the order of their protobuf numbers, from 1.
Role = Literal["ROLE_USER", "ROLE_AGENT"]
TaskState = Literal[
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
_TO_STANDARD_BASE64 = str.maketrans("-_", "+/")


class Model(msgspec.Struct, rename="camel", omit_defaults=True):
    def _exactly_one_of(self, *names: str) -> None:
        present = [getattr(self, name) is not (UNSET if name == "data" else None) for name in names]
        if sum(present) != 1:
            raise ValueError(f"Expected exactly one of {', '.join(names)}")


class Part(Model):
    text: str | None = None
    raw: str | None = None
    url: str | None = None
    data: Any | UnsetType = UNSET  # Unlike the others, null is a value here.
    metadata: Metadata = None
    filename: str = ""
    media_type: str = ""

    def __post_init__(self) -> None:
        self._exactly_one_of("text", "raw", "url", "data")
        if self.raw:
            # ProtoJSON allows either alphabet, with or without padding.
            unpadded = self.raw.rstrip("=").translate(_TO_STANDARD_BASE64)
            try:
                binascii.a2b_base64(unpadded + "=" * (-len(unpadded) % 4), strict_mode=True)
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
    parts: Parts
    name: str = ""
    description: str = ""
    metadata: Metadata = None
    extensions: list[str] = []


class TaskStatus(Model):
    state: TaskState
    message: Message | None = None
    timestamp: str | None = None  # Kept as text, because datetime would drop nanoseconds.

    def __post_init__(self) -> None:
        if self.timestamp is not None:
            msgspec.convert(self.timestamp, Annotated[datetime, Meta(tz=True)])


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


class SendMessageConfiguration(Model):
    accepted_output_modes: list[str] = []
    task_push_notification_config: dict[str, Any] | None = None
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


Event = Task | Message | TaskStatusUpdateEvent | TaskArtifactUpdateEvent


class SendMessageResponse(Model):
    task: Task | None = None
    message: Message | None = None

    def __post_init__(self) -> None:
        self._exactly_one_of(*self.__struct_fields__)

    @property
    def payload(self) -> Event:
        return next(member for member in msgspec.structs.astuple(self) if member is not None)  # type: ignore[no-any-return]


class StreamResponse(SendMessageResponse):
    status_update: TaskStatusUpdateEvent | None = None
    artifact_update: TaskArtifactUpdateEvent | None = None


Request = SendMessageRequest | GetTaskRequest | CancelTaskRequest
Reply = Task | SendMessageResponse | StreamResponse


def payload_of(reply: Reply) -> Event:
    return reply if isinstance(reply, Task) else reply.payload


def ends_stream(event: Event) -> bool:
    if isinstance(event, Task | TaskStatusUpdateEvent):
        return event.status.state in TERMINAL_STATES
    return isinstance(event, Message)


def messages_in(event: Event) -> list[Message]:
    if isinstance(event, Message):
        return [event]
    if isinstance(event, TaskArtifactUpdateEvent):
        return []
    history = event.history if isinstance(event, Task) else []
    return [*history, event.status.message] if event.status.message else history


def task_id_of(event: Event) -> str:
    return event.id if isinstance(event, Task) else event.task_id
