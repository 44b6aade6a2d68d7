"""A dialect is one version's way of writing the A2A model as JSON. The dialect of 1.0 changes nothing."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from a2a_gateway.protocol import model
from a2a_gateway.protocol.decode import MalformedMessage, decode
from a2a_gateway.protocol.json_mapping import SAME, Json, JsonMapping, normalized, set_once
from a2a_gateway.protocol.operations import A2aOperation
from a2a_gateway.protocol.repair.replies import is_keep_alive, repaired


@dataclass(frozen=True)
class JsonDialect:
    """A JSON dialect maps each request and reply between the model and the JSON of one A2A version and binding."""

    requests: Mapping[type[model.Request], JsonMapping] = field(default_factory=dict)
    replies: Mapping[type[model.Reply], JsonMapping] = field(default_factory=dict)

    def read_request(self, operation: A2aOperation, value: Any, from_path: Json | None = None) -> model.Request:
        """Convert a request's JSON, with any fields from its URL path, to the model. Raises MalformedMessage."""
        value = self.requests.get(operation.request_type, SAME).read(value)
        if from_path and isinstance(value, dict):
            value = normalized(value)
            for name, member in from_path.items():
                set_once(value, name, member)
        return decode(value, operation.request_type)

    def write_request(self, request: model.Request) -> Json:
        return dict(self.requests.get(type(request), SAME).write(msgspec.to_builtins(request)))

    def read_reply(self, operation: A2aOperation, value: Any) -> model.Reply:
        """Convert a reply's JSON to the model, repairing it if need be. Raises MalformedMessage.

        A stream's event that has no content is read as Empty.
        """
        reply_type = operation.reply_type
        if reply_type is model.Empty:
            return model.Empty()
        if reply_type is model.Card:
            return decode({"content": value}, model.Card)
        if shape := self.replies.get(reply_type):
            value = shape.read(value)
        try:
            return _decoded(operation, value)
        except MalformedMessage:
            if operation.streams and is_keep_alive(value):
                return model.Empty()
            return _decoded(operation, repaired(value, reply_type))

    def write_reply(self, operation: A2aOperation, reply: model.Reply) -> Any:
        """Return the reply in this dialect, as a value for msgspec to encode."""
        if isinstance(reply, model.Card):
            return reply.content
        shape = self.replies.get(operation.reply_type)
        if shape is None:
            return reply
        value = msgspec.json.decode(msgspec.json.encode(reply))  # to_builtins cannot take the store's raw JSON.
        if isinstance(reply, model.StreamResponse) and (update := reply.status_update):
            value["statusUpdate"]["final"] = update.status.state in model.INTERRUPTED_STATES or model.ends_stream(reply)
        return shape.write(value)


def _decoded(operation: A2aOperation, value: Any) -> model.Reply:
    update = value.get("statusUpdate") if operation.streams and isinstance(value, dict) else None
    is_final = isinstance(update, dict) and update.get("final") is True
    return decode(value, model.FinalStreamResponse if is_final else operation.reply_type)


CURRENT = JsonDialect()
