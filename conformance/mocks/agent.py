"""An A2A 1.0 agent over JSON-RPC that trusts everyone, so that whatever is enforced is the target's doing."""

import json
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from conformance.kit import wires
from conformance.kit.answer import Json, dig, list_at, object_at, text_at
from conformance.kit.endpoint import CARD_PATH
from conformance.kit.jose import Key
from conformance.kit.wires import unique
from conformance.mocks import cards
from conformance.mocks.listener import Arrival, Reply

COMPLETED, WORKING = "TASK_STATE_COMPLETED", "TASK_STATE_WORKING"
WAITING = "TASK_STATE_INPUT_REQUIRED"
_HEARTBEAT_SECONDS = 0.1
_NOT_FOUND = {"error": {"code": -32001, "message": "Task not found"}}

Script = Callable[[Json], Json | Iterable[Json] | Reply]
"""From the task that would be the answer to a result, an `error`, events, or a whole reply."""


def agent_message(task: Json, *parts: Json, **fields: Any) -> Json:
    ids = {"messageId": unique("reply"), "taskId": task["id"], "contextId": task["contextId"]}
    return ids | {"role": "ROLE_AGENT", "parts": list(parts)} | fields


def status_update(task: Json, state: str, **status: Any) -> Json:
    return {"statusUpdate": {"taskId": task["id"], "contextId": task["contextId"], "status": {"state": state} | status}}


def artifact_update(task: Json, text: str, **fields: Any) -> Json:
    artifact = {"artifactId": "reply", "parts": [{"text": text}]}
    return {"artifactUpdate": {"taskId": task["id"], "contextId": task["contextId"], "artifact": artifact} | fields}


def begun(task: Json) -> Json:
    return {"task": {"id": task["id"], "contextId": task["contextId"], "status": {"state": WORKING}}}


def with_parts(task: Json, *parts: Json) -> Json:
    return {"task": task | {"artifacts": [{"artifactId": "reply", "parts": list(parts)}]}}


def _complaint(arrival: Arrival) -> Json | None:
    """What any agent would say, so that a target that passes requests on is not blamed for this one's silence."""
    if (call := arrival.json) is None:
        return {"error": {"code": -32700, "message": "Parse error"}}
    if arrival.headers.get("a2a-version", "1.0") != "1.0":
        return {"error": {"code": -32009, "message": "Version not supported"}}
    if text_at(call, "method").startswith("Send") and not object_at(call, "params", "message"):
        return {"error": {"code": -32602, "message": "Invalid params"}}
    return None


class MockAgent:
    def __init__(self, name: str, url: str, key: Key, description: str, arrivals: list[Arrival]) -> None:
        self.name, self.url, self.key, self._arrivals = name, url, key, arrivals
        self.card = cards.plain_card(name, url, description)
        self.good_card = cards.signed(self.card, key)
        self.tasks: dict[str, Json] = {}
        self.push_configs: dict[str, dict[str, Json]] = {}
        self.card_fetches = self.key_fetches = 0
        self.admits: Callable[[Arrival], bool] = lambda _: True
        self.released = threading.Event()
        self.reset()

    def reset(self) -> None:
        self.serve_card(self.good_card)
        self.key_set = Reply({"keys": [self.key.jwk]})
        self.script: Script | None = None
        self.state = COMPLETED
        # Ends the streams and stalls of the check that is over.
        self.released.set()
        self.released = threading.Event()

    def serve_card(self, card: Json | bytes | Reply | Callable[[Arrival], Reply]) -> None:
        self._card = card if callable(card) else lambda _: card if isinstance(card, Reply) else Reply(card)

    @contextmanager
    def leaving(self, state: str) -> Iterator[None]:
        """New tasks stay in this state. A stream of a working one beats until the check is over."""
        self.state = state
        try:
            yield
        finally:
            self.state = COMPLETED

    def serve(self, arrival: Arrival) -> Reply:
        if arrival.path.endswith(CARD_PATH):
            card = self._card
            self.card_fetches += 1
            return card(arrival)
        if arrival.path.endswith("/jwks.json"):
            key_set = self.key_set
            self.key_fetches += 1
            return key_set
        if not self.admits(arrival):
            return Reply({"error": "only the gateway may call"}, 401, {"WWW-Authenticate": "Bearer"})
        if arrival.method != "POST":  # A target may look for the card here too.
            return Reply(status=404)
        self._arrivals.append(arrival)
        call = arrival.json
        outcome = _complaint(arrival) or self._perform(text_at(call, "method"), object_at(call, "params"))
        if isinstance(outcome, Reply):
            return outcome

        def wrapped(member: Json) -> Json:
            return {"jsonrpc": "2.0", "id": dig(call, "id")} | (member if "error" in member else {"result": member})

        if isinstance(outcome, dict):
            return Reply(wrapped(outcome))
        events = (f"data: {json.dumps(wrapped(event))}\n\n".encode() for event in outcome)
        return Reply(events, headers={"Content-Type": "text/event-stream"})

    def _perform(self, method: str, params: Json) -> Json | Iterable[Json] | Reply:
        if method in ("SendMessage", "SendStreamingMessage"):
            task = self._task_for(params)
            if self.script:
                return self.script(task)
            return {"task": task} if method == "SendMessage" else self._events(task)
        if method == "ListTasks":
            return self._page(params)
        if method == "GetExtendedAgentCard":
            return cards.signed(
                self.card | {"skills": [*self.card["skills"], cards.skill(cards.EXTENDED_SKILL)]}, self.key
            )
        if method not in wires.OPERATIONS:
            return {"error": {"code": -32601, "message": "Method not found"}}
        found = self.tasks.get(text_at(params, "taskId") or text_at(params, "id"))
        if found is None:
            return _NOT_FOUND
        return (
            self._configure(method, found["id"], params) if "Push" in method else self._on_task(method, found, params)
        )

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
            self._configure(wires.CREATE_CONFIG, task_id, inline)
        return self.tasks[task_id]

    def _on_task(self, method: str, task: Json, params: Json) -> Json | Iterable[Json]:
        if method == "GetTask":
            return {name: task[name] for name in task if name != "history" or params.get("historyLength") != 0}
        if task["status"]["state"] not in (WORKING, WAITING):
            return {"error": {"code": -32002 if method == "CancelTask" else -32004, "message": "The task has ended"}}
        if method == "SubscribeToTask":
            return self._events(task)
        task["status"] = {"state": "TASK_STATE_CANCELED"}
        return task

    def _configure(self, method: str, task_id: str, params: Json) -> Json:
        configs, config_id = self.push_configs.setdefault(task_id, {}), text_at(params, "id") or task_id
        if method == wires.CREATE_CONFIG:
            configs[config_id] = params | {"id": config_id, "taskId": task_id}
        if method == wires.DELETE_CONFIG:
            configs.pop(config_id, None)
            return {}
        return (
            {"configs": list(configs.values())} if method == wires.LIST_CONFIGS else configs.get(config_id, _NOT_FOUND)
        )

    def _events(self, task: Json) -> Iterator[Json]:
        released = self.released
        yield begun(task)
        while task["status"]["state"] == WORKING and not released.wait(_HEARTBEAT_SECONDS):
            yield status_update(task, WORKING)
        yield artifact_update(task, task["artifacts"][0]["parts"][0]["text"], lastChunk=True)
        yield status_update(task, COMPLETED if task["status"]["state"] == WORKING else task["status"]["state"])
