"""The mock agent serves A2A 1.0 over JSON-RPC. It trusts every caller, so any refusal comes from the target."""

import json
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from conformance.markers import unique
from conformance.mocks import cards
from conformance.mocks.legacy import LEGACY_METHODS, as_legacy
from conformance.mocks.listener import MockReply, ReceivedRequest
from conformance.protocol import bindings
from conformance.protocol.bindings import CARD_PATH
from conformance.protocol.jose import SigningKey
from conformance.protocol.json_values import Json, list_at, object_at, text_at, value_at

COMPLETED, WORKING = "TASK_STATE_COMPLETED", "TASK_STATE_WORKING"
WAITING, SUBMITTED = "TASK_STATE_INPUT_REQUIRED", "TASK_STATE_SUBMITTED"
_HEARTBEAT_SECONDS = 0.1
_NOT_FOUND = {"error": {"code": -32001, "message": "Task not found"}}

ServedCard = Json | bytes | MockReply | Callable[[ReceivedRequest], MockReply]
Script = Callable[[Json], Json | Iterable[Json] | MockReply]
"""A script takes the task that the agent would return, and returns a result, an `error`, events or an HTTP reply."""


def agent_message(task: Json, *parts: Json, **fields: Any) -> Json:
    ids = {"messageId": unique("reply"), "taskId": task["id"], "contextId": task["contextId"]}
    return ids | {"role": "ROLE_AGENT", "parts": list(parts)} | fields


def status_update(task: Json, state: str, **status: Any) -> Json:
    return {"statusUpdate": {"taskId": task["id"], "contextId": task["contextId"], "status": {"state": state} | status}}


def artifact_update(task: Json, text: str, **fields: Any) -> Json:
    artifact = {"artifactId": "reply", "parts": [{"text": text}]}
    return {"artifactUpdate": {"taskId": task["id"], "contextId": task["contextId"], "artifact": artifact} | fields}


def first_event(task: Json) -> Json:
    """Return the first event of a stream: the task, in the working state."""
    return {"task": {"id": task["id"], "contextId": task["contextId"], "status": {"state": WORKING}}}


def with_parts(task: Json, *parts: Json) -> Json:
    """Return a result whose task has one artifact with these parts."""
    return {"task": task | {"artifacts": [{"artifactId": "reply", "parts": list(parts)}]}}


def _protocol_error(request: ReceivedRequest) -> Json | None:
    """Return the error that any agent gives for a malformed request, or None.

    A target may leave these errors to the agent, and must not fail a check because the mock omits them.
    """
    if (call := request.json) is None:
        return {"error": {"code": -32700, "message": "Parse error"}}
    version = "0.3" if text_at(call, "method") in LEGACY_METHODS else "1.0"
    if request.headers.get("a2a-version", version) != version:
        return {"error": {"code": -32009, "message": "Version not supported"}}
    if text_at(call, "method").startswith("Send") and not object_at(call, "params", "message"):
        return {"error": {"code": -32602, "message": "Invalid params"}}
    return None


