"""The result of an agent's tool.

Some clients show a model only a result's content and some only its structured content, so each has the whole answer.
"""

import base64
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import quote

import msgspec

from a2a_gateway.guard.checks.files import essence_of
from a2a_gateway.guard.file_scanner import UTF_8, encoding_of
from a2a_gateway.guard.origin_label import EXTENSION, GATEWAY_ORIGIN, META_KEY
from a2a_gateway.protocol import mcp, model

# Model APIs refuse a request with an image of any other type.
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_ASK_AGAIN = 'It has not finished. Call again with this task_id, and the action "get" for its answer or "cancel".'
_CONTINUE = "To continue the conversation, send a message with this context_id and no task_id."
_NEXT_STEPS = {
    "input-required": "To answer the agent, send a message with this task_id and context_id.",
    "auth-required": "The agent needs an authorization. Once it has that, get the task or send it a message.",
    "submitted": _ASK_AGAIN,
    "working": _ASK_AGAIN,
    "unspecified": _ASK_AGAIN,
}


def tool_result(reply: object, *, was_cancelling: bool) -> mcp.ToolResult:
    """Return the result for an agent's response, which the guard has checked and labelled."""
    if isinstance(reply, model.ListTasksResponse):
        return _list_result(reply)
    event = reply.payload if isinstance(reply, model.SendMessageResponse) else reply
    if not isinstance(event, model.Task | model.Message):
        raise TypeError("an agent's tool gives a task, a message or a list")
    summary = _summary_of(event)
    if step := _NEXT_STEPS.get(summary["state"], _CONTINUE if event.context_id else ""):
        summary["next"] = step
    answer = _Answer([_as_text(summary)])
    for holder in _holders_in(event):
        answer.add(holder)
    is_error = summary["state"] in ("failed", "rejected") or (summary["state"] == "canceled" and not was_cancelling)
    label = {META_KEY: (event.metadata or {})[EXTENSION]}
    return mcp.ToolResult(answer.blocks, summary | {"answer": answer.items}, is_error, label)


def _list_result(page: model.ListTasksResponse) -> mcp.ToolResult:
    """List the tasks' ids and states, and none of their content."""
    tasks = [_summary_of(task) | {"updated": task.status.timestamp} for task in page.tasks]
    listed = {"tasks": tasks} | ({"page_token": page.next_page_token} if page.next_page_token else {})
    labels = [(task.metadata or {})[EXTENSION] for task in page.tasks]
    label = next((each for each in labels if each["trust"] == "untrusted"), (*labels, GATEWAY_ORIGIN.as_json())[0])
    return mcp.ToolResult([_as_text(listed)], listed, meta={META_KEY: label})


def _summary_of(event: model.Task | model.Message) -> mcp.Json:
    state = event.status.state.removeprefix("TASK_STATE_") if isinstance(event, model.Task) else "replied"
    ids = {"task_id": model.task_id_of(event), "context_id": event.context_id}
    return {"state": state.lower().replace("_", "-")} | {name: value for name, value in ids.items() if value}


def _holders_in(event: model.Task | model.Message) -> Iterator[model.Task | model.Message | model.Artifact]:
    """Yield what the agent has said since the caller's last message, the task's artifacts, and its status."""
    if isinstance(event, model.Task):
        last_asked = max((number for number, each in enumerate(event.history) if each.role == "ROLE_USER"), default=-1)
        outcome: list[model.Message | model.Artifact] = [*event.artifacts, *filter(None, [event.status.message])]
        repeated = {msgspec.json.encode(each.parts) for each in outcome}
        yield from (each for each in event.history[last_asked + 1 :] if msgspec.json.encode(each.parts) not in repeated)
        yield from outcome
    yield event


class _Answer:
    """An answer in both of its forms: content blocks, and the items of the structured content."""

    def __init__(self, blocks: list[mcp.Block]) -> None:
        self.blocks = blocks
        self.items: list[mcp.Json] = []

    def add(self, holder: model.Task | model.Message | model.Artifact) -> None:
        if isinstance(holder, model.Artifact):
            self._add_facts(artifact=holder.name, description=holder.description)
        for part in () if isinstance(holder, model.Task) else holder.parts:
            self._add_part(part)
            self._add_facts(metadata=part.metadata)
        self._add_facts(metadata={key: value for key, value in (holder.metadata or {}).items() if key != EXTENSION})

    def _add_facts(self, **facts: object) -> None:
        if stated := {name: value for name, value in facts.items() if value}:
            self.items.append(stated)
            self.blocks.append(_as_text(stated))

    def _add_part(self, part: model.Part) -> None:
        names = {"filename": part.filename, "media_type": part.media_type}
        if part.url is not None:
            self._add_facts(**names, url=part.url)
            self.blocks.append(mcp.ResourceLink(part.url, part.filename or part.url, mime_type=part.media_type or None))
        elif part.raw is not None:
            self._add_bytes(part, base64.b64decode(model.standard_base64(part.raw)), names)
        else:
            if part.filename:
                self._add_facts(**names)
            self.items.append({"data": part.data} if part.text is None else {"text": part.text})
            self.blocks.append(_as_text(part.data) if part.text is None else mcp.TextContent(part.text))

    def _add_bytes(self, part: model.Part, content: bytes, names: dict[str, str]) -> None:
        """Add a file. Unless it is text, only a block has it, since base64 in JSON would fill a model's context."""
        self._add_facts(**names, bytes=len(content), content_block=len(self.blocks) + 1)
        kind, encoded = essence_of(part.media_type), base64.b64encode(content).decode()
        if kind in _IMAGE_TYPES or kind.startswith("audio/"):
            self.blocks.append((mcp.ImageContent if kind in _IMAGE_TYPES else mcp.AudioContent)(encoded, kind))
            return
        uri = f"attachment:///{len(self.blocks)}/{quote(part.filename, safe='')}"
        contents = mcp.ResourceContents(uri, part.media_type or None, blob=encoded)
        if encoding_of(content, part.media_type) == UTF_8:  # The guard has then read it as text too.
            with suppress(UnicodeDecodeError):
                contents.text, contents.blob = content.decode(), None
                self.items.append({"text": contents.text})
        self.blocks.append(mcp.EmbeddedResource(contents))


def _as_text(value: object) -> mcp.TextContent:
    return mcp.TextContent(msgspec.json.encode(value).decode())
