"""The arguments of an agent's tool, and the A2A request that they stand for."""

import uuid
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from a2a_gateway.errors import Reason, Refusal
from a2a_gateway.handlers.a2a.request import A2aRequest
from a2a_gateway.protocol import mcp, model, operations
from a2a_gateway.protocol.decode import MalformedMessage, decode
from a2a_gateway.upstream.a2a.transport import A2aExtensions

DEFAULT_WAIT_SECONDS = 45  # Many clients give up on a call after 60 seconds.
OPERATIONS_BY_ACTION = {
    "send": operations.SEND,
    "get": operations.GET_TASK,
    "cancel": operations.CANCEL,
    "list": operations.LIST_TASKS,
}
_TASKS_PER_PAGE = 20
_USED_ONLY_BY = {
    "message": ("send",),
    "data": ("send",),
    "files": ("send",),
    "metadata": ("send", "cancel"),
    "task_id": ("send", "get", "cancel"),
    "page_token": ("list",),
}
# It becomes part of a header's comma-separated list.
_ExtensionUri = Annotated[str, Meta(max_length=1024, pattern=r"\A[!-+\--~]+\Z", description="An extension's URI.")]


class FileArgument(msgspec.Struct, forbid_unknown_fields=True):
    """A file to send to an agent."""

    filename: model.PartLabel = ""
    media_type: model.PartLabel = ""
    text: str = ""
    base64: str = ""
    url: str = ""

    def __post_init__(self) -> None:
        if sum(map(bool, (self.text, self.base64, self.url))) != 1:
            raise ValueError("Expected exactly one of `text`, `base64` and `url`")

    def as_part(self) -> model.Part:
        content = self.text or None, self.base64 or None, self.url or None
        return model.Part(*content, filename=self.filename, media_type=self.media_type)


class AgentToolArguments(msgspec.Struct, forbid_unknown_fields=True):
    """The arguments of an agent's tool. An empty value counts as absent, since some models fill in every field."""

    action: Literal["send", "get", "cancel", "list"] = "send"
    message: str = ""
    data: dict[str, Any] = {}
    files: list[FileArgument] = []
    task_id: model.OptionalId = ""
    context_id: model.OptionalId = ""
    wait_seconds: Annotated[float, Meta(ge=0, le=86_400)] = DEFAULT_WAIT_SECONDS
    page_token: str = ""
    extensions: Annotated[list[_ExtensionUri], Meta(max_length=32)] = []
    metadata: model.Metadata = None

    def __post_init__(self) -> None:
        for name, actions in _USED_ONLY_BY.items():
            if getattr(self, name) and self.action not in actions:
                raise ValueError(f'The action "{self.action}" takes no `{name}`')
        if self.action == "send" and not (self.message or self.data or self.files):
            raise ValueError('Expected a `message`, `data` or `files`. To read a task, set `action` to "get"')
        if self.action in ("get", "cancel") and not self.task_id:
            raise ValueError(f'The action "{self.action}" needs a `task_id`')

    def as_params(self) -> model.Request:
        if self.action == "get":
            return model.GetTaskRequest(self.task_id)
        if self.action == "cancel":
            return model.CancelTaskRequest(self.task_id, self.metadata or None)
        if self.action == "list":
            size, token = _TASKS_PER_PAGE, self.page_token
            return model.ListTasksRequest(self.context_id, page_size=size, page_token=token, history_length=0)
        parts = [model.Part(text=self.message)] if self.message else []
        parts += [model.Part(data=self.data)] if self.data else []
        parts += [each.as_part() for each in self.files]
        ids = self.context_id, self.task_id
        message = model.Message(str(uuid.uuid4()), "ROLE_USER", parts, *ids, self.metadata or None, self.extensions)
        return model.SendMessageRequest(message)


def read_arguments(given: mcp.Json) -> tuple[A2aRequest, float]:
    """Return the A2A request, and how many seconds to wait for its task. Raises Refusal."""
    try:
        arguments = decode(given, AgentToolArguments)
        params = arguments.as_params()
    except MalformedMessage as error:
        raise Refusal(Reason.INVALID_PARAMS, f"Invalid arguments: {error}.") from None
    except ValueError:
        raise Refusal(Reason.INVALID_PARAMS, "Invalid arguments: a file's `base64` is not base64.") from None
    operation, extensions = OPERATIONS_BY_ACTION[arguments.action], A2aExtensions(frozenset(arguments.extensions))
    return A2aRequest(operation, params, operations.VERSION, extensions), arguments.wait_seconds