class MockAgent:
    """A mock agent echoes messages and records each call. A check can replace its card, keys and responses."""

    def __init__(self, name: str, url: str, key: SigningKey, description: str, calls: list[ReceivedRequest]) -> None:
        self.name, self.url, self.key, self._calls = name, url, key, calls
        self.card = cards.plain_card(name, url, description)
        self.good_card = cards.signed(self.card, key)
        self.tasks: dict[str, Json] = {}
        self.push_configs: dict[str, dict[str, Json]] = {}
        self.card_fetches = self.key_fetches = 0
        self.admits: Callable[[ReceivedRequest], bool] = lambda _: True
        self.released = threading.Event()
        self.reset()

    def reset(self) -> None:
        self.serve_card(self.good_card)
        self.key_set = MockReply({"keys": [self.key.jwk]})
        self.script: Script | None = None
        self.state, self._blocks, self._heartbeat_seconds = COMPLETED, False, _HEARTBEAT_SECONDS
        # Setting the event ends the streams and stalled calls of the previous check.
        self.released.set()
        self.released = threading.Event()

    def serve_card(self, card: ServedCard) -> None:
        """Serve this as the card from now on. A function is called for each fetch."""
        self._card = card if callable(card) else lambda _: card if isinstance(card, MockReply) else MockReply(card)

    @contextmanager
    def leaving_tasks(self, state: str, heartbeat_seconds: float = 0) -> Iterator[None]:
        """Leave new tasks in this state. The stream of a working task sends heartbeats until the check ends."""
        self.state, self._heartbeat_seconds = state, max(heartbeat_seconds, _HEARTBEAT_SECONDS)
        try:
            yield
        finally:
            self.state, self._heartbeat_seconds = COMPLETED, _HEARTBEAT_SECONDS

    @contextmanager
    def blocking(self) -> Iterator[None]:
        """Answer a blocking send only when its task stops working, or the check ends."""
        self._blocks = True
        try:
            yield
        finally:
            self._blocks = False

    def serve(self, request: ReceivedRequest) -> MockReply:
        if request.path.endswith(CARD_PATH):
            card = self._card
            self.card_fetches += 1
            return card(request)
        if request.path.endswith("/jwks.json"):
            key_set = self.key_set
            self.key_fetches += 1
            return key_set
        if not self.admits(request):
            return MockReply({"error": "only the gateway may call"}, 401, {"WWW-Authenticate": "Bearer"})
        if request.method != "POST":  # A target may look for the card here too.
            return MockReply(status=404)
        self._calls.append(request)
        call = request.json
        outcome = _protocol_error(request) or self._perform(text_at(call, "method"), object_at(call, "params"))
        if isinstance(outcome, MockReply):
            return outcome

        def wrapped(member: Json) -> Json:
            payload = member if "error" in member else {"result": member}
            return {"jsonrpc": "2.0", "id": value_at(call, "id")} | payload

        if isinstance(outcome, dict):
            return MockReply(wrapped(outcome))
        events = (f"data: {json.dumps(wrapped(event))}\n\n".encode() for event in outcome)
        return MockReply(events, headers={"Content-Type": "text/event-stream"})

    def _perform(self, method: str, params: Json) -> Json | Iterable[Json] | MockReply:
        if method in ("SendMessage", "SendStreamingMessage"):
            blocks = self._blocks and not value_at(params, "configuration", "returnImmediately")
            task, released = self._task_for(params), self.released
            while blocks and method == "SendMessage" and task["status"]["state"] == WORKING:
                blocks = not released.wait(_HEARTBEAT_SECONDS)
            if self.script:
                return self.script(task)
            return {"task": task} if method == "SendMessage" else self._events(task)
        if method == "ListTasks":
            return self._page(params)
        if method == "GetExtendedAgentCard":
            skills = [*self.card["skills"], cards.skill(cards.EXTENDED_SKILL)]
            return cards.signed(self.card | {"skills": skills}, self.key)
        if method not in (*bindings.OPERATIONS, *LEGACY_METHODS):
            return {"error": {"code": -32601, "message": "Method not found"}}
        found = self.tasks.get(text_at(params, "taskId") or text_at(params, "id"))
        if found is None:
            return _NOT_FOUND
        if "Push" in method:
            return self._configure(method, found["id"], params)
        if method in LEGACY_METHODS:
            return as_legacy(self._on_task(LEGACY_METHODS[method], found, params))
        return self._on_task(method, found, params)

    def _page(self, params: Json) -> Json:
        context, size = text_at(params, "contextId"), int(params.get("pageSize") or 50)
        tasks = [task for task in list(self.tasks.values())[::-1] if context in ("", task["contextId"])]
        start = next((at for at, task in enumerate(tasks) if task["id"] == params.get("pageToken")), 0)
        paging = {"nextPageToken": text_at(tasks, start + size, "id"), "pageSize": size, "totalSize": len(tasks)}
        return {"tasks": tasks[start : start + size]} | paging

    def _task_for(self, params: Json) -> Json:
        message = object_at(params, "message")
        task_id = text_at(message, "taskId") or unique("task")
        context_id = text_at(self.tasks.get(task_id), "contextId") or text_at(message, "contextId") or unique("context")
        said = " ".join(text_at(part, "text") for part in list_at(message, "parts"))[:1000]
        task = {"id": task_id, "contextId": context_id, "status": {"state": self.state}}
        history = [{"messageId": message.get("messageId"), "role": "ROLE_USER", "parts": [{"text": said or "-"}]}]
        self.tasks[task_id] = with_parts(task | {"history": history}, {"text": f"echo: {said}"})["task"]
        if inline := object_at(params, "configuration", "taskPushNotificationConfig"):
            self._configure(bindings.CREATE_CONFIG, task_id, inline)
        return self.tasks[task_id]

    def _on_task(self, method: str, task: Json, params: Json) -> Json | Iterable[Json]:
        if method == "GetTask":
            return {name: task[name] for name in task if name != "history" or params.get("historyLength") != 0}
        if task["status"]["state"] not in (WORKING, WAITING, SUBMITTED):
            return {"error": {"code": -32002 if method == "CancelTask" else -32004, "message": "The task has ended"}}
        if method == "SubscribeToTask":
            return self._events(task)
        task["status"] = {"state": "TASK_STATE_CANCELED"}
        return task

    def _configure(self, method: str, task_id: str, params: Json) -> Json:
        configs, config_id = self.push_configs.setdefault(task_id, {}), text_at(params, "id") or task_id
        if method == bindings.CREATE_CONFIG:
            configs[config_id] = params | {"id": config_id, "taskId": task_id}
        if method == bindings.DELETE_CONFIG:
            configs.pop(config_id, None)
            return {}
        if method == bindings.LIST_CONFIGS:
            return {"configs": list(configs.values())}
        return configs.get(config_id, _NOT_FOUND)

    def _events(self, task: Json) -> Iterator[Json]:
        """Yield a task's stream: the task, heartbeats while it is working, its artifact and its final status."""
        released, heartbeat_seconds = self.released, self._heartbeat_seconds
        yield first_event(task)
        while task["status"]["state"] == WORKING and not released.wait(heartbeat_seconds):
            yield status_update(task, WORKING)
        yield artifact_update(task, task["artifacts"][0]["parts"][0]["text"], lastChunk=True)
        yield status_update(task, COMPLETED if task["status"]["state"] == WORKING else task["status"]["state"])
