"""This module converts A2A's protobuf messages to and from their JSON form, with the official SDK's types."""

from contextlib import suppress
from typing import Any

from a2a.types import a2a_pb2
from google.protobuf.json_format import MessageToDict, ParseDict, SerializeToJsonError
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass
from google.rpc import error_details_pb2, status_pb2

from conformance.errors import CheckFailed
from conformance.protocol.json_values import Json

_METHODS = a2a_pb2.DESCRIPTOR.services_by_name["A2AService"].methods_by_name


def write_request(operation: str, params: Json) -> bytes:
    message = ParseDict(params, GetMessageClass(_METHODS[operation].input_type)())
    return bytes(message.SerializeToString())


def is_streaming(operation: str) -> bool:
    return operation in _METHODS and bool(_METHODS[operation].server_streaming)


def read_result(operation: str, content: bytes) -> Json:
    """Return a result in its JSON form. The result of a method that A2A does not have reads as empty."""
    if operation not in _METHODS:
        return {}
    try:
        return MessageToDict(GetMessageClass(_METHODS[operation].output_type).FromString(content))
    except (DecodeError, SerializeToJsonError, ValueError):
        raise CheckFailed(f"the answer to {operation} is not its protobuf message") from None


def read_error_details(content: bytes) -> list[Any]:
    """Return each ErrorInfo in a google.rpc.Status, in its JSON form."""
    with suppress(DecodeError):
        details = status_pb2.Status.FromString(content).details
        return [MessageToDict(each) for each in details if each.Is(error_details_pb2.ErrorInfo.DESCRIPTOR)]
    return []
