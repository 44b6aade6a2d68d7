"""This module defines what every A2A binding does, toward a caller and toward an agent."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import msgspec

from a2a_gateway._lib import strict_json
from a2a_gateway.config.limits import Limits
from a2a_gateway.errors import Reason, Refusal, over_limit
from a2a_gateway.protocol import model
from a2a_gateway.protocol.decode import MalformedMessage
from a2a_gateway.protocol.dialect import JsonDialect
from a2a_gateway.protocol.json_mapping import Json
from a2a_gateway.protocol.operations import LEGACY_VERSION, VERSION, A2aOperation
from a2a_gateway.protocol.repair import json_text

JSON = "application/json"
A2A_JSON = "application/a2a+json"


class A2aHttpRequest(msgspec.Struct, frozen=True):
    """An A2A HTTP request is the method, path, query and body of one call, as a codec reads or writes them."""

    method: str
    path: str = ""
    """The path below the agent's URL, still percent-encoded."""
    query: Sequence[tuple[str, str]] = ()
    body: bytes = b""


class BindingCodec(ABC):
    """A binding codec converts between one A2A binding's bytes and the model. An instance serves one call."""

    BINDING: ClassVar[str]

    def __init__(self, version: str, dialect: JsonDialect, limits: Limits) -> None:
        """`version` is the one that the peer asked for, which need not exist."""
        self.version, self.dialect, self.limits = version, dialect, limits

    @property
    def is_legacy(self) -> bool:
        return self.version == LEGACY_VERSION

    @property
    def media_type(self) -> str:
        return JSON

    @abstractmethod
    def read_request(self, call: A2aHttpRequest) -> tuple[A2aOperation, model.Request]:
        """Parse a caller's request. Raises Refusal."""

    @abstractmethod
    def write_reply(self, operation: A2aOperation, reply: model.Reply) -> bytes: ...

    @abstractmethod
    def write_refusal(self, refusal: Refusal, decision_id: str) -> tuple[int, bytes]:
        """Return the HTTP status and the body for a refusal."""

    @abstractmethod
    def write_refusal_event(self, body: bytes) -> bytes:
        """Wrap a refusal's body as the last event of a stream."""

    @abstractmethod
    def write_request(self, operation: A2aOperation, request: model.Request, request_id: str) -> A2aHttpRequest: ...

    @abstractmethod
    def read_result(self, operation: A2aOperation, status: int, body: bytes) -> Any:
        """Return the JSON of an agent's reply or event, for the dialect to read.

        Raises UpstreamRpcError, or a MalformedMessage that quotes none of the agent's text.
        """

    def _require_known_version(self) -> None:
        if self.version not in (VERSION, LEGACY_VERSION):
            raise wrong_version("Send one A2A-Version")

    def _request_json(self, body: bytes) -> Any:
        try:
            return strict_json.loads(body, self.limits.json_depth, self.limits.json_values)
        except strict_json.JsonOverLimit as error:
            raise over_limit("The request", error.limit_name, error.limit) from None
        except strict_json.JsonError as error:
            raise Refusal(Reason.PARSE_ERROR, f"The body is not valid JSON: {error}.") from None

    def _result_json(self, operation: A2aOperation, body: bytes) -> Any:
        # A card is never repaired, because its signature is over what was sent.
        return reply_json(body, self.limits, repairs=operation.reply_type is not model.Card)

    def _request_from(self, operation: A2aOperation, value: Any, from_path: Json | None = None) -> model.Request:
        try:
            return self.dialect.read_request(operation, value, from_path)
        except MalformedMessage as error:
            raise invalid_params(operation, error) from None


def reply_json(body: bytes, limits: Limits, *, repairs: bool = False) -> Any:
    """Parse an upstream's JSON. Raises a MalformedMessage that quotes none of its text."""
    try:
        try:
            return strict_json.loads(body, limits.json_depth, limits.json_values)
        except strict_json.JsonError as error:
            if not repairs or type(error) is not strict_json.JsonError:
                raise
        return json_text.loads(body, limits.json_depth, limits.json_values)
    except strict_json.JsonOverLimit as excess:
        raise MalformedMessage(f"it is over the limit {excess.limit_name} ({excess.limit})") from None
    except strict_json.RepeatedJsonKey as error:
        key = f"the key `{error.key}`" if error.key in model.FIELD_NAMES else "a key"
        raise MalformedMessage(f"it has {key} twice in one object") from None
    except strict_json.JsonError as error:
        raise MalformedMessage(f"it is not valid JSON ({error})") from None


def invalid_params(operation: A2aOperation, error: MalformedMessage) -> Refusal:
    violations: Mapping[str, str] = {error.place.removeprefix("$").removeprefix("."): str(error)}
    return Refusal(Reason.INVALID_PARAMS, f"Invalid params for {operation.name}: {error}", violations=violations)


def wrong_version(advice: str) -> Refusal:
    message = f"{advice}: this gateway speaks A2A {VERSION} and {LEGACY_VERSION}, and a request without one is 0.3."
    return Refusal(Reason.VERSION_NOT_SUPPORTED, message, metadata={"supportedVersions": f"{VERSION},{LEGACY_VERSION}"})
